"""Reads polars columns and frames.

Their own `__array__` is not enough: it gives NaN for nulls and objects for lists, flattens tensors, and may round the
integers of a frame or turn its dates into numbers.
"""

from typing import Any

import polars

from ..._array.dtype import DType
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..frames import check_cast, read_columns
from ..interface import Reading
from ..reading import reader_of
from .for_tensor import ProtocolReader


def _is_number(dtype: Any) -> bool:
    """Say whether a polars dtype holds one integer, float or bool."""
    return bool(dtype.is_integer() or dtype.is_float() or dtype == polars.Boolean)


def _element_dtype(dtype: Any) -> Any:
    """Return the dtype that lies inside any fixed-size arrays."""
    while dtype == polars.Array:
        dtype = dtype.inner
    return dtype


def _check_no_nulls(column: Any, name: str) -> None:
    """Raise TypeError if a column holds nulls, at any depth of its fixed-size arrays."""
    while True:
        if nulls := column.null_count():
            raise TypeError(f"{name} is a polars column with {nulls} nulls; call fill_null or drop_nulls")
        if column.dtype != polars.Array or not len(column) or not column.dtype.size:
            return
        column = column.arr.explode()


def _check_numbers(column: Any, name: str) -> None:
    """Raise TypeError unless NumPy can hold each value of a column of numbers, or of fixed-size arrays of them."""
    _check_no_nulls(column, name)
    # Older versions lack these classes, so names are compared.
    if str(_element_dtype(column.dtype)) in ("Int128", "UInt128"):
        raise TypeError(f"{name} holds polars {column.dtype}, but integers have at most 64 bits; cast it to Int64")


class PolarsReader(ProtocolReader):
    """Reads a Series or a DataFrame, and refuses nulls."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, polars.Series | polars.DataFrame)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if isinstance(x, polars.DataFrame):
            return self.read_frame(x, name, how)
        element = _element_dtype(x.dtype)
        if _is_number(element) or element == polars.Null:
            _check_numbers(x, name)
            return super().read(x, name, how)
        if x.dtype == polars.Struct:
            _check_no_nulls(x, name)
            return self.read_frame(x.struct.unnest(), name, how)
        # Arrow's Reader knows lists, and the extension type that gives a tensor its shape.
        if element.is_nested() or isinstance(element, getattr(polars, "BaseExtension", ())):
            column = x.to_arrow()
            return reader_of(column).read(column, name, how)
        raise no_numbers(f"{name} holds polars {x.dtype}, not numbers")

    def check_cast(self, x: Any, dtype: DType, name: str) -> None:
        if isinstance(x, polars.DataFrame):
            check_cast(zip(x.columns, x, strict=True), dtype, name)

    def read_frame(self, x: Any, name: str, how: Reading) -> Tensor:
        """Read a DataFrame as a matrix. polars makes that only if the columns are numbers of one dtype."""
        if len(set(x.dtypes)) != 1 or not _is_number(x.dtypes[0]):
            return read_columns(zip(x.columns, x, strict=True), len(x), name, how)
        for index, column in enumerate(x):
            _check_numbers(column, f"column {index} ({column.name!r}) of {name}")
        return super().read(x, name, how)


READER = PolarsReader()
