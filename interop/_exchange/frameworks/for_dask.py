"""Dask collections, which have no memory until they are computed."""

from functools import partial
from typing import Any

import numpy

from ..._array.tensor import Tensor
from ..lookup import reader_of
from ..reader import CopyNeeded, Reading
from .for_tensor import Protocols


def read_lazy(x: Any, name: str, how: Reading) -> Tensor:
    if how.ignores_values:
        computed = _compute(x)
        return reader_of(computed).read(computed, name, how)
    dtype = getattr(x, "dtype", None)
    known = dtype if isinstance(dtype, numpy.dtype) else None
    raise CopyNeeded("it is yet to be computed", partial(_compute, x), known)


def _compute(x: Any) -> Any:
    """Not through `__array__`, which would drop a mask. A computed array may be a chunk that the graph keeps."""
    return x.compute().copy()


class DaskReader(Protocols):
    def claims(self, cls: type) -> bool:
        return hasattr(cls, "__array__") and hasattr(cls, "__dask_graph__")

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        return read_lazy(x, name, how)


READER = DaskReader()
