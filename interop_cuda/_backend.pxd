cimport cython

from interop._device cimport Job, Program, Target

from ._memory.device cimport Workspace
from ._runtime.streams cimport StreamRef


@cython.final
cdef class CudaBackend(Workspace):
    cdef bint uploads  # A source on the host is the user's array, and not a number or a fill.
    cdef bint non_blocking  # A pinned source may be read after the call has returned.
    cdef bint records_events  # `run_copies` records each result's event at once.

    cdef int dispatch(self, Program program, Job* job) except -1
    cdef int run_kernel(self, Program program, Job* job) except -1


cdef CudaBackend backend_on(StreamRef stream, Target allocator)
