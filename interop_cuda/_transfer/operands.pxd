from libc.stdint cimport int64_t

from interop._device cimport Job, Tensor

from .._jit.launch_config cimport Constants
from .._memory.owners cimport Workspace
from .._runtime.devices cimport Device


cdef int64_t distinct_bytes(const Job* job, int operand) noexcept
cdef list place_inputs(Workspace space, Job* job, Constants* constants, bint uploads, bint non_blocking)
cdef Tensor bring_operand(Workspace space, Job* job, int operand, bint non_blocking)
cdef int upload_into(Workspace space, Tensor copy, Tensor table) except -1
cdef Workspace workspace_on_new_stream(Device device)
cdef Tensor table_on(Device device, Tensor table)
