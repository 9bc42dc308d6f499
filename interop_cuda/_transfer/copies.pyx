"""Copies a job's operands to, from, within and between devices. The device must be current.

Many small host arrays are uploaded in one buffer, a *bundle*, from which one kernel scatters them to their own
allocations. They are not left as views of the bundle, which torch.save and safetensors would refuse.
"""
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.ref cimport PyObject
from interop._device cimport (HOST, HOST_BACKEND, LEGACY_STREAM, MAX_RANK, OUT, SOURCE, UINT8, Axes, HostCode, Job,
                              Program, Tensor, add_input, allocate_elements, cast_on_host, code_for_host, copy_job,
                              copying, copying_items, count_elements, count_job_elements, count_threads, divide_up,
                              flip_backward_axes, is_dense_operand, narrow_axis, nbytes_of, new_tensor, order_by_stride,
                              run_on_host, run_on_threads, same_view, simplify_axes, start_axis, start_job, take_next)
from libc.stdint cimport INT32_MAX, int64_t, uintptr_t
from libc.string cimport memcpy, memset

from .._jit.launch cimport (MAX_BUNDLE_MEMBERS, MAX_CONSTANT_BYTES, SCATTER, WIDEST_ACCESS, BundleMember, Constants,
                            KernelAttempt, Launch, aligned, describe_launch, launch_job, start_kernel)
from .._memory.device cimport (CAPTURE_CHECKED, RECORD_EVENT, Memory, Workspace, memory_of, ready_event_of, submit,
                               workspace_on)
from .._memory.pinned cimport MAX_SLOTS, SLOT_BYTES, Slot, give_back_slots, is_pinned, take_slots
from .._runtime.devices cimport (Device, Failure, Handle, OnDevice, Scope, check, cu, enable_peer_access, enter_context,
                                 has_failed, leave_context)
from .._runtime.streams cimport Event, Stream, StreamRef, parse_stream, release_finished, stream_from_handle

import weakref
from contextlib import suppress
from functools import partial
from itertools import product

from .._runtime.devices import bindings, call
from .._runtime.errors import CudaError


include "staging.pxi"


cdef enum:
    ONE_CALL_UPLOAD_BYTES = 64 << 10  # The driver takes this much ordinary memory without waiting for the stream.
    # For a caller who may change pinned memory at once, a direct copy means waiting, which pays only for this much.
    WORTH_WAITING_BYTES = 8 << 20

    MAX_MEMBER_BYTES = 64 << 10
    MAX_BUNDLE_BYTES = 512 << 10  # A bundle then takes one piece of a staged upload.

    ONE_CALL_DOWNLOAD_BYTES = 128 << 10  # Up to here, the driver's own staging is as quick as ours.

# This maps a device and a host table's id to a weak reference, which removes the entry, and the device's copy.
cdef dict device_tables = {}


cdef int copy_within(StreamRef stream, Job* job) except -1:
    """Copy the bits of the source to the output, which it overlaps either exactly or not at all."""
    simplify_axes(job, OUT)
    flip_backward_axes(job, OUT)
    if is_dense_operand(job, OUT) and is_dense_operand(job, SOURCE):
        return submit(stream, job, enqueue_dense_copy, NULL, 0)
    if job.picks:  # Only a kernel can follow picked indices.
        return launch_job(stream, copying(UINT8), job, table=NULL, constants=NULL, flags=0)
    with KernelAttempt(stream.device) as may_try:
        if may_try:
            return launch_job(stream, copying(UINT8), job, table=NULL, constants=NULL, flags=0)
    return submit(stream, job, copy_rectangles, NULL, 0)


cdef int enqueue_dense_copy(StreamRef stream, Job* job, void* context) except -1:
    """Queue one copy between dense operands. This is a Work with no context."""
    cdef int64_t nbytes = dense_bytes(job, OUT)
    cdef int status = 0
    if job.data[OUT] != job.data[SOURCE]:
        with nogil:
            status = cu.cuMemcpyDtoDAsync(job.data[OUT], job.data[SOURCE], nbytes, stream.handle)
    return check(status, "cuMemcpyDtoDAsync")


cdef int copy_rectangles(StreamRef stream, Job* job, void* context) except -1:
    """Copy strided operands by the driver's 2-D copies, where no kernel can run. This is a Work with no context.

    It is slow, and blocks: only the 2-D copy on the legacy stream takes any pitch within a device.
    """
    cdef StreamRef legacy = stream_from_handle(stream.device, LEGACY_STREAM)
    legacy.is_capturing()  # This raises if using the stream would invalidate a capture.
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
    return is_pinned(job.data[SOURCE], dense_bytes(job, SOURCE))


