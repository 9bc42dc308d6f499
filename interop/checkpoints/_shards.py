"""Writes one shard of a saved checkpoint, a few rows at a time. The arguments pickle, so any worker can do it."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._files.arrays import NamedArray, read_piece, write_elements
from .._files.safetensors_header import Entry, write_header
from .._files.saving import sync
from .._ops.cast_report import cast_report
from .._plan.route import FLOAT32
from ._casting import check_stays_finite, checked_pieces, exact_dtype_of, may_overflow
from ._layer import SCALE_FLOATS
from ._schemes import SCHEMES, Parts, global_scale_for

_PIECE_ELEMENTS = 2 << 20  # about how many are quantised at once
_FLOAT16_SAFE_PEAK = 60_000  # int4 may round a magnitude up by a fifteenth, and float16 ends at 65,504
_TILE_ROWS = 128  # a piece has a multiple of this many rows, so that it cuts through no scheme's tiles


class SavedWeight(NamedTuple):
    """One weight to be saved."""

    source: NamedArray
    dtype: DType  # in which it is stored, or if it is quantised, in which its float scales are
    scheme: str | None = None  # None if it is not quantised
    fused: tuple[NamedArray, ...] = ()  # in NVFP4, the weights that share its global scale, itself included

    def parts(self) -> Parts:
        """Return the dtype and the shape of each tensor that it is stored as, by the tensor's whole name."""
        name, shape = self.source.name, self.source.shape
        if self.scheme is None:
            return {name: (self.dtype, shape)}
        parts = SCHEMES[self.scheme].parts(shape[0], shape[1], self.dtype)
        return {name.removesuffix("weight") + part: described for part, described in parts.items()}

    def nbytes(self) -> int:
        """Return the size of all its stored tensors."""
        return sum(dtype.itemsize * math.prod(shape) for dtype, shape in self.parts().values())


def write_shard(path: Path, items: list[SavedWeight], report: Callable[[int], None] | None = None) -> None:
    """Write these weights as one safetensors file. `report` is called with each weight's size once that is written."""
    tensors = {name: described for item in items for name, described in item.parts().items()}
    header, entries = write_header(tensors, {"format": "pt"})
    peaks: dict[str, float] = {}
    with open(path, "wb") as file:
        file.write(header)
        for item in items:
            part_entries = [entries[name] for name in item.parts()]
            try:
                if item.scheme is None:
                    file.seek(part_entries[0].start)
                    for piece in checked_pieces(item.source, item.dtype):
                        write_elements(file, piece, piece.shape, item.dtype)
                else:
                    _write_quantized(file, item, part_entries, peaks)
            except Exception as error:
                error.add_note(f"checkpoints.save was writing {item.source.name!r}")
                raise
            if report is not None:
                report(item.nbytes())
        sync(file)


def _row_pieces(source: NamedArray, dtype: DType) -> Iterator[Tensor]:
    """Yield a matrix as runs of rows on the host. Raise OverflowError unless a model of `dtype` can hold its values.

    A Weight that is quantised already comes as it is decoded, so that its values are not rounded twice.
    """
    array = source.fetch()
    exact = exact_dtype_of(array, source.dtype)
    step = max(1, _PIECE_ELEMENTS // source.shape[1] // _TILE_ROWS) * _TILE_ROWS
    for start in range(0, source.shape[0], step):
        piece = read_piece(array[start : start + step], exact)
        if may_overflow(exact, dtype):
            check_stays_finite(piece, dtype, f"weights[{source.name!r}]")
        if dtype == "float16" and (peak := _peak_of([piece])) > _FLOAT16_SAFE_PEAK:
            raise OverflowError(
                f"weights[{source.name!r}] has a magnitude of {peak:g}, which quantising may round to more than "
                "float16 can hold; choose a wider dtype"
            )
        yield piece if exact in SCALE_FLOATS else read_piece(piece, FLOAT32)


def _peak_of(pieces: Iterable[Tensor]) -> float:
    """Return the largest finite magnitude in some pieces of a matrix."""
    reports = (cast_report(piece, FLOAT32) for piece in pieces)
    return max(abs(float(end or 0)) for report in reports for end in (report.min, report.max))


def _write_quantized(file: BinaryIO, item: SavedWeight, part_entries: list[Entry], peaks: dict[str, float]) -> None:
    """Quantise a weight piece by piece, and write each of its parts where the header's entry for that part says.

    `peaks` caches the largest magnitude of each weight by name, since fused weights need each other's.
    """
    peaks |= {each.name: _peak_of(_row_pieces(each, item.dtype)) for each in item.fused if each.name not in peaks}
    parameter: Any = global_scale_for(max(peaks[each.name] for each in item.fused)) if item.fused else item.dtype
    positions = [entry.start for entry in part_entries]
    for piece in _row_pieces(item.source, item.dtype):
        try:
            parts = SCHEMES[str(item.scheme)].encode(piece, parameter)
        except ValueError:
            cause = f"holds NaNs or infinities, or values too large for scales of {item.dtype}"
            raise ValueError(f"{item.source.name!r} cannot be quantised: it {cause}") from None
        for index, part in enumerate(parts):
            file.seek(positions[index])
            positions[index] += file.write(part.as_bytes())
    if len(part_entries) == 3:  # the third is NVFP4's global scale, or int4's shape
        file.seek(part_entries[2].start)
        file.write(parameter.as_bytes() if item.fused else numpy.array(item.source.shape, numpy.int64).tobytes())
