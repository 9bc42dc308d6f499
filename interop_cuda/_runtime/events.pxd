from .devices cimport Device
from .driver cimport Handle


cdef class Event:
    cdef Device device
    cdef Handle event
    cdef bint done  # it is known to have finished, so the driver need not be asked again
    cdef object __weakref__

    cdef bint has_finished(self) except -1
    cdef int wait_on_host(self) except -1


cdef Event new_event(Device device)
cdef Event fence_context(Device device)
cdef int hold_until(object stream_key, Event event, object value) except -1
cdef int release_finished() except -1
cdef int destroy_spare_events(Device device) except -1
