"""`Layer`, the stored tensors of one layer, from which a module of `_readers` takes those that it knows.

A tensor's name is its layer's name, a dot, and the name of the *part*: `mlp.up_proj.qweight` is the part `qweight` of
the layer `mlp.up_proj`. Taking a part removes it, so that whatever is left at the end can be refused.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .._array.dtype import DType
from ._codes import Coded, RowStreams
from ._matrix import Matrix, Plain
from ._settings import FormatError
from ._stored_tensors import Stored, ceil_div

SCALE_FLOATS = ("float16", "bfloat16", "float32")  # the dtypes in which float scales are stored
MODEL_FLOATS = (*SCALE_FLOATS, "float64")  # the dtypes of unquantised weights
UNSCALED_FP8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")  # of weights that were just cast
_EMBEDDING = re.compile(r"embed_(?!out$)\w+|\w*embeddings?|wte|wpe|token_embd|shared")  # `embed_out` is a linear layer


class QuantizedWeight(NamedTuple):
    """What a reader makes of a quantised layer."""

    matrix: Matrix  # decodes the weight
    format: str  # the description that users see as `Weight.format`


class Layer:
    """The stored tensors of one layer. `parts` holds those that have not been taken yet, by the name of the part."""

    def __init__(self, name: str, parts: dict[str, Stored]) -> None:
        self.name, self.parts = name, parts

    def error(self, cause: str) -> FormatError:
        """Return the error for a fault in this layer. `cause` goes on from the layer's name, as in "has no scale"."""
        return FormatError(f"layer {self.name!r} {cause}")

    def take(self, part: str, dtypes: tuple[str, ...], *, min_rank: int | None = None) -> Stored:
        """Remove a part and return it. Raise FormatError unless it is there and has one of `dtypes`.

        With `min_rank`, it must also have at least that many axes, and must not be empty.
        """
        if part not in self.parts:
            raise self.error(f"is quantised, but has no {part}; a shard may be missing")
        stored = self.parts.pop(part)
        if stored.dtype not in dtypes:
            raise self.error(f"has a {part} of dtype {stored.dtype}, and only {' or '.join(dtypes)} is supported")
        if min_rank is not None and (len(stored.shape) < min_rank or not stored.size):
            raise self.error(f"has a {part} of shape {stored.shape}, which is no matrix")
        return stored

    def take_shaped(self, part: str, dtypes: tuple[str, ...], *shape: int) -> Stored:
        """Remove a part and return it in `shape`. Its stored shape must be the same, apart from axes of extent 1."""
        stored = self.take(part, dtypes)
        if [extent for extent in stored.shape if extent != 1] != [extent for extent in shape if extent != 1]:
            raise self.error(f"has a {part} of shape {stored.shape}, where its weight and the config need {shape}")
        return stored.reshaped(*shape)

    def take_tiles(self, part: str, dtypes: tuple[str, ...], shape: tuple[int, ...], block: tuple[int, int]) -> Stored:
        """Remove a part with an entry for each tile of a weight of `shape`, and return it as a matrix.

        A tile has the rows and the columns of `block`, but those at the edges may be short. Any axes before the
        weight's last two count experts, whose tiles are stacked in the result.
        """
        *experts, rows, columns = shape
        if math.prod(experts) > 1 and rows % block[0]:
            raise self.error(f"has experts of {rows} rows, which its tiles of {block[0]} rows do not fill")
        grid = ceil_div(rows, block[0]), ceil_div(columns, block[1])
        return self.take_shaped(part, dtypes, *experts, *grid).reshaped(math.prod(experts) * grid[0], grid[1])

    def take_global_scales(self, part: str, shape: tuple[int, ...]) -> Stored:
        """Remove and return a part that has one number for a weight of `shape`, or one for each of its experts."""
        is_single = part in self.parts and self.parts[part].size == 1
        return self.take_shaped(part, SCALE_FLOATS, *((1,) if is_single else shape[:-2]))


# A reader's function that takes a layer's parts and describes its weight. It returns None if the layer is not
# quantised.
Describe = Callable[[Layer], QuantizedWeight | None]


def is_named_like_embedding(layer: str) -> bool:
    """Return whether a layer has one of the usual names of an embedding."""
    return bool(_EMBEDDING.fullmatch(layer.rpartition(".")[2]))


def may_hold_codes(dtype: DType) -> bool:
    """Return whether codes may be stored in this dtype: an integer, or a float of 8 bits or fewer."""
    kind = dtype._kind
    return kind in ("int", "uint", "opaque") or (kind == "float" and dtype.itemsize == 1)


def scaled_byte_codes(codes: Stored, scales: Stored, block: tuple[int, int], **options: Any) -> Coded:
    """Return the Matrix of int8 or e4m3 codes with a scale for each tile. `options` are further fields of Coded."""
    meaning: Any = codes.dtype.name
    return Coded(codes.shape, RowStreams(codes, bits=8), meaning, scales=Plain(scales), block=block, **options)
