"""The reductions. Over a whole array they give Python numbers, and with `axis` or `keepdims` they give arrays.

A *statistic* here is a function of a Tensor and a tuple of axes, which `_reducing.reduce` calls on each slab.
"""

import math
import numbers
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy

from .._array.dtype import DType
from .._array.float_math import DefaultFloatMode
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike
from .._exchange.devices import backend_of
from .._exchange.lookup import reader_of
from .._exchange.reading import read_array
from .._ops.reductions import add_products, add_squared_deviations, add_up, find_first, find_range
from .._plan.route import INT64
from .._toolkit.via_numpy import index_dtype
from ._operands import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, check_same_dtype, conversion_advice
from ._reducing import read_axes, reduce, restore_axes
from ._symbols import is_in_formula, reduce_in_formula, refuse_in_formula

Axes: TypeAlias = AxisLike | Sequence[AxisLike] | None

_SUMMABLE_DTYPES = (FLOAT16, BFLOAT16, FLOAT32)
_COMPARABLE_DTYPES = (*_SUMMABLE_DTYPES, FLOAT64)

# The positions on the last axis of what `find_range` returns.
_LOWEST, _HIGHEST = 0, 1


def _read(x: Array, name: str, dtypes: tuple[DType, ...] = _SUMMABLE_DTYPES) -> Tensor:
    """Return an argument as a Tensor, after checking that it has one of `dtypes` and that its device can reduce it."""
    tensor = read_array(x, name)
    backend_of(tensor, None).check_reduces("a reduction")
    if tensor.dtype not in dtypes:
        advice = conversion_advice(name, tensor.dtype, FLOAT32)
        raise TypeError(f"{name} has dtype {tensor.dtype}, not {' or '.join(map(str, dtypes))}; {advice}")
    return tensor


def _count(tensor: Tensor, axes: tuple[int, ...]) -> int:
    """Return the number of elements that go into each result of a reduction over `axes`."""
    shape = tensor.shape
    return math.prod([shape[axis] for axis in axes])


def _with_positive_nans(values: Any) -> Any:
    """Replace each NaN by the positive one, since the sign of a computed NaN depends on the processor."""
    if not isinstance(values, numpy.ndarray):
        return math.nan if math.isnan(values) else values
    values[values != values] = math.nan
    return values


def _reduce_to_float32(
    x: Array, axis: Axes, keepdims: bool, statistic: Callable[[Tensor, tuple[int, ...]], Any]
) -> Any:
    """Reduce `x` by a statistic that gives float64, and return a Python float or a float32 array."""

    def one_result(part: Tensor, axes: tuple[int, ...]) -> list[Any]:
        return [_with_positive_nans(statistic(part, axes))]

    return reduce(x, _read(x, "x"), axis, keepdims, one_result, FLOAT32)[0]


def _divide(sums: Any, count: float) -> Any:
    """Return `sums / count`, or NaNs if `count` is not positive."""
    return sums / count if count > 0 else sums * math.nan


def _mean(part: Tensor, axes: tuple[int, ...]) -> Any:
    return _divide(add_up(part, axes), _count(part, axes))


def _variance_function(ddof: float) -> Callable[[Tensor, tuple[int, ...]], Any]:
    """Check `ddof`, and return the statistic that computes the variance with it."""
    if not isinstance(ddof, numbers.Real):
        raise TypeError(f"ddof must be a number, got {type(ddof).__name__}")

    def variance(part: Tensor, axes: tuple[int, ...]) -> Any:
        means = restore_axes(_mean(part, axes), part, axes)
        return _divide(add_squared_deviations(part, axes, means), _count(part, axes) - float(ddof))

    return variance


