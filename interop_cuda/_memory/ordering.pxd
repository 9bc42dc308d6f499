from libc.stdint cimport int64_t

from interop._device cimport Job, Tensor

from .._runtime.events cimport Event
from .._runtime.streams cimport Queue
from .owners cimport Memory


cdef enum:
    WRITES = 1  # and so makes the queue the memory's home
    MARKS_END = 2  # an event recorded later would wait too long

cdef int await_memory(Queue queue, Memory memory) except -1
cdef int64_t await_job(Queue queue, const Job* job) except -1
cdef int note_job(Queue queue, const Job* job, int64_t since, int flags) except -1
cdef int move_home(Tensor tensor, Queue queue) except -1
cdef Event ready_event_of(Tensor tensor)
