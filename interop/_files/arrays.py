"""Helps to open the files that users name or pass, and writes arrays to them through a few MiB of memory."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from io import TextIOBase
from typing import Any, BinaryIO, TypeGuard

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._array.types import Array
from .._exchange.handover import to_numpy
from .._exchange.interface import CopyNeeded, Reading
from .._exchange.reading import read_array, reader_of
from .._exchange.views import view
from .._ops.convert import convert
from .saving import replace_atomically

PathLike = str | bytes | os.PathLike[str]
Source = PathLike | bytearray | memoryview | BinaryIO

_PIECE_BYTES = 2 << 20  # a larger array is converted and written in pieces
FOR_SAVING = Reading(downloads=True)  # how an array that is to be saved is read
_UNLESS_IN_A_FILE = Reading(downloads=True, defers=True)


def is_path(source: object) -> TypeGuard[PathLike]:
    """Say whether `source` names a file. Bytes are a file's contents if they hold a NUL or a line break."""
    if isinstance(source, bytes):
        return b"\0" not in source and b"\n" not in source
    return isinstance(source, str | os.PathLike)


def binary_file(file: Any, method: str) -> Any:
    """Return `file`, if it is a binary file object with this method."""
    if not hasattr(file, method) or isinstance(file, TextIOBase):
        raise TypeError(f"path must be a path, or a file opened in binary mode, got {type(file).__name__}")
    return file


def writing(path: PathLike | BinaryIO) -> AbstractContextManager[BinaryIO]:
    """Return the file to write in a `with` block: the caller's own, or one that replaces `path` at the end."""
    return replace_atomically(os.fsdecode(path)) if is_path(path) else nullcontext(binary_file(path, "write"))


def write_bytes(file: BinaryIO, contents: memoryview) -> None:
    """Write all of `contents` to `file`."""
    rest = contents
    while rest:  # an unbuffered file may take only a part
        written = file.write(rest)
        if written is None:  # a file-like object that reports no count has taken it all
            return
        rest = rest[written:]


def read_piece(x: Array, dtype: DType) -> Tensor:
    """Return an array from any device as a host Tensor, in `dtype` and in native byte order."""
    tensor = x if isinstance(x, Tensor) else read_array(x, "x", _UNLESS_IN_A_FILE)
    if tensor is None:
        read: Tensor = convert(x, dtype)
        return read
    # Narrow types go by their bits, since NumPy lacks some of them and takes long to import others.
    if tensor.dtype.itemsize <= 2 and tensor.dtype != "bool":
        tensor = view(to_numpy(tensor.reinterpret(f"uint{8 * tensor.dtype.itemsize}"))).reinterpret(tensor.dtype)
    else:
        tensor = view(to_numpy(tensor))
    return tensor if tensor.dtype is dtype else convert(tensor, dtype)


def pieces_of(x: Array, shape: tuple[int, ...], itemsize: int) -> Iterator[Array]:
    """Yield slices of `x`, which has this `shape`, that are small enough to copy and cover it in row-major order.

    `x` is a Tensor, or an array that is sliced like one. A large one is cut along its first axis, and then along the
    next if a single row is still too large.
    """
    nbytes = math.prod(shape) * itemsize
    if nbytes <= _PIECE_BYTES:
        yield x
    elif shape[0] == 1:
        whole = x if hasattr(x, "shape") else read_array(x, "x", FOR_SAVING)  # An Arrow column's row is not an array.
        yield from pieces_of(whole[0], shape[1:], itemsize)
    else:
        step = max(1, _PIECE_BYTES * shape[0] // nbytes)
        for start in range(0, shape[0], step):
            yield from pieces_of(x[start : start + step], (min(step, shape[0] - start), *shape[1:]), itemsize)


def write_elements(file: BinaryIO, x: Array, shape: tuple[int, ...], dtype: DType) -> None:
    """Write the elements of `x`, which has this `shape`, in row-major order and as `dtype`."""
    for part in pieces_of(x, shape, dtype.itemsize):
        piece = read_piece(part, dtype)
        is_ready = piece.is_row_major and dtype != "bool"  # a copy stores every true byte as 1, as other readers expect
        write_bytes(file, (piece if is_ready else convert(piece)).as_bytes())


class NamedArray:
    """An entry of a mapping that is to be saved, whose `dtype` and `shape` are needed for a header before its elements.

    It does not hold the array, since a mapping such as an NpzFile reads each one when it is asked for, and holding them
    all would take the whole model's memory. It pickles with its own array alone.
    """

    def __init__(self, mapping: Mapping[str, Array], name: str, argument: str) -> None:
        self._mapping, self.name, self._argument = mapping, name, argument
        _, self.dtype, self.shape = self._read()

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedArray, ({self.name: self._mapping[self.name]}, self.name, self._argument)

    def fetch(self) -> Array:
        """Return the array, as a view if there can be one, and otherwise in a form that `pieces_of` can slice."""
        array, dtype, shape = self._read()
        if (dtype, shape) != (self.dtype, self.shape):
            raise ValueError(f"{self._argument}[{self.name!r}] has changed its dtype or shape while it was being saved")
        return array

    def _read(self) -> tuple[Array, DType, tuple[int, ...]]:
        x, label = self._mapping[self.name], f"{self._argument}[{self.name!r}]"
        reader = reader_of(x)
        try:
            x = reader.read(x, label, FOR_SAVING)
        except CopyNeeded as need:
            if hasattr(x, "num_chunks") and len(x):  # an Arrow column, which has no shape
                row = read_array(x[:1], label)
                return x, row.dtype, (len(x), *row.shape[1:])
            if not reader.has_cheap_slices:
                x = read_array(need.resolve(), label)
        return x, as_dtype(x.dtype), tuple(x.shape)
