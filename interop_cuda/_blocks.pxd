from interop._device cimport BlockWork, Job, Program

from ._memory.device cimport Workspace


cdef int run_block_codec(Workspace space, Program program, Job* job, const BlockWork* work) except -1
