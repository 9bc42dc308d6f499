# copies.pyx documents each function.
from interop._device cimport Job, Program, Tensor, count_job_elements
from libc.stdint cimport int64_t

from .._jit.launch cimport Constants
from .._memory.device cimport Workspace
from .._runtime.devices cimport Device
from .._runtime.streams cimport Event, StreamRef

cdef int stage_upload(StreamRef stream, Job* job, void* context) except -1
cdef int stage_download(StreamRef stream, Job* job, void* context) except -1


cdef inline int64_t dense_bytes(const Job* job, int operand) noexcept nogil:
    """Return the size of an operand that is dense over all the job's axes."""
    return count_job_elements(job) * job.itemsize[operand]


cdef int copy_within(StreamRef stream, Job* job) except -1
cdef void take_as_source(Job* copy, const Job* job, int operand) noexcept
cdef int upload_job(Workspace space, Program program, Job* job, bint non_blocking) except -1
cdef Tensor host_bytes(int64_t nbytes)
cdef list upload_in_bundles(Workspace space, list pairs, int flags)
cdef int download_sync(Workspace space, Tensor source, Tensor target) except -1
cdef Event download_async(Workspace space, Tensor source, Tensor target)
cdef int64_t distinct_bytes(const Job* job, int operand) noexcept
cdef list place_inputs(Workspace space, Job* job, Constants* constants, bint uploads, bint non_blocking)
cdef Tensor bring_operand(Workspace space, Job* job, int operand, bint non_blocking)
cdef int upload_into(Workspace space, Tensor copy, Tensor table) except -1
cdef Workspace workspace_on_new_stream(Device device)
cdef Tensor table_on(Device device, Tensor table)
