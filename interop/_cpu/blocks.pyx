"""Block formats on the thread pool. A task is a piece: some rows and columns of the grid of blocks.

The kernels take dense chunks. The strided engine moves any other operand's piece through scratch.
"""
from libc.stdint cimport SIZE_MAX, int64_t, uintptr_t
from libc.string cimport memcpy, memset

from .._array.dtype cimport UINT8, DType
from .._array.strides cimport MAX_RANK, slowness
from .._kernels.declarations cimport CHUNK, BlockFormat, Chunk, ChunkKernel, InstructionSet, Run, block_formats
from .._plan.job cimport (BLOCK_OPERANDS, BLOCK_SCALES, GLOBAL_SCALE, OUT, SOURCE, Axis, add_bare_operand,
                          count_work, divide_up, start_scratch_job)
from .._plan.program cimport copying
from .engine cimport ENGINE_SCRATCH_BYTES, OUTER_SCRATCH_BYTES, find_tile, run_in_pool, run_on_this_thread
from .pipeline cimport Stage, Stages, stages_for
from .runtime cimport active_isa
from .tiles cimport STREAM_FROM_BYTES, pad_to_two_axes

cdef enum:
    PIECE = 32 * 1024  # elements
    TRANSPOSED_COLS = 64
    ROOM = 4 * PIECE + 1024  # the scratch of one operand

assert 3 * ROOM <= OUTER_SCRATCH_BYTES

cdef struct Side:  # the values, the data or the scales
    int operand  # -1 if there is none
    int64_t items  # to a block
    int64_t staged_size  # of an item in scratch
    const Stages* stages  # between the operand and scratch
    bint is_written

cdef struct Coding:
    const Job* job
    const BlockWork* work
    Side sides[3]
    ChunkKernel kernel
    const InstructionSet* isa
    float global_scale
    bint stream

cdef struct Piece:
    int64_t rows
    int64_t cols
    char* corners[BLOCK_OPERANDS]


cdef int code_on_host(Program program, Job* job, const BlockWork* work) except -1:
    cdef const BlockFormat* format = &block_formats[work.format]
    cdef const Stages* moving = stages_for(copying(UINT8))
    cdef DType value = program.result if work.encodes else program.inputs[0]
    cdef int wide = SOURCE if work.encodes else OUT, axis
    cdef Coding coding
    coding.job, coding.work, coding.isa, coding.global_scale = job, work, active_isa, 1
    coding.kernel = active_isa.encoders[work.format] if work.encodes else active_isa.decoders[work.format]
    coding.sides[0] = Side(wide, format.elements, value.itemsize, stages_for(program), not work.encodes)
    coding.sides[1] = Side(OUT + SOURCE - wide, format.bytes, 1, moving, work.encodes)
    coding.sides[2] = Side(BLOCK_SCALES if job.operands > BLOCK_SCALES else -1, 1, 1, moving, work.encodes)
    if job.operands > GLOBAL_SCALE:
        memcpy(&coding.global_scale, job.data[GLOBAL_SCALE], sizeof(float))
    cdef int64_t elements = count_work(job) * format.elements, pieces = 1
    coding.stream = job.may_stream and elements * job.itemsize[OUT] >= STREAM_FROM_BYTES

    pad_to_two_axes(job)
    for axis in range(job.ndim):
        job.axes[axis].tile = 1
    cdef Axis* col = &job.axes[job.ndim - 1]
    cdef Axis* row = &job.axes[job.ndim - 2]
    cdef int64_t area = PIECE // format.elements
    if slowness(col.strides[wide]) < slowness(work.strides[wide]):  # transposed, so both sides need whole cache lines
        col.tile = min(col.extent, <int64_t>TRANSPOSED_COLS)
    else:
        col.tile = min(col.extent, area)
    row.tile = area // col.tile
    for axis in range(job.ndim):
        pieces *= divide_up(job.axes[axis].extent, job.axes[axis].tile)
    return run_in_pool(code_piece, &coding, pieces, elements)


cdef void code_piece(const void* context, int64_t index, char* scratch) noexcept nogil:
    cdef const Coding* coding = <const Coding*>context
    cdef const Job* job = coding.job
    cdef const Side* side
    cdef Piece piece
    cdef char* dense[3]
    cdef bint is_staged[3]
    cdef int64_t starts[MAX_RANK + 1]
    cdef int axis, k
    find_tile(job, index, starts)
    for k in range(job.operands):
        piece.corners[k] = job.data[k]
        for axis in range(job.ndim):
            piece.corners[k] += starts[axis] * job.axes[axis].strides[k]
    axis = job.ndim - 2
    piece.rows = min(job.axes[axis].tile, job.axes[axis].extent - starts[axis])
    piece.cols = min(job.axes[axis + 1].tile, job.axes[axis + 1].extent - starts[axis + 1])
    for k in range(3):
        side = &coding.sides[k]
        is_staged[k] = side.operand >= 0 and not (side.stages.count == 1 and is_dense_piece(coding, side, &piece))
        dense[k] = scratch + ENGINE_SCRATCH_BYTES + k * ROOM
        if side.operand >= 0 and not is_staged[k]:
            dense[k] = piece.corners[side.operand]
        if is_staged[k] and not side.is_written:
            move_piece(coding, side, &piece, dense[k], scratch)
    code_chunks(coding, dense, piece.rows * piece.cols, not is_staged[0])
    for k in range(3):
        if is_staged[k] and coding.sides[k].is_written:
            move_piece(coding, &coding.sides[k], &piece, dense[k], scratch)
    if coding.stream and coding.isa.finish_streaming:
        coding.isa.finish_streaming()


