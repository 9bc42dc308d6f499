"""Copies a device array to a host array of its shape and dtype. The device must be current."""
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from interop._device cimport (OUT, SOURCE, Job, add_input, copy_job, copying, count_elements, count_job_elements,
                              flip_backward_axes, is_dense_operand, nbytes_of, simplify_axes, start_job)

from .._memory.ordering cimport CAPTURE_CHECKED, ready_event_of, submit
from .._memory.pinned cimport is_pinned
from .._runtime.driver cimport check, cu
from .._runtime.events cimport release_finished
from .._runtime.streams cimport StreamRef
from .pieces cimport stage_download
from .within cimport copy_within, replace_with_scratch

cdef enum:
    ONE_CALL_DOWNLOAD_BYTES = 128 << 10  # up to here, the driver's own staging is as quick as ours


cdef int download_sync(Workspace space, Tensor source, Tensor target) except -1:
    """Copy `source` to `target`, and wait for that.

    A source that is dense in any axis order crosses the bus as it lies, and the host puts it in order.
    """
    cdef Job job
    cdef StreamRef stream = space.stream
    stream.refuse_capture("a download that waits; pass wait=False and a pinned out")
    if not count_elements(&source.axes):
        return 0
    _scratch = start_download(space, &job, source, target, SOURCE)  # kept alive until the copy is queued
    cdef int64_t nbytes = nbytes_of(source)
    if is_dense_operand(&job, OUT) and (nbytes <= ONE_CALL_DOWNLOAD_BYTES or is_pinned(job.data[OUT], nbytes)):
        submit(stream, &job, download_and_wait, NULL, CAPTURE_CHECKED)
    else:
        program = copying(source.dtype)
        submit(stream, &job, stage_download, <void*>program, 0)
    return release_finished()


cdef Event download_async(Workspace space, Tensor source, Tensor target):
    """Queue a copy of `source` to `target`, which is pinned and row-major, and return the copy's event."""
    cdef Job job
    cdef StreamRef stream = space.stream
    stream.refuse_capture("a download, whose event could not be waited for")
    if not count_elements(&source.axes):
        return ready_event_of(source)
    scratch = start_download(space, &job, source, target, OUT)
    cdef list event = []
    kept = event, target.owner, scratch
    submit(stream, &job, download_and_record, <void*>kept, 0)
    return event.pop()


cdef Tensor start_download(Workspace space, Job* job, Tensor source, Tensor target, int leader):
    """Fill in `job` for a download, with its axes in the memory order of the operand `leader`.

    If the source is not dense in that order, gather it into scratch memory in the target's order, and return that
    scratch for the caller to keep alive. Otherwise return None.
    """
    cdef Job gather
    cdef int axis
    start_job(job, target)
    add_input(job, source)
    simplify_axes(job, leader)
    flip_backward_axes(job, leader)
    if is_dense_operand(job, SOURCE):
        return None
    simplify_axes(job, OUT)
    flip_backward_axes(job, OUT)
    copy_job(&gather, job)
    cdef Tensor scratch = replace_with_scratch(space, job, SOURCE)
    gather.data[OUT], gather.tensors[OUT] = scratch.data, <PyObject*>scratch
    for axis in range(job.ndim):
        gather.axes[axis].strides[OUT] = job.axes[axis].strides[SOURCE]
    copy_within(space.stream, &gather)
    return scratch


cdef int download_and_wait(StreamRef stream, Job* job, void* context) except -1:
    """Queue a dense download and wait for it. This is a Work with no context."""
    enqueue_download(stream, job)
    stream.keep_until_done(None, wait=True)
    return 0


cdef int download_and_record(StreamRef stream, Job* job, void* context) except -1:
    """Queue a dense download and record its event.

    This is a Work whose context is a tuple: a list that gets the event, and then the owners to keep alive until the
    copy has finished.
    """
    event, *owners = <tuple>context
    enqueue_download(stream, job)
    event.append(stream.keep_until_done(owners, wait=False))
    return 0


cdef int enqueue_download(StreamRef stream, const Job* job) except -1:
    """Queue one copy from the job's dense source on the device to its dense output on the host."""
    cdef int64_t nbytes = count_job_elements(job) * job.itemsize[OUT]
    cdef int status
    with nogil:
        status = cu.cuMemcpyDtoHAsync(job.data[OUT], job.data[SOURCE], nbytes, stream.handle)
    return check(status, "cuMemcpyDtoHAsync")
