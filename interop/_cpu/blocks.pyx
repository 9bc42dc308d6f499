"""Encodes and decodes block formats on the thread pool. A task is a piece: some rows and columns of the grid of blocks.

The kernels take dense chunks. Where an array's piece is not dense, the strided engine stages it in scratch.
"""
from libc.stdint cimport SIZE_MAX, int64_t, uintptr_t
from libc.string cimport memcpy, memset

from .._array.dtype cimport UINT8, DType
from .._array.strides cimport MAX_RANK, stride_key
from .._kernels.declarations cimport (CACHE_LINE, CHUNK, BlockFormat, Chunk, ChunkKernel, InstructionSet, Kernel,
                                      LineWriter, Run, block_formats)
from .._plan.job cimport (BLOCK_OPERANDS, BLOCK_SCALES, GLOBAL_SCALE, OUT, SOURCE, Axis, add_bare_operand,
                          count_job_elements, divide_up, start_scratch_job)
from .._plan.program cimport copying
from .engine cimport (ENGINE_SCRATCH_BYTES, OUTER_SCRATCH_BYTES, find_tile, run_in_pool, run_on_this_thread,
                      start_streaming)
from .pipeline cimport Stage, Stages, stages_for
from .runtime cimport active_isa, kernel_info
from .tiles cimport STREAM_FROM_BYTES, pad_to_two_axes

cdef enum:
    PIECE = 32 * 1024  # elements
    TRANSPOSED_COLS = 64  # the width in blocks of a piece whose values are transposed
    STAGING_BYTES = 4 * PIECE + 1024  # the scratch of one array
    CHUNK_BYTES = 4 * CHUNK  # of a chunk's float32 values; its other arrays are smaller
    CARRY_BYTES = 4 * CACHE_LINE  # of the float32 values that can lie in one cache line of the output

cdef enum:  # the arrays of a Chunk
    VALUES
    DATA
    SCALES
    ARRAYS

assert ARRAYS * STAGING_BYTES <= OUTER_SCRATCH_BYTES

cdef struct BlockArray:  # the values, the data or the scales
    int operand  # in the job; -1 if there is none
    int64_t items  # to a block
    int64_t staged_size  # of an item in scratch
    const Stages* stages  # that copy or cast between the operand and scratch
    bint is_written  # The job writes this array, rather than reading it.

cdef struct Coding:  # what all the tasks share
    const Job* job
    const BlockWork* work
    BlockArray arrays[ARRAYS]
    ChunkKernel kernel  # the format's encoder or decoder
    const InstructionSet* isa
    float global_scale  # 1 if the format has none
    bint stream  # decoded values are written past the cache

cdef struct Piece:  # one task's blocks
    int64_t rows
    int64_t cols
    char* corners[BLOCK_OPERANDS]  # each operand's address at the first block


cdef int code_on_host(Program program, Job* job, const BlockWork* work) except -1:
    """Encode or decode the blocks of a job on the thread pool, in chunks of dense values."""
    cdef const BlockFormat* format = &block_formats[work.format]
    cdef const Stages* copying_bytes = stages_for(copying(UINT8))
    cdef DType value = program.result if work.encodes else program.inputs[0]
    cdef int values = SOURCE if work.encodes else OUT
    cdef int data = OUT if work.encodes else SOURCE
    cdef int scales = BLOCK_SCALES if job.operands > BLOCK_SCALES else -1
    cdef int axis
    cdef Coding coding
    coding.job = job
    coding.work = work
    coding.isa = active_isa
    coding.global_scale = 1
    coding.kernel = active_isa.encoders[work.format] if work.encodes else active_isa.decoders[work.format]
    coding.arrays[VALUES] = BlockArray(
        operand=values, items=format.elements, staged_size=value.itemsize, stages=stages_for(program),
        is_written=not work.encodes,
    )
    coding.arrays[DATA] = BlockArray(
        operand=data, items=format.bytes, staged_size=1, stages=copying_bytes, is_written=work.encodes
    )
    coding.arrays[SCALES] = BlockArray(
        operand=scales, items=1, staged_size=1, stages=copying_bytes, is_written=work.encodes
    )
    if job.operands > GLOBAL_SCALE:
        memcpy(&coding.global_scale, job.data[GLOBAL_SCALE], sizeof(float))
    cdef int64_t elements = count_job_elements(job) * format.elements
    cdef int64_t pieces = 1
    coding.stream = (
        not work.encodes and job.may_stream and active_isa.stream_kernel != NULL
        and elements * job.itemsize[OUT] >= STREAM_FROM_BYTES
    )

    pad_to_two_axes(job)
    for axis in range(job.ndim):
        job.axes[axis].tile = 1
    cdef Axis* col = &job.axes[job.ndim - 1]
    cdef Axis* row = &job.axes[job.ndim - 2]
    cdef int64_t area = PIECE // format.elements
    if stride_key(col.strides[values]) < stride_key(work.strides[values]):
        # The values are transposed, so both axes must be long enough to use whole cache lines.
        col.tile = min(col.extent, <int64_t>TRANSPOSED_COLS)
    else:
        col.tile = min(col.extent, area)
    row.tile = area // col.tile
    for axis in range(job.ndim):
        pieces *= divide_up(job.axes[axis].extent, job.axes[axis].tile)
    return run_in_pool(code_piece, &coding, pieces, elements)


