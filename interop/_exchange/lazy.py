"""Arrays whose elements are still in a file. They are read straight into a result, in its dtype and on its device."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from .._array.dtype import DType
from .._array.tensor import Tensor, empty
from .._plan.work import Backend
from .devices import backend_of
from .interface import CopyNeeded, Reader, Reading


class LazyArray:
    """The base class of arrays whose elements are still in a file.

    `to` and `convert` have one write itself into their result. Every other function reads it whole, in its own dtype.
    """

    _exact_dtype: DType  # holds its values before they are rounded to `dtype`

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        """The element type that the array has when no other is asked for."""
        raise NotImplementedError

    def _identity(self) -> Hashable:
        """Return a key that is equal for arrays of the same stored elements."""
        raise NotImplementedError

    def _write_into(self, out: Tensor, backend: Backend, is_new: bool) -> None:
        """Round each value once, into `out`. `backend` is that of `out`, and takes sources on the host."""
        raise NotImplementedError


def load(x: LazyArray, dtype: DType) -> Tensor:
    """Read a lazy array into a new host Tensor."""
    result = empty(x.shape, dtype)
    x._write_into(result, backend_of(result, None), True)
    return result


class LazyReader(Reader):
    """Reads a LazyArray, which always takes a copy.

    Where the Reading `defers`, it gives None instead, and the caller goes on with the methods that follow `read`.
    """

    reason = "it is yet to be read from its file"

    def is_native(self, x: Any, name: str) -> bool:
        return True

    def read(self, x: Any, name: str, how: Reading) -> Any:
        if how.defers:
            return None
        if how.ignores_values:
            return empty(x.shape, x.dtype)
        dtype = x._exact_dtype if how.is_for_cast else x.dtype
        raise CopyNeeded(self.reason, partial(load, x, dtype), dtype)

    def outline(self, x: LazyArray) -> Tensor:
        """Return a host Tensor with the shape and the dtype of `x`, whose memory is one uninitialised element."""
        return empty((), x.dtype).broadcast_to(x.shape)

    def write_into(self, x: LazyArray, out: Tensor, backend: Backend, is_new: bool) -> None:
        """Read `x` straight into `out`, whose Backend is `backend`. `is_new` says that `out` is not the user's."""
        x._write_into(out, backend, is_new)

    def identity(self, x: LazyArray) -> Hashable:
        """Return a key that is equal for arrays of the same stored elements."""
        return x._identity()


READER = LazyReader(has_views=True, has_cheap_slices=True)
