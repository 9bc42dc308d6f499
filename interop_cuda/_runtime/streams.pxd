cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uint64_t

from interop._device cimport Target

from .devices cimport Device
from .driver cimport Handle
from .events cimport Event


@cython.final
cdef class Queue:
    cdef readonly Device device
    cdef Handle stream
    cdef unsigned long thread  # of a per-thread stream, and otherwise 0
    cdef uint64_t identity  # unlike the handle, never used again for another stream; 0 until it is asked for
    cdef object keep  # a handle alone does not keep its stream alive
    cdef bint is_for_staging  # a loader's: all that is allocated for it is temporary

    cdef bint is_same(self, Queue other) noexcept
    cdef bint is_capturing(self) except -1
    cdef int refuse_capture(self, str work) except -1
    cdef uint64_t identify(self) except 0
    cdef int wait(self, Event event) except -1
    cdef Event record(self)
    cdef int drain(self) except -1
    cdef Event keep_until_done(self, object value, bint wait)
    cdef int hold(self, Event event, object value) except -1


cdef class Stream:
    cdef Queue queue
    cdef object __weakref__


cdef Queue make_queue(Device device, Handle stream)
cdef Queue current_queue(Target framework, Device device)
cdef Queue queue_for(object stream, Device device)
cpdef Queue queue_on(object stream, Device device)
cdef int destroy_dropped_streams(Device device) except -1


cdef inline unsigned long this_thread() noexcept:
    return <unsigned long>PyThread_get_thread_ident()