def sum(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Add up the elements, over the whole array or along axes.

    Before the last rounding, the error is at most 1e-6 of the sum of the elements' magnitudes, at any length.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[1, 2], [3, 4]])
        >>> half.sum(x)
        10.0
        >>> half.sum(x, axis=0).tolist()
        [4.0, 6.0]
    """
    if is_in_formula(x):
        return reduce_in_formula("sum", x, axis, keepdims)
    return _reduce_to_float32(x, axis, keepdims, add_up)


def mean(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Compute the arithmetic mean, over the whole array or along axes. The mean of no elements is NaN.

    Before the last rounding, the error is at most 1e-6 of the mean of the elements' magnitudes, at any length.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[1, 2], [3, 4]])
        >>> half.mean(x)
        2.5
        >>> half.mean(x, axis=0).tolist()
        [2.0, 3.0]
    """
    if is_in_formula(x):
        return reduce_in_formula("mean", x, axis, keepdims)
    return _reduce_to_float32(x, axis, keepdims, _mean)


def var(x: Array, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    """Compute the variance, over the whole array or along axes.

    It is the sum of the squared deviations from the mean, taken in float64, divided by their number less `ddof`.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.
        ddof: What to subtract from the number of elements before dividing by it: 0 for a whole population, and 1 for a
            sample. The result is NaN unless the difference is positive.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[1, 2], [3, 4]])
        >>> half.var(x)
        1.25
        >>> half.var(x, axis=0, ddof=1).tolist()
        [2.0, 2.0]
    """
    if is_in_formula(x):
        return reduce_in_formula("var", x, axis, keepdims, ddof)
    return _reduce_to_float32(x, axis, keepdims, _variance_function(ddof))


def std(x: Array, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    """Compute the standard deviation, which is the square root of the variance, over the whole array or along axes.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.
        ddof: What to subtract from the number of elements before dividing by it: 0 for a whole population, and 1 for a
            sample. The result is NaN unless the difference is positive.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[1, 5], [1, 5]])
        >>> half.std(x)
        2.0
        >>> half.std(x, axis=0).tolist()
        [0.0, 0.0]
    """
    refuse_in_formula("std", x)
    variance = _variance_function(ddof)
    return _reduce_to_float32(x, axis, keepdims, lambda part, axes: numpy.sqrt(variance(part, axes)))


def norm(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Compute the Euclidean norm, over the whole array or along axes. The squares cannot overflow or underflow.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise a float32 array in the framework of `x`.

    Example:
        >>> x = np.float16([[300, 400], [0, 0]])
        >>> half.norm(x)
        500.0
        >>> half.norm(x, axis=1).tolist()
        [500.0, 0.0]
    """
    refuse_in_formula("norm", x)
    return _reduce_to_float32(x, axis, keepdims, lambda part, axes: numpy.sqrt(add_products(part, part, axes)))


def dot(a: Array, b: Array) -> float:
    """Compute the dot product of two vectors. For matrices, use `matmul`.

    The error is at most 1e-6 of the sum of the products' magnitudes, at any length.

    Args:
        a, b: Vectors of one length on the CPU, both float16 or both bfloat16. Either or both may be float32 instead.

    Returns:
        A Python float.

    Example:
        >>> half.dot(np.float16([1, 2, 3]), np.float16([4, 5, 6]))
        32.0
    """
    refuse_in_formula("dot", a, b)
    first, second = _read(a, "a"), _read(b, "b")
    if first.dtype is not second.dtype and FLOAT32 not in (first.dtype, second.dtype):
        check_same_dtype({"a": first, "b": second})
    if first.ndim != 1 or first.shape != second.shape:
        raise ValueError(
            f"a and b must be vectors of one length, got shapes {first.shape} and {second.shape}; matmul takes matrices"
        )
    with DefaultFloatMode():
        return float(_with_positive_nans(add_products(first, second, (0,))))


def _read_nonempty(x: Array, dtypes: tuple[DType, ...]) -> Tensor:
    """Return `x` as a Tensor of one of `dtypes`, or raise ValueError if it is empty."""
    tensor = _read(x, "x", dtypes)
    if tensor.size == 0:
        raise ValueError(f"x is empty, with shape {tensor.shape}, so it has no smallest or largest element")
    return tensor


def _range_ends(ends: tuple[int, ...], part: Tensor, axes: tuple[int, ...]) -> list[Tensor]:
    """Return the minima, the maxima or both over `axes`. Each of `ends` is `_LOWEST` or `_HIGHEST`."""
    ranges = find_range(part, axes)
    return [ranges[..., end] for end in ends]


def _extremes(x: Array, axis: Axes, keepdims: bool, *ends: int) -> list[Any]:
    """Reduce `x` to one result of its own dtype for each of `ends`, which are `_LOWEST` or `_HIGHEST`."""
    tensor = _read_nonempty(x, _COMPARABLE_DTYPES)
    return reduce(x, tensor, axis, keepdims, partial(_range_ends, ends), *[tensor.dtype] * len(ends))


def min(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Find the smallest element, over the whole array or along axes. A NaN gives NaN, and -0 counts as below +0.

    Args:
        x: A float16, bfloat16, float32 or float64 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise an array of the same framework and dtype
        as `x`.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> x = np.float16([[3, 1], [2, 4]])
        >>> half.min(x)
        1.0
        >>> half.min(x, axis=0).tolist()
        [2.0, 1.0]
    """
    if is_in_formula(x):
        return reduce_in_formula("min", x, axis, keepdims)
    return _extremes(x, axis, keepdims, _LOWEST)[0]


def max(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Find the largest element, over the whole array or along axes. A NaN gives NaN, and +0 counts as above -0.

    Args:
        x: A float16, bfloat16, float32 or float64 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python float if neither `axis` nor `keepdims` is given, and otherwise an array of the same framework and dtype
        as `x`.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> x = np.float16([[3, 1], [2, 4]])
        >>> half.max(x)
        4.0
        >>> half.max(x, axis=0).tolist()
        [3.0, 4.0]
    """
    if is_in_formula(x):
        return reduce_in_formula("max", x, axis, keepdims)
    return _extremes(x, axis, keepdims, _HIGHEST)[0]


def minmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> tuple[Any, Any]:
    """Find the smallest and the largest element in one pass, over the whole array or along axes.

    A NaN gives NaN for both, and -0 counts as below +0.

    Args:
        x: A float16, bfloat16, float32 or float64 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        The pair `(smallest, largest)`. They are Python floats if neither `axis` nor `keepdims` is given, and otherwise
        arrays of the same framework and dtype as `x`.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> half.minmax(np.float16([3, -1, 2]))
        (-1.0, 3.0)
    """
    refuse_in_formula("minmax", x)
    lowest, highest = _extremes(x, axis, keepdims, _LOWEST, _HIGHEST)
    return lowest, highest


def _index_of_extreme(x: Array, axis: Axes, keepdims: bool, end: int) -> Any:
    """Reduce `x` to the first index of its minimum or its maximum, as `end` is `_LOWEST` or `_HIGHEST`."""

    def first_index(part: Tensor, axes: tuple[int, ...]) -> list[Any]:
        extremes = restore_axes(find_range(part, axes)[..., end], part, axes)
        return [find_first(part, axes, extremes)]

    tensor = _read_nonempty(x, _SUMMABLE_DTYPES)
    if (axis is not None or keepdims) and _count(tensor, read_axes(tensor, axis)) > 2**31:
        reader_of(x).results.check_dtype(INT64, "the result")  # too many for JAX's default integer
    return reduce(x, tensor, axis, keepdims, first_index, index_dtype(x))[0]


def argmin(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Find the index of the first smallest element, over the whole array or along axes.

    Where several axes are reduced, the index counts through them in row-major order. If there is a NaN, the index is
    that of the first NaN. -0 counts as below +0.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python int if neither `axis` nor `keepdims` is given, and otherwise an int64 array in the framework of `x`.
        For JAX without `jax_enable_x64`, that array is int32.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> x = np.float16([[3, 1], [2, 4]])
        >>> half.argmin(x)
        1
        >>> half.argmin(x, axis=0).tolist()
        [1, 0]
    """
    refuse_in_formula("argmin", x)
    return _index_of_extreme(x, axis, keepdims, _LOWEST)


def argmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """Find the index of the first largest element, over the whole array or along axes.

    Where several axes are reduced, the index counts through them in row-major order. If there is a NaN, the index is
    that of the first NaN. -0 counts as below +0.

    Args:
        x: A float16, bfloat16 or float32 array on the CPU.
        axis: The axis to reduce, as an index or a label, or a tuple of them. The default is every axis.
        keepdims: Whether to keep the reduced axes, with an extent of 1.

    Returns:
        A Python int if neither `axis` nor `keepdims` is given, and otherwise an int64 array in the framework of `x`.
        For JAX without `jax_enable_x64`, that array is int32.

    Raises:
        ValueError: `x` is empty.

    Example:
        >>> x = np.float16([[3, 1], [2, 4]])
        >>> half.argmax(x)
        3
        >>> half.argmax(x, axis=0).tolist()
        [0, 1]
    """
    refuse_in_formula("argmax", x)
    return _index_of_extreme(x, axis, keepdims, _HIGHEST)
