"""Moves a large array across the bus in pieces, through pinned slots, with no Python between them.

Each thread of the pool is a lane with two slots. It converts a piece in one while the bus carries the other, and queues
its own copies: on an H200 that was half as fast again as all threads filling one slot after another.
"""
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libc.string cimport memset

from interop._device cimport (OUT, SOURCE, HostCode, Program, code_for_host, copy_job, count_threads, count_work,
                              divide_up, narrow_axis, run_on_host, run_on_threads, take_next)

from .._memory.staging cimport MAX_SLOTS, SLOT_BYTES, Slot, give_back_slots, take_slots
from .._runtime.devices cimport Scope, enter_context, leave_context
from .._runtime.driver cimport Failure, Handle, check, cu, has_failed
from .._runtime.events cimport Event

from contextlib import suppress

from .._runtime.errors import CudaError


cdef enum:
    MIN_PIECE_BYTES = 512 << 10  # smaller copies leave the bus idle
    MAX_LANES = MAX_SLOTS >> 1
    PIECES_TO_A_ROUND = 8  # for each lane; signals are answered between rounds

cdef struct Lane:
    char* slots[2]
    Handle events[2]
    bint pending[2]
    int next_slot
    bint lacks_memory
    Failure failure

cdef struct Transfer:
    const Job* job
    HostCode code
    int on_device  # the operand that is dense there
    Handle context
    Handle stream
    int axis  # that is cut; a piece has one index of each outer axis
    int64_t step
    int64_t cuts
    int64_t next_piece
    int64_t end_piece
    bint may_wait  # for a slot. Until it may, a lane stops once its slots are full.
    Lane lanes[MAX_LANES]


cdef int stage_upload(Queue queue, Job* job, void* context) except -1:
    return stage_job(queue, <Program>context, job, OUT)


cdef int stage_download(Queue queue, Job* job, void* context) except -1:
    return stage_job(queue, <Program>context, job, SOURCE)


