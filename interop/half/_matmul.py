"""The matrix product. This module settles the shapes, dtypes and batches, and `_cpu` does the multiplying."""

from itertools import zip_longest

from .._array.dtype import as_dtype
from .._array.kinds import keeps_kind
from .._array.types import Array, DTypeLike
from .._cpu.matrices import multiply
from .._ops.operands import Result
from .._plan.route import FLOAT32
from ._operands import check_same_dtype
from ._plans import read_on_host


@keeps_kind
def matmul(a: Array, b: Array, *, dtype: DTypeLike = None, out: Array = None) -> Array:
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
    left, right = read_on_host(a, "a", "matmul"), read_on_host(b, "b", "matmul")
    operand_type = check_same_dtype({"a": left, "b": right})
    result = Result(a, out)
    if dtype is not None:
        result_type = as_dtype(dtype)
    elif result.given is not None:
        result_type = result.given.dtype
    else:
        result_type = operand_type
    if result_type is not operand_type and result_type is not FLOAT32:
        raise TypeError(f"the result's dtype must be {operand_type} or float32, got {result_type}")
    product = result.prepare(_result_shape(left.shape, right.shape), result_type, None, (left, right))

    # `multiply` takes matrices of one rank, so a vector becomes a column or a row, and missing batch axes are added.
    if right.ndim == 1:
        right, product = right[:, None], product[..., None]
    if left.ndim == 1:
        left, product = left[None], product[..., None, :]
    if product.size:
        left, right = (tensor[(None,) * (product.ndim - tensor.ndim)] for tensor in (left, right))
        is_right_one_matrix = right.size == right.shape[-2] * right.shape[-1]
        if is_right_one_matrix and left.is_row_major and product.is_row_major:
            # Stack the rows of the whole batch, which makes it a single product.
            rows = product.size // product.shape[-1]
            left, product = left.reshape(rows, left.shape[-1]), product.reshape(rows, -1)
            right = right[(0,) * (right.ndim - 2)]
        multiply(result.backend, product, left, right)
    return result.finish()


def _result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of the product of arrays of shapes `a` and `b`, or raise ValueError if they do not fit."""
    if not a or not b:
        raise ValueError(f"a and b need at least one axis, got shapes {a} and {b}; multiply scales by a number")
    if a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"the columns of a, of shape {a}, do not match the rows of b, of shape {b}; transpose one")
    batch: list[int] = []
    for first, second in zip_longest(a[-3::-1], b[-3::-1], fillvalue=1):  # NumPy's own stops at rank 32.
        if first != second and 1 not in (first, second):
            raise ValueError(f"the batch axes of shapes {a} and {b} do not broadcast; each must be equal or 1")
        batch.insert(0, second if first == 1 else first)
    rows = a[-2:-1] if len(a) > 1 else ()
    columns = b[-1:] if len(b) > 1 else ()
    return (*batch, *rows, *columns)
