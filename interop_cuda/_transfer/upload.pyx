"""Runs a job whose inputs are on the host and whose output is on the device, which must be entered."""
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from interop._device cimport (HOST_BACKEND, OUT, SOURCE, Tensor, copy_job, count_work, face_forwards, is_dense_operand,
                              simplify_axes)

from .._memory.ordering cimport ASKED_ABOUT_CAPTURE, MARKS_END, submit
from .._memory.pinned cimport is_pinned
from .._runtime.driver cimport check, cu
from .._runtime.streams cimport Queue
from .pieces cimport stage_upload
from .within cimport copy_within, replace_with_scratch, take_as_source

cdef enum:
    ONE_CALL_BYTES = 64 << 10  # the driver takes this much ordinary memory without waiting for the stream
    # For a caller who may change pinned memory at once, a direct copy means waiting, which pays only for this much.
    WORTH_WAITING_BYTES = 8 << 20


cdef int send_job(Workspace space, Program program, Job* job, bint non_blocking) except -1:
    cdef Job dense, scatter
    simplify_axes(job, OUT)
    face_forwards(job, OUT)
    if is_dense_operand(job, OUT):
        return send_dense(space.queue, program, job, non_blocking)
    if not (non_blocking and is_pinned_copy(program, job)):
        refuse_staging(space.queue)
    copy_job(&dense, job)
    cdef Tensor scratch = replace_with_scratch(space, &dense, OUT)
    take_as_source(&scatter, &dense, OUT)
    send_dense(space.queue, program, &dense, non_blocking)
    scatter.data[OUT], scatter.tensors[OUT] = job.data[OUT], job.tensors[OUT]
    scatter.tensors[SOURCE] = <PyObject*>scratch
    cdef int axis
    for axis in range(job.ndim):
        scatter.axes[axis].strides[OUT] = job.axes[axis].strides[OUT]
    return copy_within(space.queue, &scatter)


cdef inline int refuse_staging(Queue queue) except -1:
    """The driver would accept the copy, and a replay would read memory that is long gone."""
    return queue.refuse_capture(
        "this upload; only a plain copy of pinned memory with non_blocking=True can be replayed"
    )


cdef bint is_pinned_copy(Program program, const Job* job) except -1:
    if program.steps or not is_dense_operand(job, SOURCE):
        return False
    return is_pinned(job.data[SOURCE], count_work(job) * job.itemsize[SOURCE])


cdef int send_dense(Queue queue, Program program, Job* job, bint non_blocking) except -1:
    cdef int64_t nbytes = count_work(job) * job.itemsize[OUT]
    cdef bint direct = (non_blocking or nbytes > WORTH_WAITING_BYTES) and is_pinned_copy(program, job)
    if not (direct and non_blocking):
        refuse_staging(queue)
    cdef int flags = MARKS_END if non_blocking else 0
    if direct:
        return submit(queue, job, send_pinned, &non_blocking, flags)
    if nbytes <= ONE_CALL_BYTES:
        return submit(queue, job, send_small, <void*>program, flags | ASKED_ABOUT_CAPTURE)
    job.may_stream = True  # into pinned slots, which only the GPU reads
    return submit(queue, job, stage_upload, <void*>program, flags)


cdef int queue_upload(Queue queue, char* target, const char* source, int64_t nbytes) except -1:
    cdef int status
    with nogil:
        status = cu.cuMemcpyHtoDAsync(target, source, nbytes, queue.stream)
    return check(status, "cuMemcpyHtoDAsync")


cdef int send_pinned(Queue queue, Job* job, void* context) except -1:
    cdef bint capturing = queue.is_capturing(), non_blocking = (<bint*>context)[0]
    queue_upload(queue, job.data[OUT], job.data[SOURCE], count_work(job) * job.itemsize[OUT])
    if not capturing:
        queue.keep_until_done((<Tensor>job.tensors[SOURCE]).owner, not non_blocking)
    return 0


cdef int send_small(Queue queue, Job* job, void* context) except -1:
    """Send through memory of our own, which is quicker than asking if the source is pinned and would be read late."""
    cdef Program program = <Program>context
    cdef int64_t nbytes = count_work(job) * job.itemsize[OUT]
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
        return queue_upload(queue, job.data[OUT], staged, nbytes)
    finally:
        PyMem_RawFree(staged)
