"""Reads polars columns and frames.

Their own `__array__` is not enough: it gives NaN for nulls and objects for lists, flattens tensors, and may round the
integers of a frame or turn its dates into numbers.
"""

from typing import Any

import numpy
import polars

from ..._array.dtype import DType
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..frames import Frame
from ..handover import to_numpy
from ..interface import Reader, Reading
from ..reading import reader_of
from .for_tensor import read_by_array_method

_PLAIN_DTYPES = {polars.Boolean: numpy.dtype(bool)} | {
    getattr(polars, name): numpy.dtype(name.lower())
    for name in ("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64", "Float32", "Float64")
}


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


class PolarsFrame(Frame):
    """The columns of a polars DataFrame, whose kinds are the classes of their dtypes."""

    def __init__(self, x: Any, name: str) -> None:
        super().__init__(x, name, list(map(type, x.dtypes)))

    def plain_dtype(self, kind: Any) -> numpy.dtype[Any] | None:
        return _PLAIN_DTYPES.get(kind)

    def column(self, index: int) -> Any:
        return self.x.to_series(index)

    def to_numpy(self, dtype: numpy.dtype[Any]) -> Any:
        if self.has_nulls() or polars.UInt64 in self.dtypes:  # polars may join those with others as 128-bit integers.
            return None
        matrix = self.x.to_numpy(writable=True)
        return matrix if matrix.dtype == dtype else None

    def has_nulls(self) -> bool:
        """Say whether a column is null in some row."""
        return any(self.x.null_count().row(0))


class PolarsReader(Reader):
    """Reads a Series or a DataFrame, and refuses nulls."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, polars.Series | polars.DataFrame)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if isinstance(x, polars.DataFrame):
            return self.read_frame(x, name, how)
        element = _element_dtype(x.dtype)
        if _is_number(element) or element == polars.Null:
            _check_numbers(x, name)
            return read_by_array_method(x, name, how)
        if x.dtype == polars.Struct:
            _check_no_nulls(x, name)
            return self.read_frame(x.struct.unnest(), name, how)
        # Arrow's Reader knows lists, and the extension type that gives a tensor its shape.
        if element.is_nested() or isinstance(element, getattr(polars, "BaseExtension", ())):
            column = x.to_arrow()
            return reader_of(column).read(column, name, how)
        raise no_numbers(f"{name} holds polars {x.dtype}, not numbers")

    def check_cast(self, x: Any, source: Tensor, dtype: DType, name: str) -> None:
        if isinstance(x, polars.DataFrame):
            PolarsFrame(x, name).check_integers(to_numpy(source), dtype)

    def read_frame(self, x: Any, name: str, how: Reading) -> Tensor:
        """Read a DataFrame as a matrix. polars makes that only if the columns are numbers of one dtype."""
        frame = PolarsFrame(x, name)
        if len(frame.dtypes) != 1 or not _is_number(frame.column(0).dtype):
            return frame.read(how)
        if frame.plain_dtype(frame.kinds[0]) is None or frame.has_nulls():
            for index, column in enumerate(x):
                _check_numbers(column, frame.name_of(index, column))
        return read_by_array_method(x, name, how)


READER = PolarsReader()
