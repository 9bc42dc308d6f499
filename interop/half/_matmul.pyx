"""The matrix product. This module settles the shapes, dtypes and batches, and `_cpu` does the multiplying."""
from libc.stdint cimport int64_t

from .._array.axes cimport MAX_RANK, Axes, count_elements
from .._array.dtype cimport BFLOAT16, FLOAT32, DType, as_dtype
from .._array.tensor cimport Tensor
from .._cpu.products cimport BatchAxis, Products, beats_blas, multiply
from .._kernels.product_kernels cimport Matrix, Product
from .._ops.operands cimport Result, result_for

from .._cpu.blas import multiply_with_blas
from ._calls import read_on_host
from ._operands import check_same_dtype


def matmul(a, b, *, dtype=None, out=None):
    """Multiply two matrices, summing in float32 and rounding each result once.

    The shapes follow the rules of `numpy.matmul`: either operand may be a vector, and any axes before the last two are
    batch axes, which broadcast.

    Args:
        a, b: Arrays on the CPU, both float16 or both bfloat16, of shapes (..., m, k) and (..., k, n).
        dtype: The dtype of the result: that of the operands, or "float32" to leave the sums unrounded. The default is
            the dtype of `out` if that is given, and otherwise that of the operands.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of shape (..., m, n) in the framework of `a`, or `out` if it is given.

    Example:
        >>> half.matmul(np.float16([[1, 2], [3, 4]]), np.float16([10, 1])).tolist()
        [12.0, 34.0]
    """
    cdef Tensor left = read_on_host(a, "a", "matmul"), right = read_on_host(b, "b", "matmul")
    if left.dtype is not right.dtype:
        check_same_dtype({"a": left, "b": right})
    cdef Result result = result_for(a, None, out)
    cdef DType result_type = left.dtype if result.given is None else result.given.dtype
    if dtype is not None:
        result_type = as_dtype(dtype)
    if result_type is not left.dtype and result_type is not FLOAT32:
        raise TypeError(f"the result's dtype must be {left.dtype} or float32, got {result_type}")
    cdef int64_t[MAX_RANK] extents
    cdef Axes shape = Axes(ndim=0, shape=&extents[0], strides=NULL)
    find_result_shape(&shape, left, right)
    cdef Tensor product = result.prepare_for(&shape, result_type, None, (left, right), False)

    cdef Products batch
    if count_elements(&shape):
        describe_products(&batch, left, right, product)
        if beats_blas(&batch.first) and not (left.swapped or right.swapped):
            multiply(&batch)
        else:
            multiply_with_blas(result.backend, product, left, right)
    return result.finish()


cdef inline int64_t extent_from_end(Tensor tensor, int place) noexcept:
    """Return the extent of the axis at `-place`, which is 1 if there is no such axis."""
    return tensor.axes.shape[tensor.axes.ndim - place] if place <= tensor.axes.ndim else 1


cdef inline int64_t stride_from_end(Tensor tensor, int place) noexcept:
    """Return the stride of the axis at `-place`, which is 0 if it is broadcast."""
    return tensor.axes.strides[tensor.axes.ndim - place] if extent_from_end(tensor, place) != 1 else 0


cdef int find_result_shape(Axes* result, Tensor a, Tensor b) except -1:
    """Write the shape of `a @ b` to `result`, or raise ValueError if the two do not fit."""
    cdef int place
    cdef int64_t first, second
    if not (a.axes.ndim and b.axes.ndim):
        raise ValueError(
            f"a and b need at least one axis, got shapes {a.shape} and {b.shape}; multiply scales by a number"
        )
    if extent_from_end(a, 1) != extent_from_end(b, min(b.axes.ndim, 2)):
        raise ValueError(
            f"the columns of a, of shape {a.shape}, do not match the rows of b, of shape {b.shape}; transpose one"
        )
    for place in range(max(a.axes.ndim, b.axes.ndim), 2, -1):
        first, second = extent_from_end(a, place), extent_from_end(b, place)
        if first != second and first != 1 and second != 1:
            raise ValueError(
                f"the batch axes of shapes {a.shape} and {b.shape} do not broadcast; each must be equal or 1"
            )
        result.shape[result.ndim] = second if first == 1 else first
        result.ndim += 1
    if a.axes.ndim > 1:
        result.shape[result.ndim] = extent_from_end(a, 2)
        result.ndim += 1
    if b.axes.ndim > 1:
        result.shape[result.ndim] = extent_from_end(b, 1)
        result.ndim += 1
    return 0


cdef Matrix matrix_of(Tensor tensor, bint has_rows, bint has_cols) noexcept:
    """Describe the last axes of a Tensor as a matrix. An axis of one element counts as dense."""
    cdef int64_t down = tensor.dtype.itemsize, across = down
    if has_rows and extent_from_end(tensor, 1 + has_cols) != 1:
        down = stride_from_end(tensor, 1 + has_cols)
    if has_cols and extent_from_end(tensor, 1) != 1:
        across = stride_from_end(tensor, 1)
    return Matrix(tensor.data, down, across)


cdef void describe_products(Products* batch, Tensor a, Tensor b, Tensor out) noexcept:
    """Describe `out = a @ b`. A vector is a matrix of one row in `a`, and of one column in `b`."""
    cdef Product* product = &batch.first
    cdef bint has_rows = a.axes.ndim > 1, has_cols = b.axes.ndim > 1
    product.a, product.b = matrix_of(a, has_rows, True), matrix_of(b, True, has_cols)
    product.out = matrix_of(out, has_rows, has_cols)
    product.rows, product.depth = extent_from_end(a, 2), extent_from_end(a, 1)
    product.cols = extent_from_end(b, 1) if has_cols else 1
    product.is_bfloat16, product.rounds = a.dtype is BFLOAT16, out.dtype is not FLOAT32

    cdef BatchAxis* along
    cdef int axis, rank = out.axes.ndim - has_rows - has_cols
    batch.ndim = 0
    for axis in range(rank):
        if out.axes.shape[axis] > 1:
            along = &batch.axes[batch.ndim]
            along.extent, along.strides[2] = out.axes.shape[axis], out.axes.strides[axis]
            along.strides[0] = stride_from_end(a, rank - axis + 2)
            along.strides[1] = stride_from_end(b, rank - axis + 2)
            batch.ndim += 1

    # Matrices that share one `b`, and follow one another in memory, are the rows of a single product.
    while batch.ndim and batch.axes[batch.ndim - 1].strides[1] == 0:
        along = &batch.axes[batch.ndim - 1]
        if product.rows == 1:
            product.a.row_stride, product.out.row_stride = along.strides[0], along.strides[2]
        if along.strides[0] != <int64_t>product.rows * product.a.row_stride:
            break
        if along.strides[2] != <int64_t>product.rows * product.out.row_stride:
            break
        product.rows *= along.extent
        batch.ndim -= 1
