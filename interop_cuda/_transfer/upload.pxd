from interop._device cimport Job, Program

from .._memory.owners cimport Workspace


cdef int upload_job(Workspace space, Program program, Job* job, bint non_blocking) except -1
