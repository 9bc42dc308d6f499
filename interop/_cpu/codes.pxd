from .._array.tensor cimport Tensor


cdef int decode_on_host(Tensor out, object rows, bint may_stream) except -1
