"""Reads Dask collections, which have no memory until they are computed."""

from functools import partial
from typing import Any

import numpy

from ..._array.tensor import Tensor
from ..interface import CopyNeeded, Reading
from ..reading import reader_of
from .for_tensor import ProtocolReader


def _compute(x: Any) -> Any:
    """Compute a collection, and return a copy of the result, which might be a chunk that the graph keeps.

    This avoids `__array__`, which would drop a mask.
    """
    return x.compute().copy()


class DaskReader(ProtocolReader):
    """Reads a Dask collection by computing it, which counts as a copy."""

    def claims(self, cls: type) -> bool:
        return hasattr(cls, "__array__") and hasattr(cls, "__dask_graph__")

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if how.ignores_values:
            computed = _compute(x)
            return reader_of(computed).read(computed, name, how)
        dtype = getattr(x, "dtype", None)
        known = dtype if isinstance(dtype, numpy.dtype) else None
        raise CopyNeeded("it is yet to be computed", partial(_compute, x), known)


READER = DaskReader()
