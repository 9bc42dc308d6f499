"""The sums, ranges and searches that `half` and quantisation build on.

Each takes a host Tensor and a sorted tuple of axes, and leaves those axes, and any of extent 1, out of its result.
"""

from functools import cache
from typing import Any

import numpy

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._cpu.pipeline import Pipeline, fits_float32
from .._cpu.reduce import fold
from .._exchange.handover import to_numpy
from .operands import number_tensor

FLOAT32, FLOAT64 = as_dtype("float32"), as_dtype("float64")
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
def _summing(dtype: DType) -> tuple[Pipeline, Pipeline]:
    return Pipeline().kernel(f"sum_{dtype}"), Pipeline().kernel(f"accumulate_sum_{dtype}")


def add_up(x: Tensor, axes: tuple[int, ...]) -> Any:
    """The float64 sums of a 16-bit float Tensor."""
    return _add_parts(fold((x,), axes, *_summing(x.dtype), ZERO, FLOAT64))


@cache
def _multiplying(dtype: DType) -> tuple[Pipeline, Pipeline]:
    across = Pipeline().cast(dtype, FLOAT32).cast(dtype, FLOAT32, input=1).kernel("accumulate_dot")
    return Pipeline().kernel(f"dot_{dtype}"), across


def add_products(a: Tensor, b: Tensor, axes: tuple[int, ...]) -> Any:
    """The float64 sums of the products of two 16-bit float Tensors of one shape."""
    return _add_parts(fold((a, b), axes, *_multiplying(a.dtype), ZERO, FLOAT64))


@cache
def _deviating(dtype: DType) -> tuple[Pipeline, Pipeline]:
    along, across = (Pipeline().cast(dtype, FLOAT32).kernel("squared_deviation") for _ in range(2))
    return along.kernel("sum_float64"), across.kernel("accumulate_sum_float64")


def add_squared_deviations(x: Tensor, axes: tuple[int, ...], centers: Tensor) -> Any:
    """The sums of `(x - centers) ** 2`, all in float64. `centers` broadcasts to `x`."""
    return _add_parts(fold((x, centers), axes, *_deviating(x.dtype), ZERO, FLOAT64))


@cache
def _ranging(dtype: DType) -> tuple[Pipeline, Pipeline, bytes, DType]:
    ordered = dtype if dtype.name in ORDERED_DTYPES else FLOAT32 if fits_float32(dtype) else FLOAT64
    along, across = (Pipeline().cast(dtype, ordered) for _ in range(2))
    empty_range = b"".join(number_tensor(bound, ordered).as_bytes() for bound in (numpy.inf, -numpy.inf))
    return along.kernel(f"range_{ordered}"), across.kernel(f"accumulate_range_{ordered}"), empty_range, ordered


def find_range(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The lowest and the highest element, on a new last axis: both NaN if any is. Other types come back as floats."""
    parts = fold((x,), axes, *_ranging(x.dtype))
    if len(parts) > 1:
        parts = fold((parts,), (0, parts.ndim - 1), *_ranging(parts.dtype))
    return parts[0]


@cache
def _finding(dtype: DType) -> tuple[Pipeline, Pipeline]:
    return Pipeline().kernel(f"find_{dtype}"), Pipeline().kernel(f"accumulate_find_{dtype}")


def find_first(x: Tensor, axes: tuple[int, ...], targets: Tensor) -> Any:
    """The first row-major index over `axes` that holds the target's bits, or a NaN. `targets` broadcasts to `x`."""
    return to_numpy(fold((x, targets), axes, *_finding(x.dtype), NOT_FOUND, "int64"))[..., 0].min(axis=0)
