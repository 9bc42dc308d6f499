"""`cast_report`: what a cast would lose, found without making it."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy

from .._array.dtype import DType, as_dtype, integer_limits
from .._array.float_math import DefaultFloatMode
from .._array.tensor import check_on_host
from .._array.types import Array, DTypeLike
from .._cpu.folds import find_statistics
from .._exchange.handover import to_numpy
from .._exchange.interface import Reading
from .._exchange.reading import read_array
from .._exchange.views import view
from .._plan.route import fits_float32
from .._plan.steps import CastStatistics, cast
from .._plan.work import Program
from .operands import cast_tensor


class CastReport(NamedTuple):
    """What `cast_report` has found in an array.

    Attributes:
        min, max: The lowest and the highest finite value, or None if there is none.
        nan, inf: How many elements are NaN, and how many are infinite.
        overflow: How many are finite, but outside the range of the new dtype.
        underflow: How many are in range and not zero, but would round to zero.
    """

    min: float | None
    max: float | None
    nan: int
    inf: int
    overflow: int
    underflow: int


CastReport.__module__ = "interop._pickling"


def cast_report(x: Array, dtype: DTypeLike) -> CastReport:
    """Count the elements that `convert(x, dtype)` would lose, in one pass and without making its result.

    The two parts of a complex number are counted as two elements.

    Args:
        x: An array of any framework, on the host.
        dtype: The dtype that `x` would be cast to.

    Returns:
        A named tuple. `min` and `max` are the range of the finite values, or None if there are none. `nan` and `inf`
        count such elements of `x`. `overflow` counts the finite values outside the range of `dtype`, and `underflow`
        the other non-zero values that would round to zero.

    Raises:
        TypeError: `x` is complex and `dtype` is not.

    Example:
        >>> interop.cast_report(np.array([1e-9, 1.0, 7e4, np.inf]), "float16")
        CastReport(min=1e-09, max=70000.0, nan=0, inf=1, overflow=1, underflow=1)
    """
    values, target = read_array(x, "x", Reading(ignores_grad=True)), as_dtype(dtype)
    check_on_host(values, "cast_report")
    if values.dtype._kind == "complex":
        if target._kind != "complex":
            raise TypeError(
                f"x is {values.dtype}, and {target} would lose its imaginary part; take the real part first"
            )
        compact = values.squeeze() if values.size else values.reshape(0)  # This leaves room for one more axis.
        values = compact[..., None].reinterpret(values.dtype._component)
    found = find_statistics(_survey_program(values.dtype, target._component), values)
    counts = found.nan, found.inf, found.overflow, found.underflow
    if found.nan + found.inf == values.size:
        return CastReport(None, None, *counts)
    number = float if values.dtype._kind == "float" else int
    with DefaultFloatMode():
        return CastReport(number(found.lowest), number(found.highest), *counts)


@cache
def _survey_program(source: DType, target: DType) -> Program:
    """Return the Program that counts the values of `source` that overflow or underflow in `target`.

    It compares each value with two intervals. Their ends come from bisecting the cast itself, so the report cannot
    disagree with `convert`.
    """
    # The values are compared in a dtype that the kernel takes, and that holds them all.
    if source.itemsize == 8:
        wide = source
    elif fits_float32(source):
        wide = as_dtype("float32")
    else:
        wide = as_dtype("int64")
    line = _NumberLine(wide.numpy)

    def rounded(value: Any, read_as: str) -> Any:
        """Return `value`, cast to the target and then to `read_as`."""
        return to_numpy(cast_tensor(cast_tensor(view(value), target), as_dtype(read_as)))

    def fits(value: Any) -> bool:
        """Say whether `value` is within the target's range once it is rounded."""
        if target._kind in ("int", "uint"):
            low, high = integer_limits(target)
            return bool(low <= round(value.item()) <= high)
        if target._specials == "none":
            # The target always saturates, so overflow does not show. It starts half a step past the largest value.
            half_step = 2.0 ** (math.frexp(target._largest)[1] - target._mantissa_bits - 2)
            return bool(abs(value) < target._largest + half_step)
        return bool(numpy.isfinite(rounded(value, "float64")))

    def vanishes(value: Any) -> bool:
        """Say whether `value` rounds to zero in the target."""
        return fits(value) and not rounded(value, "bool")

    within, vanishing = line.interval(fits, around=1), line.interval(vanishes, around=0)
    return Program.of([source], lambda x: CastStatistics(cast(x, wide), within, vanishing))


class _NumberLine:
    """The finite values of a float or integer type, indexed in order from `first` to `last`, for bisection.

    An integer is its own index. A positive float's index is its bits, and that of its negative is their complement:

        value   -largest  ...  -0.0  0.0  ...  largest
        index    ~last    ...   -1    0   ...  last
    """

    def __init__(self, dtype: numpy.dtype[Any]) -> None:
        self.dtype = dtype
        self.bits = numpy.dtype(f"i{dtype.itemsize}")
        if dtype.kind == "f":
            self.last = self.index_of(numpy.finfo(dtype).max)
            self.first = ~self.last
        else:
            self.first, self.last = numpy.iinfo(dtype).min, numpy.iinfo(dtype).max

    def index_of(self, positive: Any) -> int:
        """Return the index of a value that is not negative."""
        return int(numpy.array(positive, self.dtype).view(self.bits) if self.dtype.kind == "f" else positive)

    def value_at(self, index: int) -> Any:
        """Return the value with this index, as a NumPy array of rank 0."""
        if self.dtype.kind != "f":
            return numpy.array(index, self.dtype)
        if index < 0:
            index ^= numpy.iinfo(self.bits).max  # Complement all but the sign bit.
        return numpy.array(index, self.bits).view(self.dtype)

    def empty_interval(self) -> bytes:
        """Return the bytes of an interval that holds nothing, because its ends are the wrong way round."""
        return bytes(self.value_at(self.last).tobytes() + self.value_at(self.first).tobytes())

    def interval(self, holds: Callable[[Any], bool], around: int) -> bytes:
        """Return the bytes of the two ends of the interval, about the value `around`, in which `holds` is true."""
        center = self.index_of(around)
        if not holds(self.value_at(center)):
            return self.empty_interval()
        return b"".join(self.value_at(self.farthest(holds, center, end)).tobytes() for end in (self.first, self.last))

    def farthest(self, holds: Callable[[Any], bool], inside: int, end: int) -> int:
        """Return the last index from `inside` towards `end` at which `holds` is true. It is true at `inside`."""
        outside = end + (1 if end > inside else -1)
        while abs(outside - inside) > 1:
            middle = (inside + outside) // 2
            if holds(self.value_at(middle)):
                inside = middle
            else:
                outside = middle
        return inside
