"""Finds the Backend for an array. This is also the only way from interop to interop_cuda."""
from .._array.tensor cimport HOST
from .._cpu.backend cimport CPU
from .dlpack cimport UNKNOWN_DEVICE

from importlib import import_module

cdef Platform loaded = None


cdef class Platform:
    """What interop asks of interop_cuda."""

    cdef Backend backend_for(self, Tensor tensor, Target allocator):
        """Return a Backend on the tensor's stream, whose working memory comes from `allocator`, if there is one."""
        raise NotImplementedError

    cdef Tensor take_in(self, Tensor raw, uintptr_t stream, Target producer, Reading how):
        raise NotImplementedError

    cdef uintptr_t import_stream(self, int device, object stream) except 0:
        """The stream that a DLPack producer must order after its work."""
        raise NotImplementedError

    cdef int export_to(self, Tensor tensor, uintptr_t stream) except -1:
        """Orders a consumer's stream, if it is known, after the pending work."""
        raise NotImplementedError

    cdef int export_through_table(self, Tensor tensor) except -1:
        raise NotImplementedError

    cdef Backend uploader(self, object device, Target target, object stream):
        """It brings arrays from anywhere to that device, or to the current one, for use by `target`."""
        raise NotImplementedError

    cdef Tensor download(self, Tensor tensor):
        raise NotImplementedError

    def status(self):
        raise NotImplementedError

    def check(self):
        """Compares the GPU with the CPU, prints what it finds, and returns whether all was right."""
        raise NotImplementedError


cpdef Platform cuda():
    global loaded
    if loaded is None:
        loaded = import_module("interop_cuda._platform").PLATFORM
    return loaded


cpdef Backend backend_of(Tensor tensor, Target allocator):
    if tensor.device_index == HOST:
        return CPU
    return cuda().backend_for(tensor, allocator if allocator is not None and allocator.has_streams else None)


cdef Tensor adopt(Tensor raw, uintptr_t stream, Target producer, Reading how):
    """Makes device memory a CudaBuffer, which knows that work may be pending on the producer's `stream`."""
    if raw.device_index == HOST or (how.describes and raw.device_index != UNKNOWN_DEVICE):
        return raw
    return cuda().take_in(raw, stream, producer, how)


cpdef Tensor adopt_from(Target producer, Tensor raw, Reading how):
    """`adopt`, for a device array of a framework that has a current stream."""
    if how.describes:
        return raw
    return cuda().take_in(raw, producer.current_stream(raw.device_index) or LEGACY_STREAM, producer, how)
