"""Makes inputs for tests, and compares their results."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, SupportsIndex

import numpy

from . import npy, shapes
from ._array.arguments import as_integer, as_integers, as_number
from ._array.dtype import DType, as_dtype, integer_limits
from ._array.types import Array, DTypeLike, ShapeLike
from ._exchange.handover import to_numpy
from ._ops.convert import convert
from ._ops.via_numpy import NDArray, index_dtype, read_host, read_real, result_like, widened

__all__ = ["Comparison", "compare_npy", "generate_data", "load_or_generate", "ulp_distance"]

_FLOAT_TOLERANCE = 1e-4
_PIECE = 16 * 1024  # Arrays are compared in pieces of so many elements, whose temporaries stay in the cache.


@dataclass(frozen=True)
class Comparison:
    """The result of `compare_npy`. It is true when every element matched, so a test can assert it.

    Attributes:
        matched: How many elements were within the tolerance.
        total: How many were compared.

    Example:
        >>> comparison = interop.testing.Comparison(matched=3, total=4)
        >>> bool(comparison), str(comparison)
        (False, '3 of 4 elements match (75%)')
    """

    matched: int
    total: int

    @property
    def percent(self) -> float:
        """The percentage of the elements that matched. It is 100 if there were none to compare."""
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
    """Make a NumPy array of any dtype, filled with zeros or with uniform random values.

    Args:
        shape: The array's shape.
        dtype: Its dtype, which may be one that NumPy itself lacks, such as bfloat16.
        max_random: The values lie in [0, max_random), also after rounding. It is one bound, or one for each index of
            the last axis. It defaults to 1 for floats, to the largest value for integers, and to 2 for bool.
        rng: A `numpy.random.Generator`, or a seed for one. Without it, the array is all zeros.

    Returns:
        A new NumPy array.

    Example:
        >>> x = interop.testing.generate_data((100, 2), "uint8", max_random=(5, 200), rng=0)
        >>> x.shape, bool(x[:, 0].max() < 5)
        ((100, 2), True)
    """
    extents, element = as_integers(shape, "shape", least=0), as_dtype(dtype)
    if rng is None:
        return numpy.zeros(extents, element.numpy)
    # As Python objects, since no one NumPy type holds every bound exactly.
    bounds = numpy.array(_default_bound(element) if max_random is None else max_random, object)
    if bounds.shape not in ((), extents[-1:]):
        raise ValueError(f"max_random has shape {bounds.shape}; give one bound, or one for each index of the last axis")
    generator = numpy.random.default_rng(rng)
    if _is_integer(element):
        most = integer_limits(element)[1] + 1
        if not all(0 < as_integer(bound, "max_random") <= most for bound in bounds.flat):
            raise ValueError(f"max_random must be from 1 to {most} for {element}, got {max_random}")
        # Inclusive bounds always fit the dtype.
        highest = numpy.array(bounds - 1, object).astype(_drawing_dtype(element))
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
    """Load a test's input from a `.npy` file, or without a path, generate it from a seed.

    Args:
        path: The file; or None or "" to generate uniform values.
        shape: The array's shape. A file must have it, apart from leading 1s.
        dtype: The array's dtype. A file must have it, or may have float32 if this is a 16-bit float.
        low, high: The range of generated values: [low, high] for integers, and [low, high) for floats.
        seed: The integer that alone decides the generated values.
        layout: A change of axis order, such as "NCHW->NHWC", to apply to the file before its shape is checked.

    Returns:
        A new NumPy array of this shape and dtype.

    Raises:
        ValueError: The file has another shape or dtype.

    Example:
        >>> interop.testing.load_or_generate(None, (2, 3), "int8", low=-5, high=5).shape
        (2, 3)
        >>> interop.npy.save("input.npy", np.float32([[1, 2]]))
        >>> interop.testing.load_or_generate("input.npy", (2,), "float16").tolist()
        [1.0, 2.0]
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
            generator.integers(first, last, extents, _drawing_dtype(element), endpoint=True), element.numpy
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
    """Compare an array with the expected values in a `.npy` file.

    Args:
        path: The file, which must have the dtype of `x`, and its shape apart from leading 1s.
        x: A host array of any framework.
        tolerance: The largest absolute difference that still matches. It defaults to 1e-4 for floats, and to 0 for
            integers.
        equal_nan: Whether a NaN matches a NaN. Otherwise it matches nothing.
        layout: The change from the file's axis order to that of `x`, such as "NCHW->NHWC".

    Returns:
        A `Comparison`, which counts the elements that match and is true if all do.

    Raises:
        ValueError: The file has another shape or dtype.

    Example:
        >>> interop.npy.save("expected.npy", np.float32([1, 2, 3, 4]))
        >>> print(interop.testing.compare_npy("expected.npy", np.float32([1, 2, 3.00001, 5])))
        3 of 4 elements match (75%)
    """
    tensor = read_host(x, "x")
    element = tensor.dtype
    if tolerance is None:
        tolerance = 0 if _is_integer(element) else _FLOAT_TOLERANCE
    allowed = as_number(tolerance, "tolerance", least=0)
    actual, expected = to_numpy(tensor), _conform(_load(path, element, layout), tensor.shape, element, path)
    wide = "complex128" if element._kind == "complex" else "float64"
    matched = 0
    for ours, theirs in _pieces(actual, expected):
        if _is_integer(element):
            close = _distance(ours, theirs) <= numpy.float64(allowed)
        else:
            with numpy.errstate(over="ignore"):
                close = numpy.isclose(convert(ours, wide), convert(theirs, wide), 0, allowed, equal_nan)
        matched += int(numpy.count_nonzero(close))
    return Comparison(matched, tensor.size)


