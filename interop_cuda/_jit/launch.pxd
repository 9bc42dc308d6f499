from interop._device cimport Job, Program

from .._runtime.streams cimport Queue
from .launches cimport Constants, Launch


cdef int launch_job(
    Queue queue, Program program, Job* job, const char* table, const Constants* constants, int flags
) except -1
cdef int start_kernel(Queue queue, Program program, Launch* launch, Job* job, int flags) except -1
