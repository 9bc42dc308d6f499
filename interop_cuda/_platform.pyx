"""The `Platform` through which `interop` reaches this package. `interop` imports it for the first device array."""
cimport cython
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from interop._device cimport (DEVICE_GUARD, LEGACY_STREAM, PER_THREAD_STREAM, UNKNOWN_STREAM, Backend, Platform,
                              Reading, Target, Tensor, allocate_like, count_elements, new_tensor)

from ._backend cimport CudaBackend, backend_on
from ._buffer cimport CudaBuffer, download_to, export_on_host
from ._memory.device cimport ForeignMemory, Memory, await_memory, is_in_order, memory_of, pool_usage, release_idle
from ._runtime.devices cimport (Device, OnDevice, Pointer, call_keeping_context, current_device, describe_pointer,
                                get_device)
from ._runtime.streams cimport (StreamRef, current_stream_of, device_for, parse_stream, parse_stream_on,
                                release_finished, stream_from_handle)

import sys

from interop._device import target_named

from ._check import run_checks
from ._runtime.devices import call, device_count, is_available, version_name
from ._runtime.errors import CudaError


@cython.final
@cython.internal
cdef class Cuda(Platform):
    """Imports, exports, uploads and downloads for NVIDIA GPUs. The base class documents the methods."""

    cdef Backend backend_for(self, Tensor tensor, Target allocator):
        return backend_on(memory_of(tensor).work_stream(), allocator)

    cdef Tensor import_memory(self, Tensor raw, uintptr_t stream, Target producer, Reading how):
        cdef Device device = device_holding(raw, how) if producer is None else get_device(raw.device_index)
        raw.device_index = device.ordinal
        if how.describes_only:
            return raw
        cdef ForeignMemory memory = ForeignMemory.__new__(ForeignMemory)
        memory.keep_alive = raw.owner
        memory.reused_in_order = producer is not None
        if producer is not None:
            memory.producer = current_stream_of(producer, device)
        elif stream != UNKNOWN_STREAM:
            memory.producer = parse_stream(stream, device)
            if stream > PER_THREAD_STREAM:
                memory.producer.keep_alive = raw.owner  # The stream is only promised to last as long as the array.
        else:
            # Holding the array until a later call would stop JAX from donating it. Only a view lets the host go on.
            memory.host_waits = how.for_export or not how.outlives_call
        memory.is_exposed = memory.producer is not None
        memory.last_stream = memory.producer or stream_for_import(device, how.stream)
        if memory.last_stream.device is device:
            memory.write_stream = memory.last_stream
        else:
            memory.write_stream = stream_for_import(device, how.stream)
        if memory.last_stream.thread:  # No other thread could record the event later.
            memory.pending_event()
        cdef Tensor buffer = new_tensor(CudaBuffer, raw.axes.ndim, raw.dtype, memory)
        memcpy(buffer.axes.shape, raw.axes.shape, 2 * raw.axes.ndim * sizeof(int64_t))  # The strides follow the shape.
        buffer.data, buffer.device_index = raw.data, device.ordinal
        buffer.readonly, buffer.constant, buffer.swapped = raw.readonly, raw.constant, raw.swapped
        return buffer

    cdef uintptr_t import_stream(self, int device, object stream) except 0:
        return stream_for_import(current_device() if device < 0 else get_device(device), stream).handle

    cdef int export_to(self, Tensor tensor, uintptr_t stream) except -1:
        cdef Memory memory = memory_of(tensor)
        cdef StreamRef consumer = None
        memory.check_present()
        if stream != UNKNOWN_STREAM:
            consumer = stream_from_handle(memory.write_stream.device, stream)
            if not is_in_order(consumer, memory):
                with OnDevice(consumer.device):
                    await_memory(consumer, memory)
            if stream > PER_THREAD_STREAM:
                consumer = as_frameworks_stream(consumer)
        with cython.critical_section(DEVICE_GUARD):
            memory.note_export()
            if consumer is not None:
                memory.note_consumer(consumer)
        return 0

    cdef int export_to_legacy_stream(self, Tensor tensor) except -1:
        """Prepare a tensor for export by DLPack's C table, which tells the consumer to work on the legacy stream.

        The tensor moves to that stream, so that what the consumer queues there counts as pending work.
        """
        cdef Memory memory = memory_of(tensor)
        export_on_host(tensor)
        with cython.critical_section(DEVICE_GUARD):
            memory.write_stream = memory.last_stream = stream_from_handle(memory.write_stream.device, LEGACY_STREAM)
            memory.event = None
        return 0

    cdef Backend uploader(self, object device, Target target, object stream):
        cdef StreamRef given = parse_stream_on(stream, device_for(target, device, stream))
        cdef CudaBackend backend
        if target.has_streams and stream is None:  # Work as the framework would, on its stream and with its allocator.
            backend = backend_on(current_stream_of(target, given.device), target)
        else:
            backend = backend_on(given, None)
        backend.uploads = True
        backend.records_events = stream is not None
        return backend

    cdef int allow_uploads(self, Backend backend) except -1:
        (<CudaBackend>backend).uploads = True
        return 0

    cdef object allocate_with(self, int device, object allocate, tuple arguments):
        try:
            return call_keeping_context(allocate, arguments)
        except Exception:  # Not every framework has a class for running out of memory.
            if not give_way(get_device(device)):
                raise
        return call_keeping_context(allocate, arguments)

    cdef int watch(self, Tensor tensor, object check) except -1:
        memory_of(tensor).presence_check = check
        return 0

    cdef object call_framework(self, object function, tuple arguments):
        return call_keeping_context(function, arguments)

    cdef Tensor download(self, Tensor tensor):
        return download_to(tensor, allocate_like(&tensor.axes, tensor.dtype))

    def status(self):
        try:
            # Asking by handle starts no context, which would take memory on every GPU.
            handles = [call("cuDeviceGet", ordinal) for ordinal in range(device_count())]
            names = [call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode() for handle in handles]
            version = call("cuDriverGetVersion")
        except CudaError as error:
            return f"not available: {error}"
        return f"driver {version_name(version)}; {', '.join(names)}"

    def check(self):
        return is_available() and run_checks()


