cimport cython
from libc.stdint cimport int64_t

from interop._device cimport Backend, Job, Target, Tensor, owner_of_open

from .._runtime.devices cimport Device
from .._runtime.streams cimport Event, StreamRef


cdef class Memory:
    cdef StreamRef write_stream  # This stream last wrote it, and operations on it run there by default.
    cdef StreamRef last_stream  # All pending work is on this stream, or this stream waits for it.
    cdef Event event  # This ends the pending work. It is None until someone asks.
    cdef int64_t stamp  # This was the value of `clock` when `last_stream` was set.
    cdef bint needs_fence  # Streams other than the first may have work that no event of ours covers.
    cdef bint is_temporary  # No user has seen it, so all the work on it is ours.
    cdef bint is_exposed  # Others know its address, so they may have queued work on its streams since `event`.
    cdef tuple consumers  # It was exported to these streams, which are known to last. It is None if there are none.
    cdef StreamRef producer  # The library that owns it works on this stream. It is None if ours, or unknown.
    cdef object presence_check  # This raises if its owner has taken it away. It is None if that cannot happen.

    cdef int check_present(self) except -1
    cdef int note_consumer(self, StreamRef stream) except -1
    cdef void note_export(self) noexcept
    cdef StreamRef work_stream(self)
    cdef Event pending_event(self)
    cdef bint needs_protection(self, StreamRef stream) noexcept
    cdef int protect_until(self, StreamRef stream, Event event) except -1


@cython.final
cdef class ForeignMemory(Memory):
    cdef object keep_alive  # This object of the producer's owns the memory.
    cdef bint reused_in_order  # Its allocator reuses it only in the order of the producer's stream.
    cdef bint host_waits  # The host waits for our work, since neither side knows the other's stream.


@cython.no_gc
cdef class Workspace(Backend):
    cdef StreamRef stream
    cdef Target allocator  # This framework supplies the memory. With None, our own pool does.

    cdef Tensor scratch(self, int64_t nbytes)


cdef enum:  # These are the flags of `submit`.
    WRITES = 1  # The work writes the memory, so its stream becomes the memory's `write_stream`.
    RECORD_EVENT = 2  # Record an event right after the outputs are written; a later one would cover later work too.
    CAPTURE_CHECKED = 4  # The caller has called `is_capturing`, so the stream is known to be usable.

# A Work queues a job's copies or its kernel. Only such a function gives the driver work, and only `submit` calls one.
# `context` is passed through unchanged.
ctypedef int (*Work)(StreamRef stream, Job* job, void* context) except -1


cdef int release_idle(Device device) except -1
cdef tuple pool_usage(Device device)
cdef int allocate_from_pool(Tensor tensor, StreamRef stream, bint is_temporary) except -1
cdef Workspace workspace_on(StreamRef stream)
cdef int keep_for_graphs(object memory) except -1
cdef int submit(StreamRef stream, Job* job, Work work, void* context, int flags) except -1
cdef bint is_in_order(StreamRef stream, Memory memory) noexcept
cdef int await_memory(StreamRef stream, Memory memory) except -1
cdef int move_to_stream(Tensor tensor, StreamRef stream) except -1
cdef Event ready_event_of(Tensor tensor)


cdef inline Memory memory_of(Tensor tensor):
    """Return the Memory behind a device tensor. Raise if the tensor has been closed."""
    return <Memory>owner_of_open(tensor)
