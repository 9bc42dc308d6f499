from .._array.tensor cimport Tensor
from .framework cimport Reading


cpdef object cuda_backend()
cdef Tensor adopt(Tensor raw, object producer_stream, Reading how)
