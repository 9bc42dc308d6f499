"""Matrix products: on our own kernels where those are faster, and else through BLAS on widened blocks."""

from functools import cache
from itertools import zip_longest
from typing import Any

import numpy

from .._array.dtype import DType, as_dtype
from .._array.float_mode import DefaultFloatMode
from .._array.kinds import keeps_kind
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike
from .._cpu.products import beats_blas, multiply
from .._exchange.handover import to_numpy
from .._exchange.views import view
from .._ops.operands import copy_tensor, number_tensor
from .._ops.result import Result
from .._plan.program import Program
from .._plan.steps import Normalize, cast
from ._operands import FLOAT32, check_same_dtype, read_host_half

BLOCK = 2**20  # elements in each float32 block; at most four are alive
DEPTH = 1024  # of the shared axis, that a block should have room for


@keeps_kind
def matmul(a: Array, b: Array, *, dtype: DTypeLike = None, out: Array = None) -> Array:
    """The matrix product, with NumPy's rules for vectors and batches. It is summed in float32 and rounded once.

    The result has the dtype of the operands, or is left unrounded with `dtype="float32"`.
    """
    left, right = read_host_half(a, "a", "matmul"), read_host_half(b, "b", "matmul")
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
        if beats_blas(product, left, right):
            multiply(product, left, right, _rounding(product.dtype))
        else:
            with DefaultFloatMode(), numpy.errstate(all="ignore"):
                _fill(result, product, left, right)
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


def _fill(result: Result, product: Tensor, a: Tensor, b: Tensor) -> None:
    """Halves the product until its blocks fit. All three have the same rank."""
    depth = a.shape[-1]
    lines = max(a.size, b.size) // max(depth, 1)
    if max(product.size, lines * min(depth, DEPTH)) <= BLOCK:
        _multiply(result, product, a, b, BLOCK // max(lines, 1))
        return
    rows, columns = product.ndim - 2, product.ndim - 1
    batches = [axis for axis in range(rows) if product.shape[axis] > 1]
    axis = batches[0] if batches else max(rows, columns, key=product.extent)
    middle = product.shape[axis] // 2
    for half in (slice(None, middle), slice(middle, None)):
        part = (slice(None),) * axis + (half,)
        _fill(
            result,
            product[part],
            a if axis == columns or a.shape[axis] == 1 else a[part],
            b if axis == rows or b.shape[axis] == 1 else b[part],
        )


def _multiply(result: Result, product: Tensor, a: Tensor, b: Tensor, step: int) -> None:
    total = _widen(a[..., :step]) @ _widen(b[..., :step, :])
    for start in range(step, a.shape[-1], step):
        total += _widen(a[..., start : start + step]) @ _widen(b[..., start : start + step, :])
    coefficients = number_tensor(0.0, FLOAT32), number_tensor(1.0, FLOAT32)
    result.write(_rounding(product.dtype), (view(total), *coefficients), part=product)


@cache
def _rounding(dtype: DType) -> Program:
    """Scaling makes every NaN the positive one."""
    return Program.of([FLOAT32] * 3, lambda *operands: cast(Normalize(*operands), dtype))


def _widen(block: Tensor) -> Any:
    """BLAS takes either order, so a transposed operand is widened as it lies."""
    if block.shape[-2] > 1 and abs(block.strides[-2]) < abs(block.strides[-1]):
        swapped = block.transpose(*range(block.ndim - 2), -1, -2)
        return to_numpy(copy_tensor(swapped, FLOAT32)).mT
    return to_numpy(copy_tensor(block, FLOAT32))
