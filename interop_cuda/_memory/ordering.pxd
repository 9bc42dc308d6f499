from interop._device cimport Job, Tensor

from .._runtime.events cimport Event
from .._runtime.streams cimport StreamRef
from .owners cimport Memory


cdef enum:  # the flags of `submit`
    WRITES = 1  # the work writes the memory, so its stream becomes the memory's `write_stream`
    RECORD_EVENT = 2  # record an event right after the outputs are written; a later one would cover later work too
    CAPTURE_CHECKED = 4  # the caller has called `is_capturing`, so the stream is known to be usable

# A function that queues a job's copies or its kernel. Only such a function gives the driver work, and only `submit`
# calls one. `context` is passed through unchanged.
ctypedef int (*Work)(StreamRef stream, Job* job, void* context) except -1

cdef int submit(StreamRef stream, Job* job, Work work, void* context, int flags) except -1
cdef bint is_in_order(StreamRef stream, Memory memory) noexcept
cdef int await_memory(StreamRef stream, Memory memory) except -1
cdef int move_to_stream(Tensor tensor, StreamRef stream) except -1
cdef Event ready_event_of(Tensor tensor)
