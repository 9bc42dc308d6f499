from interop._device cimport ResizedJob

from ._memory.workspace cimport Workspace


cdef int resize_for_device(Workspace space, ResizedJob image, bint non_blocking) except -1
