"""`Matrix`, which reads any slice of a stored weight into any array, in pieces of bounded size.

Each subclass stands for one way of storing values, and knows only how to `write` an aligned rectangle of them. The base
class deals with slices, strides, casts and devices: it cuts a slice into such rectangles, and passes through a
temporary whatever the subclass cannot write directly.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor, empty
from .._exchange.devices import backend_of
from .._exchange.reading import from_buffer
from .._plan.route import FLOAT32
from .._plan.work import Backend, casting, run_into
from ._picklable import Picklable
from ._stored_tensors import Stored

Box = tuple[range, ...]  # a slice of a Matrix: the chosen indices on each of its axes, in rising order
KERNEL_FLOATS = tuple(map(as_dtype, ("float16", "bfloat16", "float32")))  # one kernel makes each from float32

_STAGED_BYTES = 4 << 20  # the most that passes through a temporary at once, so that the last-level cache holds it
_SKIPPED_ELEMENTS = 32 * 1024  # reading this many unwanted elements takes about as long as one more piece does
_MIN_COLUMNS_TO_CUT = 512  # a narrower piece is cut between rows, even if it is stored by columns
_CUT_MULTIPLE = 64  # where it can be, a piece is cut at a multiple of this many rows or columns


class Destination(NamedTuple):
    """What a Matrix needs to know about the array that it writes to."""

    backend: Backend  # of the array's device
    is_new: bool = True  # whether the array has just been allocated
    may_stream: bool = False  # whether to use streaming stores, because the array is too large to be worth caching


class Matrix(Picklable):
    """The values of a stored tensor of rank 1 or more, seen as a matrix whose rows are all its axes but the last."""

    shape: tuple[int, ...]
    piece_elements = 8 << 20  # the most elements that `write` is given at once
    is_stored_by_columns = False  # whether a column's values are together in the file, so that cuts should keep them so

    @property
    def exact_dtype(self) -> DType:
        """The dtype that holds the values as they are read or decoded, before any rounding."""
        return FLOAT32

    @property
    def alignment(self) -> tuple[int, int]:
        """The multiples of rows and of columns at which a rectangle may start."""
        return 1, 1

    def check_readable(self) -> None:
        """Raise now the error that reading would raise later, if one can be foreseen."""

    def can_write(self, out: Tensor, destination: Destination) -> bool:
        """Return whether `write` can fill `out` directly. It can always fill a new host matrix of `exact_dtype`."""
        return destination.backend.is_synchronous and out.dtype is self.exact_dtype and has_dense_rows(out)

    def write(self, out: Tensor, rows: range, columns: range, destination: Destination) -> None:
        """Write a rectangle of values to the matrix `out`. The rectangle is aligned, and is not empty."""
        raise NotImplementedError

    def read(self, rows: range, columns: range) -> Tensor:
        """Return any rectangle as a new float32 matrix. This Matrix must be of rank 2."""
        out = empty((len(rows), len(columns)), FLOAT32)
        self.read_into(out, (rows, columns), Destination(backend_of(out, None)))
        return out

    def read_into(self, out: Tensor, box: Box, destination: Destination) -> None:
        """Write the values in `box`, which is not empty, to `out`, which has the box's shape.

        `write` can only produce the whole aligned rectangle around the box. So the box is halved until that rectangle
        is small and has few unwanted rows. Each piece then goes directly to `out` if it can, or else through a
        temporary.
        """
        spanned = self._rows_spanned(box)
        rows = _aligned(spanned, self.alignment[0], math.prod(self.shape[:-1]))
        columns = _aligned(range(box[-1][0], box[-1][-1] + 1), self.alignment[1], self.shape[-1])
        elements = len(rows) * len(columns)

        direct = None  # `out` as a matrix, if the rectangle is exactly the box and `write` can fill it
        if elements == out.size:
            with suppress(ValueError):  # the rows of `out` may not be evenly spaced
                direct = out.reshape((len(rows), len(columns)))
        if direct is not None and not self.can_write(direct, destination):
            direct = None

        wanted_rows = out.size // len(box[-1])
        skipped_elements = (len(spanned) - wanted_rows) * len(columns)
        limit = self.piece_elements
        if direct is None:
            limit = min(limit, _STAGED_BYTES // self.exact_dtype.itemsize)

        if out.size > 1 and skipped_elements > _SKIPPED_ELEMENTS + out.size // 8:
            self._read_halves(out, box, destination, _first_long_axis(box))
        elif out.size > 1 and elements > limit:
            by_columns = self.is_stored_by_columns and len(box[-1]) >= _MIN_COLUMNS_TO_CUT
            self._read_halves(out, box, destination, len(box) - 1 if by_columns else _first_long_axis(box))
        elif direct is not None:
            self.write(direct, rows, columns, destination)
        else:
            self._read_staged(out, box, rows, columns, destination)

    def _rows_spanned(self, box: Box) -> range:
        """Return the rows from the box's first to its last, with any between them that it skips."""
        first = last = 0
        for indices, extent in zip(box[:-1], self.shape, strict=False):
            first, last = first * extent + indices[0], last * extent + indices[-1]
        return range(first, last + 1)

    def _read_halves(self, out: Tensor, box: Box, destination: Destination, axis: int) -> None:
        """Cut a box in two along `axis`, and read each half."""
        middle = len(box[axis]) // 2
        if axis >= len(box) - 2 and box[axis].step == 1:  # cut where a rectangle may start
            alignment = self.alignment[1] if axis == len(box) - 1 else self.alignment[0]
            excess = box[axis][middle] % math.lcm(_CUT_MULTIPLE, alignment)
            if excess < middle:
                middle -= excess
        for half in (slice(middle), slice(middle, None)):
            part = (*box[:axis], box[axis][half], *box[axis + 1 :])
            self.read_into(out[(*[slice(None)] * axis, half)], part, destination)

    def _read_staged(self, out: Tensor, box: Box, rows: range, columns: range, destination: Destination) -> None:
        """Write the rectangle around a box to a temporary, and copy the box from there."""
        staged = empty((len(rows), len(columns)), out.dtype)
        on_host = Destination(backend_of(staged, None))
        if not self.can_write(staged, on_host):
            staged = empty(staged.shape, self.exact_dtype)
        self.write(staged, rows, columns, on_host)

        # View the box inside the temporary. `strides` are the bytes between neighbours on each of this Matrix's axes,
        # and `steps` those between neighbours in the box.
        itemsize = staged.dtype.itemsize
        pitch = staged.nbytes // len(rows)
        strides = [pitch * math.prod(self.shape[axis + 1 : -1]) for axis in range(len(box) - 1)] + [itemsize]
        steps = [stride * indices.step if len(indices) > 1 else 0 for stride, indices in zip(strides, box, strict=True)]
        offset = (self._rows_spanned(box).start - rows.start) * pitch + (box[-1].start - columns.start) * itemsize
        chosen = from_buffer(staged.as_bytes(), staged.dtype, out.shape, strides=steps, offset=offset)
        program = casting(chosen.dtype, out.dtype, saturate=False)
        run_into(destination.backend, program, out, (chosen,), None, destination.is_new)


