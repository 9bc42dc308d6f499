from ._memory.device cimport Workspace


cdef int resize_for_device(Workspace space, list images, bint non_blocking) except -1
