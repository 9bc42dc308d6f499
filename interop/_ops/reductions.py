"""The sums, ranges and searches that `half` and quantisation build on.

Each takes a Tensor and a sorted tuple of axes, and leaves those axes, and any of extent 1, out of its result.
Only `find_range` runs on a GPU.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._exchange.devices import backend_of
from .._exchange.handover import to_numpy
from .._exchange.target import Target
from .._plan.program import Program
from .._plan.route import FLOAT32, FLOAT64, INT64, fits_float32
from .._plan.steps import Dot, Find, Fold, Multiply, Range, SquaredDeviation, Sum, cast
from .operands import number_tensor

ORDERED_DTYPES = ("float16", "bfloat16", "float32", "float64")
SLAB_RESULTS = 2**16
ZERO = bytes(8)
NOT_FOUND = numpy.int64(numpy.iinfo(numpy.int64).max).tobytes()


def slabs(x: Tensor, axes: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Indices that cut the kept axes of `x`, so that no reduction needs more than a few MiB of accumulators."""
    if x.size <= SLAB_RESULTS or (len(axes) == 1 and x.size <= SLAB_RESULTS * x.extent(axes[0])):
        yield ()
        return
    shape, strides = x.shape, x.strides
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    results = math.prod([shape[axis] for axis in kept])
    if results <= SLAB_RESULTS or x.device != "cpu":
        yield ()
        return
    outer = max((axis for axis in kept if shape[axis] > 1), key=lambda axis: abs(strides[axis]))
    step = max(1, SLAB_RESULTS * shape[outer] // results)
    for start in range(0, shape[outer], step):
        index = [slice(start, start + step) if axis == outer else slice(None) for axis in range(x.ndim)]
        for inner in slabs(x[tuple(index)], axes):
            yield tuple([index[axis] if axis == outer or not inner else inner[axis] for axis in range(x.ndim)])


def _add_parts(parts: Tensor) -> Any:
    """In a fixed order, so that the sum is the same on any number of threads."""
    if parts.ndim == 2:
        return sum(to_numpy(parts)[:, 0].tolist())
    while len(parts) > 1:
        parts = _fold(_folding(Sum, FLOAT64), (parts,), (0, parts.ndim - 1), ZERO, FLOAT64)
    return to_numpy(parts)[0, ..., 0]


@cache
def _folding(fold: type[Fold], *inputs: DType) -> Program:
    return Program.of(inputs, fold)


@cache
def _summing(program: Program) -> Program:
    return program.then(Sum)


def _fold(program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...], start: bytes, field: DType) -> Tensor:
    return backend_of(inputs[0], None).fold(program, inputs, axes, start, field)


def add_up(x: Tensor, axes: tuple[int, ...]) -> Any:
    """The float64 sums of a Tensor of 16- or 32-bit floats."""
    return _add_parts(_fold(_folding(Sum, x.dtype), (x,), axes, ZERO, FLOAT64))


def add_up_with(program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...]) -> Any:
    """The float64 sums of what a program gives. The other inputs broadcast to the first."""
    return _add_parts(_fold(_summing(program), inputs, axes, ZERO, FLOAT64))


@cache
def _multiplying(a: DType, b: DType) -> Program:
    return Program.of((a, b), lambda x, y: Multiply(cast(x, FLOAT64), cast(y, FLOAT64)))


def add_products(a: Tensor, b: Tensor, axes: tuple[int, ...]) -> Any:
    """The float64 sums of the products of two Tensors of one shape, of 16- or 32-bit floats."""
    if a.dtype is FLOAT32 or b.dtype is FLOAT32:
        return add_up_with(_multiplying(a.dtype, b.dtype), (a, b), axes)
    return _add_parts(_fold(_folding(Dot, a.dtype, b.dtype), (a, b), axes, ZERO, FLOAT64))


@cache
def _deviating(dtype: DType) -> Program:
    return Program.of((dtype, FLOAT64), lambda x, center: SquaredDeviation(cast(x, FLOAT32), center))


def add_squared_deviations(x: Tensor, axes: tuple[int, ...], centers: Tensor) -> Any:
    """The sums of `(x - centers) ** 2`, all in float64. `centers` broadcasts to `x`."""
    return add_up_with(_deviating(x.dtype), (x, centers), axes)


@cache
def _ranging(dtype: DType) -> tuple[Program, bytes]:
    ordered = dtype if dtype.name in ORDERED_DTYPES else FLOAT32 if fits_float32(dtype) else FLOAT64
    empty_range = b"".join(number_tensor(bound, ordered).as_bytes() for bound in (numpy.inf, -numpy.inf))
    return Program.of([dtype], lambda x: Range(cast(x, ordered))), empty_range


def find_range(x: Tensor, axes: tuple[int, ...], allocator: Target | None = None) -> Tensor:
    """The lowest and the highest element, on a new last axis, as floats. A NaN gives NaN: on a GPU, at one end."""
    backend = backend_of(x, allocator)
    while True:
        program, start = _ranging(x.dtype)
        x = backend.fold(program, (x,), axes, start, program.result)
        if len(x) == 1:
            return x[0]
        axes = (0, x.ndim - 1)


def find_first(x: Tensor, axes: tuple[int, ...], targets: Tensor) -> Any:
    """The first row-major index over `axes` that holds the target's bits, or a NaN. `targets` broadcasts to `x`."""
    parts = _fold(_folding(Find, x.dtype, x.dtype), (x, targets), axes, NOT_FOUND, INT64)
    return to_numpy(parts)[..., 0].min(axis=0)
