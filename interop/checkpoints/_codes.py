"""Weights that are stored as codes with scales: the ways to pack codes, and `Coded`, the Matrix that decodes them all.

A *code* is the 2 to 8 bits that are stored for one value. Most writers pack them as a *stream*: a run of little-endian
words in which code i starts at bit `i * bits`, so that a code may straddle two words. With 3 bits:

    bit     0     3     6     9       27    30  32  33
    code    |  0  |  1  |  2  |  ...  |  9  |  10   |  11  ...
    word    |                 0                 |      1   ...
"""

from dataclasses import dataclass

import numpy

from .._array.tensor import Tensor
from .._cpu.blocks import decode_codes
from .._exchange.handover import to_numpy
from .._exchange.views import view
from .._ops.convert import convert
from .._ops.operands import number_tensor
from .._plan.codes import CodeRows, Meaning, Order
from .._plan.route import FLOAT32
from ._matrix import KERNEL_FLOATS, Destination, Matrix, has_dense_rows
from ._picklable import Picklable
from ._stored_tensors import Stored, covering_groups

_WHOLE_ROW = 1 << 62  # the width of a tile that spans whole rows: wider than any, and a power of two for the kernel
_MAX_PIECE_TILES = 1 << 18  # in one piece, since the float32 scales of tiny tiles would take more room than the codes
_COLUMN_ALIGNMENT = 32  # this many codes of any width fill whole words
_MIN_SHIFTED_WIDTH = 16  # the narrowest tile for which the kernel finds a column's tile by a shift
_GROUPS_PADDING = 64  # the kernel reads a list of each column's tile in multiples of this


@dataclass(eq=False)
class Packing(Picklable):
    """How a weight's codes are laid out in the file."""

    stored: Stored
    bits: int  # in each code
    order: Order = "low bits first"  # of the codes within a word

    def read(self, rows: range, columns: range) -> Tensor:
        """Return the codes of an aligned rectangle, still packed, with a row of words for each row of codes."""
        raise NotImplementedError

    def _elements_holding(self, codes: range) -> range:
        """Return the indices of the stored elements of a stream that hold these consecutive codes."""
        return covering_groups(range(codes.start * self.bits, codes.stop * self.bits), 8 * self.stored.dtype.itemsize)


@dataclass(eq=False)
class RowStreams(Packing):
    """Codes packed along the rows: each stored row is the stream of one row of codes."""

    word_addend: int = 0  # added to each 32-bit word as it is read, with carries from code to code; see `gptq.py`

    def read(self, rows: range, columns: range) -> Tensor:
        packed = self.stored.read(rows, self._elements_holding(columns))
        if self.word_addend:
            to_numpy(packed.reinterpret("uint32"))[...] += numpy.uint32(self.word_addend)
        return packed


@dataclass(eq=False)
class ColumnStreams(Packing):
    """Codes packed transposed, as in GPTQ: each stored column is the stream of one row of codes."""

    def read(self, rows: range, columns: range) -> Tensor:
        return self.stored.read(self._elements_holding(columns), rows).T


@dataclass(eq=False)
class InterleavedColumns(Packing):
    """4-bit codes packed as in AWQ: each stored row is one column of codes, and a word holds 8 rows out of order.

    From its low nibble up, a word holds the rows 0, 2, 4, 6, 1, 3, 5 and 7.
    """

    order: Order = "interleaved rows"

    def read(self, rows: range, columns: range) -> Tensor:
        words, size = covering_groups(rows, 8), self.stored.dtype.itemsize
        return self.stored.reinterpreted("uint8").read(columns, range(words.start * size, words.stop * size)).T


