"""Tensors as they are stored in files: where their bytes are, and how a rectangle of their elements is read."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from .._array.allocation import empty
from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._exchange.devices import backend_of
from ._picklable import Picklable


class ByteSource(Protocol):
    """Where a stored tensor's bytes come from: a File, or a tensor that torch has mapped."""

    @property
    def path(self) -> str: ...

    def read(self, out: Tensor, offset: int, pitch: int) -> None:
        """Fill the dense rows of the host matrix `out` from stored rows that start at `offset`, `pitch` bytes apart."""


@dataclass(eq=False)
class File(Picklable):
    """A file, with the size and the time that it had when its header was read. It is open only during a read."""

    path: str
    size: int
    modified: int  # the time of its last modification, in nanoseconds

    @classmethod
    def of(cls, opened: BinaryIO, path: os.PathLike[str]) -> "File":
        """Return the File that describes an open file as it is now."""
        status = os.fstat(opened.fileno())
        return cls(os.path.abspath(path), status.st_size, status.st_mtime_ns)

    def check(self, descriptor: int | None = None) -> None:
        """Raise ValueError if the file has changed or is gone. With a `descriptor`, check that and not the path."""
        with self._explaining_errors():
            status = os.stat(self.path if descriptor is None else descriptor)
            if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
                raise EOFError

    def read(self, out: Tensor, offset: int, pitch: int) -> None:
        """Fill `out` as `ByteSource.read` says, and raise ValueError if the file changes before or during the read."""
        with self._explaining_errors(), open(self.path, "rb", buffering=0) as file:
            self.check(file.fileno())
            backend_of(out, None).read_file(out, file.fileno(), offset, pitch)
            self.check(file.fileno())

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn the errors for a changed or missing file into a ValueError, and add the path to any other OSError."""
        try:
            yield
        except (EOFError, FileNotFoundError) as error:
            state = "has changed" if isinstance(error, EOFError) else "is gone"
            raise ValueError(f"{self.path} {state} since its checkpoint was opened; open it again") from None
        except OSError as error:
            error.filename = self.path
            raise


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
