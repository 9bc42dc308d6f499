"""Describes rows of quantised codes in memory, for `Backend.decode_codes`."""

from typing import Literal, NamedTuple

from .._array.tensor import Tensor

Order = Literal["low bits first", "high nibble first", "even codes first", "interleaved rows"]
Meaning = Literal["unsigned", "int8", "float8_e4m3fn"]


class CodeRows(NamedTuple):
    """Each value is `((number - zero) * scale + offset) * factor`, where the number is what its code stands for.

    A tile of `block` rows and columns shares one scale, and any zero and offset. Those three are row-major float32
    matrices of one shape, and the last two may be single numbers instead.
    """

    codes: Tensor  # bytes, with a dense row for each row of values
    bits: int
    # With "even codes first", a word's nibbles are its codes 0, 2, 4, 6, 1, 3, 5 and 7. With "interleaved rows", those
    # are the rows of values that the nibbles of 4 rows of bytes belong to.
    order: Order
    meaning: Meaning | Tensor  # or a float32 table of 16 or 256 numbers
    scales: Tensor
    zeros: Tensor
    offsets: Tensor
    factor: float
    block: tuple[int, int]  # its columns are a power of two, from 16 on, unless there are `groups`
    corner: tuple[int, int]  # where the first value lies in the first tile; its column is a multiple of 16
    groups: Tensor | None  # the int32 tile of each column, padded to a multiple of 64
