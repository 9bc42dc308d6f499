from .._memory.owners cimport Workspace


cdef list send_in_bundles(Workspace space, list pairs, int flags)
