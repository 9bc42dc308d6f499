from interop._device cimport Tensor


cdef class CudaBuffer(Tensor):
    pass


cdef int export_on_host(Tensor buffer) except -1
cdef Tensor download_to(Tensor buffer, Tensor target)
