cimport cython
from libc.stdint cimport int64_t, uint64_t

from .._runtime.devices cimport Device
from .._runtime.events cimport Event
from .._runtime.streams cimport StreamRef


@cython.final
cdef class SizeClass:
    cdef list unfenced  # each may be reused only by its `user`, if it has one
    cdef list fenced  # oldest first. Each has an event after which any stream may use it.
    cdef bint was_fenced  # blocks of this size have needed a fence since the cache was last emptied


@cython.final
cdef class Block:
    cdef char* address
    cdef int64_t size
    cdef SizeClass size_class  # where it goes when it is idle
    cdef uint64_t user  # the identity of the only stream that has used it, or 0
    cdef Event fence  # while it is in `fenced`, the event that ends all work on it


cdef Block take_own_block(StreamRef stream, int64_t nbytes)
cdef Block take_block(StreamRef stream, int64_t nbytes, bint may_fence)
cdef int release_idle(Device device) except -1
cdef tuple pool_usage(Device device)