cdef bint is_dense_piece(const Coding* coding, const Side* side, const Piece* piece) noexcept nogil:
    cdef const Axis* row = &coding.job.axes[coding.job.ndim - 2]
    cdef int64_t itemsize = coding.job.itemsize[side.operand], block = side.items * itemsize
    return (
        (side.items == 1 or coding.work.strides[side.operand] == itemsize)
        and (piece.cols == 1 or row[1].strides[side.operand] == block)
        and (piece.rows == 1 or row.strides[side.operand] == piece.cols * block)
    )


cdef void move_piece(
    const Coding* coding, const Side* side, const Piece* piece, char* room, char* scratch
) noexcept nogil:
    cdef const Axis* row = &coding.job.axes[coding.job.ndim - 2]
    cdef int own = OUT if side.is_written else SOURCE, staged = OUT + SOURCE - own, operand, axis
    cdef int64_t pitch = side.staged_size
    cdef Job move
    start_scratch_job(&move, 3)
    for operand in range(OUT, SOURCE + 1):
        if operand == own:
            add_bare_operand(&move, piece.corners[side.operand], coding.job.itemsize[side.operand])
        else:
            add_bare_operand(&move, room, side.staged_size)
    move.axes[0].extent, move.axes[0].strides[own] = piece.rows, row.strides[side.operand]
    move.axes[1].extent, move.axes[1].strides[own] = piece.cols, row[1].strides[side.operand]
    move.axes[2].extent, move.axes[2].strides[own] = side.items, coding.work.strides[side.operand]
    for axis in range(2, -1, -1):
        move.axes[axis].strides[staged] = pitch
        pitch *= move.axes[axis].extent
    run_on_this_thread(side.stages, &move, scratch)


cdef void code_chunks(const Coding* coding, char** dense, int64_t blocks, bint casts) noexcept nogil:
    """With `casts`, the values are the operand's own elements, and each chunk of them goes through one kernel."""
    cdef const Side* sides = &coding.sides[0]
    cdef const Stage* stage = &sides[0].stages.items[0]
    cdef int64_t whole = CHUNK // sides[0].items, done = 0, count
    cdef int64_t sizes[3]
    cdef char[3 * 4 * CHUNK + 64] memory
    cdef char* buffers = memory + (-<uintptr_t><char*>memory & 63)
    cdef char* given[3]
    cdef char* used[3]
    cdef bint encodes = coding.work.encodes
    cdef Chunk chunk
    cdef Run cast
    cdef int k
    memset(&cast, 0, sizeof(cast))
    cast.params, cast.stream, cast.in_mask[0] = &stage.params, coding.stream, SIZE_MAX
    chunk.global_scale, chunk.rounds_up = coding.global_scale, coding.work.rounds_up
    casts = casts and (coding.stream or not sides[0].stages.copies)
    sizes[0] = sides[0].items * (coding.job.itemsize[sides[0].operand] if casts else sides[0].staged_size)
    sizes[1], sizes[2] = sides[1].items, sides[2].operand >= 0
    while done < blocks:
        count = min(whole, blocks - done)
        for k in range(3):
            given[k] = used[k] = dense[k] + done * sizes[k]
            if count < whole:  # the kernels take only whole chunks
                used[k] = <char*>memset(buffers + 4 * CHUNK * k, 0, 4 * CHUNK)
                if not (sides[k].is_written or (casts and k == 0)):
                    memcpy(used[k], given[k], count * sizes[k])
        chunk.values, chunk.data, chunk.scales = buffers if casts else used[0], used[1], used[2]
        chunk.ahead, cast.count = <uintptr_t>given[0] + 2 * whole * sizes[0], count * sides[0].items
        if casts and encodes:
            cast.out, cast.inputs[0] = buffers, given[0]
            coding.isa.kernels[stage.kernel](&cast)
        coding.kernel(&chunk)
        if casts and not encodes:
            cast.out, cast.inputs[0] = given[0], buffers
            coding.isa.kernels[stage.kernel](&cast)
        for k in range(3 if count < whole else 0):
            if sides[k].is_written and not (casts and k == 0):
                memcpy(given[k], used[k], count * sizes[k])
        done += count
