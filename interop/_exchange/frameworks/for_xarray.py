"""Reads xarray's arrays, whose data may be lazy, or may be another library's array with missing values."""

from typing import Any

import numpy
import xarray

from ..._array.tensor import Tensor
from ..interface import Reading
from ..reading import reader_of
from .for_tensor import ProtocolReader


class XarrayReader(ProtocolReader):
    """Reads a DataArray or a Variable. Data that is chunked, or has no NumPy dtype, goes to its own Reader."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, xarray.DataArray | xarray.Variable)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if x.chunks is None and isinstance(x.dtype, numpy.dtype):
            return super().read(x, name, how)
        return reader_of(x.data).read(x.data, name, how)


READER = XarrayReader()
