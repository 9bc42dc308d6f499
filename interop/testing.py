"""Inputs for tests, and comparisons of their results."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy

from . import npy, shapes
from ._array.arguments import as_integer, as_integers, as_number
from ._array.dtype import DType, as_dtype, describe_dtype, integer_limits
from ._array.types import Array, DTypeLike, ShapeLike
from ._exchange.handover import to_numpy
from ._ops.convert import convert
from ._toolkit.via_numpy import NDArray, index_dtype, read_host, read_real, result_like, widened

__all__ = ["Comparison", "compare_npy", "generate_data", "load_or_generate", "ulp_distance"]

_FLOAT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Comparison:
    """How many elements `matched`, of a `total`. It is true when all did."""

    matched: int
    total: int

    @property
    def percent(self) -> float:
        """The share of the elements that matched."""
        return 100 * self.matched / self.total if self.total else 100.0

    def __bool__(self) -> bool:
        return self.matched == self.total

    def __str__(self) -> str:
        return f"{self.matched} of {self.total} elements match ({self.percent:.10g}%)"


def generate_data(
    shape: ShapeLike,
    dtype: DTypeLike,
    max_random: float | Sequence[float] | None = None,
    rng: numpy.random.Generator | int | None = None,
) -> NDArray:
    """A new NumPy array: zeros without `rng`, which is a generator or a seed, and else uniform on [0, max_random).

    `max_random` is one bound, or one for each index of the last axis. It defaults to 1 for floats, to the largest
    value for integers, and to 2 for bool.
    """
    extents, element = as_integers(shape, "shape", least=0), as_dtype(dtype)
    if rng is None:
        return numpy.zeros(extents, element.numpy)
    bounds: Any = max_random
    if bounds is None:
        bounds = 2 if element == "bool" else integer_limits(element)[1] if _is_integer(element) else 1
    bounds = numpy.array(bounds, object)
    if bounds.shape not in ((), extents[-1:]):
        raise ValueError(f"max_random has shape {bounds.shape}; give one bound, or one for each index of the last axis")
    generator = numpy.random.default_rng(rng)
    if _is_integer(element):
        most = integer_limits(element)[1] + 1
        if not all(0 < as_integer(bound, "max_random") <= most for bound in bounds.flat):
            raise ValueError(f"max_random must be from 1 to {most} for {element}, got {max_random}")
        # Inclusive bounds always fit the dtype.
        highest = numpy.array(bounds - 1, object).astype(_whole_bytes(element))
        return numpy.asarray(generator.integers(0, highest, extents, highest.dtype, endpoint=True), element.numpy)
    if not all(as_number(bound, "max_random", least=0, most=_largest(element)) for bound in bounds.flat):
        raise ValueError(f"max_random must be positive, got {max_random}")
    return _uniform_floats(generator, extents, element, 0.0, bounds.astype(float))


def load_or_generate(
    path: str | os.PathLike[str] | None,
    shape: ShapeLike,
    dtype: DTypeLike,
    low: float = 0,
    high: float = 1,
    seed: SupportsIndex = 0,
    *,
    layout: str | None = None,
) -> NDArray:
    """The array in the `.npy` file at `path`, or with no path, uniform values that depend only on `seed`.

    Integers lie in [low, high], and floats in [low, high). A file must have this dtype, or float32 for a 16-bit float,
    and this shape apart from leading 1s, after a change of `layout` such as "NCHW->NHWC".
    """
    extents, element = as_integers(shape, "shape", least=0), as_dtype(dtype)
    if path:
        stored = _load(path, element, layout)
        if stored.dtype == numpy.float32 and element in ("float16", "bfloat16"):
            stored = convert(stored, element)
        return _conform(stored, extents, element, path)
    generator = numpy.random.default_rng(as_integer(seed, "seed", least=0))
    if _is_integer(element):
        least, most = integer_limits(element)
        first, last = as_integer(low, "low"), as_integer(high, "high")
        if not least <= first <= last <= most:
            raise ValueError(f"low {first} and high {last} must be in order, from {least} to {most} for {element}")
        return numpy.asarray(
            generator.integers(first, last, extents, _whole_bytes(element), endpoint=True), element.numpy
        )
    limit = _largest(element)
    start, stop = as_number(low, "low", least=-limit, most=limit), as_number(high, "high", least=-limit, most=limit)
    return _uniform_floats(generator, extents, element, start, stop)


def compare_npy(
    path: str | os.PathLike[str],
    x: Array,
    *,
    tolerance: float | None = None,
    equal_nan: bool = False,
    layout: str | None = None,
) -> Comparison:
    """Count the elements of `x` within `tolerance` of those in a `.npy` file of its dtype and shape.

    The tolerance is absolute, and by default 1e-4 for floats and 0 for integers. A NaN matches nothing, or with
    `equal_nan`, a NaN. `layout`, such as "NCHW->NHWC", leads from the file's order to that of `x`.
    """
    tensor = read_host(x, "x")
    element = tensor.dtype
    if tolerance is None:
        tolerance = 0 if _is_integer(element) else _FLOAT_TOLERANCE
    allowed = as_number(tolerance, "tolerance", least=0)
    actual, expected = to_numpy(tensor), _conform(_load(path, element, layout), tensor.shape, element, path)
    if _is_integer(element):
        close = _distance(_ordinals(actual), _ordinals(expected)) <= allowed
    else:
        actual, expected = (to_numpy(convert(each, "complex128")) for each in (actual, expected))
        with numpy.errstate(over="ignore"):
            close = numpy.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=equal_nan)
    return Comparison(int(numpy.count_nonzero(close)), tensor.size)


def ulp_distance(a: Array, b: Array) -> Array:
    """The number of steps from each element of `a` to that of `b`, through the values of their one real dtype.

    The two zeros are one value, and so are all NaNs. The result is int64, or JAX's default integer; a distance that
    this cannot hold, and that from a NaN to a number, is its largest value.
    """
    first, second = read_real(a, "a"), read_real(b, "b")
    if first.dtype != second.dtype:
        raise TypeError(f"a has dtype {first.dtype}, but b has {second.dtype}; convert one to the other's")
    steps = _distance(_ordinals(to_numpy(first)), _ordinals(to_numpy(second)))
    first_nan, second_nan = numpy.isnan(widened(first)), numpy.isnan(widened(second))
    steps = numpy.where(first_nan & second_nan, 0, steps)
    return result_like(numpy.where(first_nan ^ second_nan, numpy.uint64(2**64 - 1), steps), index_dtype(a), a)


def _is_integer(dtype: DType) -> bool:
    return describe_dtype(dtype).kind in ("bool", "int", "uint")


def _whole_bytes(dtype: DType) -> numpy.dtype[Any]:
    """NumPy draws no 4-bit integers."""
    return numpy.dtype(numpy.int8) if describe_dtype(dtype).bits < 8 else dtype.numpy


def _largest(dtype: DType) -> float:
    return describe_dtype(describe_dtype(dtype).component).largest


def _uniform_floats(
    generator: numpy.random.Generator, shape: tuple[int, ...], dtype: DType, low: float, high: float | NDArray
) -> NDArray:
    real = describe_dtype(dtype).component
    if real is not dtype:
        parts = [_uniform_floats(generator, shape, real, low, high) for _ in range(2)]
        return numpy.asarray(parts[0] + 1j * parts[1], dtype.numpy)
    # Rounding must not carry a value onto the upper bound, or below the lower one.
    least, most = _nearest_inside(low, dtype, upper=False), _nearest_inside(high, dtype, upper=True)
    if (least > most).any():
        raise ValueError(f"{dtype} has no value from {low} up to, but not including, {high}")
    fractions = widened(generator.random(shape, numpy.float64 if dtype == "float64" else numpy.float32))
    return to_numpy(convert(numpy.clip(low * (1 - fractions) + high * fractions, least, most), dtype))


def _nearest_inside(bound: float | NDArray, dtype: DType, upper: bool) -> NDArray:
    """The greatest value of `dtype` below an upper bound, or the least that is not below a lower one."""
    described = describe_dtype(dtype)
    lowest = 1 / described.largest if described.specials == "fnu" else -described.largest  # e8m0 is never 0 or less
    rounded = convert(numpy.maximum(bound, lowest), dtype)
    outside = widened(rounded) >= bound if upper else widened(rounded) < bound
    inwards = convert(numpy.float64(lowest if upper else described.largest), dtype)
    with numpy.errstate(all="ignore"):
        return numpy.where(outside, widened(numpy.nextafter(rounded, inwards)), widened(rounded))


def _load(path: str | os.PathLike[str], dtype: DType, layout: str | None) -> NDArray:
    try:
        stored = npy.load(path)
    except TypeError:  # numpy.save has lost the type
        stored = npy.load(path, dtype=dtype)
    return stored if layout is None else to_numpy(convert(stored, layout=layout))


def _conform(stored: NDArray, shape: tuple[int, ...], dtype: DType, path: str | os.PathLike[str]) -> NDArray:
    if dtype != stored.dtype:
        raise ValueError(f"{path} holds {stored.dtype}, but {dtype} is needed")
    if shapes.reduce_rank(stored.shape, 0) != shapes.reduce_rank(shape, 0):
        raise ValueError(f"{path} has shape {stored.shape}, but {shape} is needed")
    return stored.reshape(shape)


def _ordinals(array: NDArray) -> NDArray:
    """Integers in the order of the values, with neighbours one apart."""
    described = describe_dtype(array.dtype)
    if described.kind != "float":
        return to_numpy(convert(array, "int64" if described.kind == "int" else "uint64"))
    codes = array.view(f"i{array.itemsize}").astype(numpy.int64)
    if described.specials == "fnu":
        return codes & 0xFF
    magnitudes = codes & (2 ** (described.bits - 1) - 1)
    return numpy.asarray(numpy.where(codes != magnitudes, -magnitudes, magnitudes))


def _distance(a: NDArray, b: NDArray) -> NDArray:
    """Exact, since the difference of two 64-bit integers always fits in uint64."""
    return numpy.asarray(numpy.subtract(numpy.maximum(a, b), numpy.minimum(a, b), dtype=numpy.uint64, casting="unsafe"))
