"""Copies a device array to a host array of its shape and dtype. The device must be entered."""
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from interop._device cimport (OUT, SOURCE, Job, add_input, copy_job, copying, count_elements, count_work,
                              face_forwards, is_dense_operand, nbytes_of, simplify_axes, start_job)

from .._memory.ordering cimport ASKED_ABOUT_CAPTURE, ready_event_of, submit
from .._memory.pinned cimport is_pinned
from .._runtime.driver cimport check, cu
from .._runtime.events cimport release_finished
from .._runtime.streams cimport Queue
from .pieces cimport stage_download
from .within cimport copy_within, replace_with_scratch

cdef enum:
    ONE_CALL_DOWNLOAD_BYTES = 128 << 10  # up to here, the driver's own staging is as quick as ours


cdef int receive(Workspace space, Tensor source, Tensor target) except -1:
    """A source that is dense in any order crosses as it lies, and the host puts it in order."""
    cdef Job job
    cdef Queue queue = space.queue
    queue.refuse_capture("a download that waits; pass wait=False and a pinned out")
    if not count_elements(&source.axes):
        return 0
    _scratch = start_download(space, &job, source, target, SOURCE)
    cdef int64_t nbytes = nbytes_of(source)
    if is_dense_operand(&job, OUT) and (nbytes <= ONE_CALL_DOWNLOAD_BYTES or is_pinned(job.data[OUT], nbytes)):
        submit(queue, &job, download_and_wait, NULL, ASKED_ABOUT_CAPTURE)
    else:
        program = copying(source.dtype)
        submit(queue, &job, stage_download, <void*>program, 0)
    return release_finished()


cdef Event receive_later(Workspace space, Tensor source, Tensor target):
    """`target` is pinned and row-major."""
    cdef Job job
    cdef Queue queue = space.queue
    queue.refuse_capture("a download, whose event could not be waited for")
    if not count_elements(&source.axes):
        return ready_event_of(source)
    scratch = start_download(space, &job, source, target, OUT)
    cdef list event = []
    kept = event, target.owner, scratch
    submit(queue, &job, download_and_mark, <void*>kept, 0)
    return event.pop()


cdef Tensor start_download(Workspace space, Job* job, Tensor source, Tensor target, int leader):
    """Leaves the source dense in the leader's order. Returns the working memory that this took, if any."""
    cdef Job gather
    cdef int axis
    start_job(job, target)
    add_input(job, source)
    simplify_axes(job, leader)
    face_forwards(job, leader)
    if is_dense_operand(job, SOURCE):
        return None
    simplify_axes(job, OUT)
    face_forwards(job, OUT)
    copy_job(&gather, job)
    cdef Tensor scratch = replace_with_scratch(space, job, SOURCE)
    gather.data[OUT], gather.tensors[OUT] = scratch.data, <PyObject*>scratch
    for axis in range(job.ndim):
        gather.axes[axis].strides[OUT] = job.axes[axis].strides[SOURCE]
    copy_within(space.queue, &gather)
    return scratch


cdef int download_and_wait(Queue queue, Job* job, void* context) except -1:
    queue_download(queue, job)
    queue.keep_until_done(None, True)
    return 0


cdef int download_and_mark(Queue queue, Job* job, void* context) except -1:
    """The context is a list that gets the copy's Event, followed by the owners to keep until that has finished."""
    event, *owners = <tuple>context
    queue_download(queue, job)
    event.append(queue.keep_until_done(owners, False))
    return 0


cdef int queue_download(Queue queue, const Job* job) except -1:
    cdef int64_t nbytes = count_work(job) * job.itemsize[OUT]
    cdef int status
    with nogil:
        status = cu.cuMemcpyDtoHAsync(job.data[OUT], job.data[SOURCE], nbytes, queue.stream)
    return check(status, "cuMemcpyDtoHAsync")
