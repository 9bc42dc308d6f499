"""The grid of blocks that `block=` lays over an array, as strided views."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import SupportsIndex

import numpy

from .._array.arguments import as_integers
from .._array.tensor import Tensor
from .._array.types import Coefficient
from .._exchange.reading import read_array
from .operands import check_real, read_coefficient

Block = SupportsIndex | Sequence[SupportsIndex]


class Grid:
    """`shape` is that of the scales."""

    def __init__(self, x: Tensor, block: Block, axis: object) -> None:
        if axis is not None:
            raise ValueError("block and axis exclude each other; a block of (1, n) gives each row its own scales")
        sides = as_integers(block, "block", least=1)
        if not 1 <= len(sides) <= x.ndim:
            raise ValueError(f"block is {sides}, but must have from 1 to {x.ndim} entries for shape {x.shape}")
        self._block, self._extents, self._sides = sides, x.shape, (1,) * (x.ndim - len(sides)) + sides
        self.shape = tuple(-(-extent // side) for extent, side in zip(x.shape, self._sides, strict=True))

    def read(self, value: Coefficient, name: str, like: Tensor) -> Tensor:
        """One number, or one for each block."""
        if isinstance(value, int | float | complex):
            return read_coefficient(value, name, like, -1)
        try:
            given = numpy.asarray(value) if isinstance(value, list | tuple | range) else value
        except ValueError:
            raise ValueError(f"{name} has rows of different lengths, but must have shape {self.shape}") from None
        tensor = check_real(read_array(given, name), name)
        if tensor.ndim and tensor.shape != self.shape:
            raise ValueError(
                f"{name} has shape {tensor.shape}, but blocks of {self._block} over shape {self._extents} "
                f"need {self.shape}"
            )
        return tensor

    def regions(self, arrays: Sequence[Tensor], scales: Sequence[Tensor]) -> Iterator["Region"]:
        """The whole blocks, and then each edge of short ones."""
        for cuts in product(*map(_cuts, self._extents, self._sides)):
            yield Region(cuts, arrays, scales)


class Region:
    """Views of equal blocks. Each axis is split into one along the grid and one `within` a block, and the scales
    broadcast. Axes of extent 1 are left out, which leaves room for that at rank 64.
    """

    def __init__(self, cuts: Sequence[tuple[int, ...]], arrays: Sequence[Tensor], scales: Sequence[Tensor]) -> None:
        elements = tuple(slice(start, start + count * side) for start, _, count, side in cuts)
        blocks = tuple(slice(first, first + count) for _, first, count, _ in cuts)
        axes = [axis for *_, count, side in cuts for axis in ((count, False), (side, True)) if axis[0] != 1]
        self.within = tuple(place for place, (_, is_within) in enumerate(axes) if is_within)
        self.arrays = [array[elements].reshape([extent for extent, _ in axes]) for array in arrays]
        spread = [1 if is_within else extent for extent, is_within in axes]
        self.scales = [scale[blocks].reshape(spread) if scale.ndim else scale for scale in scales]


def _cuts(extent: int, side: int) -> list[tuple[int, int, int, int]]:
    """For each run of equal blocks: its first element, its first block, their count and their side."""
    whole, rest = divmod(extent, side)
    return [cut for cut in ((0, 0, whole, side), (whole * side, whole, 1, rest)) if cut[2] and cut[3]]
