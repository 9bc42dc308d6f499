from interop._device cimport Tensor

from .._memory.owners cimport Workspace
from .._runtime.events cimport Event


cdef int receive(Workspace space, Tensor source, Tensor target) except -1
cdef Event receive_later(Workspace space, Tensor source, Tensor target)
