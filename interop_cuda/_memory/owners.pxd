cimport cython
from libc.stdint cimport int64_t

from interop._device cimport Backend, Target, Tensor, owner_of_open

from .._runtime.events cimport Event
from .._runtime.streams cimport StreamRef
from .pool cimport Block


cdef class Memory:
    cdef StreamRef write_stream  # the stream that last wrote it, on which operations on it run by default
    cdef StreamRef last_stream  # all pending work is on this stream, or this stream waits for it
    cdef Event event  # the end of that work; None until someone asks
    cdef int64_t stamp  # the clock of `ordering.pyx` when `last_stream` was set
    cdef bint needs_fence  # streams other than the first may have work that no event of ours covers
    cdef bint is_temporary  # no user has seen it, so all the work on it is ours
    cdef bint is_exposed  # others know its address, so they may have queued work on its streams since `event`
    cdef StreamRef producer  # the stream on which the library that owns it works; None if that is we, or unknown
    cdef object check  # raises if its owner has taken it away; None if that cannot happen

    cdef int check_present(self) except -1
    cdef void note_export(self) noexcept
    cdef StreamRef work_stream(self)
    cdef Event pending_event(self)
    cdef bint needs_protection(self, StreamRef stream) noexcept
    cdef int protect_until(self, StreamRef stream, Event event) except -1


@cython.final
cdef class PooledMemory(Memory):
    cdef Block block  # None if the array is empty


@cython.final
cdef class ForeignMemory(Memory):
    cdef object keep_alive  # the producer's object that owns the memory
    cdef bint reused_in_order  # its allocator reuses it only in the order of the producer's stream
    cdef bint host_waits  # the host waits for our work, since neither side knows the other's stream


@cython.no_gc
cdef class Workspace(Backend):
    cdef StreamRef stream
    cdef Target allocator  # the framework that supplies the memory; None for our own pool

    cdef Tensor scratch(self, int64_t nbytes)


cdef int allocate_from_pool(Tensor tensor, StreamRef stream, bint is_temporary) except -1
cdef Workspace workspace_on(StreamRef stream)
cdef int keep_for_graphs(object memory) except -1


cdef inline Memory memory_of(Tensor tensor):
    """Return the Memory behind a device tensor. Raise if the tensor has been closed."""
    return <Memory>owner_of_open(tensor)
