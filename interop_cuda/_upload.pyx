"""to_cuda_buffer: `convert`, with a Backend of the caller's choosing."""
from interop._device cimport (HOST, Destination, Target, Tensor, conversion_options, destination_for, nbytes_of,
                              note_copy, read_unless_lazy)

from ._backend cimport CudaBackend, backend_on
from ._memory.owners cimport ForeignMemory, memory_of
from ._runtime.devices cimport Device, parse_device
from ._runtime.streams cimport Queue, queue_for, queue_on


def to_cuda_buffer(
    x, dtype=None, *, layout=None, channels=None, subtract=None, scale=None, axis=None, saturate=False, resize=None,
    rounding="nearest", seed=None, device=None, stream=None, non_blocking=False, out=None,
):
    """Copy `x` to a GPU, converting it as `interop.convert` would, in the order of `stream`.

    On return the transfer may be under way, but `x` may be changed or dropped. Only with `non_blocking=True` is a
    pinned `x` read later; it must then stay unchanged until the result `is_ready()`. `out` is any framework's device
    array; it is returned if it is a CudaBuffer, and otherwise a view of it is.
    """
    cdef Device wanted = parse_device(device)
    cdef Tensor source = read_unless_lazy(x, "x", stream)
    cdef Destination result = destination_for(out, "tensor", stream)
    options = conversion_options(dtype, layout, channels, subtract, scale, axis, saturate, resize, rounding, seed)
    cdef Target allocator = result.allocator if stream is None else None
    cdef CudaBackend backend = backend_on(choose_queue(source, result.given, wanted, stream), allocator)
    backend.uploads, backend.non_blocking = True, non_blocking
    cdef Tensor written = result.convert(x, source, options, backend)
    result.finish()
    note_copy(nbytes_of(written), "upload")
    if out is None:
        return written
    memory = memory_of(result.given)
    if type(memory) is ForeignMemory:
        (<ForeignMemory>memory).host_waits = False  # the caller now has the means to wait
    return result.given


cdef Queue choose_queue(Tensor source, Tensor out, Device device, object stream):
    cdef Queue own
    if out is not None:
        if out.device_index == HOST:
            raise ValueError("out is in host memory; pass a device array, such as one from interop_cuda.empty")
        own = memory_of(out).queue()
        if device is not None and device is not own.device:
            raise ValueError(f"device is {device}, but out is on {own.device}; leave device out")
        return own if stream is None else queue_on(stream, own.device)
    if source is not None and source.device_index != HOST and device is None:
        own = memory_of(source).queue()
        return own if stream is None else queue_for(stream, own.device)
    return queue_on(stream, device)
