"""Helps the small functions that compute in NumPy to take any host array, and to return one of the same framework."""

from typing import Any, TypeAlias

import numpy

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor, check_on_host
from .._array.types import Array, DTypeLike
from .._exchange.handover import to_numpy, wrap_new
from .._exchange.reading import read_array, reader_of
from .operands import check_real, copy_tensor

NDArray: TypeAlias = numpy.ndarray[Any, Any]


def read_host(x: Array, name: str) -> Tensor:
    """Return the argument called `name` as a Tensor, which must be on the host. A list or tuple of numbers will do."""
    tensor = read_array(_as_array(x), name)
    check_on_host(tensor, name)
    return tensor


def read_real(x: Array, name: str) -> Tensor:
    """Return what `read_host` does, after checking that it holds real numbers."""
    return check_real(read_host(x, name), name)


def widened(x: Array) -> NDArray:
    """Return the real array `x` as a new float64 NumPy array."""
    return to_numpy(copy_tensor(check_real(read_array(x, "x"), "x"), as_dtype("float64")))


def result_like(values: NDArray | Tensor, dtype: DTypeLike, like: Array) -> Array:
    """Return `values` in `dtype`, and in the framework of `like`. A Tensor must be new, since it may not be copied."""
    target, dtype = reader_of(_as_array(like)).results, as_dtype(dtype)
    target.check_dtype(dtype, "the result")
    if not (isinstance(values, Tensor) and values.dtype is dtype):
        values = copy_tensor(read_array(values, "the result"), dtype)
    return wrap_new(values, target, like)


def index_dtype(like: Array) -> DType:
    """Return the dtype for indices in the framework of `like`: int64, or int32 if it cannot hold that."""
    try:
        reader_of(like).results.check_dtype(as_dtype("int64"), "the result")
    except TypeError:
        return as_dtype("int32")
    return as_dtype("int64")


def _as_array(x: Array) -> Array:
    return numpy.asarray(x) if isinstance(x, list | tuple) else x
