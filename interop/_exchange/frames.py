"""Reads the columns of a DataFrame as one matrix, for the Readers of pandas and polars."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy

from .._array.dtype import DType
from .._array.tensor import Tensor
from .handover import to_numpy
from .interface import CopyNeeded, Reading
from .reading import read_array


def read_columns(columns: Iterable[tuple[object, Any]], rows: int, name: str, how: Reading) -> Tensor:
    """Read pairs of a label and a column as a matrix of their common dtype. That takes a copy."""
    named = _by_name(columns, name)
    if how.ignores_values:
        return read_array(_join(named, rows, checks_values=False), name)
    raise CopyNeeded("its columns lie apart", partial(_join, named, rows, checks_values=True))


def check_cast(columns: Iterable[tuple[object, Any]], dtype: DType, name: str) -> None:
    """Raise ValueError if a column's integers would change when the matrix is cast to `dtype`."""
    for column_name, column in _by_name(columns, name).items():
        values = to_numpy(read_array(column, column_name))
        if values.dtype.kind in "iu":
            with numpy.errstate(over="ignore"):
                _check_kept(values, values.astype(dtype.numpy).real.astype(numpy.float64), dtype, column_name)


def _by_name(columns: Iterable[tuple[object, Any]], name: str) -> dict[str, Any]:
    """Return the columns of the frame `name`, by what errors call them."""
    return {f"column {index} ({label!r}) of {name}": column for index, (label, column) in enumerate(columns)}


def _join(columns: dict[str, Any], rows: int, *, checks_values: bool) -> Any:
    """Copy some columns into one matrix. The keys are their names in errors."""
    values = {name: to_numpy(read_array(column, name)) for name, column in columns.items()}
    for name, column in values.items():
        if column.ndim != 1:
            raise TypeError(f"{name} holds several values in each row; pass that column by itself")
    if not values:
        return numpy.empty((rows, 0))
    joined = numpy.stack(list(values.values()))
    if checks_values and joined.dtype.kind in "fc":
        for (name, column), stored in zip(values.items(), joined, strict=True):
            if column.dtype.kind in "iu":
                _check_kept(column, stored.real, joined.dtype, name)
    return joined.T


def _check_kept(integers: Any, floats: Any, dtype: object, name: str) -> None:
    """Raise ValueError unless the floats that were rounded from a column's integers equal them."""
    # NumPy's `==` would round both sides. The largest integers round to a float that cannot be cast back.
    limits = numpy.iinfo(integers.dtype)
    is_in_range = limits.min <= floats.min(initial=0) and floats.max(initial=0) < float(limits.max + 1)
    if not (is_in_range and numpy.array_equal(floats.astype(integers.dtype), integers)):
        raise ValueError(
            f"{name} holds {integers.dtype} values that would change in {dtype}, which all the columns would share; "
            "pass the columns one by one or in a dict, or cast that column to a float type yourself"
        )
