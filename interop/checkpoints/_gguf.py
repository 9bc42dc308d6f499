"""Opens GGUF files, whole or split into parts. The weights keep GGUF's names and row order.

A quantised tensor is stored as a run of blocks, each of which holds its own scales beside its codes. The types that
`interop.blocks` has are decoded by our kernels, and any other by the `gguf` package, if that is installed.
"""

import errno
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from .._array.dtype import as_dtype
from .._array.tensor import Tensor
from .._exchange.handover import to_numpy
from .._ops.blocks import BYTES, FORMATS
from .._ops.convert import convert
from .._plan.route import FLOAT32
from .._toolkit.file_kinds import PREFIX_BYTES, identify
from .._toolkit.model_files import SPLIT_GGUF
from ._blocks import Blocked, split_rows
from ._checkpoint import Checkpoint
from ._gguf_header import TensorInfo, read_header
from ._matrix import Destination, Matrix, Plain
from ._settings import FormatError
from ._stored_tensors import File, Stored, covering_groups
from ._tensors_to_weights import plain_weight
from ._weight import Weight, whole_weight


class _BlockType(NamedTuple):
    """A GGUF type that only the gguf package decodes."""

    name: str
    elements: int  # in one block
    nbytes: int  # in one block


# The three tables are keyed by GGUF's type numbers. The first gives a dtype, and the second a format of
# `interop.blocks`.
_PLAIN_TYPES = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
_BLOCK_TYPES = {
    2: "q4_0",
    3: "q4_1",
    6: "q5_0",
    7: "q5_1",
    8: "q8_0",
    10: "q2_k",
    11: "q3_k",
    12: "q4_k",
    13: "q5_k",
    14: "q6_k",
    20: "iq4_nl",
    23: "iq4_xs",
    39: "gguf_mxfp4",
}
_PACKAGE_TYPES = {
    16: _BlockType("IQ2_XXS", elements=256, nbytes=66),
    17: _BlockType("IQ2_XS", elements=256, nbytes=74),
    18: _BlockType("IQ3_XXS", elements=256, nbytes=98),
    19: _BlockType("IQ1_S", elements=256, nbytes=50),
    21: _BlockType("IQ3_S", elements=256, nbytes=110),
    22: _BlockType("IQ2_S", elements=256, nbytes=82),
    29: _BlockType("IQ1_M", elements=256, nbytes=56),
    34: _BlockType("TQ1_0", elements=256, nbytes=54),
    35: _BlockType("TQ2_0", elements=256, nbytes=66),
    40: _BlockType("NVFP4", elements=64, nbytes=36),
}
_NVFP4 = 40
_MAX_ELEMENTS = 2**59  # below this, a tensor's size in bytes fits an int64 in any dtype


