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

ORDERED_DTYPES = ("float16", "bfloat16", "float32", "float64")
SLAB_RESULTS = 2**16


def slabs(x: Tensor, axes: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Indices that cut the kept axes of `x`, so that no reduction needs more than a few MiB of accumulators."""
    if x.size <= SLAB_RESULTS or (len(axes) == 1 and x.size <= SLAB_RESULTS * x.extent(axes[0])):
        yield ()
        return
    shape, strides = x.shape, x.strides
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    results = math.prod([shape[axis] for axis in kept])
    if results <= SLAB_RESULTS or not backend_of(x, None).is_synchronous:  # queued work is best in one piece
        yield ()
        return
    outer = max((axis for axis in kept if shape[axis] > 1), key=lambda axis: abs(strides[axis]))
    step = max(1, SLAB_RESULTS * shape[outer] // results)
    for start in range(0, shape[outer], step):
        index = [slice(start, start + step) if axis == outer else slice(None) for axis in range(x.ndim)]
        for inner in slabs(x[tuple(index)], axes):
            yield tuple([index[axis] if axis == outer or not inner else inner[axis] for axis in range(x.ndim)])


@cache
def _folding(fold: type[Fold], *inputs: DType) -> Program:
    return Program.of(inputs, fold)


@cache
def _summing(program: Program) -> Program:
    return program.then(Sum)


def _add_up(program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...]) -> Any:
    return backend_of(inputs[0], None).add_up(program, inputs, axes, None)


def add_up(x: Tensor, axes: tuple[int, ...]) -> Any:
    """The float64 sums of a Tensor of 16- or 32-bit floats."""
    return _add_up(_folding(Sum, x.dtype), (x,), axes)


def add_up_with(program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...]) -> Any:
    """The float64 sums of what a program gives. The other inputs broadcast to the first."""
    return _add_up(_summing(program), inputs, axes)


@cache
def _multiplying(a: DType, b: DType) -> Program:
    return Program.of((a, b), lambda x, y: Multiply(cast(x, FLOAT64), cast(y, FLOAT64)))


def add_products(a: Tensor, b: Tensor, axes: tuple[int, ...]) -> Any:
    """The float64 sums of the products of two Tensors of one shape, of 16- or 32-bit floats."""
    if a.dtype is FLOAT32 or b.dtype is FLOAT32:
        return add_up_with(_multiplying(a.dtype, b.dtype), (a, b), axes)
    return _add_up(_folding(Dot, a.dtype, b.dtype), (a, b), axes)


@cache
def _deviating(dtype: DType) -> Program:
    return Program.of((dtype, FLOAT64), lambda x, center: SquaredDeviation(cast(x, FLOAT32), center))


def add_squared_deviations(x: Tensor, axes: tuple[int, ...], centers: Tensor) -> Any:
    """The sums of `(x - centers) ** 2`, all in float64. `centers` broadcasts to `x`."""
    return add_up_with(_deviating(x.dtype), (x, centers), axes)


@cache
def _ranging(dtype: DType) -> Program:
    ordered = dtype if dtype.name in ORDERED_DTYPES else FLOAT32 if fits_float32(dtype) else FLOAT64
    return Program.of([dtype], lambda x: Range(cast(x, ordered)))


def find_range(x: Tensor, axes: tuple[int, ...], allocator: Target | None = None) -> Tensor:
    """The lowest and the highest element, on a new last axis, as floats. A NaN gives NaN: on a GPU, at one end."""
    return backend_of(x, allocator).find_range(_ranging(x.dtype), (x,), axes, None)


def find_first(x: Tensor, axes: tuple[int, ...], targets: Tensor) -> Any:
    """The first row-major index over `axes` that holds the target's bits, or a NaN. `targets` broadcasts to `x`."""
    return backend_of(x, None).find_first(_folding(Find, x.dtype, x.dtype), (x, targets), axes)
