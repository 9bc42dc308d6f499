"""Weights that are stored as codes with scales: the ways to pack codes, and the one Matrix that decodes them all."""

from dataclasses import dataclass

import numpy

from .._array.tensor import Tensor
from .._exchange.handover import to_numpy
from .._exchange.views import view
from .._ops.convert import convert
from .._ops.operands import number_tensor
from .._plan.codes import CodeRows, Meaning, Order
from .._plan.route import FLOAT32
from ._matrix import KERNEL_FLOATS, Matrix, Writer, has_dense_rows
from ._records import Record
from ._stored import Stored, covering

_WHOLE_ROW = 1 << 62  # columns to a group; a power of two, as the kernel wants


@dataclass(eq=False)
class Packing(Record):
    """How the codes lie in the file. In a *stream*, code i starts at bit `i * bits` of little-endian words."""

    stored: Stored
    bits: int
    order: Order = "low bits first"

    def read(self, rows: range, columns: range) -> Tensor:
        """Return the bytes of an aligned rectangle, with a dense row for each row of codes."""
        raise NotImplementedError

    def _units(self, codes: range) -> range:
        """Return the stored elements of a stream that hold these codes."""
        return covering(range(codes.start * self.bits, codes.stop * self.bits), 8 * self.stored.dtype.itemsize)


@dataclass(eq=False)
class RowStreams(Packing):
    """Each row is a stream."""

    missing: int = 0  # is to be added to each 32-bit word, with carries from code to code

    def read(self, rows: range, columns: range) -> Tensor:
        units = self.stored.read(rows, self._units(columns))
        if self.missing:
            to_numpy(units.reinterpret("uint32"))[...] += numpy.uint32(self.missing)
        return units


@dataclass(eq=False)
class ColumnStreams(Packing):
    """Each row of codes is a stream down one column of the stored words."""

    def read(self, rows: range, columns: range) -> Tensor:
        words: Tensor = convert(self.stored.read(self._units(columns), rows).T)
        return words


@dataclass(eq=False)
class InterleavedColumns(Packing):
    """Each column of 4-bit codes is one stored row, in which a word has the rows 0, 2, 4, 6, 1, 3, 5 and 7."""

    order: Order = "interleaved rows"

    def read(self, rows: range, columns: range) -> Tensor:
        pairs: Tensor = convert(self.stored.read(columns, covering(rows, 8)).reinterpret("uint8").T)
        return pairs


@dataclass(eq=False)
class Coded(Matrix):
    """Each value is `((number - zero) * scale + offset) * factor`, where the number is what its code stands for.

    `scales` has an entry for each tile of `block` rows and columns. So have `zeros` and `offsets`, unless they are one
    number. With `groups`, a column's tile is that entry of it.
    """

    shape: tuple[int, ...]
    packing: Packing
    meaning: Meaning | Stored | tuple[float, ...] = "unsigned"  # or a table of the numbers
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
        # The float32 scales of very small tiles would take more room than the codes.
        self.piece_elements = min(Matrix.piece_elements, self.block[0] * self.block[1] << 18)

    @property
    def alignment(self) -> tuple[int, int]:
        return 8 if isinstance(self.packing, InterleavedColumns) else 1, 32  # 32 codes of any width fill whole words

    def can_write(self, out: Tensor, writer: Writer) -> bool:
        return writer.is_on_host and out.dtype in KERNEL_FLOATS and has_dense_rows(out)

    def write(self, out: Tensor, rows: range, columns: range, writer: Writer) -> None:
        tile_rows = covering(rows, self.block[0])
        tile_columns, groups = self._tiles_of(columns)

        def read(numbers: Matrix | float) -> Tensor:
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
        writer.backend.decode_codes(out, described, writer.may_stream)

    def _tiles_of(self, columns: range) -> tuple[range, Tensor | None]:
        """Return the tiles that these columns use. Unless a shift finds each column's among them, list those too."""
        width = self.block[1]
        is_shift = width >= 16 and width.bit_count() == 1
        if is_shift and self.groups is None:
            return covering(columns, width), None
        tiles = in_order = numpy.arange(columns.start, columns.stop) // width
        if self.groups is not None and self.scales is not None:
            tiles = to_numpy(self.groups.read(range(1), columns))[0]
            if (tiles == -1).all():  # as a writer leaves them that has not reordered
                tiles = in_order
            if tiles.min() < 0 or tiles.max() >= self.scales.shape[-1]:
                raise ValueError(f"{self.groups.file.path} is damaged: a layer's g_idx names a group that has no scale")
        if is_shift and numpy.array_equal(tiles, in_order):
            return covering(columns, width), None
        used = range(tiles.min(), tiles.max() + 1)
        return used, view(numpy.pad(tiles - used.start, (0, -len(tiles) % 64)).astype(numpy.int32))

    def _read_meaning(self) -> Meaning | Tensor:
        if isinstance(self.meaning, str):
            return self.meaning
        if isinstance(self.meaning, Stored):
            table: Tensor = convert(self.meaning.read_all(), FLOAT32)
            return table
        return view(numpy.array(self.meaning, numpy.float32))
