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
from ..interface import Reading
from ..reading import reader_of
from .for_tensor import ProtocolReader

_COLUMNS = (pandas.Series, pandas.Index, pandas.api.extensions.ExtensionArray)


def _holds_text_or_dates(dtype: Any) -> bool:
    """Say whether a pandas dtype is for strings, dates, durations or periods."""
    return dtype.kind in "Mm" or isinstance(dtype, pandas.PeriodDtype) or pandas.api.types.is_string_dtype(dtype)


class PandasFrame(Frame):
    """The columns of a pandas DataFrame, whose kinds are their dtypes."""

    def __init__(self, x: Any, name: str) -> None:
        super().__init__(x, name, x.dtypes.tolist())

    def plain_dtype(self, kind: Any) -> numpy.dtype[Any] | None:
        return kind if isinstance(kind, numpy.dtype) and kind.kind in "biufc" and kind.isnative else None

    def column(self, index: int) -> Any:
        return self.x.iloc[:, index]

    def to_numpy(self, dtype: numpy.dtype[Any]) -> Any:
        return self.x.to_numpy(dtype)


class PandasReader(ProtocolReader):
    """Reads a Series, an Index, an extension array or a DataFrame, and refuses nulls."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, (pandas.DataFrame, *_COLUMNS))

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if isinstance(x, pandas.DataFrame):
            return self.read_frame(x, name, how)
        if isinstance(x.dtype, pandas.ArrowDtype):
            column = getattr(x, "array", x).__arrow_array__()
            if not how.ignores_values or column.num_chunks == 1:
                return reader_of(column).read(column, name, how)
        elif not isinstance(x.dtype, numpy.dtype | pandas.SparseDtype | pandas.core.dtypes.dtypes.NumpyEADtype):
            if _holds_text_or_dates(getattr(x.dtype, "categories", x).dtype):
                raise no_numbers(f"{name} holds pandas {x.dtype}, not numbers")
            if nulls := int(x.isna().sum()):
                raise TypeError(f"{name} is a pandas column with {nulls} nulls; call fillna or dropna")
        return super().read(x, name, how)

    def check_cast(self, x: Any, dtype: DType, name: str) -> None:
        if isinstance(x, pandas.DataFrame):
            PandasFrame(x, name).check_cast(dtype)

    def read_frame(self, x: Any, name: str, how: Reading) -> Tensor:
        """Read a DataFrame as a matrix. Unless its columns all have one NumPy dtype, that takes a copy."""
        frame = PandasFrame(x, name)
        if len(frame.dtypes) == 1 and isinstance(frame.kinds[0], numpy.dtype):
            # This is what the frame's own `__array__` gives, after checks that take 30 times as long.
            return super().read(SimpleNamespace(__array__=lambda copy: x.to_numpy()), name, how)
        return frame.read(how)


READER = PandasReader()
