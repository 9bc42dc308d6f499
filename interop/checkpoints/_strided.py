"""Reads a tensor that is stored with other strides than row-major ones, such as torch's channels-last weights."""

import math
from dataclasses import dataclass

from .._array.dtype import DType
from .._array.tensor import Tensor, empty
from .._exchange.reading import from_buffer
from .._ops.convert import convert
from ._picklable import Picklable
from ._stored_tensors import File, Stored, covering_groups

_PIECE_BYTES = 4 << 20  # the most that passes through a temporary at once


def stored_with_strides(
    file: File, offset: int, dtype: DType, shape: tuple[int, ...], steps: tuple[int, ...]
) -> Stored:
    """Return a tensor whose neighbours on each axis are `steps` elements apart in the file, as a row-major one."""
    return Stored(Strided(file, offset, dtype, shape, tuple(step * dtype.itemsize for step in steps)), 0, dtype, shape)


@dataclass(eq=False)
class Strided(Picklable):
    """A ByteSource that holds just the elements of one strided tensor, in row-major order."""

    file: File
    offset: int  # of the first element in the file
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, and never negative

    @property
    def path(self) -> str:
        return self.file.path

    def read(self, out: Tensor, offset: int, pitch: int) -> None:
        """Fill `out` as `ByteSource.read` says, a bounded run of elements at a time."""
        (rows, columns), size = out.shape, out.dtype.itemsize
        rows_at_once, columns_at_once = max(1, _PIECE_BYTES // pitch), _PIECE_BYTES // size
        for row in range(0, rows, rows_at_once):
            for column in range(0, columns, columns_at_once):
                piece = out[row : row + rows_at_once, column : column + columns_at_once]
                start = offset + row * pitch + column * size
                stop = start + (piece.shape[0] - 1) * pitch + piece.shape[1] * size
                elements = covering_groups(range(start, stop), self.dtype.itemsize)
                run = empty(len(elements), self.dtype)
                self._read_run(run, elements.start, self.offset, axis=0)
                skipped = start % self.dtype.itemsize
                chosen = from_buffer(run.as_bytes(), out.dtype, piece.shape, strides=(pitch, size), offset=skipped)
                convert(chosen, out=piece)

    def _read_run(self, run: Tensor, first: int, offset: int, axis: int) -> None:
        """Fill a vector with elements from `first` on of the subarray at `offset`, which has the axes from `axis` on.

        The run is the end of one entry of `axis`, then whole entries, then the start of another.
        """
        inner = self.shape[axis + 1 :]
        entry_size, done = math.prod(inner), 0
        while done < run.size:
            entry, within = divmod(first + done, entry_size)
            place = offset + entry * self.strides[axis]
            if within or run.size - done < entry_size:
                count = min(entry_size - within, run.size - done)
                self._read_run(run[done : done + count], within, place, axis + 1)
            else:
                count = (run.size - done) // entry_size * entry_size
                self._read_box(run[done : done + count].reshape((-1, *inner)), place, self.strides[axis:])
            done += count

    def _read_box(self, out: Tensor, offset: int, strides: tuple[int, ...]) -> None:
        """Fill `out` from the elements that start at `offset` and have these strides.

        They are read as one stretch of the file if that is short, or else as one stretch for each index of the axis
        that is outermost in the file.
        """
        spans = [(extent - 1) * stride for extent, stride in zip(out.shape, strides, strict=True)]
        outer = max(range(out.ndim), key=lambda axis: strides[axis] if spans[axis] else -1)
        count, length, steps = 1, sum(spans) + self.dtype.itemsize, list(strides)
        if length > _PIECE_BYTES:
            count, length = out.shape[outer], length - spans[outer]
            steps[outer] = length
        if count * length > _PIECE_BYTES:
            half, before = count // 2, (slice(None),) * outer
            self._read_box(out[(*before, slice(half))], offset, strides)
            self._read_box(out[(*before, slice(half, None))], offset + half * strides[outer], strides)
            return
        stretches = empty((count, length), "uint8")
        self.file.read(stretches, offset, strides[outer])
        convert(from_buffer(stretches.as_bytes(), self.dtype, out.shape, strides=steps), out=out)
