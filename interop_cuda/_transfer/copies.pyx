"""Copies a job's operands to, from, within and between devices. The device must be current.

A large array crosses the bus in *pieces*, through pinned slots, with no Python between them. Each thread of the pool is
a worker with two slots. It converts a piece in one while the bus carries the other, and queues its own copies. On an
H200 that was 1.5 times as fast as all threads filling one slot after another.

Many small host arrays are uploaded in one buffer, a *bundle*, from which one kernel scatters them to their own
allocations. They are not left as views of the bundle, which torch.save and safetensors would refuse.

`place_inputs` puts a job's inputs where a kernel can read them: among its arguments, or in the memory of its device. A
broadcast input is not expanded. Only its distinct elements move, and they keep the order of their memory.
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


cdef enum:
    MIN_PIECE_BYTES = 512 << 10  # Smaller copies leave the bus idle.
    MAX_WORKERS = MAX_SLOTS >> 1
    PIECES_TO_A_ROUND = 8  # Each worker moves this many in a round, and signals are answered between rounds.

cdef struct Worker:  # This is one thread's state.
    char* slots[2]  # These are the addresses of its slots.
    Handle events[2]  # Each ends its slot's last copy.
    bint pending[2]  # That copy may still be under way.
    int next_slot  # An upload fills this slot next.
    bint lacks_memory  # Converting a piece ran out of working memory.
    Failure failure  # This records the first driver call that failed.

cdef struct Transfer:  # All the workers share this.
    const Job* job
    HostCode code  # This converts one piece on the host.
    int on_device  # This operand is dense on the device: OUT for an upload, and SOURCE for a download.
    Handle context
    Handle stream
    int axis  # This axis is cut. A piece has one index of each outer axis, and the whole of each inner one.
    int64_t step  # A piece has this extent along `axis`.
    int64_t cuts  # There are this many pieces along `axis`.
    int64_t next_piece  # A worker claims a piece by incrementing this atomically.
    int64_t end_piece  # The round ends before this piece.
    bint may_wait  # A worker may wait for a slot. Otherwise it stops once its slots are full.
    Worker workers[MAX_WORKERS]


cdef int stage_upload(StreamRef stream, Job* job, void* context) except -1:
    """Upload in pieces. This is a Work whose context is the Program that the host runs on each piece."""
    return stage_job(stream, <Program>context, job, OUT)


cdef int stage_download(StreamRef stream, Job* job, void* context) except -1:
    """Download in pieces. This is a Work whose context is the Program that the host runs on each piece."""
    return stage_job(stream, <Program>context, job, SOURCE)


cdef int stage_job(StreamRef stream, Program program, Job* job, int on_device) except -1:
    """Run a simplified job on the host, although its operand `on_device` is dense on the stream's device."""
    cdef Transfer transfer
    cdef int64_t pieces = cut_pieces(&transfer, job, on_device)
    cdef int64_t done = 0
    # A per-thread stream's handle means another stream on each thread, so it gets one worker. A lone worker converts
    # its pieces on the whole pool.
    cdef int workers = 1 if stream.thread else max(1, min(pieces // 2, count_threads(), <int64_t>MAX_WORKERS))
    cdef list slots = []
    cdef bint ran = False
    cdef Event earlier_work
    transfer.code = code_for_host(program)
    transfer.context, transfer.stream = stream.device.context, stream.handle
    try:
        take_slots(slots, stream.device, wanted=min(2 * workers, pieces), needed=min(2, pieces))
        workers = max(1, len(slots) // 2)
        assign_slots(&transfer, workers, slots)
        # A wait in the driver spins. So the caller alone waits for the stream's earlier work, which may be long, and
        # does so once the slots are full.
        earlier_work = stream.record() if workers > 1 else None
        while done < pieces:
            if earlier_work is not None and (ran or on_device == SOURCE):
                earlier_work.wait_on_host()
                earlier_work = None
            transfer.may_wait = earlier_work is None
            transfer.next_piece = done
            transfer.end_piece = min(done + workers * PIECES_TO_A_ROUND, pieces)
            with nogil:
                if workers == 1:
                    run_worker(&transfer, 0, NULL)
                    ran = True
                else:
                    ran = run_on_threads(run_worker, &transfer, workers)
            end_round(stream, &transfer, workers, slots, ran)
            done = min(transfer.next_piece, transfer.end_piece)
            PyErr_CheckSignals()
    finally:
        give_back_slots(slots)
    return 0


cdef int64_t cut_pieces(Transfer* transfer, const Job* job, int on_device) noexcept:
    """Choose how to cut a job into pieces that are dense on the device and fit a slot. Return their number."""
    cdef int64_t pieces
    cdef int64_t inner = job.itemsize[on_device]  # The axes inside `axis` take this many bytes.
    cdef int64_t nbytes = count_job_elements(job) * inner
    cdef int64_t limit = min(max(nbytes // (2 * count_threads()), <int64_t>MIN_PIECE_BYTES), <int64_t>SLOT_BYTES)
    cdef int axis = job.ndim - 1
    while axis > 0 and inner * job.axes[axis].extent <= limit:
        inner *= job.axes[axis].extent
        axis -= 1
    transfer.job, transfer.on_device = job, on_device
    transfer.axis, transfer.step = axis, limit // inner
    pieces = transfer.cuts = divide_up(job.axes[axis].extent, transfer.step)
    for axis in range(transfer.axis):
        pieces *= job.axes[axis].extent
    return pieces


cdef int assign_slots(Transfer* transfer, int workers, list slots) except -1:
    """Give each worker two of the slots."""
    cdef int index
    cdef Worker* worker
    cdef Slot slot
    memset(transfer.workers, 0, workers * sizeof(Worker))
    for index in range(min(2 * workers, len(slots))):
        worker, slot = &transfer.workers[index // 2], slots[index]
        worker.slots[index % 2], worker.events[index % 2] = slot.address, slot.event.event
        worker.pending[index % 2] = not slot.event.done
    return 0


cdef int end_round(StreamRef stream, Transfer* transfer, int workers, list slots, bint ran) except -1:
    """Copy the workers' state back to their slots, and raise if any failed. `ran` says whether the pool ran them."""
    cdef int index
    cdef Worker* worker
    for index in range(min(2 * workers, len(slots))):
        (<Slot>slots[index]).event.done = not transfer.workers[index // 2].pending[index % 2]
    for index in range(workers):
        worker = &transfer.workers[index]
        if worker.failure.status or worker.lacks_memory or not ran:
            with suppress(CudaError):  # A copy may be under way that no event covers.
                stream.synchronize()
            check(worker.failure.status, worker.failure.function)
            raise MemoryError("cannot allocate this thread's working memory")
    return 0


cdef void run_worker(const void* context, int64_t index, char* scratch) noexcept nogil:
    """Move pieces as worker number `index` until the round ends. This is the task that the thread pool runs."""
    cdef Transfer* transfer = <Transfer*>context
    cdef Worker* worker = &transfer.workers[index]
    cdef Scope scope
    if enter_context(transfer.context, &scope, &worker.failure):
        if transfer.on_device == OUT:
            upload_pieces(transfer, worker)
        else:
            download_pieces(transfer, worker)
        leave_context(&scope, &worker.failure)


cdef bint claim_piece(Transfer* transfer, Job* part) noexcept nogil:
    """Take the round's next piece, and make `part` the job for it. Return False if none is left."""
    cdef int64_t piece = take_next(&transfer.next_piece)
    cdef int64_t start
    cdef int axis = transfer.axis
    if piece >= transfer.end_piece:
        return False
    copy_job(part, transfer.job)
    start = piece % transfer.cuts * transfer.step
    narrow_axis(part, axis, start, min(transfer.step, part.axes[axis].extent - start))
    piece //= transfer.cuts
    for axis in range(transfer.axis - 1, -1, -1):
        narrow_axis(part, axis, piece % transfer.job.axes[axis].extent, 1)
        piece //= transfer.job.axes[axis].extent
    return True


cdef inline bint await_slot(Worker* worker, int slot) noexcept nogil:
    """Wait for a slot's last copy. Like the next two functions, return False after a failure."""
    if worker.pending[slot]:
        if has_failed(&worker.failure, cu.cuEventSynchronize(worker.events[slot]), "cuEventSynchronize"):
            return False
    worker.pending[slot] = False
    return True


cdef inline bint record_slot(const Transfer* transfer, Worker* worker, int slot) noexcept nogil:
    """Record the event of the copy that has just been queued for a slot."""
    worker.pending[slot] = True
    return not has_failed(&worker.failure, cu.cuEventRecord(worker.events[slot], transfer.stream), "cuEventRecord")


cdef inline bint convert_piece(const Transfer* transfer, Worker* worker, Job* part, int slot) noexcept nogil:
    """Run the Program on one piece, with the slot in place of the operand on the device."""
    part.data[transfer.on_device] = worker.slots[slot]
    worker.lacks_memory = not run_on_host(transfer.code, part)
    return not worker.lacks_memory


cdef void upload_pieces(Transfer* transfer, Worker* worker) noexcept nogil:
    """Convert pieces into the worker's two slots in turn, and queue the upload of each."""
    cdef Job part
    cdef char* target
    cdef size_t nbytes
    cdef int status
    while transfer.may_wait or not worker.pending[worker.next_slot]:
        if not claim_piece(transfer, &part):
            return
        target, nbytes = part.data[OUT], dense_bytes(&part, OUT)
        if not (await_slot(worker, worker.next_slot) and convert_piece(transfer, worker, &part, worker.next_slot)):
            return
        status = cu.cuMemcpyHtoDAsync(target, worker.slots[worker.next_slot], nbytes, transfer.stream)
        if has_failed(&worker.failure, status, "cuMemcpyHtoDAsync"):
            return
        if not record_slot(transfer, worker, worker.next_slot):
            return
        worker.next_slot ^= 1


cdef bint request_piece(Transfer* transfer, Worker* worker, Job* part, int slot) noexcept nogil:
    """Claim a piece and queue its download into a slot. Return False if none is left, or after a failure."""
    if not (claim_piece(transfer, part) and await_slot(worker, slot)):
        return False
    cdef size_t nbytes = dense_bytes(part, SOURCE)
    cdef int status = cu.cuMemcpyDtoHAsync(worker.slots[slot], part.data[SOURCE], nbytes, transfer.stream)
    return not has_failed(&worker.failure, status, "cuMemcpyDtoHAsync") and record_slot(transfer, worker, slot)


cdef void download_pieces(Transfer* transfer, Worker* worker) noexcept nogil:
    """Download pieces, and convert each out of its slot while the next is on its way to the other."""
    cdef Job parts[2]
    cdef int slot = 0
    cdef bint more = request_piece(transfer, worker, &parts[0], 0)
    while more:
        more = request_piece(transfer, worker, &parts[slot ^ 1], slot ^ 1)
        if not (await_slot(worker, slot) and convert_piece(transfer, worker, &parts[slot], slot)):
            return
        slot ^= 1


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


cdef inline bint varies(const Job* job, int operand, int axis) noexcept:
    """Return whether an operand has different elements along an axis, rather than being broadcast."""
    return job.axes[axis].strides[operand] != 0 or (operand == SOURCE and job.axes[axis].picked)


cdef int64_t distinct_bytes(const Job* job, int operand) noexcept:
    """Return the size of an operand without its broadcast axes."""
    cdef int64_t nbytes = job.itemsize[operand]
    cdef int axis
    for axis in range(job.ndim):
        if varies(job, operand, axis):
            nbytes *= job.axes[axis].extent
    return nbytes


cdef void plan_gather(Job* job, int operand, Job* gather, char* place) noexcept:
    """Fill in `gather` as the job that copies an operand densely to `place`, and have `job` read it there."""
    cdef int64_t shape[MAX_RANK + 1]
    cdef int64_t strides[MAX_RANK + 1]
    cdef int order[MAX_RANK + 1]
    cdef Axes axes = Axes(job.ndim, &shape[0], &strides[0])
    cdef int64_t stride = job.itemsize[operand]
    cdef int axis, rank
    take_as_source(gather, job, operand)
    for axis in range(job.ndim):
        shape[axis] = gather.axes[axis].extent = job.axes[axis].extent if varies(job, operand, axis) else 1
        strides[axis] = job.axes[axis].strides[operand]
    for rank in range(order_by_stride(&axes, order)):
        axis = order[rank]
        if strides[axis] < 0 and not gather.axes[axis].picked:
            place += (shape[axis] - 1) * stride
            job.axes[axis].strides[operand] = gather.axes[axis].strides[OUT] = -stride
        else:
            job.axes[axis].strides[operand] = gather.axes[axis].strides[OUT] = stride
        if operand == SOURCE:  # The gather does the picking.
            job.axes[axis].picked = False
        stride *= shape[axis]
    gather.data[OUT] = job.data[operand] = place
    gather.itemsize[OUT], gather.tensors[OUT] = job.itemsize[operand], NULL
    if operand == SOURCE:
        job.picks = NULL
    simplify_axes(gather, OUT)
    flip_backward_axes(gather, OUT)


cdef list place_inputs(Workspace space, Job* job, Constants* constants, bint uploads, bint non_blocking):
    """Put small host inputs in `constants`, and copy to the device every other input that is not there.

    Return a list of those copies, to keep alive until the job is queued, or None. With `uploads`, a source on the host
    is the user's array and never goes in `constants`. `non_blocking` applies to the source alone.
    """
    cdef int64_t end
    cdef int operand, place
    cdef list brought = None
    constants.mask = constants.used = 0
    for operand in range(job.operands - 1, OUT, -1):
        place = (<Tensor>job.tensors[operand]).device_index
        if place == space.device_index:
            continue
        end = constants.used + distinct_bytes(job, operand)
        if place == HOST and end <= MAX_CONSTANT_BYTES and not (operand == SOURCE and uploads):
            place_in_constants(job, operand, constants.bytes, constants.used)
            constants.used = aligned(end)
            constants.mask |= 1 << operand
        else:
            if brought is None:
                brought = []
            brought.append(bring_operand(space, job, operand, non_blocking and operand == SOURCE))
    return brought


cdef int place_in_constants(Job* job, int operand, char* constants, int64_t offset) except -1:
    """Copy a small host input among the kernel's arguments. Its address in the job becomes an offset."""
    cdef Job gather
    plan_gather(job, operand, &gather, constants + offset)
    job.data[operand] = <char*>(job.data[operand] - constants)
    if is_dense_operand(&gather, SOURCE):
        memcpy(gather.data[OUT], gather.data[SOURCE], dense_bytes(&gather, OUT))
        return 0
    return HOST_BACKEND.run(copying_items(gather.itemsize[OUT]), &gather)


cdef Tensor bring_operand(Workspace space, Job* job, int operand, bint non_blocking):
    """Copy an input from the host or another device to scratch memory, and have `job` read it there.

    Return that memory, which the caller must keep until the job has been queued.
    """
    cdef Job gather
    cdef Tensor original = <Tensor>job.tensors[operand]
    if original.device_index != HOST:
        space.stream.refuse_capture("a copy from another device")
    elif not non_blocking:
        space.stream.refuse_capture(
            f"an upload; put coefficients of over {<int>MAX_CONSTANT_BYTES} bytes on the device"
        )
    cdef Tensor scratch = space.scratch(distinct_bytes(job, operand))
    plan_gather(job, operand, &gather, scratch.data)
    gather.tensors[OUT] = job.tensors[operand] = <PyObject*>scratch
    if original.device_index == HOST:
        upload_job(space, copying_items(gather.itemsize[OUT]), &gather, non_blocking)
    else:
        fetch_from_peer(space.stream, &gather, memory_of(original).work_stream())
    return scratch


cdef int fetch_from_peer(StreamRef stream, Job* job, StreamRef peer_stream) except -1:
    """Copy to a dense output from another GPU, where the source's stream is `peer_stream`."""
    cdef Job gather
    with OnDevice(peer_stream.device):
        enable_peer_access(peer_stream.device, stream.device)
        if not is_dense_operand(job, SOURCE):
            copy_job(&gather, job)
            scratch = replace_with_scratch(workspace_on(peer_stream), &gather, OUT)
            job.data[SOURCE], job.tensors[SOURCE] = gather.data[OUT], <PyObject*>scratch
            copy_within(peer_stream, &gather)
    enable_peer_access(stream.device, peer_stream.device)
    return submit(stream, job, enqueue_peer_copy, <void*>peer_stream.device, 0)


cdef int enqueue_peer_copy(StreamRef stream, Job* job, void* context) except -1:
    """Queue a dense copy between devices. This is a Work whose context is the source's Device."""
    cdef Device peer = <Device>context
    cdef int64_t nbytes = dense_bytes(job, OUT)
    cdef int status
    with nogil:
        status = cu.cuMemcpyPeerAsync(
            job.data[OUT], stream.device.context, job.data[SOURCE], peer.context, nbytes, stream.handle
        )
    return check(status, "cuMemcpyPeerAsync")


cdef int upload_into(Workspace space, Tensor copy, Tensor table) except -1:
    """Copy a dense host array into as many bytes of scratch."""
    cdef Job job
    start_job(&job, table)
    add_input(&job, table)
    job.data[OUT], job.tensors[OUT] = copy.data, <PyObject*>copy
    return upload_job(space, copying(table.dtype), &job, non_blocking=False)


cdef Workspace workspace_on_new_stream(Device device):
    """Return a Workspace on a new stream. Waiting for that holds up no other work, and invalidates no capture."""
    return workspace_on(parse_stream(Stream(device.ordinal), None))


cdef Tensor table_on(Device device, Tensor table):
    """Return the device's copy of a look-up table. Any stream may read it, and it lasts as long as the host's table."""
    key = device.ordinal, id(table)
    found = device_tables.get(key)
    if found is not None:
        return found[1]
    cdef Workspace space = workspace_on_new_stream(device)
    cdef Tensor copy = space.scratch(nbytes_of(table))
    upload_into(space, copy, table)
    space.stream.synchronize()
    cdef Memory memory = memory_of(copy)
    memory.note_export()
    # Let go of the upload's stream. No job has the table as an operand, so nothing will ask for its pending work.
    memory.write_stream = stream_from_handle(device, LEGACY_STREAM)
    memory.last_stream = None
    return device_tables.setdefault(key, (weakref.ref(table, partial(device_tables.pop, key)), copy))[1]
