"""The only way from interop to interop_cuda."""
from .._array.tensor cimport HOST
from .dlpack cimport UNKNOWN_DEVICE

from importlib import import_module


cpdef object cuda_backend():
    return import_module("interop_cuda._backend")


cdef Tensor adopt(Tensor raw, object producer_stream, Reading how):
    """Every Tensor on a device is a CudaBuffer, which knows of the work pending on its memory."""
    if raw.device_index == HOST:
        return raw
    device = None if raw.device_index == UNKNOWN_DEVICE else raw.device_index
    return cuda_backend().adopt(raw, device, producer_stream, how.stream)
