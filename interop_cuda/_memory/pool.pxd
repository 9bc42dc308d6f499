cimport cython
from libc.stdint cimport int64_t, uint64_t

from .._runtime.devices cimport Device
from .._runtime.events cimport Event
from .._runtime.streams cimport Queue


@cython.final
cdef class Shelf:
    cdef list unfenced
    cdef list fenced  # oldest first. Each has an event after which any stream may use it.
    cdef bint was_fenced


@cython.final
cdef class Block:
    cdef char* address
    cdef int64_t size
    cdef Shelf shelf
    cdef uint64_t user  # the identity of the only stream that has used it, or 0
    cdef Event fence


cdef Block take_own_block(Queue queue, int64_t nbytes)
cdef Block take_block(Queue queue, int64_t nbytes, bint may_fence)
cdef int release_idle(Device device) except -1
cdef tuple pool_usage(Device device)
