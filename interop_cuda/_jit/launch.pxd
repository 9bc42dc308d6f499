from interop._device cimport Job, Program

from .._runtime.streams cimport Queue
from .shapes cimport Launch


cdef int launch_job(
    Queue queue, Program program, Job* job, const char* table, const char* constants, int mask
) except -1
cdef int start_kernel(Queue queue, Program program, Launch* launch, const char* constants) except -1
