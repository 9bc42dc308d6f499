cimport cython

from interop._device cimport Job, Program, Target

from ._memory.owners cimport Workspace
from ._runtime.streams cimport Queue


@cython.final
cdef class CudaBackend(Workspace):
    cdef bint uploads  # a source on the host is the user's array, and not a number or a fill
    cdef bint non_blocking
    cdef bint marks_end  # of each result with an event at once

    cdef int route(self, Program program, Job* job) except -1
    cdef int run_kernel(self, Program program, Job* job) except -1


cdef CudaBackend backend_on(Queue queue, Target allocator)
