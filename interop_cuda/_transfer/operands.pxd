from libc.stdint cimport int64_t

from interop._device cimport Job, Tensor

from .._memory.workspace cimport Workspace
from .._runtime.devices cimport Device


cdef int64_t distinct_bytes(const Job* job, int operand) noexcept
cdef int place_in_constants(Job* job, int operand, char* constants, int64_t offset) except -1
cdef Tensor bring_operand(Workspace space, Job* job, int operand, bint non_blocking)
cdef Tensor table_on(Device device, Tensor table)
