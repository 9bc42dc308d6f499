"""A file as it was when its header was read, from which more is read only for as long as it stays the same."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, Self

from .._array.tensor import Tensor
from .._cpu.files import read_rows


@dataclass(eq=False)
class FileVersion:
    """One version of a file. It is open only during a read, and is never mapped, so a change cannot crash a reader."""

    path: str
    size: int
    # When its contents and its inode last changed, in nanoseconds. A program can set the first, as tar does, but not
    # the second.
    times: tuple[int, int]
    device: int
    inode: int

    @classmethod
    def of(cls, opened: BinaryIO, path: str | os.PathLike[str]) -> Self:
        """Return the present version of an open file."""
        status = os.fstat(opened.fileno())
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(os.path.abspath(path), status.st_size, times, status.st_dev, status.st_ino)

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """Yield the open file, and raise ValueError if it is gone, or changes before or during the `with` block."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                self._compare(file)
                yield file
                self._compare(file)
        except (EOFError, FileNotFoundError) as error:
            state = "has changed" if isinstance(error, EOFError) else "is gone"
            raise ValueError(f"{self.path} {state} since its header was read; open it again") from None
        except OSError as error:
            error.filename = self.path
            raise

    def check(self) -> None:
        """Raise ValueError if the file has changed or is gone."""
        with self.opened():
            pass

    def read(self, out: Tensor, offset: int, pitch: int) -> None:
        """Fill the dense rows of the host matrix `out` from stored rows that start at `offset`, `pitch` bytes apart."""
        with self.opened() as file:
            read_rows(out, file.fileno(), offset, pitch)

    def _compare(self, file: BinaryIO) -> None:
        """Raise EOFError, as a read past the end does, if an open file is another version."""
        now = os.fstat(file.fileno())
        # Another machine's mount of the same file may number its inodes in its own way.
        is_replaced = now.st_dev == self.device and now.st_ino != self.inode
        if is_replaced or now.st_size != self.size or (now.st_mtime_ns, now.st_ctime_ns) != self.times:
            raise EOFError