def ulp_distance(a: Array, b: Array) -> Array:
    """Count the units in the last place (ULPs) between the elements of two arrays.

    That is the number of steps from one to the other, through all the values of their dtype. The two zeros are one
    value, and so are all NaNs.

    Args:
        a, b: Host arrays of one real dtype, whose shapes broadcast.

    Returns:
        An array of the same framework as `a`, in int64 or JAX's default integer. A distance that this cannot hold, and
        the distance from a NaN to a number, is its largest value.

    Raises:
        TypeError: The dtypes differ.

    Example:
        >>> interop.testing.ulp_distance(np.float16([1, 0.0, 2048]), np.float16([1.001, -0.0, 2054])).tolist()
        [1, 0, 3]
    """
    first, second = read_real(a, "a"), read_real(b, "b")
    if first.dtype != second.dtype:
        raise TypeError(f"a has dtype {first.dtype}, but b has {second.dtype}; convert one to the other's")
    one, other = to_numpy(first), to_numpy(second)
    steps = _distance(one, other)
    if first.dtype._kind == "float":
        with numpy.errstate(invalid="ignore"):
            first_nan, second_nan = numpy.isnan(one), numpy.isnan(other)
        if first_nan.any() or second_nan.any():
            steps = numpy.where(first_nan & second_nan, 0, steps)
            steps = numpy.where(first_nan ^ second_nan, numpy.uint64(2**64 - 1), steps)  # The result's dtype clamps it.
    return result_like(steps, index_dtype(a), a)


