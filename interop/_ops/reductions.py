"""The sums, ranges and searches that `half` and quantisation build on.

Each takes a Tensor and a sorted tuple of axes, and leaves those axes, and any of extent 1, out of its result.
Only `find_range` runs on a GPU.
"""

from functools import cache
from typing import Any

import numpy

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._exchange.devices import backend_of
from .._exchange.framework import Framework
from .._exchange.handover import to_numpy
from .._plan.program import Program
from .._plan.route import FLOAT32, FLOAT64, INT64, fits_float32
from .operands import number_tensor

ORDERED_DTYPES = ("float16", "bfloat16", "float32", "float64")
ZERO = bytes(8)
NOT_FOUND = numpy.int64(numpy.iinfo(numpy.int64).max).tobytes()


def _add_parts(parts: Tensor) -> Any:
    """In a fixed order, so that the sum is the same on any number of threads."""
    partial = to_numpy(parts)[..., 0]
    if partial.ndim == 1:
        return sum(partial.tolist())
    if len(partial) == 1:
        return partial[0]
    with numpy.errstate(invalid="ignore"):
        return numpy.add.reduce(partial)


@cache
def _folding(op: str, *inputs: DType) -> Program:
    return Program.of(*inputs).then(op)


def _fold(program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...], start: bytes, field: DType) -> Tensor:
    return backend_of(inputs[0], None).fold(program, inputs, axes, start, field)


def add_up(x: Tensor, axes: tuple[int, ...]) -> Any:
    """The float64 sums of a 16-bit float Tensor."""
    return _add_parts(_fold(_folding("sum", x.dtype), (x,), axes, ZERO, FLOAT64))


def add_products(a: Tensor, b: Tensor, axes: tuple[int, ...]) -> Any:
    """The float64 sums of the products of two 16-bit float Tensors of one shape."""
    return _add_parts(_fold(_folding("dot", a.dtype, b.dtype), (a, b), axes, ZERO, FLOAT64))


@cache
def _deviating(dtype: DType) -> Program:
    return Program.of(dtype, FLOAT64).cast(FLOAT32).then("squared_deviation", FLOAT64).then("sum")


def add_squared_deviations(x: Tensor, axes: tuple[int, ...], centers: Tensor) -> Any:
    """The sums of `(x - centers) ** 2`, all in float64. `centers` broadcasts to `x`."""
    return _add_parts(_fold(_deviating(x.dtype), (x, centers), axes, ZERO, FLOAT64))


@cache
def _ranging(dtype: DType) -> tuple[Program, bytes]:
    ordered = dtype if dtype.name in ORDERED_DTYPES else FLOAT32 if fits_float32(dtype) else FLOAT64
    empty_range = b"".join(number_tensor(bound, ordered).as_bytes() for bound in (numpy.inf, -numpy.inf))
    return Program.of(dtype).cast(ordered).then("range"), empty_range


def find_range(x: Tensor, axes: tuple[int, ...], allocator: Framework | None = None) -> Tensor:
    """The lowest and the highest element, on a new last axis: NaN if any is. Other types come back as floats."""
    backend = backend_of(x, allocator)
    while True:
        program, start = _ranging(x.dtype)
        x = backend.fold(program, (x,), axes, start, program.result)
        if len(x) == 1:
            return x[0]
        axes = (0, x.ndim - 1)


def find_first(x: Tensor, axes: tuple[int, ...], targets: Tensor) -> Any:
    """The first row-major index over `axes` that holds the target's bits, or a NaN. `targets` broadcasts to `x`."""
    parts = _fold(_folding("find", x.dtype, x.dtype), (x, targets), axes, NOT_FOUND, INT64)
    return to_numpy(parts)[..., 0].min(axis=0)
