"""Encodes and decodes block formats, and decodes the codes of checkpoints, on the thread pool.

For a block format, a task is a piece: some rows and columns of the grid of blocks. The kernels take dense chunks, and
where a piece is not dense, the strided engine stages it in scratch. For CodeRows, each run of codes becomes float32,
and is cast from the first-level cache.
"""
from libc.stdint cimport SIZE_MAX, int32_t, int64_t, uintptr_t
from libc.string cimport memcpy, memset

from .._array.axes cimport MAX_RANK, stride_key
from .._array.dtype cimport FLOAT32, UINT8, DType
from .._array.tensor cimport Tensor, check_on_host
from .._kernels.block_format_table cimport BlockFormat, block_formats
from .._kernels.declarations cimport (AS_E4M3, AS_INT8, AS_UNSIGNED, CACHE_LINE, CHUNK, EVEN_CODES_FIRST, HIGH_NIBBLES,
                                      HIGH_NIBBLE_FIRST, IN_TABLE_OF_16, IN_TABLE_OF_256, LOW_BITS_FIRST, LOW_NIBBLES,
                                      MAX_CODE_RUN, ByGroup, Chunk, ChunkKernel, CodeRun, InstructionSet, Kernel,
                                      LineWriter, Run, Shuffle, Tile)
from .._plan.work cimport (BLOCK_OPERANDS, BLOCK_SCALES, GLOBAL_SCALE, OUT, SOURCE, Axis, add_bare_operand, casting,
                           copying, count_job_elements, divide_up, start_scratch_job)
from .engine cimport (ENGINE_SCRATCH_BYTES, OUTER_SCRATCH_BYTES, find_tile, run_in_pool, run_on_this_thread,
                      start_streaming)
from .runtime cimport active_isa, choose_copy_kernel, kernel_info
from .tiles cimport STREAM_FROM_BYTES, Stage, Stages, pad_to_two_axes, stages_for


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


cdef enum:
    TASK_ELEMENTS = 64 * 1024

# The kernel's constants for each `order` and each named `meaning` of a CodeRows.
cdef dict ORDERS = {
    "low bits first": LOW_BITS_FIRST,
    "high nibble first": HIGH_NIBBLE_FIRST,
    "even codes first": EVEN_CODES_FIRST,
    "interleaved rows": LOW_NIBBLES,  # for the first row
}
cdef dict MEANINGS = {"unsigned": AS_UNSIGNED, "int8": AS_INT8, "float8_e4m3fn": AS_E4M3}

cdef enum:
    TRANSPOSED_ROWS = 128  # of values, for which a task transposes one run of codes each
    TRANSPOSED_PITCH = MAX_CODE_RUN + CACHE_LINE  # an odd number of lines, which spreads a column over the cache

cdef struct Decoding:  # what all the tasks share
    CodeRun first  # the run of the first row's first columns
    const InstructionSet* isa
    const Stage* cast  # from float32 to the output's dtype
    char* out
    int64_t rows
    int64_t columns
    int64_t itemsize  # of the output
    int64_t out_pitch  # bytes between the output's rows
    int64_t code_pitch  # bytes between the rows of packed codes
    int64_t word_bytes  # of the items that hold the codes
    int64_t word_step  # bytes between those of a row
    int64_t words  # in a row
    int64_t block_rows  # how many rows share one row of scales
    int64_t rows_above  # how many of those that share the first lie above the output
    int64_t runs_in_row
    int64_t rows_in_task
    int64_t runs_in_task  # of each of its rows
    bint is_transposed  # the words of a row are not adjacent, so each task first transposes its own
    bint is_interleaved  # each byte holds a code of each of two rows
    bint streams  # the output is written past the cache


