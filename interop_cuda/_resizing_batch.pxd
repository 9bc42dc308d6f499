from ._memory.owners cimport Workspace


cdef int resize_together(Workspace space, list jobs, bint non_blocking) except -1
