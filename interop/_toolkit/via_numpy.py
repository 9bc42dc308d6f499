"""For the small functions that compute in NumPy: any host array in, and the caller's kind back."""

from typing import Any, TypeAlias

import numpy

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor, check_on_host
from .._array.types import Array, DTypeLike
from .._exchange.handover import to_numpy, wrap_new
from .._exchange.lookup import reader_of
from .._exchange.reading import read_array
from .._ops.operands import check_real, copy_tensor

NDArray: TypeAlias = numpy.ndarray[Any, Any]


def read_host(x: Array, name: str) -> Tensor:
    """A list or a tuple of numbers counts as a NumPy array."""
    tensor = read_array(_as_array(x), name)
    check_on_host(tensor, name)
    return tensor


def read_real(x: Array, name: str) -> Tensor:
    return check_real(read_host(x, name), name)


def widened(x: Array) -> NDArray:
    """A new float64 array."""
    return to_numpy(copy_tensor(check_real(read_array(x, "x"), "x"), as_dtype("float64")))


def result_like(values: NDArray, dtype: DTypeLike, like: Array) -> Array:
    """`values`, rounded or clamped to `dtype`, as the kind of array that `like` is."""
    target = reader_of(_as_array(like)).results
    target.check_dtype(as_dtype(dtype), "the result")
    return wrap_new(copy_tensor(read_array(values, "the result"), as_dtype(dtype)), target, like)


def index_dtype(like: Array) -> DType:
    """int64, or int32 for a framework that cannot hold that."""
    try:
        reader_of(like).results.check_dtype(as_dtype("int64"), "the result")
    except TypeError:
        return as_dtype("int32")
    return as_dtype("int64")


def _as_array(x: Array) -> Array:
    return numpy.asarray(x) if isinstance(x, list | tuple) else x
