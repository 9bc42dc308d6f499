"""Decodes CodeRows on the thread pool. Each run of codes becomes float32, and is cast from the first-level cache."""
from libc.stdint cimport SIZE_MAX, int32_t, int64_t
from libc.string cimport memset

from .._array.dtype cimport FLOAT32
from .._array.tensor cimport Tensor, check_on_host
from .._kernels.declarations cimport (AS_E4M3, AS_INT8, AS_UNSIGNED, EVEN_CODES_FIRST, HIGH_NIBBLE_FIRST, HIGH_NIBBLES,
                                      IN_TABLE_OF_16, IN_TABLE_OF_256, LOW_BITS_FIRST, LOW_NIBBLES, MAX_CODE_RUN,
                                      ByGroup, CodeRun, InstructionSet, Kernel, LineWriter, Run)
from .._plan.job cimport divide_up
from .._plan.program cimport casting
from .engine cimport run_in_pool, start_streaming
from .pipeline cimport Stage, stages_for
from .runtime cimport active_isa, kernel_info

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
    int64_t block_rows  # how many rows share one row of scales
    int64_t rows_above  # how many of those that share the first lie above the output
    int64_t runs_in_row
    int64_t runs_in_task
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
    work.runs_in_task = TASK_ELEMENTS // divide_up(work.columns, work.runs_in_row)
    cdef int64_t tasks = divide_up(work.rows * work.runs_in_row, work.runs_in_task)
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
    cdef int64_t end = min((task + 1) * work.runs_in_task, work.rows * work.runs_in_row)
    cdef int64_t index, row, column
    cdef CodeRun run
    cdef Run cast
    memset(&cast, 0, sizeof(cast))
    cast.inputs[0] = scratch
    cast.in_mask[0] = SIZE_MAX
    cast.params = &work.cast.params
    cdef Kernel cast_kernel = work.isa.kernels[work.cast.kernel]
    cdef LineWriter writer
    start_streaming(&writer)
    for index in range(task * work.runs_in_task, end):
        row = index // work.runs_in_row
        column = index % work.runs_in_row * MAX_CODE_RUN
        find_run(&run, work, row, column)
        run.values = <float*>scratch
        work.isa.decode_codes(&run)
        cast.out = work.out + row * work.out_pitch + column * work.itemsize
        cast.count = run.count
        if work.streams:
            work.isa.stream_kernel(cast_kernel, &kernel_info[work.cast.kernel], &cast, &writer)
        else:
            cast_kernel(&cast)
    if work.streams:
        work.isa.finish_streaming(&writer)


cdef inline void find_run(CodeRun* run, const Decoding* work, int64_t row, int64_t column) noexcept nogil:
    """Describe the run that starts at this row and column."""
    cdef size_t first_group = (work.rows_above + row) // work.block_rows * (work.first.last_group + 1)
    # Of each 8 interleaved rows, the even ones come first: the nibbles down a column are rows 0, 2, 4, 6, 1, 3, 5, 7.
    cdef int64_t nibble = row // 8 * 8 + row % 2 * 4 + row % 8 // 2
    run[0] = work.first
    run.count = min(work.columns - column, <int64_t>MAX_CODE_RUN)
    if work.is_interleaved:
        run.codes += nibble // 2 * work.code_pitch + column
        run.order = HIGH_NIBBLES if nibble % 2 else LOW_NIBBLES
    else:
        run.codes += row * work.code_pitch + column * run.bits // 8
    run.zero.numbers += first_group & run.zero.mask
    run.scale.numbers += first_group
    run.offset.numbers += first_group & run.offset.mask
    run.first += column
    if run.groups:
        run.groups += column