cdef void code_piece(const void* context, int64_t index, char* scratch) noexcept nogil:
    """Run one task: stage the arrays that are read, run the kernel, and write back those that are written."""
    cdef const Coding* coding = <const Coding*>context
    cdef const Job* job = coding.job
    cdef const BlockArray* array
    cdef Piece piece
    cdef char* dense[ARRAYS]  # where each array's piece is dense: in its operand, or in scratch
    cdef bint is_staged[ARRAYS]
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
    for k in range(<int>ARRAYS):
        array = &coding.arrays[k]
        dense[k] = scratch + ENGINE_SCRATCH_BYTES + k * STAGING_BYTES
        is_staged[k] = False
        if array.operand < 0:
            continue
        if array.stages.count == 1 and is_dense_piece(coding, array, &piece):
            dense[k] = piece.corners[array.operand]
            continue
        is_staged[k] = True
        if not array.is_written:
            copy_piece(coding, array, &piece, dense[k], scratch)
    code_chunks(coding, dense, piece.rows * piece.cols, not is_staged[VALUES])
    for k in range(<int>ARRAYS):
        if is_staged[k] and coding.arrays[k].is_written:
            copy_piece(coding, &coding.arrays[k], &piece, dense[k], scratch)


cdef bint is_dense_piece(const Coding* coding, const BlockArray* array, const Piece* piece) noexcept nogil:
    """Say whether an array's piece lies in its operand in order, with no gaps."""
    cdef const Axis* row = &coding.job.axes[coding.job.ndim - 2]
    cdef int64_t itemsize = coding.job.itemsize[array.operand]
    cdef int64_t block = array.items * itemsize
    return (
        (array.items == 1 or coding.work.strides[array.operand] == itemsize)
        and (piece.cols == 1 or row[1].strides[array.operand] == block)
        and (piece.rows == 1 or row.strides[array.operand] == piece.cols * block)
    )


cdef void copy_piece(
    const Coding* coding, const BlockArray* array, const Piece* piece, char* buffer, char* scratch
) noexcept nogil:
    """Copy or cast an array's piece from its operand into `buffer`, or back if the array is written."""
    cdef const Axis* row = &coding.job.axes[coding.job.ndim - 2]
    cdef int own = OUT if array.is_written else SOURCE  # the operand's part in the copy
    cdef int staged = SOURCE if array.is_written else OUT  # This is the buffer's operand.
    cdef int operand, axis
    cdef int64_t pitch = array.staged_size
    cdef Job copy
    start_scratch_job(&copy, 3)
    for operand in range(OUT, SOURCE + 1):
        if operand == own:
            add_bare_operand(&copy, piece.corners[array.operand], coding.job.itemsize[array.operand])
        else:
            add_bare_operand(&copy, buffer, array.staged_size)
    copy.axes[0].extent = piece.rows
    copy.axes[0].strides[own] = row.strides[array.operand]
    copy.axes[1].extent = piece.cols
    copy.axes[1].strides[own] = row[1].strides[array.operand]
    copy.axes[2].extent = array.items
    copy.axes[2].strides[own] = coding.work.strides[array.operand]
    for axis in range(2, -1, -1):
        copy.axes[axis].strides[staged] = pitch
        pitch *= copy.axes[axis].extent
    run_on_this_thread(array.stages, &copy, scratch)


