"""Reads any slice of a stored weight into any array, in pieces of bounded size.

A Matrix knows only how to write a rectangle of itself. All that concerns slices, strides, casts and devices is here.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .._array.allocation import empty
from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._exchange.buffers import from_buffer
from .._exchange.devices import backend_of
from .._plan.backend import Backend, run_into
from .._plan.program import casting
from .._plan.route import FLOAT32
from ._records import Record
from ._stored import Stored

Box = tuple[range, ...]  # the chosen indices on each axis, in rising order
KERNEL_FLOATS = tuple(map(as_dtype, ("float16", "bfloat16", "float32")))  # one kernel makes each from float32

_STAGED_BYTES = 4 << 20  # of values that pass through a temporary, which the last-level cache should hold
_SKIPPED_ELEMENTS = 32 * 1024  # could be read in the time that one more piece takes


class Writer(NamedTuple):
    """How the result is written."""

    backend: Backend  # of its device
    is_new: bool = True  # it has just been allocated
    may_stream: bool = False  # it is too large to be worth caching

    @property
    def is_on_host(self) -> bool:
        return self.backend.is_synchronous


class Matrix(Record):
    """Values in a file, of rank 1 or more. Its rows are all its axes but the last, taken together."""

    shape: tuple[int, ...]
    piece_elements = 8 << 20  # the most that `write` is given at once
    is_stored_by_columns = False

    @property
    def exact_dtype(self) -> DType:
        return FLOAT32

    @property
    def alignment(self) -> tuple[int, int]:
        """The multiples of rows and of columns at which a rectangle may start."""
        return 1, 1

    def check_readable(self) -> None:
        """Raise if reading it is known to fail."""

    def can_write(self, out: Tensor, writer: Writer) -> bool:
        """Say whether `write` takes this `out`. It always takes a new host matrix of the `exact_dtype`."""
        return writer.is_on_host and out.dtype is self.exact_dtype and has_dense_rows(out)

    def write(self, out: Tensor, rows: range, columns: range, writer: Writer) -> None:
        """Write an aligned rectangle, which is not empty."""
        raise NotImplementedError

    def read(self, rows: range, columns: range) -> Tensor:
        """Return any rectangle as a new float32 matrix. This Matrix must be of rank 2."""
        out = empty((len(rows), len(columns)), FLOAT32)
        self.read_into(out, (rows, columns), Writer(backend_of(out, None)))
        return out

    def read_into(self, out: Tensor, box: Box, writer: Writer) -> None:
        """Write the values in a box, which is not empty. It is halved until each piece is small and has few gaps."""
        spanned = self._rows_spanned(box)
        rows = _widened(spanned, self.alignment[0], math.prod(self.shape[:-1]))
        columns = _widened(range(box[-1][0], box[-1][-1] + 1), self.alignment[1], self.shape[-1])
        elements, direct = len(rows) * len(columns), None
        if elements == out.size:
            with suppress(ValueError):  # the rows of `out` may not be evenly spaced
                direct = out.reshape((len(rows), len(columns)))
        if direct is not None and not self.can_write(direct, writer):
            direct = None
        skipped = (len(spanned) - out.size // len(box[-1])) * len(columns)
        limit = self.piece_elements if direct is not None else _STAGED_BYTES // self.exact_dtype.itemsize
        if out.size > 1 and skipped > _SKIPPED_ELEMENTS + out.size // 8:
            self._read_halves(out, box, writer, _first_long_axis(box))
        elif out.size > 1 and elements > min(limit, self.piece_elements):
            by_columns = self.is_stored_by_columns and len(box[-1]) >= 512
            self._read_halves(out, box, writer, len(box) - 1 if by_columns else _first_long_axis(box))
        elif direct is not None:
            self.write(direct, rows, columns, writer)
        else:
            self._read_staged(out, box, rows, columns, writer)

    def _rows_spanned(self, box: Box) -> range:
        first = last = 0
        for indices, extent in zip(box[:-1], self.shape, strict=False):
            first, last = first * extent + indices[0], last * extent + indices[-1]
        return range(first, last + 1)

    def _read_halves(self, out: Tensor, box: Box, writer: Writer, axis: int) -> None:
        middle = len(box[axis]) // 2
        if axis >= len(box) - 2 and box[axis].step == 1:  # cut where a rectangle may start
            excess = box[axis][middle] % math.lcm(64, self.alignment[axis + 2 - len(box)])
            middle -= excess if excess < middle else 0
        for half in (slice(middle), slice(middle, None)):
            part = (*box[:axis], box[axis][half], *box[axis + 1 :])
            self.read_into(out[(*[slice(None)] * axis, half)], part, writer)

    def _read_staged(self, out: Tensor, box: Box, rows: range, columns: range, writer: Writer) -> None:
        """Write the rectangle around a box to a temporary, and copy the box from there."""
        staged = empty((len(rows), len(columns)), out.dtype)
        on_host = Writer(backend_of(staged, None))
        if not self.can_write(staged, on_host):
            staged = empty(staged.shape, self.exact_dtype)
        self.write(staged, rows, columns, on_host)
        itemsize, pitch = staged.dtype.itemsize, staged.nbytes // len(rows)
        strides = [pitch * math.prod(self.shape[axis + 1 : -1]) for axis in range(len(box) - 1)] + [itemsize]
        steps = [stride * indices.step if len(indices) > 1 else 0 for stride, indices in zip(strides, box, strict=True)]
        offset = (self._rows_spanned(box).start - rows.start) * pitch + (box[-1].start - columns.start) * itemsize
        chosen = from_buffer(staged.as_bytes(), staged.dtype, out.shape, strides=steps, offset=offset)
        program = casting(chosen.dtype, out.dtype, saturate=False)
        run_into(writer.backend, program, out, (chosen,), None, writer.is_new)


def has_dense_rows(matrix: Tensor) -> bool:
    return matrix.shape[1] == 1 or matrix.strides[1] == matrix.dtype.itemsize


def _widened(indices: range, multiple: int, extent: int) -> range:
    return range(indices.start - indices.start % multiple, min(indices.stop + -indices.stop % multiple, extent))


def _first_long_axis(box: Box) -> int:
    return next(axis for axis, indices in enumerate(box) if len(indices) > 1)


@dataclass(eq=False)
class Plain(Matrix):
    """A tensor that is stored as it is."""

    stored: Stored
    piece_elements = 64 << 20  # it needs no temporary, so this only keeps Ctrl-C working

    def __post_init__(self) -> None:
        self.stored = self.stored if self.stored.shape else self.stored.reshaped(1)
        self.shape = self.stored.shape

    @property
    def exact_dtype(self) -> DType:
        return self.stored.dtype

    def write(self, out: Tensor, rows: range, columns: range, writer: Writer) -> None:
        self.stored.read_into(out, rows, columns)


@dataclass(eq=False)
class Transposed(Matrix):
    """Another Matrix, with its last two axes swapped."""

    inner: Matrix

    def __post_init__(self) -> None:
        self.shape = (*self.inner.shape[:-2], self.inner.shape[-1], self.inner.shape[-2])

    def read_into(self, out: Tensor, box: Box, writer: Writer) -> None:
        order = (*range(out.ndim - 2), out.ndim - 1, out.ndim - 2)
        self.inner.read_into(out.transpose(order), tuple(box[axis] for axis in order), writer)


@dataclass(eq=False)
class Reshaped(Matrix):
    """A Matrix of rank 1, cut into rows."""

    flat: Matrix
    shape: tuple[int, ...]

    @property
    def alignment(self) -> tuple[int, int]:
        return 1, self.shape[-1]

    def can_write(self, out: Tensor, writer: Writer) -> bool:
        return out.is_row_major

    def write(self, out: Tensor, rows: range, columns: range, writer: Writer) -> None:
        elements = range(rows.start * self.shape[-1], rows.stop * self.shape[-1])
        self.flat.read_into(out.reshape(-1), (elements,), writer)
