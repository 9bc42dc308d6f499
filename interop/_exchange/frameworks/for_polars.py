"""Reads polars columns and frames. Their own `__array__` would give NaN for nulls, and objects for lists."""

from typing import Any

import polars

from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..lookup import reader_of
from ..reader import Reading
from .for_tensor import ProtocolReader


def _check_no_nulls(column: Any, name: str) -> None:
    """Raise TypeError if a column holds nulls, at any depth of its fixed-size arrays. Strings are not checked."""
    while column.dtype != polars.String:
        if nulls := column.null_count():
            raise TypeError(f"{name} is a polars column with {nulls} nulls; call fill_null or drop_nulls")
        if column.dtype != polars.Array or not len(column) or not column.dtype.size:
            return
        column = column.arr.explode()


class PolarsReader(ProtocolReader):
    """Reads a Series or a DataFrame, and refuses nulls."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, polars.Series | polars.DataFrame)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if isinstance(x, polars.DataFrame):
            for column in x:
                _check_no_nulls(column, f"column {column.name!r} of {name}")
        elif x.dtype.is_temporal() or x.dtype in (polars.String, polars.Binary, polars.Categorical, polars.Enum):
            raise no_numbers(f"{name} holds polars {x.dtype}, not numbers")
        elif x.dtype == polars.List:
            lists = x.to_arrow()
            return reader_of(lists).read(lists, name, how)
        else:
            _check_no_nulls(x, name)
        return super().read(x, name, how)


READER = PolarsReader()
