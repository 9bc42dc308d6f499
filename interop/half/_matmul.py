"""The matrix product: its shapes, dtypes and batches. The Backend does the multiplying."""

from itertools import zip_longest

from .._array.dtype import as_dtype
from .._array.kinds import keeps_kind
from .._array.types import Array, DTypeLike
from .._ops.result import Result
from ._operands import FLOAT32, check_same_dtype, read_for_reducing


@keeps_kind
def matmul(a: Array, b: Array, *, dtype: DTypeLike = None, out: Array = None) -> Array:
    """The matrix product, with NumPy's rules for vectors and batches. It is summed in float32 and rounded once.

    The result has the dtype of the operands, or is left unrounded with `dtype="float32"`.
    """
    left, right = read_for_reducing(a, "a", "matmul"), read_for_reducing(b, "b", "matmul")
    half = check_same_dtype({"a": left, "b": right})
    result = Result(a, out)
    result_type = as_dtype(dtype) if dtype is not None else half if result.given is None else result.given.dtype
    if result_type is not half and result_type is not FLOAT32:
        raise TypeError(f"the result's dtype must be {half} or float32, got {result_type}")
    product = result.prepare(_result_shape(left.shape, right.shape), result_type, None, (left, right))
    if right.ndim == 1:
        right, product = right[:, None], product[..., None]
    if left.ndim == 1:
        left, product = left[None], product[..., None, :]
    if product.size:
        left, right = (tensor[(None,) * (product.ndim - tensor.ndim)] for tensor in (left, right))
        if right.size == right.shape[-2] * right.shape[-1] and left.is_row_major and product.is_row_major:
            rows = product.size // product.shape[-1]  # a batch against one matrix is one product
            left, product = left.reshape(rows, left.shape[-1]), product.reshape(rows, -1)
            right = right[(0,) * (right.ndim - 2)]
        result.backend.multiply_matrices(product, left, right)
    return result.finish()


def _result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if not a or not b:
        raise ValueError(f"a and b need at least one axis, got shapes {a} and {b}; multiply scales by a number")
    if a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"the columns of a, of shape {a}, do not match the rows of b, of shape {b}; transpose one")
    batch: list[int] = []
    for first, second in zip_longest(a[-3::-1], b[-3::-1], fillvalue=1):  # numpy.broadcast_shapes stops at rank 32
        if first != second and 1 not in (first, second):
            raise ValueError(f"the batch axes of shapes {a} and {b} do not broadcast; each must be equal or 1")
        batch.insert(0, second if first == 1 else first)
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