PLATFORM = Cuda()


cdef StreamRef as_frameworks_stream(StreamRef stream):
    """Return `stream` with what keeps it alive, if it is torch's or CuPy's current one. Any other may be destroyed."""
    cdef Target target
    cdef StreamRef current
    for name in ("torch", "cupy"):
        if name in sys.modules:
            target = target_named(name, "target")
            if (<object>target).has_started():
                current = current_stream_of(target, stream.device)
                if current.is_same(stream):
                    return current
    return None


cdef bint give_way(Device device) except -1:
    """Give the driver back the memory in our cache on a device, and return whether there was any."""
    with OnDevice(device):
        release_finished()
        is_cached = pool_usage(device)[1] > 0
        if is_cached:
            release_idle(device)
    return is_cached


cdef StreamRef stream_for_import(Device device, object stream):
    """Return the stream for an array imported on `device`: `stream` if it is there, and otherwise the legacy one."""
    cdef StreamRef given = parse_stream(stream, device)
    return given if given.device is device else stream_from_handle(device, LEGACY_STREAM)


cdef Device device_holding(Tensor raw, Reading how):
    """Return the device of memory from any producer, after checking that our kernels could use it."""
    cdef Pointer pointer
    if not count_elements(&raw.axes):
        return parse_stream(how.stream, None).device if raw.device_index < 0 else get_device(raw.device_index)
    describe_pointer(raw.data, &pointer)
    if not pointer.is_known:
        raise BufferError(f"x claims to be on a GPU, but CUDA does not know its address {raw.data_ptr:#x}")
    cdef Device device = get_device(pointer.ordinal if raw.device_index < 0 else raw.device_index)
    if pointer.context and pointer.context != get_device(pointer.ordinal).context:
        raise BufferError(
            f"x belongs to a CUDA context of its own, but interop works in the primary context of {device}, as torch "
            "and CuPy do; have its library use that one, as with PyCUDA's pycuda.autoprimaryctx"
        )
    return device
