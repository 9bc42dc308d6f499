"""The files that users name or pass, and writing arrays to them through a few MiB of memory."""

import math
import os
from contextlib import AbstractContextManager, nullcontext
from io import TextIOBase
from typing import Any, BinaryIO, TypeGuard

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._array.types import Array
from .._exchange.handover import to_numpy
from .._exchange.lazy import load
from .._exchange.lookup import reader_of
from .._exchange.reader import CopyNeeded, Reading
from .._exchange.reading import read_array
from .._exchange.views import view
from .._ops.convert import convert
from .._system.files import replacing

PathLike = str | bytes | os.PathLike[str]
Source = PathLike | bytearray | memoryview | BinaryIO

_PIECE_BYTES = 2 << 20
FOR_SAVING = Reading(downloads=True)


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
    return replacing(os.fsdecode(path)) if is_path(path) else nullcontext(binary_file(path, "write"))


def write_bytes(file: BinaryIO, rest: memoryview) -> None:
    while rest:  # an unbuffered file may take only a part
        written = file.write(rest)
        rest = rest[len(rest) if written is None else written :]


def read_piece(x: Array, dtype: DType) -> Tensor:
    """Return an array from any device on the host, in `dtype` and in native byte order."""
    if reader_of(x).is_lazy:
        return load(x, dtype)
    tensor = x if isinstance(x, Tensor) else read_array(x, "x", FOR_SAVING)
    if tensor.dtype.itemsize == 1 and tensor.dtype != "bool":  # NumPy lacks one of these
        tensor = view(to_numpy(tensor.reinterpret("uint8"))).reinterpret(tensor.dtype)
    else:
        tensor = view(to_numpy(tensor))
    return tensor if tensor.dtype is dtype else convert(tensor, dtype)


def write_elements(file: BinaryIO, x: Array, shape: tuple[int, ...], dtype: DType) -> None:
    """Write in row-major order, as `dtype`. `x` is a Tensor, or an array that is sliced like one."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes <= _PIECE_BYTES:
        piece = read_piece(x, dtype)
        is_ready = piece.is_row_major and dtype != "bool"  # a copy stores every true byte as 1, as other readers expect
        write_bytes(file, (piece if is_ready else convert(piece)).as_bytes())
    elif shape[0] == 1:
        write_elements(file, x[0] if hasattr(x, "shape") else read_array(x, "x", FOR_SAVING)[0], shape[1:], dtype)
    else:
        step = max(1, _PIECE_BYTES * shape[0] // nbytes)
        for start in range(0, shape[0], step):
            write_elements(file, x[start : start + step], (min(step, shape[0] - start), *shape[1:]), dtype)


class Deferred:
    """An array to be written later. One that can be read only through a copy is copied in pieces, if it has slices."""

    def __init__(self, x: Array, name: str) -> None:
        reader = reader_of(x)
        try:
            self.array: Array = reader.read(x, name, FOR_SAVING)
        except CopyNeeded as need:
            if hasattr(x, "num_chunks") and len(x):  # an Arrow column, which has no shape
                row = read_array(x[:1], name)
                self.array, self.dtype, self.shape = x, row.dtype, (len(x), *row.shape[1:])
                return
            self.array = x if reader.has_cheap_slices else read_array(need.resolve(), name)
        self.dtype, self.shape = as_dtype(self.array.dtype), tuple(self.array.shape)

    def write_to(self, file: BinaryIO) -> None:
        write_elements(file, self.array, self.shape, self.dtype)
