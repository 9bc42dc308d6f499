"""Reads pandas columns and frames.

Their own `__array__` is not enough: it gives floats or objects for nulls, and objects for columns of mixed dtypes.
"""

from types import SimpleNamespace
from typing import Any

import numpy
import pandas

from ..._array.dtype import DType
from ..._array.errors import no_numbers
from ..._array.tensor import Tensor
from ..frames import Frame
from ..handover import to_numpy
from ..interface import Reader, Reading
from ..reading import reader_of
from .for_tensor import read_by_array_method

_COLUMNS = (pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)


def _holds_text_or_dates(dtype: Any) -> bool:
    """Say whether a pandas dtype is for strings, dates, durations or periods."""
    return dtype.kind in "Mm" or isinstance(dtype, pandas.PeriodDtype) or pandas.api.types.is_string_dtype(dtype)


def _read_plain(x: Any, name: str, how: Reading) -> Tensor:
    """Read a column or a frame that has one NumPy dtype, without the slow checks in its own `__array__`."""
    return read_by_array_method(SimpleNamespace(__array__=lambda copy: x.to_numpy()), name, how)


class PandasFrame(Frame):
    """The columns of a pandas DataFrame, whose kinds are their dtypes."""

    def __init__(self, x: Any, name: str) -> None:
        # The public way to the dtypes makes a Series, which takes longer than joining a small frame's columns.
        manager: Any = getattr(x, "_mgr", None)
        super().__init__(x, name, (manager.get_dtypes() if hasattr(manager, "get_dtypes") else x.dtypes).tolist())

    def plain_dtype(self, kind: Any) -> numpy.dtype[Any] | None:
        return kind if isinstance(kind, numpy.dtype) and kind.kind in "biufc" and kind.isnative else None

    def column(self, index: int) -> Any:
        return self.x.iloc[:, index]

    def to_numpy(self, dtype: numpy.dtype[Any]) -> Any:
        return self.x.to_numpy(dtype)


class PandasReader(Reader):
    """Reads a Series, an Index, an extension array or a DataFrame, and refuses nulls."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, (pandas.DataFrame, *_COLUMNS))

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if isinstance(x, pandas.DataFrame):
            return self.read_frame(x, name, how)
        if isinstance(x.dtype, numpy.dtype):
            return _read_plain(x, name, how)
        if isinstance(x.dtype, pandas.ArrowDtype):
            column = getattr(x, "array", x).__arrow_array__()
            if not how.ignores_values or column.num_chunks == 1:
                return reader_of(column).read(column, name, how)
        elif not isinstance(x.dtype, pandas.SparseDtype | pandas.core.dtypes.dtypes.NumpyEADtype):
            if _holds_text_or_dates(getattr(x.dtype, "categories", x).dtype):
                raise no_numbers(f"{name} holds pandas {x.dtype}, not numbers")
            if nulls := int(x.isna().sum()):
                raise TypeError(f"{name} is a pandas column with {nulls} nulls; call fillna or dropna")
        return read_by_array_method(x, name, how)

    def check_cast(self, x: Any, source: Tensor, dtype: DType, name: str) -> None:
        if isinstance(x, pandas.DataFrame):
            PandasFrame(x, name).check_integers(to_numpy(source), dtype)

    def read_frame(self, x: Any, name: str, how: Reading) -> Tensor:
        """Read a DataFrame as a matrix. Unless its columns all have one NumPy dtype, that takes a copy."""
        frame = PandasFrame(x, name)
        if len(frame.dtypes) == 1 and isinstance(frame.kinds[0], numpy.dtype):
            return _read_plain(x, name, how)
        return frame.read(how)


READER = PandasReader()
