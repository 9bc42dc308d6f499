"""The host's reductions: what each accumulator starts as, and how the partial results of the threads are combined."""

from functools import cache
from typing import Any

import numpy

from .._array.allocation import empty
from .._array.dtype import DType, as_dtype
from .._array.float_math import DefaultFloatMode
from .._array.tensor import Tensor
from .._plan.backend import Backend, StatisticsResult
from .._plan.program import Program
from .._plan.route import FLOAT64, INT64
from .._plan.steps import Range, Sum
from .reduce import fold_in_parts

_ZERO = bytes(8)  # a float64
_NOT_FOUND = numpy.int64(numpy.iinfo(numpy.int64).max).tobytes()
_INTERVAL_BYTES = 16  # the kernels' CastStatistics is an Interval,
_COUNTS_BYTES = 4 * 8  # and then four int64 counts
_ADDING_PARTS = Program.of([FLOAT64], Sum)


def add_up(program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...], numbers: bytes | None) -> Any:
    """Do the work of `Backend.add_up`. Parts are added in a fixed order, so any number of threads gives one sum."""
    parts = fold_in_parts(program, inputs, axes, _ZERO, FLOAT64, numbers)
    if parts.ndim == 2:  # no axis is left but those of the parts and the fields
        return sum(parts.__array__()[:, 0].tolist())
    while len(parts) > 1:
        parts = fold_in_parts(_ADDING_PARTS, (parts,), (0, parts.ndim - 1), _ZERO, FLOAT64)
    return parts.__array__()[0, ..., 0]


def find_range(
    host: Backend, program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...], numbers: bytes | None
) -> Tensor:
    """Do the work of `Backend.find_range`."""
    ranging_parts, start = _for_ranges_of(host, program.result)
    parts = fold_in_parts(program, inputs, axes, start, program.result, numbers)
    while len(parts) > 1:
        parts = fold_in_parts(ranging_parts, (parts,), (0, parts.ndim - 1), start, program.result)
    return parts[0]


@cache
def _for_ranges_of(host: Backend, dtype: DType) -> tuple[Program, bytes]:
    """Return the Program that combines the parts, and the bytes of an empty range."""
    ends = empty(2, FLOAT64)
    ends.__array__()[:] = numpy.inf, -numpy.inf
    return Program.of([dtype], Range), bytes(host.cast(ends, dtype).as_bytes())


def find_first(program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...]) -> Any:
    """Do the work of `Backend.find_first`."""
    return fold_in_parts(program, inputs, axes, _NOT_FOUND, INT64).__array__()[..., 0].min(axis=0)


def find_statistics(program: Program, x: Tensor) -> StatisticsResult:
    """Do the work of `Backend.find_statistics`."""
    dtype = program.result.numpy
    parts = fold_in_parts(program, (x,), tuple(range(x.ndim)), _empty_statistics(dtype), as_dtype("uint8")).__array__()
    lows, highs = parts[:, : 2 * dtype.itemsize].view(dtype).T
    with DefaultFloatMode():  # or subnormals might compare as zero
        return StatisticsResult(
            lows.min(), highs.max(), *parts[:, _INTERVAL_BYTES:].view(numpy.int64).sum(axis=0).tolist()
        )


@cache
def _empty_statistics(dtype: numpy.dtype[Any]) -> bytes:
    """Return the bytes of the statistics of no elements: an empty range, and counts of zero."""
    limits = numpy.finfo(dtype) if dtype.kind == "f" else numpy.iinfo(dtype)
    return numpy.array([limits.max, limits.min], dtype).tobytes().ljust(_INTERVAL_BYTES + _COUNTS_BYTES, b"\0")