@dataclass(eq=False)
class Coded(Matrix):
    """A weight that is stored as codes, each of which stands for a number.

    A value is `((number - zero) * scale + offset) * factor`.

    Attributes:
        shape: The shape of the values.
        packing: Where the codes are, and how they are packed.
        meaning: What a code stands for: the name of a number type, or a table with the number for each code.
        scales: A matrix with an entry for each tile, or None for a scale of 1.
        block: The rows and the columns of a tile, which is a rectangle of values that share a scale.
        zeros, offsets: A matrix with an entry for each tile, or one number for all.
        factor: One number that multiplies every value.
        groups: For each column, the column of `scales` that it uses, if the writer has reordered them (`g_idx`).
    """

    shape: tuple[int, ...]
    packing: Packing
    meaning: Meaning | Stored | tuple[float, ...] = "unsigned"
    scales: Matrix | None = None
    block: tuple[int, int] = (1, _WHOLE_ROW)
    zeros: Matrix | float = 0.0
    offsets: Matrix | float = -0.0  # adding this changes no number, not even -0
    factor: float = 1.0
    groups: Stored | None = None

    def __post_init__(self) -> None:
        self.is_stored_by_columns = not isinstance(self.packing, RowStreams)
        if self.block[1] >= self.shape[-1] and self.groups is None:
            self.block = self.block[0], _WHOLE_ROW
        self.piece_elements = min(Matrix.piece_elements, self.block[0] * self.block[1] * _MAX_PIECE_TILES)

    @property
    def alignment(self) -> tuple[int, int]:
        rows_in_a_word = 8 if isinstance(self.packing, InterleavedColumns) else 1
        return rows_in_a_word, _COLUMN_ALIGNMENT

    def can_write(self, out: Tensor, destination: Destination) -> bool:
        return destination.backend.is_synchronous and out.dtype in KERNEL_FLOATS and has_dense_rows(out)

    def write(self, out: Tensor, rows: range, columns: range, destination: Destination) -> None:
        tile_rows = covering_groups(rows, self.block[0])
        tile_columns, groups = self._tiles_of(columns)

        def read(numbers: Matrix | float) -> Tensor:
            """Return the entries for this rectangle's tiles, or the one number for all, as float32."""
            if isinstance(numbers, Matrix):
                return numbers.read(tile_rows, tile_columns)
            return number_tensor(numbers, FLOAT32)

        described = CodeRows(
            codes=self.packing.read(rows, columns),
            bits=self.packing.bits,
            order=self.packing.order,
            meaning=self._read_meaning(),
            scales=view(numpy.ones((len(rows), 1), numpy.float32)) if self.scales is None else read(self.scales),
            zeros=read(self.zeros),
            offsets=read(self.offsets),
            factor=self.factor,
            block=self.block,
            corner=(rows.start % self.block[0], columns.start % self.block[1]),
            groups=groups,
        )
        decode_codes(out, described, destination.may_stream)

    def _tiles_of(self, columns: range) -> tuple[range, Tensor | None]:
        """Return the range of tile columns that these columns use, and a list of each column's tile within that range.

        The list is None where the kernel can find a column's tile by a shift: the tiles are in order, and their width
        is a large enough power of two.
        """
        width = self.block[1]
        can_shift = width >= _MIN_SHIFTED_WIDTH and width.bit_count() == 1
        if can_shift and self.groups is None:
            return covering_groups(columns, width), None
        tiles = in_order = numpy.arange(columns.start, columns.stop) // width
        if self.groups is not None and self.scales is not None:
            tiles = to_numpy(self.groups.read(range(1), columns))[0]
            if (tiles == -1).all():  # a writer that has not reordered the columns may leave them all at -1
                tiles = in_order
            if tiles.min() < 0 or tiles.max() >= self.scales.shape[-1]:
                raise ValueError(f"{self.groups.file.path} is damaged: a layer's g_idx names a group that has no scale")
        if can_shift and numpy.array_equal(tiles, in_order):
            return covering_groups(columns, width), None
        used = range(tiles.min(), tiles.max() + 1)
        padded = numpy.pad(tiles - used.start, (0, -len(tiles) % _GROUPS_PADDING))
        return used, view(padded.astype(numpy.int32))

    def _read_meaning(self) -> Meaning | Tensor:
        """Return `meaning` as the kernel takes it: a name, or a float32 table."""
        if isinstance(self.meaning, str):
            return self.meaning
        if isinstance(self.meaning, Stored):
            table: Tensor = convert(self.meaning.read_all(), FLOAT32)
            return table
        return view(numpy.array(self.meaning, numpy.float32))
