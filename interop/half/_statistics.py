"""The reductions. Over a whole array they give Python numbers; with `axis` or `keepdims`, arrays of its kind."""

import math
import numbers
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy

from .._array.dtype import DType, check_has_values
from .._array.float_mode import DefaultFloatMode
from .._array.layout import Layout, find_axis
from .._array.tensor import Tensor, check_on_host
from .._array.types import Array, AxisLike
from .._exchange.handover import to_numpy, view
from .._exchange.lookup import framework_of
from .._exchange.reading import read_array
from .._ops.operands import cast_tensor
from .._ops.reductions import add_products, add_squared_deviations, add_up, find_first, find_range, slabs
from .._ops.result import Result
from .._plan.route import INT64
from .._toolkit.via_numpy import index_dtype
from ._operands import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, check_same_dtype

Axes: TypeAlias = AxisLike | Sequence[AxisLike] | None
# From a slab and the axes to reduce, the values of each result: a Tensor, a NumPy array or a number.
Statistic: TypeAlias = Callable[[Tensor, tuple[int, ...]], Sequence[Any]]

SUMMED = (FLOAT16, BFLOAT16, FLOAT32)
ORDERED = (*SUMMED, FLOAT64)


def _read(x: Array, name: str, dtypes: tuple[DType, ...] = SUMMED) -> Tensor:
    tensor = read_array(x, name)
    check_on_host(tensor, "a reduction")
    if tensor.dtype not in dtypes:
        check_has_values(tensor.dtype)
        raise TypeError(
            f"{name} has dtype {tensor.dtype}, not {' or '.join(map(str, dtypes))}; "
            f"use interop.convert({name}, 'float32') first"
        )
    return tensor


def _axes_of(tensor: Tensor, axis: Axes) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(tensor.ndim))
    named: Any = axis
    if not isinstance(axis, (tuple, list, range)):
        return (find_axis(named, tensor.layout, tensor.ndim, "axis"),)
    axes = tuple(sorted([find_axis(each, tensor.layout, tensor.ndim, "axis") for each in axis]))
    if len(set(axes)) != len(axes):
        raise ValueError(f"axis {axis} names an axis twice")
    return axes


def _count(tensor: Tensor, axes: tuple[int, ...]) -> int:
    shape = tensor.shape
    return math.prod([shape[axis] for axis in axes])


def _as_tensor(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else view(numpy.asarray(values))


def _spread(values: Any, part: Tensor, axes: tuple[int, ...]) -> Tensor:
    """With every axis of `part`, so that they broadcast to it."""
    return _as_tensor(values).reshape([1 if axis in axes else extent for axis, extent in enumerate(part.shape)])


def _reduce(x: Array, tensor: Tensor, axis: Axes, keepdims: bool, statistic: Statistic, *dtypes: DType) -> list[Any]:
    axes = _axes_of(tensor, axis)
    with DefaultFloatMode():
        if axis is None and not keepdims:
            return [_as_number(values) for values in statistic(tensor, axes)]
        extents, layout = tensor.shape, tensor.layout
        kept = [index for index in range(len(extents)) if keepdims or index not in axes]
        shape = tuple([1 if index in axes else extents[index] for index in kept])
        labels = None if layout is None else Layout("".join([layout[index] for index in kept])) or None
        results = [Result(x, None) for _ in dtypes]
        targets = [results[place].prepare(shape, dtype, labels, (tensor,)) for place, dtype in enumerate(dtypes)]
        for slab in slabs(tensor, axes) if targets[0].size else ():
            for place, values in enumerate(statistic(tensor[slab], axes)):
                part = _spread(targets[place], tensor, axes)[slab] if slab else targets[place]
                results[place].write_cast(_as_tensor(values).reshape(part.shape), part)
    return [result.finish() for result in results]


def _as_number(value: Any) -> Any:
    if isinstance(value, Tensor):
        return to_numpy(cast_tensor(value, FLOAT64)).item()
    return value.item() if isinstance(value, numpy.generic) else value


def _positive_nans(values: Any) -> Any:
    """The sign of a NaN depends on the processor."""
    if not isinstance(values, numpy.ndarray):
        return math.nan if math.isnan(values) else values
    values[values != values] = math.nan
    return values


def _total(x: Array, axis: Axes, keepdims: bool, formula: Callable[[Tensor, tuple[int, ...]], Any]) -> Any:
    return _reduce(x, _read(x, "x"), axis, keepdims, lambda *given: [_positive_nans(formula(*given))], FLOAT32)[0]


def _divide(sums: Any, count: float) -> Any:
    return sums / count if count > 0 else sums * math.nan


def _mean(part: Tensor, axes: tuple[int, ...]) -> Any:
    return _divide(add_up(part, axes), _count(part, axes))


def _variance(ddof: float) -> Callable[[Tensor, tuple[int, ...]], Any]:
    if not isinstance(ddof, numbers.Real):
        raise TypeError(f"ddof must be a number, got {type(ddof).__name__}")
    return lambda part, axes: _divide(
        add_squared_deviations(part, axes, _spread(_mean(part, axes), part, axes)), _count(part, axes) - float(ddof)
    )


def sum(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The sum, with an error of at most 1e-6 of the sum of the magnitudes. An array of results is float32."""
    return _total(x, axis, keepdims, add_up)


def mean(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The arithmetic mean, as accurate as `sum`. It is NaN where there are no elements."""
    return _total(x, axis, keepdims, _mean)


def var(x: Array, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    """The variance: the squared deviations from the mean, summed in float64, over the count less `ddof`."""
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
    return _reduce(x, tensor, axis, keepdims, partial(_ends, ends), *[tensor.dtype] * len(ends))


def min(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The smallest element, with -0 below +0, or NaN if there is one. It also takes float64."""
    return _extremes(x, axis, keepdims, 0)[0]


def max(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The largest element, with +0 above -0, or NaN if there is one. It also takes float64."""
    return _extremes(x, axis, keepdims, 1)[0]


def minmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> tuple[Any, Any]:
    """`min` and `max`, in one pass."""
    lowest, highest = _extremes(x, axis, keepdims, 0, 1)
    return lowest, highest


def _index_of(x: Array, axis: Axes, keepdims: bool, end: int) -> Any:
    def first_place(part: Tensor, axes: tuple[int, ...]) -> list[Any]:
        return [find_first(part, axes, _spread(find_range(part, axes)[..., end], part, axes))]

    tensor = _read_filled(x, SUMMED)
    if (axis is not None or keepdims) and _count(tensor, _axes_of(tensor, axis)) > 2**31:
        framework_of(x).check_dtype(INT64)  # too many for JAX's default integer
    return _reduce(x, tensor, axis, keepdims, first_place, index_dtype(x))[0]


def argmin(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The first index of `min`, counted in row-major order over the reduced axes."""
    return _index_of(x, axis, keepdims, 0)


def argmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The first index of `max`, counted in row-major order over the reduced axes."""
    return _index_of(x, axis, keepdims, 1)