cdef void code_chunks(const Coding* coding, char** dense, int64_t blocks, bint values_in_place) noexcept nogil:
    """Run the format's kernel over `blocks` blocks of the three dense arrays, a chunk at a time.

    With `values_in_place`, the values are the operand's own elements, so each chunk of them may still need its cast.
    """
    cdef const BlockArray* arrays = &coding.arrays[0]
    cdef const BlockArray* values = &arrays[VALUES]
    cdef const Stage* stage = &values.stages.items[0]
    cdef bint encodes = coding.work.encodes
    # Even a plain copy goes through its kernel if the output is streamed, which the format's kernel cannot do.
    cdef bint casts = values_in_place and (coding.stream or not values.stages.copies)
    cdef int64_t blocks_in_chunk = CHUNK // values.items
    cdef int64_t done = 0
    cdef int64_t count
    cdef bint is_partial
    cdef int k

    cdef int64_t block_bytes[ARRAYS]
    block_bytes[VALUES] = values.items * (coding.job.itemsize[values.operand] if casts else values.staged_size)
    block_bytes[DATA] = arrays[DATA].items
    block_bytes[SCALES] = 1 if arrays[SCALES].operand >= 0 else 0

    cdef char[CACHE_LINE + CARRY_BYTES + ARRAYS * CHUNK_BYTES] memory
    # A chunk of each array, aligned to a cache line. `stream_chunk` uses the bytes before the first.
    cdef char* buffers = memory + (-<uintptr_t><char*>memory) % CACHE_LINE + <int>CARRY_BYTES
    cdef char* given[ARRAYS]  # each array's part of this chunk
    cdef char* used[ARRAYS]  # the same, or for a partial chunk a padded copy

    cdef Chunk chunk
    chunk.global_scale = coding.global_scale
    chunk.rounds_up = coding.work.rounds_up
    cdef Run cast
    memset(&cast, 0, sizeof(cast))
    cast.params = &stage.params
    cast.in_mask[0] = SIZE_MAX
    cdef Kernel cast_kernel = coding.isa.kernels[stage.kernel]
    cdef LineWriter writer
    start_streaming(&writer)

    while done < blocks:
        count = min(blocks_in_chunk, blocks - done)
        is_partial = count < blocks_in_chunk  # The kernels take only whole chunks.
        for k in range(<int>ARRAYS):
            given[k] = used[k] = dense[k] + done * block_bytes[k]
            if is_partial:
                used[k] = <char*>memset(buffers + k * CHUNK_BYTES, 0, CHUNK_BYTES)
                if not arrays[k].is_written and not (casts and k == VALUES):
                    memcpy(used[k], given[k], count * block_bytes[k])
        chunk.values = buffers if casts else used[VALUES]
        chunk.data = used[DATA]
        chunk.scales = used[SCALES]
        chunk.ahead = <uintptr_t>given[VALUES] + 2 * blocks_in_chunk * block_bytes[VALUES]
        cast.count = count * values.items
        if casts and encodes:
            cast.out, cast.inputs[0] = buffers, given[VALUES]
            cast_kernel(&cast)
        coding.kernel(&chunk)
        if casts and not encodes:
            cast.out, cast.inputs[0] = given[VALUES], buffers
            if coding.stream:
                stream_chunk(coding, &cast, &writer, done == 0, done + count == blocks)
            else:
                cast_kernel(&cast)
        if is_partial:
            for k in range(<int>ARRAYS):
                if arrays[k].is_written and not (casts and k == VALUES):
                    memcpy(given[k], used[k], count * block_bytes[k])
        done += count
    if coding.stream:
        coding.isa.finish_streaming(&writer)


cdef inline void stream_chunk(
    const Coding* coding, Run* cast, LineWriter* writer, bint is_first, bint is_last
) noexcept nogil:
    """Cast one chunk of decoded values, and write them past the cache.

    A chunk is so short that a partial cache line at each end would take a third of its time. So the values in its last,
    partial line are carried over to just before the buffer, and are cast with the next chunk.
    """
    cdef const BlockArray* values = &coding.arrays[VALUES]
    cdef int kernel = values.stages.items[0].kernel
    cdef int64_t itemsize = coding.job.itemsize[OUT]
    cdef char* buffer = <char*>cast.inputs[0]
    cdef int64_t carried = <unsigned>(<uintptr_t>cast.out % CACHE_LINE) // <unsigned>itemsize
    if not is_first:
        cast.out -= carried * itemsize
        cast.inputs[0] -= carried * values.staged_size
        cast.count += carried
    if not is_last:
        cast.count -= carried
    coding.isa.stream_kernel(coding.isa.kernels[kernel], &kernel_info[kernel], cast, writer)
    if carried and not is_last:
        memcpy(buffer - <int>CARRY_BYTES, buffer + CHUNK * values.staged_size - <int>CARRY_BYTES, CARRY_BYTES)
