"""The reductions. Over a whole array they give Python numbers; with `axis` or `keepdims`, arrays of its kind."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy

from .._array.dtype import DType, as_dtype
from .._array.float_mode import DefaultFloatMode
from .._array.layout import find_axis
from .._array.tensor import Tensor, check_on_host
from .._array.types import Array, AxisLike
from .._exchange.handover import to_numpy, view
from .._exchange.lookup import framework_of
from .._exchange.reading import read_array
from .._ops.convert import convert
from .._ops.operands import cast_tensor
from .._ops.reductions import ORDERED_DTYPES, add_products, add_squared_deviations, add_up, find_first, find_range
from .._toolkit.via_numpy import index_dtype
from ._operands import FLOAT32, FLOAT64, check_same_dtype, read_host_half

Axes: TypeAlias = AxisLike | Sequence[AxisLike] | None
INT64 = as_dtype("int64")


class _Reduction:
    """Which axes of an array are reduced, and the form that the result takes."""

    def __init__(self, x: Array, tensor: Tensor, axis: Axes, keepdims: bool) -> None:
        self.x, self.tensor, self.keepdims = x, tensor, keepdims
        self.gives_number = axis is None and not keepdims
        if axis is None:
            self.axes = tuple(range(tensor.ndim))
            return
        named: Any = axis if isinstance(axis, (tuple, list, range)) else (axis,)
        self.axes = tuple(sorted([find_axis(each, tensor.layout, tensor.ndim, "axis") for each in named]))
        if len(set(self.axes)) != len(self.axes):
            raise ValueError(f"axis {axis} names an axis twice")

    @property
    def count(self) -> int:
        return math.prod(self.tensor.shape[axis] for axis in self.axes)

    def shaped(self, values: Any, dtype: DType, keepdims: bool = True) -> Tensor:
        """The values as a new Tensor; by default with every axis of the input, so that they broadcast to it."""
        extents, layout = self.tensor.shape, self.tensor.layout
        kept = [axis for axis in range(len(extents)) if keepdims or axis not in self.axes]
        shape = [1 if axis in self.axes else extents[axis] for axis in kept]
        result: Tensor = convert(view(numpy.asarray(values).reshape(shape)), dtype)
        return result if layout is None else result.with_layout("".join(layout[axis] for axis in kept))

    def array(self, values: Any, dtype: DType) -> Array:
        return framework_of(self.x).wrap(self.shaped(values, dtype, self.keepdims))

    def total(self, values: Any) -> Any:
        """The result of a sum. The sign of a NaN depends on the processor, so it is dropped."""
        if self.gives_number:
            return _positive_nan(float(values))
        return self.array(numpy.where(numpy.isnan(values), math.nan, values), FLOAT32)


def _positive_nan(value: float) -> float:
    return math.nan if math.isnan(value) else value


def _of_halves(x: Array, axis: Axes, keepdims: bool) -> _Reduction:
    return _Reduction(x, read_host_half(x, "x", "a reduction"), axis, keepdims)


def _divide(sums: Any, count: float) -> Any:
    return sums / count if count > 0 else sums * math.nan


def sum(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The sum, with an error of at most 1e-6 of the sum of the magnitudes. An array of results is float32."""
    reduction = _of_halves(x, axis, keepdims)
    with DefaultFloatMode():
        return reduction.total(add_up(reduction.tensor, reduction.axes))


