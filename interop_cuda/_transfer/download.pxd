from interop._device cimport Tensor

from .._memory.owners cimport Workspace
from .._runtime.events cimport Event


cdef int download_sync(Workspace space, Tensor source, Tensor target) except -1
cdef Event download_async(Workspace space, Tensor source, Tensor target)
