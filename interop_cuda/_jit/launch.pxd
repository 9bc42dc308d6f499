from interop._device cimport Job, Program

from .._runtime.streams cimport StreamRef
from .launch_config cimport Constants, Launch


cdef int launch_job(
    StreamRef stream, Program program, Job* job, const char* table, const Constants* constants, int flags
) except -1
cdef int start_kernel(StreamRef stream, Program program, Launch* launch, Job* job, int flags) except -1