def has_dense_rows(matrix: Tensor) -> bool:
    """Return whether the elements of each row are adjacent in memory."""
    return matrix.shape[1] == 1 or matrix.strides[1] == matrix.dtype.itemsize


def _aligned(indices: range, multiple: int, extent: int) -> range:
    """Widen a range so that it starts at a multiple of `multiple`, and ends at one or at `extent`."""
    return range(indices.start - indices.start % multiple, min(indices.stop + -indices.stop % multiple, extent))


def _first_long_axis(box: Box) -> int:
    """Return the first axis on which the box has more than one index."""
    return next(axis for axis, indices in enumerate(box) if len(indices) > 1)


@dataclass(eq=False)
class Plain(Matrix):
    """A tensor that is not quantised: its stored elements are its values."""

    stored: Stored
    piece_elements = 64 << 20  # it needs no temporary, so this only keeps Ctrl-C working

    def __post_init__(self) -> None:
        if not self.stored.shape:  # a Matrix has at least one axis
            self.stored = self.stored.reshaped(1)
        self.shape = self.stored.shape

    @property
    def exact_dtype(self) -> DType:
        return self.stored.dtype

    def write(self, out: Tensor, rows: range, columns: range, destination: Destination) -> None:
        self.stored.read_into(out, rows, columns)


@dataclass(eq=False)
class Transposed(Matrix):
    """Another Matrix, with its last two axes swapped."""

    inner: Matrix

    def __post_init__(self) -> None:
        self.shape = (*self.inner.shape[:-2], self.inner.shape[-1], self.inner.shape[-2])

    def read_into(self, out: Tensor, box: Box, destination: Destination) -> None:
        order = (*range(out.ndim - 2), out.ndim - 1, out.ndim - 2)
        self.inner.read_into(out.transpose(order), tuple(box[axis] for axis in order), destination)


@dataclass(eq=False)
class Reshaped(Matrix):
    """A Matrix of rank 1, cut into rows."""

    flat: Matrix
    shape: tuple[int, ...]

    @property
    def alignment(self) -> tuple[int, int]:
        return 1, self.shape[-1]

    def check_readable(self) -> None:
        self.flat.check_readable()

    def can_write(self, out: Tensor, destination: Destination) -> bool:
        return out.is_row_major

    def write(self, out: Tensor, rows: range, columns: range, destination: Destination) -> None:
        elements = range(rows.start * self.shape[-1], rows.stop * self.shape[-1])
        self.flat.read_into(out.reshape(-1), (elements,), destination)
