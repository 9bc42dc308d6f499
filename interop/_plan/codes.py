"""Describes rows of quantised codes in memory, for `_cpu.blocks.decode_codes`."""

from typing import Literal, NamedTuple

from .._array.tensor import Tensor

# How the codes are packed into bytes. With "even codes first", the nibbles of a 32-bit word are its codes 0, 2, 4, 6,
# 1, 3, 5 and 7. With "interleaved rows", those are the rows of values that the nibbles of 4 rows of bytes belong to.
Order = Literal["low bits first", "high nibble first", "even codes first", "interleaved rows"]
# How a code's bits are read as a number.
Meaning = Literal["unsigned", "int8", "float8_e4m3fn"]


class CodeRows(NamedTuple):
    """A matrix of quantised codes, with all that is needed to decode it.

    Each value is `((number - zero) * scale + offset) * factor`, where the number is what its code stands for. The
    matrix is cut into tiles, each of which has one scale, one zero point and one offset.
    """

    codes: Tensor  # words of any size, with a row for each row of values. It is row-major or column-major.
    bits: int  # the width of one code
    order: Order
    meaning: Meaning | Tensor  # a Tensor is a float32 table of the 16 or 256 numbers that the codes stand for
    scales: Tensor  # a row-major float32 matrix, with an element for each tile
    zeros: Tensor  # the zero points: a matrix like `scales`, or a single number
    offsets: Tensor  # a matrix like `scales`, or a single number
    factor: float  # one more scale, for the whole matrix
    block: tuple[int, int]  # a tile's rows and columns. Without `groups`, its columns are a power of two, from 16 on.
    corner: tuple[int, int]  # the row and the column of the first value in its tile. The column is a multiple of 16.
    groups: Tensor | None  # for each column, the int32 index of its column of tiles; padded to a multiple of 64
