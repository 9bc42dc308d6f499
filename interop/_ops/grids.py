"""The grid of blocks that quantisation's `block=` lays over an array, as strided views."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple, SupportsIndex

import numpy

from .._array.arguments import as_integers
from .._array.tensor import Tensor
from .._array.types import Coefficient
from .._exchange.reading import read_array
from .operands import check_real, read_coefficient

Block = SupportsIndex | Sequence[SupportsIndex]


def grid_over(x: Tensor, block: Block, axis: object) -> "Grid":
    """Check the arguments `block` and `axis`, and return the Grid that they lay over `x`."""
    if axis is not None:
        raise ValueError("block and axis exclude each other; a block of (1, n) gives each row its own scales")
    return _grid(x.shape, as_integers(block, "block", least=1))


class Grid:
    """The blocks of an array, each of which has its own scale. Those at the far edges may be short.

    `shape` counts the blocks on each axis of the array, and so is the shape of the scales.
    """

    def __init__(self, extents: tuple[int, ...], block: tuple[int, ...]) -> None:
        if not 1 <= len(block) <= len(extents):
            raise ValueError(f"block is {block}, but must have from 1 to {len(extents)} entries for shape {extents}")
        self._block, self._extents = block, extents  # for errors
        sides = (1,) * (len(extents) - len(block)) + block  # a block's extent on every axis
        self._runs = list(map(_runs_along, extents, sides))
        self.shape = tuple(-(-extent // side) for extent, side in zip(extents, sides, strict=True))

    def read(self, value: Coefficient, name: str, like: Tensor) -> Tensor:
        """Return the argument called `name`, which is one number or has one for each block, as a Tensor."""
        if isinstance(value, (int, float, complex)):
            return read_coefficient(value, name, like, -1)
        try:
            given = numpy.asarray(value) if isinstance(value, (list, tuple, range)) else value
        except ValueError:
            raise ValueError(f"{name} has rows of different lengths, but must have shape {self.shape}") from None
        tensor = check_real(read_array(given, name), name)
        if tensor.ndim and tensor.shape != self.shape:
            raise ValueError(
                f"{name} has shape {tensor.shape}, but blocks of {self._block} over shape {self._extents} "
                f"need {self.shape}"
            )
        return tensor

    def regions(self) -> Iterator["Region"]:
        """Return each region of equal blocks: the whole blocks, then each edge and corner."""
        return map(_region, product(*self._runs))


class Run(NamedTuple):
    """Consecutive blocks of one size, along one axis."""

    first_element: int
    first_block: int
    blocks: int  # how many there are
    side: int  # the elements in each


class Region:
    """A box of equal blocks, which is viewed so that the scales broadcast to the arrays.

    Each axis is split in two, one that goes from block to block and one inside a block:

        arrays   (4, 6), in blocks of (2, 3)  ->  (2, 2, 2, 3)
        scales   (2, 2)                       ->  (2, 1, 2, 1)

    `inner_axes` lists the axes inside a block, here (1, 3). Axes of extent 1 in the arrays are left out, which makes
    room for the split even at rank 64.
    """

    def __init__(self, runs: tuple[Run, ...]) -> None:
        self._elements = tuple(slice(run.first_element, run.first_element + run.blocks * run.side) for run in runs)
        self._blocks = tuple(slice(run.first_block, run.first_block + run.blocks) for run in runs)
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
        self._array_shape, self._scale_shape = tuple(array_shape), tuple(scale_shape)

    def of_array(self, array: Tensor) -> Tensor:
        """Return the region's view of an array over which the grid lies."""
        return array[self._elements].reshape(self._array_shape)

    def of_scales(self, scales: Tensor) -> Tensor:
        """Return the region's view of an array that has the shape of the grid. One of rank 0 stays as it is."""
        return scales[self._blocks].reshape(self._scale_shape) if scales.ndim else scales


# Working these out takes longer than quantising a small array.
_grid, _region = lru_cache(maxsize=64)(Grid), lru_cache(maxsize=256)(Region)


def _runs_along(extent: int, side: int) -> list[Run]:
    """Cut an axis into its whole blocks, if there are any, and then its short block, if there is one."""
    whole, rest = divmod(extent, side)
    runs = []
    if whole:
        runs.append(Run(first_element=0, first_block=0, blocks=whole, side=side))
    if rest:
        runs.append(Run(first_element=whole * side, first_block=whole, blocks=1, side=rest))
    return runs
