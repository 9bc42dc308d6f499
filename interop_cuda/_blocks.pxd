from interop._device cimport BlockWork, Job, Program

from ._memory.owners cimport Workspace


cdef int code_on_device(Workspace space, Program program, Job* job, const BlockWork* work) except -1
