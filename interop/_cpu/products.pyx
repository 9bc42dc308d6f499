"""Matrix products on the thread pool. Each block of the result is summed in float32 by one thread, and rounded once.

The kernels read rows that are dense. Any other block of an operand is first put in order by the strided engine.
"""
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from .._array.axes cimport Axes, count_elements
from .._array.dtype cimport BFLOAT16
from .._array.tensor cimport Tensor
from .._kernels.product_kernels cimport MAX_DEPTH, MAX_VECTORS, PRODUCT_TILE_BYTES, Product, ProductKernels
from .._plan.work cimport OUT, SOURCE, Job, Program, add_bare_operand, copying, divide_up, start_scratch_job
from .engine cimport run_without_gil
from .runtime cimport active_isa, run_tasks, take_next, thread_count
from .tiles cimport Stages, stages_for


cdef enum:
    HALF_BYTES = 2  # the item size of a and b
    MAX_BLOCK_ROWS = 384
    ROW_MULTIPLE = 12  # a block's rows are whole tiles, for every instruction set
    MAX_BLOCK_COLS = 256
    COL_MULTIPLE = 32  # Its columns are whole panels.
    DEPTH_MULTIPLE = 32
    PACKED_ITEMS = 128 * 1024  # of b, which then stay in the second-level cache
    MAX_DOT_DEPTH = 16 * 1024  # dense rows against a few vectors are read whole, as far as this
    MIN_TASK_WORK = 1 << 20  # multiplications
    WAVE_WORK = 1 << 30  # multiplications of each thread in a wave, which is the work between two checks for Ctrl-C
    MIN_WAVE_BLOCKS = 8  # of each thread

cdef float[2] UNCHANGED = [0, 1]  # the mean and the scale that `rounding` takes

cdef struct Matrix:  # its strides are in bytes
    char* data
    int64_t row_stride
    int64_t col_stride

cdef struct Work:  # what all the tasks share
    Matrix a  # the first matrix of each batch
    Matrix b
    Matrix product
    const Axes* batch[3]  # the three Tensors' axes, of which the last two are the matrices
    int64_t rows  # of the product
    int64_t cols
    int64_t depth  # the extent of the axis that is summed
    int64_t block_rows  # the same three for one block
    int64_t block_cols
    int64_t block_depth
    int64_t blocks  # the number of the block at which this wave ends
    int64_t next_block  # the first that no thread has taken
    int64_t itemsize  # of the product
    bint is_bfloat16  # a and b; or else float16
    bint by_vectors  # b has so few columns that each is taken as a vector
    bint lacks_memory  # set by a task that could not allocate
    const ProductKernels* isa
    const Stages* copying  # for a block of a or b that is not dense
    const Stages* rounding  # from the float32 totals to the product


def beats_blas(Tensor product not None, Tensor a not None, Tensor b not None):
    """Say whether `multiply` can take this product, and is quicker at it than BLAS on widened copies."""
    thin_side = (<const ProductKernels*>active_isa.products).thin_side
    return not (product.swapped or a.swapped or b.swapped) and min(product.shape[-2:]) <= thin_side


cdef Matrix matrix_of(Tensor tensor, bint transposed) noexcept:
    """Describe the last two axes of a Tensor, or their transpose."""
    cdef const int64_t* strides = tensor.axes.strides + tensor.axes.ndim - 2
    if transposed:
        return Matrix(tensor.data, strides[1], strides[0])
    return Matrix(tensor.data, strides[0], strides[1])


cdef bint is_better_transposed(Tensor a, Tensor b, int64_t rows, int64_t cols) noexcept:
    """Say whether to compute the product's transpose, `b.T @ a.T`, so that the larger operand has dense rows."""
    if max(rows, cols) <= MAX_VECTORS:
        return False
    cdef Matrix larger = matrix_of(b if cols > rows else a, False)
    return larger.col_stride != HALF_BYTES and larger.row_stride == HALF_BYTES


cdef inline int64_t even_blocks(int64_t extent, int64_t most, int64_t multiple) noexcept:
    """Return the size that cuts `extent` evenly into the fewest blocks of at most `most`, rounded up to `multiple`."""
    cdef int64_t count = divide_up(extent, most)
    return divide_up(divide_up(extent, count), multiple) * multiple


