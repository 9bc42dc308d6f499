cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uint64_t

from interop._device cimport Target

from .devices cimport Device, Handle


cdef class Event:
    cdef Device device
    cdef Handle event
    cdef bint done  # It is known to have finished, so the driver need not be asked again.
    cdef object __weakref__

    cdef bint has_finished(self) except -1
    cdef int wait_on_host(self) except -1


@cython.final
cdef class StreamRef:
    cdef readonly Device device
    cdef Handle handle  # The default streams' handles are LEGACY_STREAM and PER_THREAD_STREAM, never 0.
    cdef unsigned long thread  # A per-thread stream belongs to this thread. Other streams have 0.
    cdef uint64_t identity  # This is 0 until `identify` is called.
    cdef object keep_alive  # This keeps the stream alive, which a handle alone does not.
    cdef bint is_private  # No user can queue work on it.
    cdef bint is_for_staging  # Every buffer that is allocated on it is temporary; see `for_staging`.

    cdef bint is_same(self, StreamRef other) noexcept
    cdef bint is_capturing(self) except -1
    cdef bint is_running(self) noexcept
    cdef int refuse_capture(self, str work) except -1
    cdef uint64_t identify(self) except 0
    cdef int wait(self, Event event) except -1
    cdef Event record(self)
    cdef int synchronize(self) except -1
    cdef Event keep_until_done(self, object value, bint wait)
    cdef int hold(self, Event event, object value) except -1


cdef class Stream:
    cdef StreamRef ref
    cdef object __weakref__


cdef Event new_event(Device device)
cdef Event fence_context(Device device)
cdef int release_finished() except -1
cdef int destroy_spare_events(Device device) except -1
cdef StreamRef stream_from_handle(Device device, Handle handle)
cdef StreamRef current_stream_of(Target framework, Device device)
cdef StreamRef parse_stream(object stream, Device device)
cpdef StreamRef parse_stream_on(object stream, Device device)
cpdef Device device_for(Target target, object device, object stream)
cdef int destroy_dropped_streams(Device device) except -1


cdef inline unsigned long this_thread() noexcept:
    return <unsigned long>PyThread_get_thread_ident()
