"""`Weight`, one weight of a checkpoint, which is read from its file only when it is used."""

import math
import operator
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, final

import numpy

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._exchange.lazy import LazyArray
from .._ops.convert import convert
from .._plan.work import Backend
from ._matrix import Destination, Matrix, Plain

_STREAM_FROM_BYTES = 24 << 20  # an `out` this large is written with streaming stores, as any other result is


class _Axis(NamedTuple):
    """What indexing has selected on one axis of a Weight's Matrix, or an axis that it has added."""

    indices: range | int  # an integer drops the axis from the Weight's shape
    is_stored: bool = True  # False for an axis that was added by indexing with None


@final
class Weight(LazyArray):
    """One weight of a `Checkpoint`: a lazy array, whose elements are still in their file.

    Pass it to any function of the library, or to `numpy.asarray`, to read it. `interop.to` and `interop.convert` decode
    it straight into their result, and round once to the result's dtype. Indexing with integers, slices, `...` and None
    gives another Weight, so that only that slice is read. You get a Weight from a Checkpoint, and do not make one.

    Example:
        >>> from interop import checkpoints
        >>> checkpoints.save("sliced", {"head.weight": np.arange(6, dtype=np.float32).reshape(3, 2)})
        >>> weight = checkpoints.open("sliced")["head.weight"]
        >>> weight
        <Weight of shape (3, 2) and dtype float32, stored as float32>
        >>> interop.to(weight[1:], "numpy", dtype="float16").tolist()
        [[2.0, 3.0], [4.0, 5.0]]
    """

    def __init__(self, matrix: Matrix, dtype: DType, format: str, axes: tuple[tuple[Any, bool], ...]) -> None:
        self._matrix, self._dtype, self._format = matrix, dtype, format
        self._axes = tuple(_Axis(*axis) for axis in axes)
        self._shape = tuple(len(axis.indices) for axis in self._axes if isinstance(axis.indices, range))
        self._exact_dtype = matrix.exact_dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values. For a quantised weight, it is the shape in the unquantised model."""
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
        """The stored dtype. For a quantised weight, it is the config's float type, or float32 if that names none."""
        return self._dtype

    @property
    def format(self) -> str:
        """A description of how the weight is stored, for people to read, such as "AWQ int4, groups of 128"."""
        return self._format

    @property
    def _is_quantized(self) -> bool:
        return not isinstance(self._matrix, Plain)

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
        """Return the Weight of a slice, and read nothing. `key` may hold integers, slices, `...` and None."""
        remaining = iter(_expand_index(key if isinstance(key, tuple) else (key,), self.ndim))
        axes = []
        for axis in self._axes:
            if isinstance(axis.indices, int):  # an earlier index has dropped it
                axes.append(axis)
                continue
            item = next(remaining)
            while item is None:
                axes.append(_Axis(range(1), is_stored=False))
                item = next(remaining)
            if not isinstance(item, slice) and not -len(axis.indices) <= item < len(axis.indices):
                raise IndexError(f"index {item} is out of range for an axis of extent {len(axis.indices)}")
            if axis.is_stored or isinstance(item, slice):  # an integer on an added axis leaves nothing to remember
                axes.append(axis._replace(indices=axis.indices[item]))
        axes += [_Axis(range(1), is_stored=False) for _ in remaining]  # only Nones can be left
        return Weight(self._matrix, self._dtype, self._format, tuple(axes))

    def _identity(self) -> Hashable:
        return id(self._matrix.stored if isinstance(self._matrix, Plain) else self._matrix), self._axes

    def _write_into(self, out: Tensor, backend: Backend, is_new: bool) -> None:
        if not out.size:
            return
        # The Matrix reads a box with all its own axes, in rising order. `out_index` makes a view of `out` that matches:
        # it drops the added axes, restores the dropped ones, and flips those that were sliced backwards.
        box = []
        out_index: list[Any] = []
        for indices, is_stored in self._axes:
            if not is_stored:
                out_index.append(0)
            elif isinstance(indices, int):
                box.append(range(indices, indices + 1))
                out_index.append(None)
            else:
                rising = slice(None, None, 1 if indices.step > 0 else -1)
                box.append(indices[rising] if len(indices) > 1 else range(indices[0], indices[0] + 1))
                out_index.append(rising)
        destination = Destination(backend, is_new, may_stream=not is_new and out.nbytes >= _STREAM_FROM_BYTES)
        self._matrix.read_into(out.with_layout(None)[tuple(out_index)], tuple(box), destination)


def whole_weight(matrix: Matrix, dtype: DType, format: str, *, is_scalar: bool = False) -> Weight:
    """Return the Weight of all of a Matrix. With `is_scalar`, the Matrix has one element and the Weight has no axes."""
    return Weight(matrix, dtype, format, tuple((0 if is_scalar else range(extent), True) for extent in matrix.shape))


def _expand_index(key: tuple[Any, ...], rank: int) -> list[Any]:
    """Return an index with one integer or slice for each of `rank` axes, any Nones kept, and no Ellipsis."""
    items = list(map(_check_basic_index, key))
    used = sum(item is not None and item is not ... for item in items)
    if used > rank or items.count(...) > 1:
        raise IndexError(f"the index {key!r} has too many entries for a Weight of rank {rank}")
    gap = items.index(...) if ... in items else len(items)
    return [*items[:gap], *[slice(None)] * (rank - used), *items[gap + 1 :]]


def _check_basic_index(item: Any) -> Any:
    """Return one entry of an index as an int, a slice, `...` or None, or raise TypeError for any other kind."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, bool | numpy.bool_) or getattr(item, "ndim", 0) > 0 or not hasattr(item, "__index__"):
        raise TypeError(
            f"a Weight takes integers, slices, ... and None as indices, got {type(item).__name__}; "
            "for anything else, read it first with interop.to"
        )
    return operator.index(item)
