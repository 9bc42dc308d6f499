"""Reads the columns of a DataFrame as one matrix, for the Readers of pandas and polars."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy

from .._array.tensor import Tensor
from .handover import to_numpy
from .reader import CopyNeeded, Reading
from .reading import read_array


def read_columns(columns: Iterable[tuple[object, Any]], rows: int, name: str, how: Reading) -> Tensor:
    """Read pairs of a label and a column as a matrix of their common dtype. That takes a copy."""
    named = {f"column {index} ({label!r}) of {name}": column for index, (label, column) in enumerate(columns)}
    if how.ignores_values:
        return read_array(_join(named, rows, checks_values=False), name)
    raise CopyNeeded("its columns lie apart", partial(_join, named, rows, checks_values=True))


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
            if column.dtype.kind in "iu" and not _are_equal(column, stored.real):
                raise ValueError(
                    f"{name} holds {column.dtype} values that would change in {joined.dtype}, the common dtype of the "
                    "columns; pass the columns one by one or in a dict, or cast that column to a float type yourself"
                )
    return joined.T


def _are_equal(integers: Any, floats: Any) -> bool:
    """Say whether the floats that were rounded from some integers equal them. NumPy's `==` would round both sides."""
    # The largest integers round up to a float that is out of range, and so cannot be cast back.
    is_in_range = floats.max(initial=0) < float(numpy.iinfo(integers.dtype).max + 1)
    return bool(is_in_range) and numpy.array_equal(floats.astype(integers.dtype), integers)
