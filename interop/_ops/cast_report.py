"""What a cast would lose, found without making it."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy

from .._array.dtype import DType, as_dtype, describe_dtype, integer_limits
from .._array.float_math import DefaultFloatMode
from .._array.types import Array, DTypeLike
from .._exchange.devices import backend_of
from .._exchange.handover import to_numpy
from .._exchange.reader import Reading
from .._exchange.reading import read_array
from .._exchange.views import view
from .._plan.program import Program
from .._plan.route import fits_float32
from .._plan.steps import Survey, cast
from .operands import cast_tensor


class CastReport(NamedTuple):
    """`min` and `max` are over the finite values, and None if there are none. The other fields count elements."""

    min: float | None
    max: float | None
    nan: int
    inf: int
    overflow: int  # finite, but outside the range of the target
    underflow: int  # in range and not zero, but rounded to zero


CastReport.__module__ = "interop._pickling"


def cast_report(x: Array, dtype: DTypeLike) -> CastReport:
    """What `convert(x, dtype)` would meet and lose, found in one pass with no result array.

    The two parts of a complex number are counted as two elements.
    """
    values, target = read_array(x, "x", Reading(ignores_grad=True)), as_dtype(dtype)
    backend = backend_of(values, None)
    backend.check_reduces("cast_report")
    if describe_dtype(values.dtype).kind == "complex":
        if describe_dtype(target).kind != "complex":
            raise TypeError(
                f"x is {values.dtype}, and {target} would lose its imaginary part; take the real part first"
            )
        compact = values.squeeze() if values.size else values.reshape(0)  # leaves room for one more axis
        values = compact[..., None].reinterpret(describe_dtype(values.dtype).component)
    found = backend.survey(_surveying(values.dtype, describe_dtype(target).component), values)
    counts = found.nan, found.inf, found.overflow, found.underflow
    if found.nan + found.inf == values.size:
        return CastReport(None, None, *counts)
    number = float if describe_dtype(values.dtype).kind == "float" else int
    with DefaultFloatMode():
        return CastReport(number(found.lowest), number(found.highest), *counts)


@cache
def _surveying(source: DType, target: DType) -> Program:
    """The bounds come from bisecting the cast itself, so the report cannot disagree with `convert`."""
    wide = source if source.itemsize == 8 else as_dtype("float32" if fits_float32(source) else "int64")
    line = _NumberLine(wide.numpy)
    limits = describe_dtype(target)

    def rounded(value: Any, read_as: str) -> Any:
        return to_numpy(cast_tensor(cast_tensor(view(value), target), as_dtype(read_as)))

    def fits(value: Any) -> bool:
        if limits.kind in ("int", "uint"):
            low, high = integer_limits(target)
            return bool(low <= round(value.item()) <= high)
        if limits.specials == "none":  # it saturates from where the next power of two would have been the nearest
            return bool(abs(value) < limits.largest + 2.0 ** (math.frexp(limits.largest)[1] - limits.mantissa_bits - 2))
        return bool(numpy.isfinite(rounded(value, "float64")))

    def vanishes(value: Any) -> bool:
        return fits(value) and not rounded(value, "bool")

    within, vanishing = line.interval(fits, around=1), line.interval(vanishes, around=0)
    return Program.of([source], lambda x: Survey(cast(x, wide), within, vanishing))


class _NumberLine:
    """The finite values of a float or integer type, numbered in order."""

    def __init__(self, dtype: numpy.dtype[Any]) -> None:
        self.dtype = dtype
        self.bits = numpy.dtype(f"i{dtype.itemsize}")
        if dtype.kind == "f":
            self.last = self.place_of(numpy.finfo(dtype).max)
            self.first = ~self.last
        else:
            self.first, self.last = numpy.iinfo(dtype).min, numpy.iinfo(dtype).max

    def place_of(self, positive: Any) -> int:
        return int(numpy.array(positive, self.dtype).view(self.bits) if self.dtype.kind == "f" else positive)

    def value_at(self, place: int) -> Any:
        if self.dtype.kind != "f":
            return numpy.array(place, self.dtype)
        return numpy.array(place if place >= 0 else place ^ numpy.iinfo(self.bits).max, self.bits).view(self.dtype)

    def no_interval(self) -> bytes:
        return bytes(self.value_at(self.last).tobytes() + self.value_at(self.first).tobytes())

    def interval(self, holds: Callable[[Any], bool], around: int) -> bytes:
        """The ends of the run of values, next to `around`, for which `holds` is true."""
        center = self.place_of(around)
        if not holds(self.value_at(center)):
            return self.no_interval()
        return b"".join(self.value_at(self.farthest(holds, center, end)).tobytes() for end in (self.first, self.last))

    def farthest(self, holds: Callable[[Any], bool], inside: int, end: int) -> int:
        outside = end + (1 if end > inside else -1)
        while abs(outside - inside) > 1:
            middle = (inside + outside) // 2
            inside, outside = (middle, outside) if holds(self.value_at(middle)) else (inside, middle)
        return inside
