"""The grid of blocks that quantisation's `block=` lays over an array, as strided views."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, SupportsIndex

import numpy

from .._array.arguments import as_integers
from .._array.tensor import Tensor
from .._array.types import Coefficient
from .._exchange.reading import read_array
from .operands import check_real, read_coefficient

Block = SupportsIndex | Sequence[SupportsIndex]


class Grid:
    """The blocks of an array `x`, each of which has its own scale. Those at the far edges may be short.

    `shape` counts the blocks on each axis of `x`, and so is the shape of the scales.
    """

    def __init__(self, x: Tensor, block: Block, axis: object) -> None:
        if axis is not None:
            raise ValueError("block and axis exclude each other; a block of (1, n) gives each row its own scales")
        sides = as_integers(block, "block", least=1)
        if not 1 <= len(sides) <= x.ndim:
            raise ValueError(f"block is {sides}, but must have from 1 to {x.ndim} entries for shape {x.shape}")
        self._block = sides  # as given, for errors
        self._extents = x.shape
        self._sides = (1,) * (x.ndim - len(sides)) + sides  # a block's extent on every axis
        self.shape = tuple(-(-extent // side) for extent, side in zip(x.shape, self._sides, strict=True))

    def read(self, value: Coefficient, name: str, like: Tensor) -> Tensor:
        """Return the argument called `name`, which is one number or has one for each block, as a Tensor."""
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
        """Yield views of the operands for each region of equal blocks: the whole blocks, then each edge and corner.

        `arrays` have the shape of `x`. `scales` have the shape of the grid, or rank 0.
        """
        for runs in product(*map(_runs_along, self._extents, self._sides)):
            yield Region(runs, arrays, scales)


class Run(NamedTuple):
    """Consecutive blocks of one size, along one axis."""

    first_element: int
    first_block: int
    blocks: int  # how many there are
    side: int  # the elements in each


class Region:
    """Views of a box of equal blocks, shaped so that the scales broadcast to the arrays.

    Each axis is split in two, one that goes from block to block and one inside a block:

        arrays   (4, 6), in blocks of (2, 3)  ->  (2, 2, 2, 3)
        scales   (2, 2)                       ->  (2, 1, 2, 1)

    `inner_axes` lists the axes inside a block, here (1, 3). Axes of extent 1 in the arrays are left out, which makes
    room for the split even at rank 64.
    """

    def __init__(self, runs: Sequence[Run], arrays: Sequence[Tensor], scales: Sequence[Tensor]) -> None:
        elements = tuple(slice(run.first_element, run.first_element + run.blocks * run.side) for run in runs)
        blocks = tuple(slice(run.first_block, run.first_block + run.blocks) for run in runs)
        array_shape: list[int] = []
        scale_shape: list[int] = []
        inner_axes = []
        for run in runs:
            if run.blocks != 1:
                array_shape.append(run.blocks)
                scale_shape.append(run.blocks)
            if run.side != 1:
                inner_axes.append(len(array_shape))
                array_shape.append(run.side)
                scale_shape.append(1)
        self.inner_axes = tuple(inner_axes)
        self.arrays = [array[elements].reshape(array_shape) for array in arrays]
        self.scales = [scale[blocks].reshape(scale_shape) if scale.ndim else scale for scale in scales]


def _runs_along(extent: int, side: int) -> list[Run]:
    """Cut an axis into its whole blocks, if there are any, and then its short block, if there is one."""
    whole, rest = divmod(extent, side)
    runs = []
    if whole:
        runs.append(Run(first_element=0, first_block=0, blocks=whole, side=side))
    if rest:
        runs.append(Run(first_element=whole * side, first_block=whole, blocks=1, side=rest))
    return runs
