"""Where a tensor's bytes are, and how a rectangle of them is read."""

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
from ._records import Record


class Bytes(Protocol):
    """A file, or what stands for one."""

    @property
    def path(self) -> str: ...

    def read(self, out: Tensor, offset: int, pitch: int) -> None:
        """Fill a host matrix with dense rows. The stored rows start `pitch` bytes apart."""


@dataclass(eq=False)
class File(Record):
    """A file as it was when its header was read. It is open only while it is being read."""

    path: str
    size: int
    modified: int  # in nanoseconds

    @classmethod
    def of(cls, opened: BinaryIO, path: os.PathLike[str]) -> "File":
        status = os.fstat(opened.fileno())
        return cls(os.path.abspath(path), status.st_size, status.st_mtime_ns)

    def check(self, descriptor: int | None = None) -> None:
        """Raise if the file is no longer the one that was opened."""
        with self._as_changed():
            status = os.stat(self.path if descriptor is None else descriptor)
            if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
                raise EOFError

    def read(self, out: Tensor, offset: int, pitch: int) -> None:
        with self._as_changed(), open(self.path, "rb", buffering=0) as file:
            self.check(file.fileno())
            backend_of(out, None).read_file(out, file.fileno(), offset, pitch)
            self.check(file.fileno())

    @contextmanager
    def _as_changed(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, FileNotFoundError) as error:
            fate = "has changed" if isinstance(error, EOFError) else "is gone"
            raise ValueError(f"{self.path} {fate} since its checkpoint was opened; open it again") from None
        except OSError as error:
            error.filename = self.path
            raise


@dataclass(eq=False)
class Stored(Record):
    """A row-major tensor in a file. Its rows are all its axes but the last, taken together."""

    file: Bytes
    offset: int
    dtype: DType
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshaped(self, *shape: int) -> "Stored":
        return Stored(self.file, self.offset, self.dtype, shape)

    def reinterpreted(self, name: str) -> "Stored":
        """Return the same bytes as another dtype, with the last extent scaled to match."""
        dtype, (*rows, columns) = as_dtype(name), self.shape or (1,)
        return Stored(self.file, self.offset, dtype, (*rows, columns * self.dtype.itemsize // dtype.itemsize))

    def read_into(self, out: Tensor, rows: range, columns: range) -> None:
        pitch = self.shape[-1] * self.dtype.itemsize
        self.file.read(out, self.offset + rows.start * pitch + columns.start * self.dtype.itemsize, pitch)

    def read(self, rows: range, columns: range) -> Tensor:
        out = empty((len(rows), len(columns)), self.dtype)
        self.read_into(out, rows, columns)
        return out

    def read_all(self) -> Tensor:
        """Return the elements of a small tensor, as a vector."""
        if not self.size:
            return empty(0, self.dtype)
        return self.reshaped(self.size).read(range(1), range(self.size))[0]


def covering(elements: range, size: int) -> range:
    """Return the numbers of the groups of `size` that hold these consecutive elements."""
    return range(elements.start // size, -(-elements.stop // size))
