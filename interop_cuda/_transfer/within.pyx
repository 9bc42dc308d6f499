"""Copies within one device, which must be current, and the helpers that derive a copy from another job."""
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from libc.stdint cimport INT32_MAX, int64_t, uintptr_t

from interop._device cimport (LEGACY_STREAM, OUT, SOURCE, UINT8, copy_job, copying, count_job_elements,
                              flip_backward_axes, is_dense_operand, simplify_axes, start_axis)

from .._jit.kernels cimport KernelAttempt
from .._jit.launch cimport launch_job
from .._memory.ordering cimport submit
from .._runtime.driver cimport check, cu
from .._runtime.streams cimport stream_from_handle

from itertools import product

from .._runtime.driver import bindings, call


cdef int copy_within(StreamRef stream, Job* job) except -1:
    """Copy the bits of the source to the output, which it overlaps either exactly or not at all."""
    simplify_axes(job, OUT)
    flip_backward_axes(job, OUT)
    if is_dense_operand(job, OUT) and is_dense_operand(job, SOURCE):
        return submit(stream, job, enqueue_dense_copy, NULL, 0)
    if job.picks:  # only a kernel can follow them
        return launch_job(stream, copying(UINT8), job, table=NULL, constants=NULL, flags=0)
    with KernelAttempt(stream.device) as may_try:
        if may_try:
            return launch_job(stream, copying(UINT8), job, table=NULL, constants=NULL, flags=0)
    return submit(stream, job, copy_rectangles, NULL, 0)


cdef int enqueue_dense_copy(StreamRef stream, Job* job, void* context) except -1:
    """Queue one copy between dense operands. This is a Work with no context."""
    cdef int64_t nbytes = count_job_elements(job) * job.itemsize[OUT]
    cdef int status = 0
    if job.data[OUT] != job.data[SOURCE]:
        with nogil:
            status = cu.cuMemcpyDtoDAsync(job.data[OUT], job.data[SOURCE], nbytes, stream.handle)
    return check(status, "cuMemcpyDtoDAsync")


cdef int copy_rectangles(StreamRef stream, Job* job, void* context) except -1:
    """Copy strided operands by 2-D copies of the driver's, for want of a kernel. This is a Work with no context.

    It is slow, and blocks: only the 2-D copy on the legacy stream takes any pitch within a device.
    """
    cdef StreamRef legacy = stream_from_handle(stream.device, LEGACY_STREAM)
    legacy.is_capturing()  # which raises if using it would invalidate a capture
    stream.refuse_capture("a strided copy without NVRTC")

    # Each axis is (extent, source stride, output stride). A dense last axis gives the rectangle's width, and the
    # longest axis whose strides are valid pitches gives its height. There is one copy for each index of the others.
    axes = [(job.axes[i].extent, job.axes[i].strides[SOURCE], job.axes[i].strides[OUT]) for i in range(job.ndim)]
    width = job.itemsize[OUT]
    if axes[-1][1:] == (width, width):
        width *= axes.pop()[0]
    rows = max([axis for axis in axes if width <= min(axis[1:]) <= max(axis[1:]) <= INT32_MAX], default=None)
    others = [axis for axis in axes if axis is not rows]
    copy = bindings().CUDA_MEMCPY2D()
    copy.srcMemoryType = copy.dstMemoryType = bindings().CUmemorytype.CU_MEMORYTYPE_DEVICE
    copy.WidthInBytes = width
    copy.Height, copy.srcPitch, copy.dstPitch = (1, width, width) if rows is None else rows
    stream.synchronize()
    try:
        for index in product(*[range(axis[0]) for axis in others]):
            copy.srcDevice = <uintptr_t>job.data[SOURCE] + sum([i * axis[1] for i, axis in zip(index, others)])
            copy.dstDevice = <uintptr_t>job.data[OUT] + sum([i * axis[2] for i, axis in zip(index, others)])
            call("cuMemcpy2DUnaligned", copy)
            PyErr_CheckSignals()
    finally:
        legacy.synchronize()
    return 0


cdef Tensor replace_with_scratch(Workspace space, Job* job, int operand):
    """Point an operand at new scratch memory that is dense over the job's axes, in their present order.

    Return that memory, which the caller must keep while the job uses it.
    """
    cdef int64_t stride = job.itemsize[operand]
    cdef Tensor scratch = space.scratch(count_job_elements(job) * stride)
    cdef int axis
    for axis in range(job.ndim - 1, -1, -1):
        job.axes[axis].strides[operand] = stride
        stride *= job.axes[axis].extent
    job.data[operand], job.tensors[operand] = scratch.data, <PyObject*>scratch
    return scratch


cdef void take_as_source(Job* copy, const Job* job, int operand) noexcept:
    """Make `copy` a job with the output and the axes of `job`, whose only input is that job's `operand`."""
    cdef int axis
    copy_job(copy, job)
    copy.operands = 2
    copy.more_outputs = 0
    copy.swapped = 0
    copy.table = NULL
    copy.data[SOURCE], copy.itemsize[SOURCE] = job.data[operand], job.itemsize[operand]
    copy.tensors[SOURCE] = job.tensors[operand]
    if operand != SOURCE:
        copy.picks, copy.members = NULL, NULL
    for axis in range(job.ndim):
        start_axis(&copy.axes[axis], job.axes[axis].extent)
        copy.axes[axis].strides[OUT] = job.axes[axis].strides[OUT]
        copy.axes[axis].strides[SOURCE] = job.axes[axis].strides[operand]
        copy.axes[axis].picked = job.axes[axis].picked and operand == SOURCE
