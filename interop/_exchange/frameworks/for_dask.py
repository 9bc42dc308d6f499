"""Dask collections, which have no memory until they are computed."""

from functools import partial
from typing import Any

import numpy

from ..._array.tensor import Tensor
from ..framework import CopyNeeded, Reading
from ..lookup import framework_of
from .for_tensor import Protocols


def read_lazy(x: Any, name: str, how: Reading) -> Tensor:
    if how.ignores_values:
        computed = _compute(x)
        return framework_of(computed).read(computed, name, how)
    dtype = getattr(x, "dtype", None)
    raise CopyNeeded(
        name, "it is yet to be computed", partial(_compute, x), dtype if isinstance(dtype, numpy.dtype) else None
    )


def _compute(x: Any) -> Any:
    """Not through `__array__`, which would drop a mask. A computed array may be a chunk that the graph keeps."""
    return x.compute().copy()


class Dask(Protocols):
    def claims(self, cls: type) -> bool:
        return hasattr(cls, "__array__") and hasattr(cls, "__dask_graph__")

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        return read_lazy(x, name, how)


FRAMEWORK = Dask("a Tensor")
