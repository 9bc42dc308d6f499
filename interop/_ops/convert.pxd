from .._array.tensor cimport Tensor


cdef Tensor dense_copy(Tensor source)
