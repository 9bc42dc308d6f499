from interop._device cimport Job, Tensor

from .._memory.owners cimport Workspace
from .._runtime.streams cimport StreamRef


cdef int copy_within(StreamRef stream, Job* job) except -1
cdef Tensor replace_with_scratch(Workspace space, Job* job, int operand)
cdef void take_as_source(Job* copy, const Job* job, int operand) noexcept
