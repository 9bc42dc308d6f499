"""Matrix products through BLAS on widened blocks, for processors and byte orders that our kernels do not suit."""

from functools import cache
from typing import Any

import numpy

from .._array.dtype import DType
from .._array.float_math import DefaultFloatMode
from .._array.tensor import Tensor, empty
from .._plan.route import FLOAT32
from .._plan.steps import Normalize, cast
from .._plan.work import Backend, Program, run_into

BLOCK = 2**20  # elements in each float32 block; at most four are alive
DEPTH = 1024  # of the shared axis, that a block should have room for


def multiply_with_blas(host: Backend, product: Tensor, a: Tensor, b: Tensor) -> None:
    """Write `a @ b`, summed in float32, to `product`, which is not empty. The shapes follow `numpy.matmul`."""
    if b.ndim == 1:
        b, product = b[:, None], product[..., None]
    if a.ndim == 1:
        a, product = a[None], product[..., None, :]
    a, b = (tensor[(None,) * (product.ndim - tensor.ndim)] for tensor in (a, b))
    with DefaultFloatMode(), numpy.errstate(all="ignore"):
        _multiply_in_blocks(host, product, a, b)


def _multiply_in_blocks(host: Backend, product: Tensor, a: Tensor, b: Tensor) -> None:
    """Fill a product through BLAS, halving it until its blocks fit. All three arrays have the same rank."""
    depth = a.shape[-1]
    lines = max(a.size, b.size) // max(depth, 1)  # the rows of a, or the columns of b, over all batches
    if max(product.size, lines * min(depth, DEPTH)) <= BLOCK:
        _multiply_block(host, product, a, b, BLOCK // max(lines, 1))
        return
    rows, columns = product.ndim - 2, product.ndim - 1
    # Split the first batch axis that is left, and otherwise the longer side.
    batches = [axis for axis in range(rows) if product.shape[axis] > 1]
    axis = batches[0] if batches else max(rows, columns, key=product.extent)
    middle = product.shape[axis] // 2
    for half in (slice(None, middle), slice(middle, None)):
        part = (slice(None),) * axis + (half,)
        _multiply_in_blocks(
            host,
            product[part],
            a if axis == columns or a.shape[axis] == 1 else a[part],
            b if axis == rows or b.shape[axis] == 1 else b[part],
        )


def _multiply_block(host: Backend, product: Tensor, a: Tensor, b: Tensor, step: int) -> None:
    """Sum one block of the product in float32, `step` terms at a time, and round it into its place."""
    total, coefficients = empty(product.shape, FLOAT32), empty(2, FLOAT32)
    sums = numpy.asarray(total)
    numpy.matmul(_widen(host, a[..., :step]), _widen(host, b[..., :step, :]), out=sums)
    for start in range(step, a.shape[-1], step):
        sums += _widen(host, a[..., start : start + step]) @ _widen(host, b[..., start : start + step, :])
    numpy.asarray(coefficients)[:] = 0, 1  # for `_rounding`
    run_into(host, _rounding(product.dtype), product, (total, *coefficients), table=None, is_new=False)


@cache
def _rounding(dtype: DType) -> Program:
    """Return the Program that rounds the sums. Subtracting 0 and scaling by 1 makes every NaN the positive one."""
    return Program.of([FLOAT32] * 3, lambda *operands: cast(Normalize(*operands), dtype))


def _widen(host: Backend, block: Tensor) -> Any:
    """Return a block as a float32 NumPy array. BLAS takes either order, so a transposed one is widened as it lies."""
    if block.shape[-2] > 1 and abs(block.strides[-2]) < abs(block.strides[-1]):
        swapped = block.transpose(*range(block.ndim - 2), -1, -2)
        return numpy.asarray(host.cast(swapped, FLOAT32)).mT
    return numpy.asarray(host.cast(block, FLOAT32))