def mean(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The arithmetic mean, as accurate as `sum`. It is NaN where there are no elements."""
    reduction = _of_halves(x, axis, keepdims)
    with DefaultFloatMode():
        return reduction.total(_divide(add_up(reduction.tensor, reduction.axes), reduction.count))


def _variance(reduction: _Reduction, ddof: float) -> Any:
    if not isinstance(ddof, numbers.Real):
        raise TypeError(f"ddof must be a number, got {type(ddof).__name__}")
    means = reduction.shaped(_divide(add_up(reduction.tensor, reduction.axes), reduction.count), FLOAT64)
    return _divide(add_squared_deviations(reduction.tensor, reduction.axes, means), reduction.count - float(ddof))


def var(x: Array, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    """The variance: the squared deviations from the mean, summed in float64, over the count less `ddof`."""
    reduction = _of_halves(x, axis, keepdims)
    with DefaultFloatMode():
        return reduction.total(_variance(reduction, ddof))


def std(x: Array, axis: Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    """The standard deviation: the square root of `var`."""
    reduction = _of_halves(x, axis, keepdims)
    with DefaultFloatMode():
        return reduction.total(numpy.sqrt(_variance(reduction, ddof)))


def norm(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The Euclidean norm, with no overflow or underflow on the way."""
    reduction = _of_halves(x, axis, keepdims)
    with DefaultFloatMode():
        return reduction.total(numpy.sqrt(add_products(reduction.tensor, reduction.tensor, reduction.axes)))


def dot(a: Array, b: Array) -> float:
    """The dot product of two vectors, as accurate as `sum`."""
    first, second = read_host_half(a, "a", "dot"), read_host_half(b, "b", "dot")
    if first.dtype is not second.dtype:
        check_same_dtype({"a": first, "b": second})
    if first.ndim != 1 or first.shape != second.shape:
        raise ValueError(
            f"a and b must be vectors of one length, got shapes {first.shape} and {second.shape}; matmul takes matrices"
        )
    with DefaultFloatMode():
        return _positive_nan(add_products(first, second, (0,)))


def _find_range(reduction: _Reduction) -> Tensor:
    if reduction.tensor.size == 0:
        raise ValueError(f"x is empty, with shape {reduction.tensor.shape}, so it has no smallest or largest element")
    return find_range(reduction.tensor, reduction.axes)


def _extremes(x: Array, axis: Axes, keepdims: bool, ends: tuple[int, ...]) -> list[Any]:
    tensor = read_array(x, "x")
    check_on_host(tensor, "interop.half")
    if tensor.dtype.name not in ORDERED_DTYPES:
        raise TypeError(f"x has dtype {tensor.dtype}, not {' or '.join(ORDERED_DTYPES)}; use interop.convert first")
    reduction = _Reduction(x, tensor, axis, keepdims)
    ranges = _find_range(reduction)
    if reduction.gives_number:
        pair = to_numpy(cast_tensor(ranges, FLOAT64)).tolist()
        return [pair[end] for end in ends]
    return [reduction.array(to_numpy(ranges)[..., end], tensor.dtype) for end in ends]


def min(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The smallest element, with -0 below +0, or NaN if there is one. It also takes float32 and float64."""
    return _extremes(x, axis, keepdims, (0,))[0]


def max(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The largest element, with +0 above -0, or NaN if there is one. It also takes float32 and float64."""
    return _extremes(x, axis, keepdims, (1,))[0]


def minmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> tuple[Any, Any]:
    """`min` and `max`, in one pass."""
    lowest, highest = _extremes(x, axis, keepdims, (0, 1))
    return lowest, highest


def _index_of(x: Array, axis: Axes, keepdims: bool, end: int) -> Any:
    reduction = _of_halves(x, axis, keepdims)
    targets = reduction.shaped(to_numpy(_find_range(reduction))[..., end], reduction.tensor.dtype)
    indices = find_first(reduction.tensor, reduction.axes, targets)
    if reduction.gives_number:
        return int(indices)
    if reduction.count > 2**31:  # too many for JAX's default integer
        framework_of(x).check_dtype(INT64)
    return reduction.array(indices, index_dtype(x))


def argmin(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The first index of `min`, counted in row-major order over the reduced axes."""
    return _index_of(x, axis, keepdims, 0)


def argmax(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """The first index of `max`, counted in row-major order over the reduced axes."""
    return _index_of(x, axis, keepdims, 1)
