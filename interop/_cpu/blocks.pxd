# blocks.pyx documents each function.
from .._plan.work cimport BlockWork, Job, Program

# Encodes or decodes the blocks of a job.
cdef int code_on_host(Program program, Job* job, const BlockWork* work) except -1
