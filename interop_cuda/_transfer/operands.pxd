from libc.stdint cimport int64_t

from interop._device cimport Job, Tensor

from .._memory.workspace cimport Workspace
from .._runtime.devices cimport Device


cdef int64_t distinct_bytes(const Job* job, int operand) noexcept
cdef list place_inputs(Workspace space, Job* job, char* constants, int* mask, bint uploads, bint non_blocking)
cdef Tensor bring_operand(Workspace space, Job* job, int operand, bint non_blocking)
cdef Tensor upload_table(Workspace space, Tensor table)
cdef Tensor table_on(Device device, Tensor table)