@dataclass(eq=False)
class ThroughGgufPackage(Matrix):
    """A tensor of a type that `interop.blocks` lacks. Reading it needs the gguf package, but opening it does not."""

    shape: tuple[int, ...]
    file: File
    offset: int  # in bytes, from the start of the file
    type: int  # GGUF's number for it
    name: str  # of the tensor, for errors
    factors: Stored | None = None  # multiply the values: one for the weight, or one for each expert's share of the rows
    piece_elements = 1 << 19  # that package makes a dozen temporaries

    @property
    def alignment(self) -> tuple[int, int]:
        return 1, self._block_size[0]

    def check_readable(self) -> None:
        _ = self._block_size  # finding it makes the checks

    @cached_property
    def _block_size(self) -> tuple[int, int]:
        """The elements and the bytes of one block. It is a ValueError if the package is absent or lacks the type."""
        known = _PACKAGE_TYPES.get(self.type)
        subject = f"{self.file.path} holds tensor {self.name!r} of the GGUF type {known.name if known else self.type}"
        try:
            import gguf
        except ImportError:
            raise ValueError(f"{subject}, which only the gguf package may decode; install it") from None
        try:
            elements, nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType(self.type)]
            gguf.dequantize(numpy.zeros((1, nbytes), numpy.uint8), gguf.GGMLQuantizationType(self.type))
        except (ValueError, KeyError, NotImplementedError):
            raise ValueError(f"{subject}, which is unknown, also to the gguf package that is installed") from None
        try:
            _checked_bytes(self.name, TensorInfo(self.shape, self.type, self.offset), self.file, elements, nbytes)
        except FormatError as damage:
            raise ValueError(f"{self.file.path} cannot be read: {damage}") from None
        return elements, nbytes

    def write(self, out: Tensor, rows: range, columns: range, destination: Destination) -> None:
        import gguf

        elements, nbytes = self._block_size
        stored = Stored(self.file, self.offset, BYTES, (*self.shape[:-1], self.shape[-1] // elements * nbytes))
        blocks = covering_groups(columns, elements)
        data = stored.read(rows, range(blocks.start * nbytes, blocks.stop * nbytes))
        values = gguf.dequantize(to_numpy(data), gguf.GGMLQuantizationType(self.type))
        if self.factors is None:
            convert(values, out=out)
            return
        factors = self.factors.read_all().tolist()
        for index, share in split_rows(rows, math.prod(self.shape[:-1]) // len(factors)):
            convert(values[share], scale=factors[index], out=out[share])


def open_gguf(path: Path) -> Checkpoint:
    """Open a GGUF file, and all the other parts if it is one part of several."""
    given = _read_part(path)
    count = given.metadata.get("split.count", 1)
    parts = [given] if count in (0, 1) else _read_all_parts(path, count)
    weights: dict[str, Weight] = {}
    for part in parts:
        if repeated := weights.keys() & part.weights.keys():
            raise ValueError(f"{part.file.path} cannot be opened: an earlier part holds {min(repeated)!r} too")
        weights |= part.weights
    _apply_nvfp4_scales(weights, path)
    is_quantized = not all(isinstance(weight._matrix, Plain) for weight in weights.values())
    scheme = "gguf" if is_quantized else None
    return Checkpoint(weights, scheme, config=parts[0].metadata, files=[part.file for part in parts], folder=None)


class _Part(NamedTuple):
    """One GGUF file, which may be one of several. Only the first of those has the model's metadata."""

    file: File
    metadata: dict[str, Any]
    weights: dict[str, Weight]


def _read_part(path: Path) -> _Part:
    """Read the header of one GGUF file, or raise a ValueError that says what is wrong with it."""
    with open(path, "rb") as opened:
        file = File.of(opened, path)
        try:
            metadata, tensors = read_header(opened, file.size)
            return _Part(file, metadata, {name: _weight_of(name, info, file) for name, info in tensors.items()})
        except FormatError as error:
            opened.seek(0)
            kind = identify(opened.read(PREFIX_BYTES), "GGUF")
            cause = f"it is {kind}" if kind else str(error)
            raise ValueError(f"{path} cannot be opened as GGUF: {cause}") from None


def _read_all_parts(path: Path, count: object) -> list[_Part]:
    """Read the headers of all the parts of a split model, given one part's path and the count in its metadata."""
    match = SPLIT_GGUF.fullmatch(path.name)  # its groups are as in "model-", "00001" and "-of-00003.gguf"
    if match is None or type(count) is not int or count != int(match[3][4:9]):
        raise ValueError(
            f"{path} is one of {count!r:.20} parts, whose names must end as -00001-of-{count!s:0>5.5}.gguf does"
        )
    parts = []
    for number in range(count):
        other = path.with_name(f"{match[1]}{number + 1:05}{match[3]}")
        if not other.exists():
            raise FileNotFoundError(
                errno.ENOENT, f"{path.name} is one of {count} parts, and one is missing", str(other)
            )
        part = _read_part(other)
        parts.append(part)
        if (part.metadata.get("split.no"), part.metadata.get("split.count")) != (number, count):
            raise ValueError(
                f"{other} cannot be opened: its metadata does not say that it is part {number + 1} of {count}"
            )
    return parts


def _checked_bytes(name: str, info: TensorInfo, file: File, elements: int, nbytes: int) -> Stored:
    """Return a tensor as stored bytes, after checking that the file holds it. A block has `elements` and `nbytes`."""
    *rows, columns = info.shape or (1,)
    if math.prod(filter(None, info.shape)) >= _MAX_ELEMENTS or columns % elements:
        raise FormatError(f"tensor {name!r:.80} has shape {info.shape}, which is too large or does not fill its blocks")
    stored = Stored(file, info.offset, BYTES, (*rows, columns // elements * nbytes))
    excess = info.offset + stored.size - file.size
    if excess > 0 and stored.size > 0:
        raise FormatError(f"it is truncated or damaged: tensor {name!r:.80} ends {excess:,} bytes past its end")
    return stored


def _weight_of(name: str, info: TensorInfo, file: File) -> Weight:
    """Return the Weight for one row of the header's table. A type that is unknown fails only when it is read."""
    if info.type in _PLAIN_TYPES:
        dtype = as_dtype(_PLAIN_TYPES[info.type])
        _checked_bytes(name, info, file, 1, dtype.itemsize)
        return plain_weight(Stored(file, info.offset, dtype, info.shape))
    if info.type in _BLOCK_TYPES:
        format = _BLOCK_TYPES[info.type]
        data = _checked_bytes(name, info, file, FORMATS[format].row["elements"], FORMATS[format].row["bytes"])
        return whole_weight(Blocked(format, data), FLOAT32, format.removeprefix("gguf_").upper())
    type_name, elements, nbytes = _PACKAGE_TYPES.get(
        info.type, _BlockType(f"GGUF type {info.type}", elements=1, nbytes=0)
    )
    _checked_bytes(name, info, file, elements, nbytes)
    matrix = ThroughGgufPackage(info.shape or (1,), file, info.offset, info.type, name)
    return whole_weight(matrix, FLOAT32, type_name, is_scalar=not info.shape)


def _apply_nvfp4_scales(weights: dict[str, Weight], path: Path) -> None:
    """Remove each `x.scale` from `weights`, and make it multiply its NVFP4 `x.weight`.

    Such a scale has one number, or one for each expert. An `x.input_scale` is for activations, and is dropped.
    """
    for name, weight in list(weights.items()):
        matrix, layer = weight._matrix, name.removesuffix(".weight")
        if not isinstance(matrix, ThroughGgufPackage) or matrix.type != _NVFP4:
            continue
        weights.pop(f"{layer}.input_scale", None)
        scale = weights.pop(f"{layer}.scale", None)
        if scale is None:
            continue
        experts = math.prod(weight.shape[:-2])
        if not isinstance(scale._matrix, Plain) or scale.size == 0 or scale.size not in (1, experts):
            raise ValueError(
                f"{path} cannot be opened: {layer}.scale has shape {scale.shape}, which does not fit {name}"
            )
        matrix.factors = scale._matrix.stored
