cimport cython
from libc.stdint cimport int64_t

from interop._device cimport Backend, Target, Tensor

from .._runtime.streams cimport Queue


@cython.no_gc
cdef class Workspace(Backend):
    cdef Queue queue
    cdef Target allocator  # of working memory; None for our own pool

    cdef Tensor scratch(self, int64_t nbytes)


cdef Workspace workspace_on(Queue queue)
cdef int keep_for_graphs(object memory) except -1
