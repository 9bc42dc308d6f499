from .._array.tensor cimport Tensor


# Fills a matrix from a quantised weight's CodeRows: the work of `Backend.decode_codes`.
cdef int decode_on_host(Tensor out, object rows, bint may_stream) except -1
