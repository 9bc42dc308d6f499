# _quantizing.pyx documents each function.
from interop._device cimport BlockWork, Job, Program, Tensor

from ._memory.device cimport Workspace

cdef Tensor find_ranges(Workspace space, Program program, Tensor source, tuple axes)


cdef int run_block_codec(Workspace space, Program program, Job* job, const BlockWork* work) except -1
