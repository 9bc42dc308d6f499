# Matrix products on the thread pool. Each block of the result is summed in float32 by one thread, and rounded once.
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from .._array.axes cimport MAX_RANK
from .._kernels.product_kernels cimport PRODUCT_SCRATCH_BYTES, Matrix, Product, ProductKernels
from .._plan.work cimport divide_up
from .runtime cimport SCRATCH_BYTES, active_isa, run_tasks, thread_count


cdef enum:
    TASK_WORK = 1 << 21  # multiplications, below which it is not worth waking a thread
    WAVE_WORK = 1 << 30  # multiplications of each thread in a wave, which is the work between two checks for Ctrl-C
    TRAFFIC_WORK = 8  # Reading or writing an element takes as long as about this many.
    SHORTEST_ROWS = 48  # Blocks are not cut below these for the sake of threads.
    SHORTEST_COLS = 64

cdef struct BatchAxis:
    int64_t extent
    int64_t strides[3]  # those of a, b and the result

cdef struct Products:  # a batch of products of one shape
    Product first
    int ndim
    BatchAxis axes[MAX_RANK]

cdef struct Wave:  # what the tasks of one wave share
    const Products* batch
    const ProductKernels* kernels
    bint is_transposed  # `batch.first` has swapped a and b
    int64_t down  # the blocks of one result, in each direction
    int64_t across
    int64_t start  # the number of the wave's first block
    int64_t end
    int64_t task_blocks  # how many each task takes


cdef inline bint beats_blas(const Product* product) noexcept:
    """Say whether `multiply` is quicker at a product than BLAS is on widened copies."""
    return min(product.rows, product.cols) <= (<const ProductKernels*>active_isa.products).thin_side


cdef inline int multiply(Products* batch) except -1:
    """Compute a batch of products. The results are not empty, and overlap no operand."""
    cdef Product* product = &batch.first
    cdef Wave wave
    cdef int64_t matrices = 1
    cdef int axis
    cdef bint ran
    assert <int>PRODUCT_SCRATCH_BYTES <= <int>SCRATCH_BYTES
    for axis in range(batch.ndim):
        matrices *= batch.axes[axis].extent
    wave.batch, wave.kernels = batch, <const ProductKernels*>active_isa.products
    wave.is_transposed = wave.kernels.plan(product)

    cdef double work = matrices * work_of(product.rows, product.cols, product.depth)
    cdef int64_t threads = <int64_t>max(1, min(<double>thread_count(), work / TASK_WORK))
    cdef int64_t blocks
    while True:  # Halve the blocks until the threads can share them evenly.
        wave.down = divide_up(product.rows, product.block_rows)
        wave.across = divide_up(product.cols, product.block_cols)
        blocks = matrices * wave.down * wave.across
        if blocks % threads == 0 or blocks >= 4 * threads:
            break
        if product.block_rows >= max(<size_t>(2 * SHORTEST_ROWS), product.block_cols // 4):
            product.block_rows = divide_up(product.block_rows, 2)
        elif product.block_cols >= 2 * SHORTEST_COLS:
            product.block_cols = divide_up(product.block_cols, 2 * SHORTEST_COLS) * SHORTEST_COLS
        else:
            break

    cdef double block_work = work / blocks
    wave.task_blocks = <int64_t>max(1, min(<double>divide_up(blocks, threads), TASK_WORK / block_work))
    cdef int64_t wave_blocks = threads * <int64_t>max(2, WAVE_WORK / block_work)
    wave.end = 0
    while wave.end < blocks:
        PyErr_CheckSignals()
        wave.start, wave.end = wave.end, min(blocks, wave.end + wave_blocks)
        if threads == 1:
            wave.task_blocks = wave_blocks
        with nogil:
            ran = run_tasks(multiply_blocks, &wave, divide_up(wave.end - wave.start, wave.task_blocks))
        if not ran:
            raise MemoryError("cannot allocate this thread's working memory")
    return 0


cdef inline double work_of(double rows, double cols, double depth) noexcept:
    """Return the cost of one product, in multiplications."""
    return rows * cols * depth + TRAFFIC_WORK * (rows * cols + (rows + cols) * depth)


cdef inline void multiply_blocks(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Compute one task's blocks."""
    cdef const Wave* wave = <const Wave*>context
    cdef const BatchAxis* along
    cdef Product block
    cdef int64_t number, index, row, col, first = wave.start + task * wave.task_blocks
    cdef int axis
    for number in range(first, min(wave.end, first + wave.task_blocks)):
        block = wave.batch.first
        col, row = number % wave.across * block.block_cols, number // wave.across % wave.down * block.block_rows
        number //= wave.down * wave.across
        for axis in range(wave.batch.ndim - 1, -1, -1):
            along = &wave.batch.axes[axis]
            number, index = number // along.extent, number % along.extent
            block.a.data += index * along.strides[wave.is_transposed]
            block.b.data += index * along.strides[1 - wave.is_transposed]
            block.out.data += index * along.strides[2]
        move_corner(&block.a, row, 0)
        move_corner(&block.b, 0, col)
        move_corner(&block.out, row, col)
        block.rows, block.cols = min(block.block_rows, block.rows - row), min(block.block_cols, block.cols - col)
        wave.kernels.multiply(&block, scratch)


cdef inline void move_corner(Matrix* matrix, int64_t row, int64_t col) noexcept nogil:
    matrix.data += row * matrix.row_stride + col * matrix.col_stride
