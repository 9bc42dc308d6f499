from libc.stdint cimport int64_t

from interop._device cimport Job, count_job_elements

from .._runtime.streams cimport StreamRef


cdef int stage_upload(StreamRef stream, Job* job, void* context) except -1
cdef int stage_download(StreamRef stream, Job* job, void* context) except -1


cdef inline int64_t dense_bytes(const Job* job, int operand) noexcept nogil:
    """Return the size of an operand that is dense over all the job's axes."""
    return count_job_elements(job) * job.itemsize[operand]