cdef int stage_job(Queue queue, Program program, Job* job, int on_device) except -1:
    """Runs a simplified job on the host, although its operand `on_device` is dense on the queue's device."""
    cdef Transfer transfer
    cdef int64_t pieces = cut_pieces(&transfer, job, on_device), done = 0
    # Another thread would mean another stream by the per-thread handle. A single lane converts on the whole pool.
    cdef int lanes = 1 if queue.thread else max(1, min(pieces // 2, count_threads(), <int64_t>MAX_LANES))
    cdef list slots = []
    cdef bint ran = False
    cdef Event earlier_work
    transfer.code, transfer.context, transfer.stream = code_for_host(program), queue.device.context, queue.stream
    try:
        take_slots(slots, queue.device, min(2 * lanes, pieces), min(2, pieces))
        lanes = max(1, len(slots) // 2)
        open_lanes(&transfer, lanes, slots)
        # A wait in the driver spins. So the caller alone waits for the stream's earlier work, which may be long, and
        # does so once the slots are full.
        earlier_work = queue.record() if lanes > 1 else None
        while done < pieces:
            if earlier_work is not None and (ran or on_device == SOURCE):
                earlier_work.wait_on_host()
                earlier_work = None
            transfer.may_wait = earlier_work is None
            transfer.next_piece, transfer.end_piece = done, min(done + lanes * PIECES_TO_A_ROUND, pieces)
            with nogil:
                if lanes == 1:
                    run_lane(&transfer, 0, NULL)
                    ran = True
                else:
                    ran = run_on_threads(run_lane, &transfer, lanes)
            end_round(queue, &transfer, lanes, slots, ran)
            done = min(transfer.next_piece, transfer.end_piece)
            PyErr_CheckSignals()
    finally:
        give_back_slots(slots)
    return 0


cdef int64_t cut_pieces(Transfer* transfer, const Job* job, int on_device) noexcept:
    cdef int64_t inner = job.itemsize[on_device], pieces, nbytes = count_work(job) * inner
    cdef int64_t limit = min(max(nbytes // (2 * count_threads()), <int64_t>MIN_PIECE_BYTES), <int64_t>SLOT_BYTES)
    cdef int axis = job.ndim - 1
    while axis > 0 and inner * job.axes[axis].extent <= limit:
        inner *= job.axes[axis].extent
        axis -= 1
    transfer.job, transfer.on_device, transfer.axis, transfer.step = job, on_device, axis, limit // inner
    pieces = transfer.cuts = divide_up(job.axes[axis].extent, transfer.step)
    for axis in range(transfer.axis):
        pieces *= job.axes[axis].extent
    return pieces


cdef int open_lanes(Transfer* transfer, int lanes, list slots) except -1:
    cdef int index
    cdef Lane* lane
    cdef Slot slot
    memset(transfer.lanes, 0, lanes * sizeof(Lane))
    for index in range(min(2 * lanes, len(slots))):
        lane, slot = &transfer.lanes[index // 2], slots[index]
        lane.slots[index % 2], lane.events[index % 2] = slot.address, slot.event.event
        lane.pending[index % 2] = not slot.event.done
    return 0


cdef int end_round(Queue queue, Transfer* transfer, int lanes, list slots, bint ran) except -1:
    cdef int index
    cdef Lane* lane
    for index in range(min(2 * lanes, len(slots))):
        (<Slot>slots[index]).event.done = not transfer.lanes[index // 2].pending[index % 2]
    for index in range(lanes):
        lane = &transfer.lanes[index]
        if lane.failure.status or lane.lacks_memory or not ran:
            with suppress(CudaError):  # a copy may be under way that no event covers
                queue.drain()
            check(lane.failure.status, lane.failure.function)
            raise MemoryError("cannot allocate this thread's working memory")
    return 0


cdef void run_lane(const void* context, int64_t index, char* scratch) noexcept nogil:
    cdef Transfer* transfer = <Transfer*>context
    cdef Lane* lane = &transfer.lanes[index]
    cdef Scope scope
    if enter_context(transfer.context, &scope, &lane.failure):
        if transfer.on_device == OUT:
            send_pieces(transfer, lane)
        else:
            receive_pieces(transfer, lane)
        leave_context(&scope, &lane.failure)


cdef bint claim_piece(Transfer* transfer, Job* part) noexcept nogil:
    cdef int64_t piece = take_next(&transfer.next_piece), start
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


cdef inline bint await_slot(Lane* lane, int slot) noexcept nogil:
    if lane.pending[slot] and has_failed(&lane.failure, cu.cuEventSynchronize(lane.events[slot]), "cuEventSynchronize"):
        return False
    lane.pending[slot] = False
    return True


cdef inline bint mark_slot(const Transfer* transfer, Lane* lane, int slot) noexcept nogil:
    lane.pending[slot] = True
    return not has_failed(&lane.failure, cu.cuEventRecord(lane.events[slot], transfer.stream), "cuEventRecord")


cdef inline bint convert_piece(const Transfer* transfer, Lane* lane, Job* part, int slot) noexcept nogil:
    part.data[transfer.on_device] = lane.slots[slot]
    lane.lacks_memory = not run_on_host(transfer.code, part)
    return not lane.lacks_memory


cdef void send_pieces(Transfer* transfer, Lane* lane) noexcept nogil:
    cdef Job part
    cdef char* target
    cdef size_t nbytes
    cdef int status
    while (transfer.may_wait or not lane.pending[lane.next_slot]) and claim_piece(transfer, &part):
        target, nbytes = part.data[OUT], count_work(&part) * part.itemsize[OUT]
        if not (await_slot(lane, lane.next_slot) and convert_piece(transfer, lane, &part, lane.next_slot)):
            return
        status = cu.cuMemcpyHtoDAsync(target, lane.slots[lane.next_slot], nbytes, transfer.stream)
        if has_failed(&lane.failure, status, "cuMemcpyHtoDAsync") or not mark_slot(transfer, lane, lane.next_slot):
            return
        lane.next_slot ^= 1


cdef bint request_piece(Transfer* transfer, Lane* lane, Job* part, int slot) noexcept nogil:
    if not (claim_piece(transfer, part) and await_slot(lane, slot)):
        return False
    cdef size_t nbytes = count_work(part) * part.itemsize[SOURCE]
    cdef int status = cu.cuMemcpyDtoHAsync(lane.slots[slot], part.data[SOURCE], nbytes, transfer.stream)
    return not has_failed(&lane.failure, status, "cuMemcpyDtoHAsync") and mark_slot(transfer, lane, slot)


cdef void receive_pieces(Transfer* transfer, Lane* lane) noexcept nogil:
    cdef Job parts[2]
    cdef int slot = 0
    cdef bint more = request_piece(transfer, lane, &parts[0], 0)
    while more:
        more = request_piece(transfer, lane, &parts[slot ^ 1], slot ^ 1)
        if not (await_slot(lane, slot) and convert_piece(transfer, lane, &parts[slot], slot)):
            return
        slot ^= 1
