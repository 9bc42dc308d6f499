"""The sums, ranges and searches that `half` and quantisation build on.

Each takes a Tensor and a sorted tuple of axes, and leaves those axes, and any of extent 1, out of its result.
Only `find_range` runs on a GPU.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._exchange.devices import backend_of
from .._exchange.target import Target
from .._plan.program import Program
from .._plan.route import FLOAT32, FLOAT64, fits_float32
from .._plan.steps import Dot, Find, Fold, Multiply, Range, SquaredDeviation, Sum, cast

ORDERED_DTYPES = ("float16", "bfloat16", "float32", "float64")  # those whose range a backend finds without a cast
SLAB_RESULTS = 2**16  # the most results that the reduction of one slab has


def slabs(x: Tensor, axes: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Yield indices that cut `x` into *slabs*, each of which can be reduced over `axes` by itself.

    Only the other axes are cut. A slab has at most SLAB_RESULTS results, so that its accumulators take no more than a
    few MiB. The index `()` stands for all of `x`.
    """
    if x.size <= SLAB_RESULTS or (len(axes) == 1 and x.size <= SLAB_RESULTS * x.extent(axes[0])):
        yield ()
        return
    shape, strides = x.shape, x.strides
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    results = math.prod([shape[axis] for axis in kept])
    if results <= SLAB_RESULTS or not backend_of(x, None).is_synchronous:  # queued work is best in one piece
        yield ()
        return
    # Cut the kept axis that is outermost in memory. If even one index of it has too many results, cut the next too.
    outer = max((axis for axis in kept if shape[axis] > 1), key=lambda axis: abs(strides[axis]))
    step = max(1, SLAB_RESULTS * shape[outer] // results)
    for start in range(0, shape[outer], step):
        index = [slice(start, start + step) if axis == outer else slice(None) for axis in range(x.ndim)]
        for inner in slabs(x[tuple(index)], axes):
            if inner:
                yield (*inner[:outer], index[outer], *inner[outer + 1 :])
            else:
                yield tuple(index)


@cache
def _fold_program(fold: type[Fold], *inputs: DType) -> Program:
    """Return the Program that applies one reduction step straight to its inputs."""
    return Program.of(inputs, fold)


@cache
def _sum_program(program: Program) -> Program:
    """Return the Program that sums the results of `program`."""
    return program.then(Sum)


def _add_up(program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...]) -> Any:
    """Run a Program that ends in a sum, on the backend of its first input."""
    return backend_of(inputs[0], None).add_up(program, inputs, axes, None)


def add_up(x: Tensor, axes: tuple[int, ...]) -> Any:
    """Return the float64 sums of a Tensor of 16- or 32-bit floats."""
    return _add_up(_fold_program(Sum, x.dtype), (x,), axes)


def add_up_with(program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...]) -> Any:
    """Return the float64 sums of the results of `program`. The other inputs broadcast to the first."""
    return _add_up(_sum_program(program), inputs, axes)


@cache
def _product_program(a: DType, b: DType) -> Program:
    """Return the Program that multiplies two inputs in float64."""
    return Program.of((a, b), lambda x, y: Multiply(cast(x, FLOAT64), cast(y, FLOAT64)))


def add_products(a: Tensor, b: Tensor, axes: tuple[int, ...]) -> Any:
    """Return the float64 sums of the products of two Tensors of one shape, of 16- or 32-bit floats."""
    if a.dtype is FLOAT32 or b.dtype is FLOAT32:
        return add_up_with(_product_program(a.dtype, b.dtype), (a, b), axes)
    return _add_up(_fold_program(Dot, a.dtype, b.dtype), (a, b), axes)


@cache
def _deviation_program(dtype: DType) -> Program:
    """Return the Program of `(x - center) ** 2`."""
    return Program.of((dtype, FLOAT64), lambda x, center: SquaredDeviation(cast(x, FLOAT32), center))


def add_squared_deviations(x: Tensor, axes: tuple[int, ...], centers: Tensor) -> Any:
    """Return the sums of `(x - centers) ** 2`, all in float64. `centers` broadcasts to `x`."""
    return add_up_with(_deviation_program(x.dtype), (x, centers), axes)


@cache
def _range_program(dtype: DType) -> Program:
    """Return the Program that finds the lowest and the highest value of its input."""
    if dtype.name in ORDERED_DTYPES:
        ordered = dtype
    elif fits_float32(dtype):
        ordered = FLOAT32
    else:
        ordered = FLOAT64
    return Program.of([dtype], lambda x: Range(cast(x, ordered)))


def find_range(x: Tensor, axes: tuple[int, ...], allocator: Target | None = None) -> Tensor:
    """Return the lowest and the highest element, as floats on a new last axis.

    A NaN among the elements gives NaN, though on a GPU at only one of the two ends. On a GPU, the working memory comes
    from the framework of the Target `allocator`, if that has any to give.
    """
    return backend_of(x, allocator).find_range(_range_program(x.dtype), (x,), axes, None)


def find_first(x: Tensor, axes: tuple[int, ...], targets: Tensor) -> Any:
    """Return the first row-major index over `axes` that holds the target's bits, or that holds a NaN.

    `targets` broadcasts to `x`.
    """
    return backend_of(x, None).find_first(_fold_program(Find, x.dtype, x.dtype), (x, targets), axes)
