# The part of copies.pyx that takes a large array across the bus in *pieces*, through pinned slots, with no Python.
#
# Each thread of the pool is a worker with two slots. It converts a piece in one while the bus carries the other, and
# queues its own copies. On an H200 that was 1.5 times as fast as all threads filling one slot after another.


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
