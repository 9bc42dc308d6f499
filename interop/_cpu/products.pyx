"""Matrix products on the thread pool. A task is one block of the result, which it sums in float32 and rounds once.

The kernels read rows that are dense. Any other block of an operand is first put in order by the strided engine.
"""
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from .._array.dtype cimport BFLOAT16
from .._array.strides cimport Axes, count_elements
from .._array.tensor cimport Tensor
from .._kernels.declarations cimport MAX_DEPTH, MAX_VECTORS, PRODUCT_TILE_BYTES, InstructionSet, Product
from .._plan.job cimport OUT, SOURCE, Job, add_bare_operand, divide_up, start_scratch_job
from .._plan.program cimport Program, copying
from .engine cimport run_without_gil
from .pipeline cimport Stages, stages_for
from .runtime cimport active_isa, run_tasks, take_next, thread_count

cdef enum:
    MAX_BLOCK_ROWS = 384
    ROW_MULTIPLE = 12
    MAX_BLOCK_COLS = 256
    COL_MULTIPLE = 32
    PACKED_ITEMS = 128 * 1024  # of b, which then stay in the second-level cache
    MAX_DOT_DEPTH = 16 * 1024  # dense rows against a few vectors are read whole, as far as this
    MIN_TASK_WORK = 1 << 20  # multiplications
    WAVE_WORK = 1 << 30  # of each thread, between looks for a Ctrl-C

cdef float[2] UNCHANGED = [0, 1]  # the mean and the scale that `rounding` takes

cdef struct Matrix:
    char* data
    int64_t row_stride
    int64_t col_stride

cdef struct Work:
    Matrix a
    Matrix b
    Matrix product
    const Axes* batch[3]  # the three Tensors' axes, of which the last two are the matrices
    int64_t rows
    int64_t cols
    int64_t depth
    int64_t block_rows
    int64_t block_cols
    int64_t block_depth
    int64_t blocks  # to the end of this wave
    int64_t next_block
    int64_t itemsize  # of the product
    bint is_bfloat16
    bint by_vectors
    bint lacks_memory
    const InstructionSet* isa
    const Stages* copying
    const Stages* rounding


def beats_blas(Tensor product not None, Tensor a not None, Tensor b not None):
    return not (product.swapped or a.swapped or b.swapped) and min(product.shape[-2:]) <= active_isa.thin_side


cdef Matrix matrix_of(Tensor tensor, bint transposed) noexcept:
    cdef const int64_t* strides = tensor.axes.strides + tensor.axes.ndim - 2
    return Matrix(tensor.data, strides[transposed], strides[not transposed])


cdef bint is_better_transposed(Tensor a, Tensor b, int64_t rows, int64_t cols) noexcept:
    """The larger operand should be read as it lies: along the depth if it is the first, and across if the second."""
    if max(rows, cols) <= MAX_VECTORS:
        return False
    if cols > rows:
        return matrix_of(b, False).col_stride != 2 and matrix_of(b, False).row_stride == 2
    return matrix_of(a, False).col_stride != 2 and matrix_of(a, False).row_stride == 2


cdef inline int64_t even_blocks(int64_t extent, int64_t most, int64_t multiple) noexcept:
    return divide_up(divide_up(extent, divide_up(extent, most)), multiple) * multiple


