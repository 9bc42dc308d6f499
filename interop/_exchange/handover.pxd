from .._array.tensor cimport Tensor


cdef Tensor share_or_copy(Tensor tensor, int refused, object copy, str consumer)
