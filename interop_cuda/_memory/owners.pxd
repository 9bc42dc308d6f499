cimport cython
from libc.stdint cimport int64_t

from interop._device cimport Backend, Target, Tensor, owner_of_open

from .._runtime.events cimport Event
from .._runtime.streams cimport Queue
from .pool cimport Block


cdef class Memory:
    cdef Queue home  # of the last write: where work on it runs
    cdef Queue last  # all pending work is queued here, or this queue waits for it
    cdef Event event  # the end of that work; None until someone asks
    cdef int64_t stamp  # when `last` was set
    cdef bint needs_fence  # streams other than the first may have work that no event of ours covers
    cdef bint is_temporary  # no user has seen it, so all the work on it is ours

    cdef void note_export(self) noexcept
    cdef Queue queue(self)
    cdef Event pending(self)
    cdef bint concerns_others(self, Queue queue) noexcept
    cdef int tell_others(self, Queue queue, Event event) except -1


@cython.final
cdef class PooledMemory(Memory):
    cdef Block block


@cython.final
cdef class ForeignMemory(Memory):
    cdef object keep
    cdef Queue producer  # None if it is unknown
    cdef bint reused_in_order  # its allocator reuses it only in the order of the producer's stream
    cdef bint host_waits  # for our work, since the caller knows no stream of ours, and we none of the producer's


cdef inline Memory memory_of(Tensor tensor):
    return <Memory>owner_of_open(tensor)


cdef int allocate_from_pool(Tensor tensor, Queue queue, bint is_temporary) except -1


@cython.no_gc
cdef class Workspace(Backend):
    cdef Queue queue
    cdef Target allocator  # of working memory; None for our own pool

    cdef Tensor scratch(self, int64_t nbytes)


cdef Workspace workspace_on(Queue queue)
cdef int keep_for_graphs(object memory) except -1