cdef int upload_dense(StreamRef stream, Program program, Job* job, bint non_blocking) except -1:
    """Upload to a dense output: straight from pinned memory, in one small copy, or in pieces through the slots."""
    cdef int64_t nbytes = dense_bytes(job, OUT)
    cdef bint direct = (non_blocking or nbytes > WORTH_WAITING_BYTES) and is_pinned_copy(program, job)
    if not (direct and non_blocking):
        refuse_staging(stream)
    cdef int flags = RECORD_EVENT if non_blocking else 0
    if direct:
        return submit(stream, job, upload_pinned, &non_blocking, flags)
    if nbytes <= ONE_CALL_UPLOAD_BYTES:
        return submit(stream, job, upload_small, <void*>program, flags | CAPTURE_CHECKED)
    job.may_stream = True  # The host writes to pinned slots, which only the GPU reads.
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
    enqueue_upload(stream, job.data[OUT], job.data[SOURCE], dense_bytes(job, OUT))
    if not capturing:
        stream.keep_until_done((<Tensor>job.tensors[SOURCE]).owner, wait=not non_blocking)
    return 0


cdef int upload_small(StreamRef stream, Job* job, void* context) except -1:
    """Upload a small array through a temporary host buffer. This is a Work whose context is the Program.

    The extra copy is quicker than asking whether the source is pinned, in which case the driver would read it late.
    """
    cdef Program program = <Program>context
    cdef int64_t nbytes = dense_bytes(job, OUT)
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


cdef Tensor host_bytes(int64_t nbytes):
    """Return an uninitialised uint8 tensor in host memory."""
    cdef Tensor tensor = new_tensor(Tensor, 1, UINT8, None)
    tensor.axes.shape[0] = nbytes
    allocate_elements(tensor)
    return tensor


cdef list upload_in_bundles(Workspace space, list pairs, int flags):
    """Upload the small ones among (output, source) pairs, with a cast to each new, row-major output's dtype.

    Return the pairs that are left for the caller to copy one by one. `flags` are those of `submit`.
    """
    cdef list bundles = [[]], left = []
    cdef int64_t used = 0, nbytes
    cdef Tensor out, source
    for out, source in pairs:
        nbytes = aligned(nbytes_of(out))
        if source.device_index != HOST or not 0 < nbytes <= MAX_MEMBER_BYTES or <uintptr_t>out.data % WIDEST_ACCESS:
            left.append((out, source))
            continue
        if used + nbytes > MAX_BUNDLE_BYTES or len(bundles[-1]) == MAX_BUNDLE_MEMBERS:
            bundles.append([])
            used = 0
        bundles[-1].append((out, source))
        used += nbytes
    for bundle in bundles:
        with KernelAttempt(space.stream.device) as may_try:
            if may_try and len(bundle) > 1:
                upload_bundle(space, bundle, flags)
                continue
        left += bundle
    return left


cdef int upload_bundle(Workspace space, list pairs, int flags) except -1:
    """Pack the sources of `pairs` on the host, upload them together, and scatter them to the outputs."""
    cdef Tensor out, source, member
    cdef int64_t offset = 0
    cdef Launch launch
    cdef Job job
    space.stream.refuse_capture("an upload of pageable memory")
    cdef Tensor packed = host_bytes(sum([aligned(nbytes_of(pair[0])) for pair in pairs]))
    cdef Tensor scratch = space.scratch(nbytes_of(packed))
    start_job(&job, scratch)
    add_input(&job, scratch)
    describe_launch(&launch, &job, constants=NULL, counts_positions=False)
    for index, (out, source) in enumerate(pairs):
        member = same_view(out)
        member.data, member.device_index = packed.data + offset, HOST
        cast_on_host(member, source)
        launch.specific.scatter.members[index] = BundleMember(<uintptr_t>out.data, offset, nbytes_of(out))
        offset += aligned(nbytes_of(out))
    start_job(&job, scratch)
    add_input(&job, packed)
    upload_job(space, copying(UINT8), &job, non_blocking=False)
    launch.variant.shape, launch.blocks = SCATTER, len(pairs)
    outs = [pair[0] for pair in pairs]
    job.operands, job.members = 1, <PyObject*>outs
    return start_kernel(space.stream, copying(UINT8), &launch, &job, flags)


cdef int download_sync(Workspace space, Tensor source, Tensor target) except -1:
    """Copy `source` to `target`, and wait for that.

    A source that is dense in any axis order crosses the bus as it lies, and the host puts it in order.
    """
    cdef Job job
    cdef StreamRef stream = space.stream
    stream.refuse_capture("a download that waits; pass wait=False and a pinned out")
    if not count_elements(&source.axes):
        return 0
    _scratch = start_download(space, &job, source, target, SOURCE)  # It must live until the copy is queued.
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
    cdef int64_t nbytes = dense_bytes(job, OUT)
    cdef int status
    with nogil:
        status = cu.cuMemcpyDtoHAsync(job.data[OUT], job.data[SOURCE], nbytes, stream.handle)
    return check(status, "cuMemcpyDtoHAsync")


include "placing.pxi"
