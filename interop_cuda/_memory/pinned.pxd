cimport cython
from libc.stdint cimport int64_t

from .._runtime.devices cimport Device


@cython.final
cdef class PinnedBlock:
    cdef Device device  # in whose context it was allocated; any device may use it
    cdef char* address  # NULL once it has been freed
    cdef int64_t size
    cdef list fences  # after which no GPU can be using it; None until it has been dropped and fenced


cdef PinnedBlock pin(Device device, int64_t nbytes)
cdef int unpin(PinnedBlock block) except -1
cdef int64_t pinned_bytes() noexcept
cdef int free_dropped(int64_t kept_bytes) except -1
cdef bint is_pinned(const char* address, int64_t nbytes) except -1
