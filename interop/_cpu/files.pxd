from libc.stdint cimport int64_t

from .._array.tensor cimport Tensor


# Fills a matrix from a file: the work of `Backend.read_file`.
cdef int read_on_host(Tensor out, int descriptor, int64_t offset, int64_t pitch) except -1
