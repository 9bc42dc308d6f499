from .._memory.owners cimport Workspace


cdef list upload_in_bundles(Workspace space, list pairs, int flags)