def decode_codes(Tensor out not None, rows, bint may_stream):
    """Fill the matrix `out` with the values of `rows`, which is a CodeRows.

    `out` is float16, bfloat16 or float32, has dense rows, and is not empty. `may_stream` is as in a Job.
    """
    check_on_host(out, "decoding codes")
    cdef Decoding work
    cdef Tensor codes = rows.codes
    describe_run(&work.first, rows)
    work.isa = active_isa
    work.cast = &stages_for(casting(FLOAT32, out.dtype, False)).items[0]
    work.out = out.data
    work.out_pitch = out.axes.strides[0]
    work.itemsize = out.dtype.itemsize
    work.rows = out.axes.shape[0]
    work.columns = out.axes.shape[1]
    work.code_pitch = codes.axes.strides[0]
    work.block_rows, work.rows_above = rows.block[0], rows.corner[0]
    work.is_interleaved = rows.order == "interleaved rows"
    work.streams = may_stream and active_isa.stream_kernel != NULL
    work.runs_in_row = divide_up(work.columns, MAX_CODE_RUN)
    work.word_bytes, work.word_step, work.words = codes.dtype.itemsize, codes.axes.strides[1], codes.axes.shape[1]
    work.is_transposed = work.words > 1 and work.word_step != work.word_bytes
    work.rows_in_task = TRANSPOSED_ROWS if work.is_transposed else divide_up(TASK_ELEMENTS, work.columns)
    work.runs_in_task = 1 if work.is_transposed else min(work.runs_in_row, TASK_ELEMENTS // MAX_CODE_RUN)
    cdef int64_t tasks = divide_up(work.rows, work.rows_in_task) * divide_up(work.runs_in_row, work.runs_in_task)
    run_in_pool(decode_runs, &work, tasks, work.rows * work.columns)


cdef int describe_run(CodeRun* run, object rows) except -1:
    """Fill in the CodeRun for the start of some CodeRows, but for its count and the place of its values."""
    cdef Tensor scales = rows.scales
    memset(run, 0, sizeof(CodeRun))
    run.codes = (<Tensor>rows.codes).data
    run.bits = rows.bits
    run.factor = rows.factor
    run.order = ORDERS[rows.order]
    if isinstance(rows.meaning, Tensor):
        run.table = <const float*>(<Tensor>rows.meaning).data
        run.meaning = IN_TABLE_OF_16 if rows.meaning.size == 16 else IN_TABLE_OF_256
    else:
        run.meaning = MEANINGS[rows.meaning]
    run.zero = by_group(rows.zeros)
    run.scale = by_group(scales)
    run.offset = by_group(rows.offsets)
    run.first, run.last_group = rows.corner[1], scales.axes.shape[1] - 1
    run.group_shift = rows.block[1].bit_length() - 1
    if rows.groups is not None:
        run.groups = <const int32_t*>(<Tensor>rows.groups).data
    return 0


cdef inline ByGroup by_group(Tensor numbers) noexcept:
    """Describe a float32 Tensor of coefficients. One of rank 0 serves every group."""
    return ByGroup(<const float*>numbers.data, SIZE_MAX if numbers.axes.ndim else 0)


cdef void decode_runs(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Run one task: decode each of its runs into scratch, and cast that into the output."""
    cdef const Decoding* work = <const Decoding*>context
    cdef int64_t across = divide_up(work.runs_in_row, work.runs_in_task), row, column
    cdef int64_t top = task // across * work.rows_in_task, bottom = min(top + work.rows_in_task, work.rows)
    cdef int64_t left = task % across * work.runs_in_task * MAX_CODE_RUN
    cdef int64_t right = min(left + work.runs_in_task * MAX_CODE_RUN, work.columns)
    cdef char* transposed = scratch + MAX_CODE_RUN * sizeof(float)
    if work.is_transposed:
        transpose_codes(transposed, work, top, bottom, left)
    cdef CodeRun run
    cdef Run cast
    memset(&cast, 0, sizeof(cast))
    cast.inputs[0] = scratch
    cast.in_mask[0] = SIZE_MAX
    cast.params = &work.cast.params
    cdef Kernel cast_kernel = work.isa.kernels[work.cast.kernel]
    cdef LineWriter writer
    start_streaming(&writer)
    for row in range(top, bottom):
        column = left
        while column < right:
            find_run(&run, work, row, column)
            if work.is_transposed:
                run.codes = transposed + (code_row(work, row) - code_row(work, top)) * TRANSPOSED_PITCH
            run.values = <float*>scratch
            work.isa.decode_codes(&run)
            cast.out = work.out + row * work.out_pitch + column * work.itemsize
            cast.count = run.count
            if work.streams:
                work.isa.stream_kernel(cast_kernel, &kernel_info[work.cast.kernel], &cast, &writer)
            else:
                cast_kernel(&cast)
            column += MAX_CODE_RUN
    if work.streams:
        work.isa.finish_streaming(&writer)


cdef inline int64_t code_row(const Decoding* work, int64_t row) noexcept nogil:
    """Return the row of packed codes that holds a row of values."""
    # Of each 8 interleaved rows, the even ones come first: the nibbles down a column are rows 0, 2, 4, 6, 1, 3, 5, 7.
    return row // 8 * 4 + row % 2 * 2 + row % 8 // 4 if work.is_interleaved else row


cdef inline int64_t code_byte(const Decoding* work, int64_t column) noexcept nogil:
    """Return the byte at which a run's first code lies in a dense row of packed codes."""
    return column if work.is_interleaved else column * work.first.bits // 8


cdef void transpose_codes(char* to, const Decoding* work, int64_t top, int64_t bottom, int64_t left) noexcept nogil:
    """Copy the codes of the runs at column `left` of some rows to dense rows, which stay in the cache."""
    cdef int64_t first_word = code_byte(work, left) // work.word_bytes
    cdef Tile tile
    cdef Shuffle shuffle
    memset(&tile, 0, sizeof(tile))
    tile.dst, tile.dst_row, tile.dst_col = to, TRANSPOSED_PITCH, work.word_bytes
    tile.src = work.first.codes + code_row(work, top) * work.code_pitch + first_word * work.word_step
    tile.src_row, tile.src_col = work.code_pitch, work.word_step
    tile.rows = code_row(work, bottom - 1) + 1 - code_row(work, top)
    tile.cols = min(code_byte(work, MAX_CODE_RUN) // work.word_bytes, work.words - first_word)
    tile.itemsize, tile.shuffle = work.word_bytes, &shuffle
    choose_copy_kernel(work.isa, &tile, &shuffle)(&tile)


cdef inline void find_run(CodeRun* run, const Decoding* work, int64_t row, int64_t column) noexcept nogil:
    """Describe the run that starts at this row and column."""
    cdef size_t first_group = (work.rows_above + row) // work.block_rows * (work.first.last_group + 1)
    run[0] = work.first
    run.count = min(work.columns - column, <int64_t>MAX_CODE_RUN)
    run.codes += code_row(work, row) * work.code_pitch + code_byte(work, column)
    if work.is_interleaved:
        run.order = HIGH_NIBBLES if row % 4 >= 2 else LOW_NIBBLES
    run.zero.numbers += first_group & run.zero.mask
    run.scale.numbers += first_group
    run.offset.numbers += first_group & run.offset.mask
    run.first += column
    if run.groups:
        run.groups += column
