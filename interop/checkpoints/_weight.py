"""A weight of a checkpoint: a lazy array."""

import math
import operator
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, final

import numpy

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._exchange.lazy import LazyArray
from .._ops.convert import convert
from .._plan.backend import Backend
from ._matrix import Matrix, Plain, Writer

_STREAM_FROM_BYTES = 24 << 20  # as for any other result


class _Axis(NamedTuple):
    indices: range | int  # an integer drops the axis
    is_stored: bool = True  # and was not added by indexing with None


@final
class Weight(LazyArray):
    """One weight of a `Checkpoint`, still in its file.

    Every function of the library reads it, and so does `numpy.asarray`. `interop.to` and `interop.convert` decode
    straight into their result, and round once to its dtype. Basic indexing is lazy too, so that only the slice is read.

        mine = interop.to(model["lm_head.weight"][:1024], "torch", dtype="bfloat16")
    """

    def __init__(self, matrix: Matrix, dtype: DType, format: str, axes: tuple[tuple[Any, bool], ...]) -> None:
        self._matrix, self._dtype, self._format = matrix, dtype, format
        self._axes = tuple(_Axis(*axis) for axis in axes)
        self._shape = tuple(len(axis.indices) for axis in self._axes if isinstance(axis.indices, range))
        self._exact_dtype = matrix.exact_dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the unquantised weight."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def dtype(self) -> DType:
        """As stored, or for a quantised weight the config's float type, or float32 if that names none."""
        return self._dtype

    @property
    def format(self) -> str:
        """How it is stored, in words for people."""
        return self._format

    def __repr__(self) -> str:
        return f"<Weight of shape {self.shape} and dtype {self.dtype}, stored as {self.format}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Weight, (self._matrix, self._dtype, self._format, tuple(map(tuple, self._axes)))

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a Weight of rank 0 has no len()")
        return self._shape[0]

    def __iter__(self) -> Iterator["Weight"]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> numpy.ndarray[Any, Any]:
        """Read it into a new NumPy array."""
        if copy is False:
            raise BufferError("a Weight cannot be shared without a copy, because it is yet to be read from its file")
        is_float = dtype is not None and numpy.dtype(dtype).kind in "fV"  # NumPy's own casts to integers truncate
        return numpy.asarray(convert(self, dtype if is_float else None, to="numpy"), dtype)

    def __getitem__(self, key: Any) -> "Weight":
        remaining = iter(_spelled_out(key if isinstance(key, tuple) else (key,), self.ndim))
        axes = []
        for axis in self._axes:
            if isinstance(axis.indices, int):
                axes.append(axis)
                continue
            while (item := next(remaining)) is None:
                axes.append(_Axis(range(1), is_stored=False))
            if not isinstance(item, slice) and not -len(axis.indices) <= item < len(axis.indices):
                raise IndexError(f"index {item} is out of range for an axis of extent {len(axis.indices)}")
            if axis.is_stored or isinstance(item, slice):
                axes.append(axis._replace(indices=axis.indices[item]))
        axes += [_Axis(range(1), is_stored=False) for _ in remaining]
        return Weight(self._matrix, self._dtype, self._format, tuple(axes))

    def _identity(self) -> Hashable:
        return id(self._matrix.stored if isinstance(self._matrix, Plain) else self._matrix), self._axes

    def _write_into(self, out: Tensor, backend: Backend, is_new: bool) -> None:
        if not out.size:
            return
        box, as_stored = [], list[Any]()  # the second indexes `out` so that it has the axes of the box
        for indices, is_stored in self._axes:
            if not is_stored:
                as_stored.append(0)
            elif isinstance(indices, int):
                box.append(range(indices, indices + 1))
                as_stored.append(None)
            else:
                rising = slice(None, None, 1 if indices.step > 0 else -1)
                box.append(indices[rising] if len(indices) > 1 else range(indices[0], indices[0] + 1))
                as_stored.append(rising)
        writer = Writer(backend, is_new, may_stream=not is_new and out.nbytes >= _STREAM_FROM_BYTES)
        self._matrix.read_into(out.with_layout(None)[tuple(as_stored)], tuple(box), writer)


def whole_weight(matrix: Matrix, dtype: DType, format: str, *, is_scalar: bool = False) -> Weight:
    """Return the Weight of all of a Matrix. A Matrix has an axis even if it `is_scalar`."""
    return Weight(matrix, dtype, format, tuple((0 if is_scalar else range(extent), True) for extent in matrix.shape))


def _spelled_out(key: tuple[Any, ...], rank: int) -> list[Any]:
    """Return a basic index with one integer or slice for each axis, and no Ellipsis."""
    items = list(map(_basic, key))
    used = sum(item is not None and item is not ... for item in items)
    if used > rank or items.count(...) > 1:
        raise IndexError(f"the index {key!r} has too many entries for a Weight of rank {rank}")
    gap = items.index(...) if ... in items else len(items)
    return [*items[:gap], *[slice(None)] * (rank - used), *items[gap + 1 :]]


def _basic(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, bool | numpy.bool_) or getattr(item, "ndim", 0) > 0 or not hasattr(item, "__index__"):
        raise TypeError(
            f"a Weight takes integers, slices, ... and None as indices, got {type(item).__name__}; "
            "for anything else, read it first with interop.to"
        )
    return operator.index(item)