def multiply(Tensor product not None, Tensor a not None, Tensor b not None, Program rounding not None):
    """Fill `product` with `a @ b`, summed in float32 and then rounded by the Program `rounding`.

    The three have one rank, of 2 or more, and native byte order. `product` is not empty, and overlaps neither.
    """
    cdef Work work
    cdef int last = product.axes.ndim - 1
    cdef int64_t rows = product.axes.shape[last - 1]
    cdef int64_t cols = product.axes.shape[last]
    cdef bint flip = is_better_transposed(a, b, rows, cols)
    cdef bint ran
    work.depth = a.axes.shape[last]
    if flip:
        a, b = b, a
        rows, cols = cols, rows
    work.a = matrix_of(a, flip)
    work.b = matrix_of(b, flip)
    work.product = matrix_of(product, flip)
    work.batch[0] = &a.axes
    work.batch[1] = &b.axes
    work.batch[2] = &product.axes
    work.rows, work.cols = rows, cols
    work.itemsize = product.dtype.itemsize
    work.is_bfloat16 = a.dtype is BFLOAT16
    work.by_vectors, work.lacks_memory = work.cols <= MAX_VECTORS, False
    work.isa = <const ProductKernels*>active_isa.products
    work.copying = stages_for(copying(a.dtype))
    work.rounding = stages_for(rounding)

    cdef int64_t elements = count_elements(&product.axes)
    cdef int64_t matrices = elements // (work.rows * work.cols)
    cdef int64_t threads = max(1, <int64_t>min(<double>thread_count(), <double>elements * work.depth / MIN_TASK_WORK))
    work.block_cols = work.cols if work.by_vectors else even_blocks(work.cols, MAX_BLOCK_COLS, COL_MULTIPLE)
    cdef int64_t deepest = MAX_DOT_DEPTH if work.by_vectors and work.a.col_stride == HALF_BYTES else <int64_t>MAX_DEPTH
    deepest = min(deepest, PACKED_ITEMS // work.block_cols // DEPTH_MULTIPLE * DEPTH_MULTIPLE)
    work.block_depth = even_blocks(max(work.depth, 1), deepest, DEPTH_MULTIPLE)
    # Where there are fewer columns of blocks than threads, shorter blocks give every thread one.
    cdef int64_t columns = matrices * divide_up(work.cols, work.block_cols)
    cdef int64_t rows_to_share = divide_up(work.rows, divide_up(threads, columns))
    cdef int64_t tallest = min(<int64_t>MAX_BLOCK_ROWS, max(4 * ROW_MULTIPLE, rows_to_share))
    work.block_rows = even_blocks(work.rows, tallest, ROW_MULTIPLE)

    cdef int64_t blocks = columns * divide_up(work.rows, work.block_rows)
    cdef int64_t blocks_for_thread = WAVE_WORK // (work.block_rows * work.block_cols) // max(work.depth, 1)
    cdef int64_t wave = threads * max(<int64_t>MIN_WAVE_BLOCKS, blocks_for_thread)
    work.blocks = 0
    while work.blocks < blocks:
        PyErr_CheckSignals()
        work.next_block, work.blocks = work.blocks, min(blocks, work.blocks + wave)
        with nogil:
            ran = run_tasks(multiply_blocks, &work, min(threads, work.blocks - work.next_block))
        if work.lacks_memory or not ran:
            raise MemoryError("cannot allocate this thread's working memory")


cdef void multiply_blocks(const void* context, int64_t task, char* engines_scratch) noexcept nogil:
    """Run one thread's task: allocate its buffers, and take blocks until the wave has none left."""
    cdef Work* work = <Work*>context
    # The sizes of the kernel's scratch, the totals, and a dense copy of a's block. One of b's comes last.
    cdef int64_t packed = PRODUCT_TILE_BYTES + 4 * work.block_depth * work.block_cols
    cdef int64_t totals = 4 * work.block_rows * work.block_cols
    cdef int64_t staged = 0 if work.a.col_stride == HALF_BYTES else HALF_BYTES * work.block_depth * work.block_rows
    cdef char* memory = <char*>malloc(64 + packed + totals + staged + HALF_BYTES * work.block_depth * work.block_cols)
    cdef Product block
    cdef int64_t index = take_next(&work.next_block)
    if not memory:
        work.lacks_memory = True
        return
    block.scratch = memory + (-<uintptr_t>memory & 63)
    block.is_bfloat16 = work.is_bfloat16
    block.totals, block.totals_pitch = block.scratch + packed, 4 * work.block_cols
    while index < work.blocks:
        multiply_one(work, &block, index, block.totals + totals, block.totals + totals + staged)
        index = take_next(&work.next_block)
    free(memory)


cdef Matrix corner_of(Matrix matrix, int64_t row, int64_t col) noexcept nogil:
    """Return the part of a matrix that starts at this row and column."""
    matrix.data += row * matrix.row_stride + col * matrix.col_stride
    return matrix


cdef int64_t batch_offset(const Work* work, int operand, int64_t index) noexcept nogil:
    """Return the byte offset of matrix number `index` in one of the three Tensors, which may be broadcast."""
    cdef int64_t offset = 0
    cdef int axis
    for axis in range(work.batch[2].ndim - 3, -1, -1):
        if work.batch[operand].shape[axis] > 1:
            offset += index % work.batch[2].shape[axis] * work.batch[operand].strides[axis]
        index //= work.batch[2].shape[axis]
    return offset


cdef void multiply_one(Work* work, Product* block, int64_t index, char* staged_a, char* staged_b) noexcept nogil:
    """Compute block number `index` of the product. The last two arguments are buffers for dense copies of a and b."""
    cdef int64_t down = divide_up(work.rows, work.block_rows)
    cdef int64_t across = divide_up(work.cols, work.block_cols)
    cdef int64_t row = index % down * work.block_rows
    cdef int64_t col = index // down % across * work.block_cols
    cdef int64_t done = 0
    cdef Matrix a = corner_of(work.a, row, 0)
    cdef Matrix b = corner_of(work.b, 0, col)
    cdef Matrix product = corner_of(work.product, row, col)
    cdef Matrix part
    index //= down * across
    a.data += batch_offset(work, 0, index)
    b.data += batch_offset(work, 1, index)
    product.data += batch_offset(work, 2, index)
    block.rows = min(work.block_rows, work.rows - row)
    block.cols = min(work.block_cols, work.cols - col)
    block.needs_widening = False
    memset(block.totals, 0, (block.rows + block.rows % 2) * block.totals_pitch)
    while done < work.depth:
        block.depth = min(work.block_depth, work.depth - done)
        part = with_dense_rows(work, corner_of(a, 0, done), block.rows, block.depth, staged_a)
        block.a, block.a_pitch = part.data, part.row_stride
        part = corner_of(b, done, 0)
        if work.by_vectors:  # each column of b becomes a dense row
            part = Matrix(part.data, b.col_stride, b.row_stride)
            part = with_dense_rows(work, part, block.cols, block.depth, staged_b)
        else:
            part = with_dense_rows(work, part, block.depth, block.cols, staged_b)
        block.b, block.b_pitch = part.data, part.row_stride
        if work.by_vectors:
            work.isa.multiply_by_vectors(block)
        else:
            work.isa.multiply_block(block)
        done += block.depth
    cdef Matrix totals = Matrix(block.totals, block.totals_pitch, sizeof(float))
    run_on_block(work, work.rounding, product, work.itemsize, totals, sizeof(float), block.rows, block.cols)


cdef Matrix with_dense_rows(Work* work, Matrix matrix, int64_t rows, int64_t cols, char* buffer) noexcept nogil:
    """Return a block of a or b with dense rows: the block itself, or else a copy in `buffer`."""
    if matrix.col_stride == HALF_BYTES or cols == 1:
        return matrix
    cdef Matrix dense = Matrix(buffer, HALF_BYTES * cols, HALF_BYTES)
    run_on_block(work, work.copying, dense, HALF_BYTES, matrix, HALF_BYTES, rows, cols)
    return dense


cdef void run_on_block(
    Work* work, const Stages* stages, Matrix out, int64_t out_size, Matrix source, int64_t source_size, int64_t rows,
    int64_t cols,
) noexcept nogil:
    """Run `work.copying` or `work.rounding` from `source` to `out`, whose items have the given sizes."""
    cdef Job job
    start_scratch_job(&job, 2)
    add_bare_operand(&job, out.data, out_size)
    add_bare_operand(&job, source.data, source_size)
    if stages == work.rounding:
        add_bare_operand(&job, <char*>&UNCHANGED[0], sizeof(float))
        add_bare_operand(&job, <char*>&UNCHANGED[1], sizeof(float))
    job.axes[0].extent = rows
    job.axes[0].strides[OUT] = out.row_stride
    job.axes[0].strides[SOURCE] = source.row_stride
    job.axes[1].extent = cols
    job.axes[1].strides[OUT] = out.col_stride
    job.axes[1].strides[SOURCE] = source.col_stride
    if not run_without_gil(stages, &job):
        work.lacks_memory = True
