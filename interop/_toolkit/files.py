"""Writing arrays to files, through a few MiB of memory."""

import math
from typing import BinaryIO

from .._array.dtype import as_dtype
from .._array.tensor import Tensor
from .._array.types import Array
from .._exchange.handover import to_numpy
from .._exchange.lookup import reader_of
from .._exchange.reader import CopyNeeded, Reading
from .._exchange.reading import read_array
from .._exchange.views import view

_PIECE_BYTES = 2 << 20
FOR_SAVING = Reading(downloads=True)


def write_elements(file: BinaryIO, x: Array, shape: tuple[int, ...], itemsize: int) -> None:
    """Row-major and in native byte order, from any device. `x` is a Tensor, or an array that is sliced like one."""
    nbytes = math.prod(shape) * itemsize
    if nbytes <= _PIECE_BYTES:
        tensor = x if isinstance(x, Tensor) else read_array(x, "x", FOR_SAVING)
        is_bool = tensor.dtype == "bool"  # a copy stores every true byte as 1, which other readers rely on
        piece = view(to_numpy(tensor.reinterpret("uint8") if itemsize == 1 and not is_bool else tensor))
        rest = view(to_numpy(piece, copy=is_bool or not piece.is_row_major)).as_bytes()
        while rest:  # an unbuffered file may take only a part
            written = file.write(rest)
            rest = rest[len(rest) if written is None else written :]
    elif shape[0] == 1:
        write_elements(file, x[0] if hasattr(x, "shape") else read_array(x, "x", FOR_SAVING)[0], shape[1:], itemsize)
    else:
        step = max(1, _PIECE_BYTES * shape[0] // nbytes)
        for start in range(0, shape[0], step):
            write_elements(file, x[start : start + step], (min(step, shape[0] - start), *shape[1:]), itemsize)


class Deferred:
    """An array to be written later. One that can be read only through a copy is copied in pieces, if it has slices."""

    def __init__(self, x: Array, name: str) -> None:
        reader = reader_of(x)
        try:
            self._x: Array = reader.read(x, name, FOR_SAVING)
        except CopyNeeded as need:
            if hasattr(x, "num_chunks") and len(x):  # an Arrow column, which has no shape
                row = read_array(x[:1], name)
                self._x, self.dtype, self.shape = x, row.dtype, (len(x), *row.shape[1:])
                return
            self._x = x if reader.has_cheap_slices else read_array(need.resolve(), name)
        self.dtype, self.shape = as_dtype(self._x.dtype), tuple(self._x.shape)

    def write_to(self, file: BinaryIO) -> None:
        write_elements(file, self._x, self.shape, self.dtype.itemsize)
