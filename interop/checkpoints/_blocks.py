"""Weights in the block formats of `interop.blocks`. For a GPU, the stored bytes are uploaded and decoded there."""

import math
from dataclasses import dataclass

from .._array.tensor import Tensor
from .._ops.blocks import FORMATS, decode_into
from .._ops.operands import cast_tensor, number_tensor
from .._plan.route import FLOAT32
from ._matrix import Destination, Matrix
from ._stored_tensors import Stored, covering_groups


@dataclass(eq=False)
class Blocked(Matrix):
    """A weight in a block format, such as MXFP4, NVFP4 or one of GGUF's."""

    format: str  # its name in `interop.blocks`
    data: Stored  # the blocks, as bytes
    scales: Stored | None = None  # a byte for each block, if the format keeps its scales apart from the blocks
    global_scales: Stored | None = None  # one for the weight, or one for each expert's share of the rows

    def __post_init__(self) -> None:
        row = FORMATS[self.format].row
        self.shape = (*self.data.shape[:-1], self.data.shape[-1] // row["bytes"] * row["elements"])

    @property
    def alignment(self) -> tuple[int, int]:
        return 1, FORMATS[self.format].row["elements"]

    def can_write(self, out: Tensor, destination: Destination) -> bool:
        return out.dtype._kind == "float"

    def write(self, out: Tensor, rows: range, columns: range, destination: Destination) -> None:
        format = FORMATS[self.format]
        blocks = covering_groups(columns, format.row["elements"])
        block_bytes = format.row["bytes"]
        parts = [self.data.read(rows, range(blocks.start * block_bytes, blocks.stop * block_bytes))]
        if self.scales is not None:
            parts.append(self.scales.read(rows, blocks))
        if not destination.backend.is_synchronous:
            parts = list(map(destination.backend.temporary_copy, parts))
        if self.global_scales is None:
            if "global scale" in format.parts:  # the format has one, but this writer stores none
                parts.append(number_tensor(1.0, FLOAT32))
            decode_into(out, parts, format, destination.backend, destination.is_new)
            return
        global_scales = cast_tensor(self.global_scales.read_all(), FLOAT32)
        rows_per_scale = math.prod(self.shape[:-1]) // global_scales.size
        for index, share in split_rows(rows, rows_per_scale):
            share_parts = [*(part[share] for part in parts), global_scales[index, ...]]
            decode_into(out[share], share_parts, format, destination.backend, destination.is_new)


def split_rows(rows: range, size: int) -> list[tuple[int, slice]]:
    """Cut consecutive rows at the multiples of `size`, such as where one expert ends and the next begins.

    For each piece, return the index of its group of `size` rows, and its slice of `rows`.
    """
    return [
        (index, slice(max(index * size - rows.start, 0), (index + 1) * size - rows.start))
        for index in covering_groups(rows, size)
    ]
