from .._plan.job cimport BlockWork, Job
from .._plan.program cimport Program


# Encodes or decodes the blocks of a job.
cdef int code_on_host(Program program, Job* job, const BlockWork* work) except -1
