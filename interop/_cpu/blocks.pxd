from .._plan.job cimport BlockWork, Job
from .._plan.program cimport Program


# Encodes or decodes a block format: the work of `Backend.run_blocks`.
cdef int code_on_host(Program program, Job* job, const BlockWork* work) except -1
