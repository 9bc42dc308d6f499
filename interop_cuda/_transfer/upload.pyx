"""Runs a job whose inputs are on the host and whose output is on the device, which must be current."""
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from interop._device cimport (HOST_BACKEND, OUT, SOURCE, Tensor, copy_job, count_job_elements, flip_backward_axes,
                              is_dense_operand, simplify_axes)

from .._memory.ordering cimport CAPTURE_CHECKED, RECORD_EVENT, submit
from .._memory.pinned cimport is_pinned
from .._runtime.driver cimport check, cu
from .._runtime.streams cimport StreamRef
from .pieces cimport stage_upload
from .within cimport copy_within, replace_with_scratch, take_as_source

cdef enum:
    ONE_CALL_BYTES = 64 << 10  # the driver takes this much ordinary memory without waiting for the stream
    # For a caller who may change pinned memory at once, a direct copy means waiting, which pays only for this much.
    WORTH_WAITING_BYTES = 8 << 20


cdef int upload_job(Workspace space, Program program, Job* job, bint non_blocking) except -1:
    """Run a Program on the host, and upload its result to the job's output.

    An output that is not dense is uploaded to scratch memory first, and copied from there. With `non_blocking`, a
    pinned source may be read after this returns.
    """
    cdef Job dense, scatter
    simplify_axes(job, OUT)
    flip_backward_axes(job, OUT)
    if is_dense_operand(job, OUT):
        return upload_dense(space.stream, program, job, non_blocking)
    if not (non_blocking and is_pinned_copy(program, job)):
        refuse_staging(space.stream)
    copy_job(&dense, job)
    cdef Tensor scratch = replace_with_scratch(space, &dense, OUT)
    take_as_source(&scatter, &dense, OUT)
    upload_dense(space.stream, program, &dense, non_blocking)
    scatter.data[OUT], scatter.tensors[OUT] = job.data[OUT], job.tensors[OUT]
    scatter.tensors[SOURCE] = <PyObject*>scratch
    cdef int axis
    for axis in range(job.ndim):
        scatter.axes[axis].strides[OUT] = job.axes[axis].strides[OUT]
    return copy_within(space.stream, &scatter)


cdef inline int refuse_staging(StreamRef stream) except -1:
    """Raise CudaError during a capture. The driver would accept a staged copy, but a replay would read freed memory."""
    return stream.refuse_capture(
        "this upload; only a plain copy of pinned memory with non_blocking=True can be replayed"
    )


cdef bint is_pinned_copy(Program program, const Job* job) except -1:
    """Return whether the job is a plain copy of dense, pinned memory, which the GPU can read where it lies."""
    if program.steps or not is_dense_operand(job, SOURCE):
        return False
    return is_pinned(job.data[SOURCE], count_job_elements(job) * job.itemsize[SOURCE])


cdef int upload_dense(StreamRef stream, Program program, Job* job, bint non_blocking) except -1:
    """Upload to a dense output: straight from pinned memory, in one small copy, or in pieces through the slots."""
    cdef int64_t nbytes = count_job_elements(job) * job.itemsize[OUT]
    cdef bint direct = (non_blocking or nbytes > WORTH_WAITING_BYTES) and is_pinned_copy(program, job)
    if not (direct and non_blocking):
        refuse_staging(stream)
    cdef int flags = RECORD_EVENT if non_blocking else 0
    if direct:
        return submit(stream, job, upload_pinned, &non_blocking, flags)
    if nbytes <= ONE_CALL_BYTES:
        return submit(stream, job, upload_small, <void*>program, flags | CAPTURE_CHECKED)
    job.may_stream = True  # into pinned slots, which only the GPU reads
    return submit(stream, job, stage_upload, <void*>program, flags)


cdef int enqueue_upload(StreamRef stream, char* target, const char* source, int64_t nbytes) except -1:
    """Queue one copy from the host to the device."""
    cdef int status
    with nogil:
        status = cu.cuMemcpyHtoDAsync(target, source, nbytes, stream.handle)
    return check(status, "cuMemcpyHtoDAsync")


cdef int upload_pinned(StreamRef stream, Job* job, void* context) except -1:
    """Upload straight from pinned memory. This is a Work whose context points to the bint `non_blocking`."""
    cdef bint capturing = stream.is_capturing()
    cdef bint non_blocking = (<bint*>context)[0]
    enqueue_upload(stream, job.data[OUT], job.data[SOURCE], count_job_elements(job) * job.itemsize[OUT])
    if not capturing:
        stream.keep_until_done((<Tensor>job.tensors[SOURCE]).owner, wait=not non_blocking)
    return 0


cdef int upload_small(StreamRef stream, Job* job, void* context) except -1:
    """Upload a small array through a temporary host buffer. This is a Work whose context is the Program.

    The extra copy is quicker than asking whether the source is pinned, in which case the driver would read it late.
    """
    cdef Program program = <Program>context
    cdef int64_t nbytes = count_job_elements(job) * job.itemsize[OUT]
    cdef Job on_host
    cdef char* staged = <char*>PyMem_RawMalloc(nbytes)
    if not staged:
        raise MemoryError
    try:
        if not program.steps and is_dense_operand(job, SOURCE):
            memcpy(staged, job.data[SOURCE], nbytes)
        else:
            copy_job(&on_host, job)
            on_host.data[OUT] = staged
            HOST_BACKEND.run(program, &on_host)
        return enqueue_upload(stream, job.data[OUT], staged, nbytes)
    finally:
        PyMem_RawFree(staged)