def _pieces(a: NDArray, b: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield the elements of two arrays of one shape as pairs of short vectors."""
    a, b = a.reshape(-1), b.reshape(-1)
    for start in range(0, a.size, _PIECE):
        yield a[start : start + _PIECE], b[start : start + _PIECE]


def _default_bound(dtype: DType) -> int:
    """Return the default of `max_random`."""
    if dtype == "bool":
        return 2
    return integer_limits(dtype)[1] if _is_integer(dtype) else 1


def _is_integer(dtype: DType) -> bool:
    """Say whether `dtype` is an integer type or bool."""
    return dtype._kind in ("bool", "int", "uint")


def _drawing_dtype(dtype: DType) -> numpy.dtype[Any]:
    """Return the NumPy dtype to draw integers of `dtype` in, since NumPy draws no 4-bit ones."""
    return numpy.dtype(numpy.int8) if dtype._bits < 8 else dtype.numpy


def _largest(dtype: DType) -> float:
    """Return the largest finite value of a float type, or of one part of a complex type."""
    return dtype._component._largest


def _uniform_floats(
    generator: numpy.random.Generator, shape: tuple[int, ...], dtype: DType, low: float, high: float | NDArray
) -> NDArray:
    """Return uniform values of a float or complex type in [low, high). A complex one has two such parts."""
    real = dtype._component
    if real is not dtype:
        parts = [_uniform_floats(generator, shape, real, low, high) for _ in range(2)]
        return numpy.asarray(parts[0] + 1j * parts[1], dtype.numpy)
    # Rounding must not carry a value onto the upper bound, or below the lower one.
    least = _bound_inside(low, dtype, False)
    most = _nearest_inside(high, dtype, True) if numpy.ndim(high) else _bound_inside(float(high), dtype, True)
    if (least > most).any():
        raise ValueError(f"{dtype} has no value from {low} up to, but not including, {high}")
    values = widened(generator.random(shape, numpy.float64 if dtype == "float64" else numpy.float32))
    from_low = low * (1 - values) if low else 0.0
    values *= high
    values += from_low
    return to_numpy(convert(values.clip(least, most, out=values), dtype))


def _nearest_inside(bound: float | NDArray, dtype: DType, upper: bool) -> NDArray:
    """Return the greatest value of `dtype` below an `upper` bound, or the least that is not below a lower one."""
    lowest = 1 / dtype._largest if dtype._specials == "fnu" else -dtype._largest  # e8m0 is never 0 or less.
    rounded = convert(numpy.maximum(bound, lowest), dtype)
    outside = widened(rounded) >= bound if upper else widened(rounded) < bound
    inwards = convert(numpy.float64(lowest if upper else dtype._largest), dtype)
    with numpy.errstate(all="ignore"):
        return numpy.where(outside, widened(numpy.nextafter(rounded, inwards)), widened(rounded))


_bound_inside = lru_cache(_nearest_inside)  # for one number


def _load(path: str | os.PathLike[str], dtype: DType, layout: str | None) -> NDArray:
    """Load a file and apply any change of `layout`. `dtype` is used only if the file has lost its own."""
    try:
        stored = npy.load(path)
    except TypeError:  # numpy.save has lost the type.
        stored = npy.load(path, dtype=dtype)
    return stored if layout is None else to_numpy(convert(stored, layout=layout))


def _conform(stored: NDArray, shape: tuple[int, ...], dtype: DType, path: str | os.PathLike[str]) -> NDArray:
    """Return a file's array in `shape`, after checking that it has `dtype`, and that shape apart from leading 1s."""
    if dtype != stored.dtype:
        raise ValueError(f"{path} holds {stored.dtype}, but {dtype} is needed")
    if shapes.reduce_rank(stored.shape, 0) != shapes.reduce_rank(shape, 0):
        raise ValueError(f"{path} has shape {stored.shape}, but {shape} is needed")
    return stored.reshape(shape)


def _ordinals(array: NDArray) -> NDArray:
    """Return integers of the array's item size that count through its dtype's values in order. Both zeros are 0."""
    dtype = as_dtype(array.dtype)
    if dtype._kind != "float":
        return to_numpy(convert(array, f"{'int' if dtype._kind == 'int' else 'uint'}{8 * dtype.itemsize}"))
    if dtype._specials == "fnu":  # float8_e8m0fnu has no sign, so its codes are in order already.
        return array.view(numpy.uint8)
    # A float is a sign and a magnitude, and the bits of the magnitudes are in order.
    codes = array.view(f"i{array.itemsize}")
    magnitudes = codes & (2 ** (dtype._bits - 1) - 1)
    return numpy.asarray(magnitudes * (1 - 2 * (codes != magnitudes).astype(numpy.int8)))


def _distance(a: NDArray, b: NDArray) -> NDArray:
    """Return how many steps of their dtype lie between two arrays, as unsigned integers, which cannot overflow."""
    a, b = _ordinals(a), _ordinals(b)
    unsigned = f"u{a.itemsize}"
    return numpy.asarray(numpy.subtract(numpy.maximum(a, b), numpy.minimum(a, b), dtype=unsigned, casting="unsafe"))
