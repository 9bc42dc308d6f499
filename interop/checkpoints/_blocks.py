"""Weights in the formats of `interop.blocks`. For a GPU, they cross the bus as they are stored."""

import math
from dataclasses import dataclass

from .._array.dtype import describe_dtype
from .._array.tensor import Tensor
from .._ops.blocks import FORMATS, decode_into
from .._ops.operands import cast_tensor, number_tensor
from .._plan.route import FLOAT32
from ._matrix import Matrix, Writer
from ._stored import Stored, covering


@dataclass(eq=False)
class Blocked(Matrix):
    """`data` and any `scales` are bytes. Any `global_scales` share the rows equally, as one for each expert does."""

    format: str
    data: Stored
    scales: Stored | None = None
    global_scales: Stored | None = None

    def __post_init__(self) -> None:
        row = FORMATS[self.format].row
        self.shape = (*self.data.shape[:-1], self.data.shape[-1] // row["bytes"] * row["elements"])

    @property
    def alignment(self) -> tuple[int, int]:
        return 1, FORMATS[self.format].row["elements"]

    def can_write(self, out: Tensor, writer: Writer) -> bool:
        return describe_dtype(out.dtype).kind == "float"

    def write(self, out: Tensor, rows: range, columns: range, writer: Writer) -> None:
        format = FORMATS[self.format]
        blocks, block_bytes = covering(columns, format.row["elements"]), format.row["bytes"]
        parts = [self.data.read(rows, range(blocks.start * block_bytes, blocks.stop * block_bytes))]
        if self.scales is not None:
            parts.append(self.scales.read(rows, blocks))
        if not writer.is_on_host:
            parts = list(map(writer.backend.temporary_copy, parts))
        if self.global_scales is None:
            unit = [number_tensor(1.0, FLOAT32)] if "global scale" in format.parts else []
            decode_into(out, parts + unit, format, writer.backend, writer.is_new)
            return
        global_scales = cast_tensor(self.global_scales.read_all(), FLOAT32)
        for index, share in shares_of(rows, math.prod(self.shape[:-1]) // global_scales.size):
            shared = [*(part[share] for part in parts), global_scales[index, ...]]
            decode_into(out[share], shared, format, writer.backend, writer.is_new)


def shares_of(rows: range, size: int) -> list[tuple[int, slice]]:
    """Cut consecutive rows at the multiples of `size`. Return each share's number, and its place among the rows."""
    return [
        (index, slice(max(index * size - rows.start, 0), (index + 1) * size - rows.start))
        for index in covering(rows, size)
    ]
