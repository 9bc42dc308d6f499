from interop._device cimport Job, Tensor

from .._runtime.events cimport Event
from .._runtime.streams cimport Queue
from .owners cimport Memory


cdef enum:
    WRITES = 1  # and so makes the queue the memory's home
    MARKS_END = 2  # an event recorded later would wait too long
    ASKED_ABOUT_CAPTURE = 4  # the caller has, so the queue is known to be usable

# Queues a job's copies or its kernel. Only such a function gives the driver work, and only `submit` calls one.
ctypedef int (*Work)(Queue queue, Job* job, void* context) except -1

cdef int submit(Queue queue, Job* job, Work work, void* context, int flags) except -1
cdef int await_memory(Queue queue, Memory memory) except -1
cdef int move_home(Tensor tensor, Queue queue) except -1
cdef Event ready_event_of(Tensor tensor)
