"""The reductions. Over a whole array they give Python numbers; with `axis` or `keepdims`, arrays of its kind."""

import math
import numbers
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy

from .._array.dtype import DType, check_has_values
from .._array.float_math import DefaultFloatMode
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike
from .._exchange.devices import backend_of
from .._exchange.lookup import reader_of
from .._exchange.reading import read_array
from .._ops.reductions import add_products, add_squared_deviations, add_up, find_first, find_range
from .._plan.route import INT64
from .._toolkit.via_numpy import index_dtype
from ._operands import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, check_same_dtype
from ._reducing import axes_of, reduce, spread
from ._symbols import Symbol, trace_reduction

Axes: TypeAlias = AxisLike | Sequence[AxisLike] | None

SUMMED = (FLOAT16, BFLOAT16, FLOAT32)
ORDERED = (*SUMMED, FLOAT64)


def _read(x: Array, name: str, dtypes: tuple[DType, ...] = SUMMED) -> Tensor:
    tensor = read_array(x, name)
    backend_of(tensor, None).check_reduces("a reduction")
    if tensor.dtype not in dtypes:
        check_has_values(tensor.dtype)
        raise TypeError(
            f"{name} has dtype {tensor.dtype}, not {' or '.join(map(str, dtypes))}; "
            f"use interop.convert({name}, 'float32') first"
        )
    return tensor


def _count(tensor: Tensor, axes: tuple[int, ...]) -> int:
    shape = tensor.shape
    return math.prod([shape[axis] for axis in axes])


def _positive_nans(values: Any) -> Any:
    """The sign of a NaN depends on the processor."""
    if not isinstance(values, numpy.ndarray):
        return math.nan if math.isnan(values) else values
    values[values != values] = math.nan
    return values


def _total(x: Array, axis: Axes, keepdims: bool, formula: Callable[[Tensor, tuple[int, ...]], Any]) -> Any:
    return reduce(x, _read(x, "x"), axis, keepdims, lambda *given: [_positive_nans(formula(*given))], FLOAT32)[0]


def _divide(sums: Any, count: float) -> Any:
    return sums / count if count > 0 else sums * math.nan


def _mean(part: Tensor, axes: tuple[int, ...]) -> Any:
    return _divide(add_up(part, axes), _count(part, axes))


def _variance(ddof: float) -> Callable[[Tensor, tuple[int, ...]], Any]:
    if not isinstance(ddof, numbers.Real):
        raise TypeError(f"ddof must be a number, got {type(ddof).__name__}")
    return lambda part, axes: _divide(
        add_squared_deviations(part, axes, spread(_mean(part, axes), part, axes)), _count(part, axes) - float(ddof)
    )


def sum(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The sum, with an error of at most 1e-6 of the sum of the magnitudes. An array of results is float32."""
    if type(x) is Symbol:
        return trace_reduction("sum", x, axis, keepdims)
    return _total(x, axis, keepdims, add_up)


def mean(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The arithmetic mean, as accurate as `sum`. It is NaN where there are no elements."""
    if type(x) is Symbol:
        return trace_reduction("mean", x, axis, keepdims)
    return _total(x, axis, keepdims, _mean)


def var(x: Array, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    """The variance: the squared deviations from the mean, summed in float64, over the count less `ddof`."""
    if type(x) is Symbol:
        return trace_reduction("var", x, axis, keepdims, ddof)
    return _total(x, axis, keepdims, _variance(ddof))


def std(x: Array, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    """The standard deviation: the square root of `var`."""
    variance = _variance(ddof)
    return _total(x, axis, keepdims, lambda part, axes: numpy.sqrt(variance(part, axes)))


def norm(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The Euclidean norm, with no overflow or underflow on the way."""
    return _total(x, axis, keepdims, lambda part, axes: numpy.sqrt(add_products(part, part, axes)))


def dot(a: Array, b: Array) -> float:
    """The dot product of two vectors, as accurate as `sum`."""
    first, second = _read(a, "a"), _read(b, "b")
    if first.dtype is not second.dtype and FLOAT32 not in (first.dtype, second.dtype):
        check_same_dtype({"a": first, "b": second})
    if first.ndim != 1 or first.shape != second.shape:
        raise ValueError(
            f"a and b must be vectors of one length, got shapes {first.shape} and {second.shape}; matmul takes matrices"
        )
    with DefaultFloatMode():
        return float(_positive_nans(add_products(first, second, (0,))))


def _read_filled(x: Array, dtypes: tuple[DType, ...]) -> Tensor:
    tensor = _read(x, "x", dtypes)
    if tensor.size == 0:
        raise ValueError(f"x is empty, with shape {tensor.shape}, so it has no smallest or largest element")
    return tensor


def _ends(ends: tuple[int, ...], part: Tensor, axes: tuple[int, ...]) -> list[Tensor]:
    ranges = find_range(part, axes)
    return [ranges[..., end] for end in ends]


def _extremes(x: Array, axis: Axes, keepdims: bool, *ends: int) -> list[Any]:
    tensor = _read_filled(x, ORDERED)
    return reduce(x, tensor, axis, keepdims, partial(_ends, ends), *[tensor.dtype] * len(ends))


def min(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The smallest element, with -0 below +0, or NaN if there is one. It also takes float64."""
    if type(x) is Symbol:
        return trace_reduction("min", x, axis, keepdims)
    return _extremes(x, axis, keepdims, 0)[0]


def max(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The largest element, with +0 above -0, or NaN if there is one. It also takes float64."""
    if type(x) is Symbol:
        return trace_reduction("max", x, axis, keepdims)
    return _extremes(x, axis, keepdims, 1)[0]


def minmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> tuple[Any, Any]:
    """`min` and `max`, in one pass."""
    lowest, highest = _extremes(x, axis, keepdims, 0, 1)
    return lowest, highest


def _index_of(x: Array, axis: Axes, keepdims: bool, end: int) -> Any:
    def first_place(part: Tensor, axes: tuple[int, ...]) -> list[Any]:
        return [find_first(part, axes, spread(find_range(part, axes)[..., end], part, axes))]

    tensor = _read_filled(x, SUMMED)
    if (axis is not None or keepdims) and _count(tensor, axes_of(tensor, axis)) > 2**31:
        reader_of(x).results.check_dtype(INT64, "the result")  # too many for JAX's default integer
    return reduce(x, tensor, axis, keepdims, first_place, index_dtype(x))[0]


def argmin(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The first index of `min`, counted in row-major order over the reduced axes."""
    return _index_of(x, axis, keepdims, 0)


def argmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The first index of `max`, counted in row-major order over the reduced axes."""
    return _index_of(x, axis, keepdims, 1)
