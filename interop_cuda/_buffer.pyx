"""CudaBuffer, the ways to get one without an upload, and the functions that report and release memory."""
cimport cython

from interop._device cimport (DEVICE_GUARD, HOST, OPAQUE, Destination, check_open, describe_new, destination_for,
                              is_row_major_tensor, name_publicly, nbytes_of, note_copy, same_view, view_array)

from ._jit.kernels cimport unload_dropped
from ._memory.ordering cimport move_home, ready_event_of
from ._memory.owners cimport Workspace, allocate_from_pool, memory_of, workspace_on
from ._memory.pinned cimport free_dropped, is_pinned, pinned_bytes
from ._memory.pool cimport pool_usage, release_idle
from ._memory.staging cimport free_idle_slots
from ._runtime.devices cimport (OnDevice, Scope, enter_device, get_device, leave_device, parse_device, started_devices,
                                synchronize_device)
from ._runtime.driver cimport start_driver
from ._runtime.events cimport destroy_spare_events, release_finished
from ._runtime.streams cimport Queue, destroy_dropped_streams, queue_on
from ._transfer.download cimport receive, receive_later

from collections import namedtuple


@cython.no_gc
cdef class CudaBuffer(Tensor):
    """A Tensor in device memory. Its views share the memory, its stream and its pending work."""

    @property
    def ready_event(self):
        """The end of the work that this package has queued on the memory so far."""
        return ready_event_of(self)

    def is_ready(self):
        """Whether that work has finished. Never blocks."""
        return ready_event_of(self).is_ready()

    def synchronize(self):
        """Block until that work has finished."""
        ready_event_of(self).synchronize()

    def to_host(self, *, out=None, wait=True):
        """Download, on the buffer's stream, to a new NumPy array or to `out`, and return that.

        With `wait=False`, `out` must be pinned and row-major, and the result is an Event to wait for before reading it.
        """
        check_open(self)
        cdef Destination result = destination_for(out, "numpy", None)
        if result.given is not None and result.given.device_index != HOST:
            raise ValueError(
                f"out is on {result.given.device}; to_host fills host arrays, and interop.convert device arrays"
            )
        cdef Tensor target = result.prepare_on_host(self)
        if wait:
            download_to(self, target)
            return result.finish()
        if (
            out is None
            or not (is_row_major_tensor(target) and (not target.size or is_pinned(target.data, target.nbytes)))
        ):
            raise ValueError("wait=False needs an out that is pinned and row-major; get one from pinned_empty")
        space = workspace_on(memory_of(self).queue())
        with OnDevice(space.queue.device):
            event = receive_later(space, self, target)
        note_copy(nbytes_of(self), "download")
        result.finish()
        return event

    def close(self):
        """Drop this object's reference to the memory. Views and exported arrays keep theirs."""
        with cython.critical_section(DEVICE_GUARD):
            self.released = True
            self.owner = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    @property
    def __cuda_array_interface__(self):
        """Version 3. Waits on the host, because some consumers ignore the stream entry."""
        # NumPy's own types are built in; those of ml_dtypes have no type string.
        if self.dtype.kind == OPAQUE or self.dtype.numpy.isbuiltin != 1:
            way_out = "use DLPack" if self.dtype.bits >= 8 else 'share its bytes with reinterpret("uint8")'
            raise AttributeError(f"the CUDA Array Interface cannot name {self.dtype}; {way_out}")
        export_on_host(self)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.numpy.str,
            "data": (self.data_ptr if self.size else 0, self.readonly),
            "strides": None if self.is_row_major else self.strides,
            "stream": None,
        }


name_publicly(CudaBuffer, "interop_cuda.CudaBuffer")


cdef Tensor download_to(Tensor buffer, Tensor target):
    cdef Workspace space = workspace_on(memory_of(buffer).queue())
    cdef Scope scope
    source = same_view(buffer)  # another thread may close the buffer meanwhile
    enter_device(space.queue.device, &scope)
    try:
        receive(space, source, target)
    finally:
        leave_device(&scope)
    note_copy(nbytes_of(buffer), "download")
    return target


cdef int export_on_host(Tensor buffer) except -1:
    """Prepares for a consumer whose stream is unknown."""
    with cython.critical_section(DEVICE_GUARD):
        memory_of(buffer).note_export()
    ready_event_of(buffer).synchronize()
    return 0


def empty(shape, dtype, *, layout=None, device=None, stream=None):
    """An uninitialised row-major buffer that work on `stream` may use at once."""
    cdef Tensor buffer = describe_new(CudaBuffer, shape, dtype, layout)
    cdef Queue queue = queue_on(stream, parse_device(device))
    allocate_from_pool(buffer, queue, False)
    return buffer


def as_cuda_buffer(x, *, stream=None):
    """View any framework's device array without a copy. `stream` becomes its stream, ordered after pending work."""
    start_driver()
    cdef Tensor buffer = view_array(x, "x", stream)
    if buffer.device_index == HOST:
        raise TypeError(f"x is a {type(x).__name__} in host memory; upload it with to_cuda_buffer")
    if stream is not None:
        move_home(buffer, queue_on(stream, get_device(buffer.device_index)))
    return buffer


MemoryInfo = namedtuple("MemoryInfo", "in_use cached pinned", module="interop_cuda._pickling")


def memory_info():
    """Bytes over all devices: device memory `in_use` by buffers or `cached` for reuse, and `pinned` host memory."""
    in_use = cached = 0
    for device in started_devices():
        with OnDevice(device):
            release_finished()
            device_in_use, device_cached = pool_usage(device)
        in_use += device_in_use
        cached += device_cached
    return MemoryInfo(in_use, cached, pinned_bytes())


def empty_cache():
    """Wait for the GPUs, then give the driver back all memory that no live array uses."""
    devices = started_devices()
    for device in devices:  # pending work may be the last holder of some memory
        synchronize_device(device)
    for device in devices:
        with OnDevice(device):
            release_finished()
            release_idle(device)
    with cython.critical_section(DEVICE_GUARD):
        free_idle_slots()
        free_dropped(0)
    for device in devices:
        with OnDevice(device):
            destroy_dropped_streams(device)
            destroy_spare_events(device)
            unload_dropped(device)
