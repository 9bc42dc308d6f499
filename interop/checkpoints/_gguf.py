"""GGUF files, whole or split. Their names and their row order stay GGUF's."""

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
from ._blocks import Blocked, shares_of
from ._checkpoint import Checkpoint
from ._gguf_header import TensorInfo, read_header
from ._layer import Refusal
from ._matrix import Matrix, Plain, Writer
from ._recognizing import plain_weight
from ._stored import File, Stored, covering
from ._weight import Weight, whole_weight

# By GGUF's type numbers.
_PLAIN = {0: "float32", 1: "float16", 24: "int8", 25: "int16", 26: "int32", 27: "int64", 28: "float64", 30: "bfloat16"}
_IN_BLOCKS = {
    **{2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 20: "iq4_nl", 23: "iq4_xs", 39: "gguf_mxfp4"},
    **{10: "q2_k", 11: "q3_k", 12: "q4_k", 13: "q5_k", 14: "q6_k"},
}
_LEFT_TO_PACKAGE = {  # the name, and a block's elements and bytes
    **{16: ("IQ2_XXS", 256, 66), 17: ("IQ2_XS", 256, 74), 18: ("IQ3_XXS", 256, 98), 19: ("IQ1_S", 256, 50)},
    **{21: ("IQ3_S", 256, 110), 22: ("IQ2_S", 256, 82), 29: ("IQ1_M", 256, 56)},
    **{34: ("TQ1_0", 256, 54), 35: ("TQ2_0", 256, 66), 40: ("NVFP4", 64, 36)},
}
_NVFP4 = 40


@dataclass(eq=False)
class ThroughGgufPackage(Matrix):
    """A type that `interop.blocks` lacks. Any `factors` share the rows equally, and multiply them."""

    shape: tuple[int, ...]
    file: File
    offset: int
    type: int
    name: str  # of the tensor
    factors: Stored | None = None
    piece_elements = 1 << 19  # that package makes a dozen temporaries

    @property
    def alignment(self) -> tuple[int, int]:
        return 1, self._block[0]

    def check_readable(self) -> None:
        _ = self._block

    @cached_property
    def _block(self) -> tuple[int, int]:
        """The elements and the bytes of a block, if the package can decode one."""
        known = _LEFT_TO_PACKAGE.get(self.type)
        refusal = f"{self.file.path} holds tensor {self.name!r} of the GGUF type {known[0] if known else self.type}"
        try:
            import gguf
        except ImportError:
            raise ValueError(f"{refusal}, which only the gguf package may decode; install it") from None
        try:
            elements, nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType(self.type)]
            gguf.dequantize(numpy.zeros((1, nbytes), numpy.uint8), gguf.GGMLQuantizationType(self.type))
        except (ValueError, KeyError, NotImplementedError):
            raise ValueError(f"{refusal}, which is unknown, also to the gguf package that is installed") from None
        try:
            _bytes_of(self.name, TensorInfo(self.shape, self.type, self.offset), self.file, elements, nbytes)
        except Refusal as damage:
            raise ValueError(f"{self.file.path} cannot be read: {damage}") from None
        return elements, nbytes

    def write(self, out: Tensor, rows: range, columns: range, writer: Writer) -> None:
        import gguf

        elements, nbytes = self._block
        stored = Stored(self.file, self.offset, BYTES, (*self.shape[:-1], self.shape[-1] // elements * nbytes))
        blocks = covering(columns, elements)
        data = stored.read(rows, range(blocks.start * nbytes, blocks.stop * nbytes))
        values = gguf.dequantize(to_numpy(data), gguf.GGMLQuantizationType(self.type))
        if self.factors is None:
            convert(values, out=out)
            return
        factors = self.factors.read_all().tolist()
        for index, share in shares_of(rows, math.prod(self.shape[:-1]) // len(factors)):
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
    return Checkpoint(weights, "gguf" if is_quantized else None, parts[0].metadata, [part.file for part in parts], None)


class _Part(NamedTuple):
    file: File
    metadata: dict[str, Any]
    weights: dict[str, Weight]


def _read_part(path: Path) -> _Part:
    with open(path, "rb") as opened:
        file = File.of(opened, path)
        try:
            metadata, tensors = read_header(opened, file.size)
            return _Part(file, metadata, {name: _weight_of(name, info, file) for name, info in tensors.items()})
        except Refusal as refusal:
            opened.seek(0)
            kind = identify(opened.read(PREFIX_BYTES), "GGUF")
            raise ValueError(f"{path} cannot be opened as GGUF: {f'it is {kind}' if kind else refusal}") from None


def _read_all_parts(path: Path, count: object) -> list[_Part]:
    match = SPLIT_GGUF.fullmatch(path.name)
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
        parts.append(part := _read_part(other))
        if (part.metadata.get("split.no"), part.metadata.get("split.count")) != (number, count):
            raise ValueError(
                f"{other} cannot be opened: its metadata does not say that it is part {number + 1} of {count}"
            )
    return parts


def _bytes_of(name: str, info: TensorInfo, file: File, elements: int, nbytes: int) -> Stored:
    """Return a tensor's bytes, given a block's size, after checking that the file holds them."""
    *rows, columns = info.shape or (1,)
    if math.prod(filter(None, info.shape)) >= 2**59 or columns % elements:
        raise Refusal(f"tensor {name!r:.80} has shape {info.shape}, which is too large or does not fill its blocks")
    stored = Stored(file, info.offset, BYTES, (*rows, columns // elements * nbytes))
    if (excess := info.offset + stored.size - file.size) > 0 and stored.size:
        raise Refusal(f"it is truncated or damaged: tensor {name!r:.80} ends {excess:,} bytes past its end")
    return stored


def _weight_of(name: str, info: TensorInfo, file: File) -> Weight:
    if info.type in _PLAIN:
        dtype = as_dtype(_PLAIN[info.type])
        _bytes_of(name, info, file, 1, dtype.itemsize)
        return plain_weight(Stored(file, info.offset, dtype, info.shape))
    if info.type in _IN_BLOCKS:
        format = _IN_BLOCKS[info.type]
        data = _bytes_of(name, info, file, FORMATS[format].row["elements"], FORMATS[format].row["bytes"])
        return whole_weight(Blocked(format, data), FLOAT32, format.removeprefix("gguf_").upper())
    type_name, elements, nbytes = _LEFT_TO_PACKAGE.get(info.type, (f"GGUF type {info.type}", 1, 0))
    _bytes_of(name, info, file, elements, nbytes)
    matrix = ThroughGgufPackage(info.shape or (1,), file, info.offset, info.type, name)
    return whole_weight(matrix, FLOAT32, type_name, is_scalar=not info.shape)


def _apply_nvfp4_scales(weights: dict[str, Weight], path: Path) -> None:
    """Fold each `x.scale` into its NVFP4 `x.weight`. It has one number, or one for each expert."""
    for name, weight in list(weights.items()):
        matrix, layer = weight._matrix, name.removesuffix(".weight")
        if not isinstance(matrix, ThroughGgufPackage) or matrix.type != _NVFP4:
            continue
        weights.pop(f"{layer}.input_scale", None)
        if (scale := weights.pop(f"{layer}.scale", None)) is None:
            continue
        if not isinstance(scale._matrix, Plain) or scale.size not in {1, math.prod(weight.shape[:-2])} - {0}:
            raise ValueError(
                f"{path} cannot be opened: {layer}.scale has shape {scale.shape}, which does not fit {name}"
            )
        matrix.factors = scale._matrix.stored
