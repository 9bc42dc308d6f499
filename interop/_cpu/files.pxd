from libc.stdint cimport int64_t

from .._array.tensor cimport Tensor


cdef int read_on_host(Tensor out, int descriptor, int64_t offset, int64_t pitch) except -1