def multiply(Tensor product not None, Tensor a not None, Tensor b not None, Program rounding not None):
    """The three have one rank, of 2 or more, and native byte order. `product` is not empty, and overlaps neither."""
    cdef Work work
    cdef int last = product.axes.ndim - 1
    cdef bint flip = is_better_transposed(a, b, product.axes.shape[last - 1], product.axes.shape[last]), ran
    if flip:
        a, b = b, a
    work.a, work.b, work.product = matrix_of(a, flip), matrix_of(b, flip), matrix_of(product, flip)
    work.batch[0], work.batch[1], work.batch[2] = &a.axes, &b.axes, &product.axes
    work.rows, work.cols = product.axes.shape[last - 1 + flip], product.axes.shape[last - flip]
    work.depth, work.itemsize, work.is_bfloat16 = a.axes.shape[last - flip], product.dtype.itemsize, a.dtype is BFLOAT16
    work.by_vectors, work.lacks_memory = work.cols <= MAX_VECTORS, False
    work.isa, work.copying, work.rounding = active_isa, stages_for(copying(a.dtype)), stages_for(rounding)

    cdef int64_t elements = count_elements(&product.axes), matrices = elements // (work.rows * work.cols)
    cdef int64_t lanes = max(1, <int64_t>min(<double>thread_count(), <double>elements * work.depth / MIN_TASK_WORK))
    work.block_cols = work.cols if work.by_vectors else even_blocks(work.cols, MAX_BLOCK_COLS, COL_MULTIPLE)
    cdef int64_t deepest = MAX_DOT_DEPTH if work.by_vectors and work.a.col_stride == 2 else <int64_t>MAX_DEPTH
    work.block_depth = even_blocks(max(work.depth, 1), min(deepest, PACKED_ITEMS // work.block_cols // 32 * 32), 32)
    cdef int64_t columns = matrices * divide_up(work.cols, work.block_cols)
    work.block_rows = min(
        <int64_t>MAX_BLOCK_ROWS, max(4 * ROW_MULTIPLE, divide_up(work.rows, divide_up(lanes, columns)))
    )
    work.block_rows = even_blocks(work.rows, work.block_rows, ROW_MULTIPLE)
    cdef int64_t blocks = columns * divide_up(work.rows, work.block_rows)
    cdef int64_t wave = lanes * max(8, WAVE_WORK // (work.block_rows * work.block_cols) // max(work.depth, 1))
    work.blocks = 0
    while work.blocks < blocks:
        PyErr_CheckSignals()
        work.next_block, work.blocks = work.blocks, min(blocks, work.blocks + wave)
        with nogil:
            ran = run_tasks(run_lane, &work, min(lanes, work.blocks - work.next_block))
        if work.lacks_memory or not ran:
            raise MemoryError("cannot allocate this thread's working memory")


cdef void run_lane(const void* context, int64_t lane, char* engines_scratch) noexcept nogil:
    cdef Work* work = <Work*>context
    cdef int64_t packed = PRODUCT_TILE_BYTES + 4 * work.block_depth * work.block_cols
    cdef int64_t totals = 4 * work.block_rows * work.block_cols
    cdef int64_t staged = 0 if work.a.col_stride == 2 else 2 * work.block_depth * work.block_rows
    cdef char* memory = <char*>malloc(64 + packed + totals + staged + 2 * work.block_depth * work.block_cols)
    cdef Product block
    cdef int64_t index = take_next(&work.next_block)
    if not memory:
        work.lacks_memory = True
        return
    block.scratch, block.is_bfloat16 = memory + (-<uintptr_t>memory & 63), work.is_bfloat16
    block.totals, block.totals_pitch = block.scratch + packed, 4 * work.block_cols
    while index < work.blocks:
        multiply_one(work, &block, index, block.totals + totals, block.totals + totals + staged)
        index = take_next(&work.next_block)
    free(memory)


cdef Matrix corner_of(Matrix matrix, int64_t row, int64_t col) noexcept nogil:
    matrix.data += row * matrix.row_stride + col * matrix.col_stride
    return matrix


cdef int64_t batch_offset(const Work* work, int operand, int64_t index) noexcept nogil:
    cdef int64_t offset = 0
    cdef int axis
    for axis in range(work.batch[2].ndim - 3, -1, -1):
        if work.batch[operand].shape[axis] > 1:
            offset += index % work.batch[2].shape[axis] * work.batch[operand].strides[axis]
        index //= work.batch[2].shape[axis]
    return offset


cdef void multiply_one(Work* work, Product* block, int64_t index, char* staged_a, char* staged_b) noexcept nogil:
    cdef int64_t down = divide_up(work.rows, work.block_rows), across = divide_up(work.cols, work.block_cols)
    cdef int64_t row = index % down * work.block_rows, col = index // down % across * work.block_cols, done = 0
    cdef Matrix a = corner_of(work.a, row, 0), b = corner_of(work.b, 0, col), product = corner_of(
        work.product, row, col
    )
    cdef Matrix part
    index //= down * across
    a.data += batch_offset(work, 0, index)
    b.data += batch_offset(work, 1, index)
    product.data += batch_offset(work, 2, index)
    block.rows, block.cols = min(work.block_rows, work.rows - row), min(work.block_cols, work.cols - col)
    block.needs_widening = False
    memset(block.totals, 0, (block.rows + block.rows % 2) * block.totals_pitch)
    while done < work.depth:
        block.depth = min(work.block_depth, work.depth - done)
        part = with_dense_rows(work, corner_of(a, 0, done), block.rows, block.depth, staged_a)
        block.a, block.a_pitch, part = part.data, part.row_stride, corner_of(b, done, 0)
        if work.by_vectors:
            part = with_dense_rows(
                work, Matrix(part.data, b.col_stride, b.row_stride), block.cols, block.depth, staged_b
            )
        else:
            part = with_dense_rows(work, part, block.depth, block.cols, staged_b)
        block.b, block.b_pitch = part.data, part.row_stride
        if work.by_vectors:
            work.isa.multiply_by_vectors(block)
        else:
            work.isa.multiply_block(block)
        done += block.depth
    move(
        work, work.rounding, product, work.itemsize, Matrix(block.totals, block.totals_pitch, 4), 4, block.rows,
        block.cols,
    )


cdef Matrix with_dense_rows(Work* work, Matrix matrix, int64_t rows, int64_t cols, char* room) noexcept nogil:
    if matrix.col_stride == 2 or cols == 1:
        return matrix
    move(work, work.copying, Matrix(room, 2 * cols, 2), 2, matrix, 2, rows, cols)
    return Matrix(room, 2 * cols, 2)


cdef void move(
    Work* work, const Stages* stages, Matrix out, int64_t out_size, Matrix source, int64_t source_size, int64_t rows,
    int64_t cols,
) noexcept nogil:
    cdef Job job
    start_scratch_job(&job, 2)
    add_bare_operand(&job, out.data, out_size)
    add_bare_operand(&job, source.data, source_size)
    if stages == work.rounding:
        add_bare_operand(&job, <char*>&UNCHANGED[0], sizeof(float))
        add_bare_operand(&job, <char*>&UNCHANGED[1], sizeof(float))
    job.axes[0].extent, job.axes[0].strides[OUT], job.axes[0].strides[SOURCE] = rows, out.row_stride, source.row_stride
    job.axes[1].extent, job.axes[1].strides[OUT], job.axes[1].strides[SOURCE] = cols, out.col_stride, source.col_stride
    if not run_without_gil(stages, &job):
        work.lacks_memory = True
