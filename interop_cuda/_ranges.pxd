from interop._device cimport Program, Tensor

from ._memory.device cimport Workspace


cdef Tensor find_ranges(Workspace space, Program program, Tensor source, tuple axes)
