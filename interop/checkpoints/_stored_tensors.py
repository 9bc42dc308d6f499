"""Tensors as they are stored in files: where their bytes are, and how a rectangle of their elements is read."""

import math
from dataclasses import dataclass
from typing import Protocol

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor, empty
from .._files.version import FileVersion
from ._picklable import Picklable


class ByteSource(Protocol):
    """Where a stored tensor's bytes come from: a File, or one tensor in a file that has other strides."""

    @property
    def path(self) -> str: ...

    def read(self, out: Tensor, offset: int, pitch: int) -> None:
        """Fill the dense rows of the host matrix `out` from stored rows that start at `offset`, `pitch` bytes apart."""


@dataclass(eq=False)
class File(FileVersion, Picklable):
    """One of a checkpoint's files."""


@dataclass(eq=False)
class Stored(Picklable):
    """A row-major tensor in a file. It is read as a matrix whose rows are all its axes but the last."""

    file: ByteSource
    offset: int  # of its first element, in bytes
    dtype: DType
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshaped(self, *shape: int) -> "Stored":
        """Return the same elements in another shape."""
        return Stored(self.file, self.offset, self.dtype, shape)

    def reinterpreted(self, name: str) -> "Stored":
        """Return the same bytes as another dtype, with the last extent scaled to match."""
        dtype, (*rows, columns) = as_dtype(name), self.shape or (1,)
        return Stored(self.file, self.offset, dtype, (*rows, columns * self.dtype.itemsize // dtype.itemsize))

    def read_into(self, out: Tensor, rows: range, columns: range) -> None:
        """Read a rectangle into `out`, which is a host matrix of the stored dtype, with dense rows."""
        pitch = self.shape[-1] * self.dtype.itemsize
        self.file.read(out, self.offset + rows.start * pitch + columns.start * self.dtype.itemsize, pitch)

    def read(self, rows: range, columns: range) -> Tensor:
        """Return a rectangle as a new host matrix of the stored dtype."""
        out = empty((len(rows), len(columns)), self.dtype)
        self.read_into(out, rows, columns)
        return out

    def read_all(self) -> Tensor:
        """Return the elements of a small tensor, as a vector."""
        if not self.size:
            return empty(0, self.dtype)
        return self.reshaped(self.size).read(range(1), range(self.size))[0]


def ceil_div(dividend: int, divisor: int) -> int:
    """Return the quotient, rounded up."""
    return -(-dividend // divisor)


def covering_groups(elements: range, size: int) -> range:
    """Return the indices of the groups that hold these consecutive elements, where each group has `size` elements."""
    return range(elements.start // size, ceil_div(elements.stop, size))
