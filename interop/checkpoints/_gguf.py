"""Opens GGUF files, whole or split into parts. The weights keep GGUF's names and row order.

A quantised tensor is stored as a run of blocks, each of which holds its own scales beside its codes. The types that
`interop.blocks` has are decoded by our kernels, and any other by the `gguf` package, if that is installed.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from .._array.dtype import as_dtype
from .._array.tensor import Tensor, empty
from .._exchange.handover import to_numpy
from .._files.kinds import PREFIX_BYTES, identify
from .._files.model_files import NUMBERED_FILE, numbered_set
from .._ops.blocks import BYTES, FORMATS
from .._ops.convert import convert
from .._plan.route import FLOAT32
from ._blocks import Blocked, split_rows
from ._checkpoint import Checkpoint, Origin
from ._gguf_header import MAX_RANK, TensorInfo, read_header
from ._matrix import Destination, Matrix, Plain, Reshaped
from ._settings import FormatError
from ._stored_tensors import File, Stored, covering_groups
from ._tensors_to_weights import plain_weight
from ._weight import Weight, whole_weight


class _BlockType(NamedTuple):
    """A GGUF type, whose elements are stored in blocks of a fixed size."""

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
_ORIGINAL_SHAPE = "comfy.gguf.orig_shape."  # before a tensor's name, the key of its shape, if it is stored in another
_MAX_ELEMENTS = 2**59  # below this, a tensor's size in bytes fits an int64 in any dtype


@dataclass(eq=False)
class ThroughGgufPackage(Matrix):
    """A tensor of a type that `interop.blocks` lacks. Reading it needs the gguf package, but opening it does not."""

    shape: tuple[int, ...]
    file: File
    offset: int  # in bytes, from the start of the file
    type: int  # GGUF's number for it
    name: str  # of the tensor, for errors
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
        convert(gguf.dequantize(to_numpy(data), gguf.GGMLQuantizationType(self.type)), out=out)


@dataclass(eq=False)
class Scaled(Matrix):
    """Another Matrix, multiplied by one number, or by one for each expert's share of the rows."""

    inner: Matrix
    factors: Stored
    piece_elements = ThroughGgufPackage.piece_elements

    def __post_init__(self) -> None:
        self.shape = self.inner.shape

    @property
    def alignment(self) -> tuple[int, int]:
        return self.inner.alignment

    def check_readable(self) -> None:
        self.inner.check_readable()

    def write(self, out: Tensor, rows: range, columns: range, destination: Destination) -> None:
        values = empty(out.shape, self.inner.exact_dtype)
        self.inner.write(values, rows, columns, Destination(destination.backend))
        factors = self.factors.read_all().tolist()
        for index, share in split_rows(rows, math.prod(self.shape[:-1]) // len(factors)):
            convert(values[share], scale=factors[index], out=out[share])


def open_gguf(path: Path) -> Checkpoint:
    """Open a GGUF file, and all the other parts if it is one part of several."""
    given = _read_part(path)
    count = given.metadata.get("split.count", 1)
    parts = [given] if count in (0, 1) else _read_all_parts(path, count)
    metadata = parts[0].metadata
    weights: dict[str, Weight] = {}
    for file, _, tensors in parts:
        try:
            if repeated := weights.keys() & tensors.keys():
                raise FormatError(f"an earlier part holds {min(repeated)!r} too")
            _check_extents(tensors, file)
            for name, info in tensors.items():
                weights[name] = _weight_of(name, info, file, metadata.get(_ORIGINAL_SHAPE + name))
        except FormatError as error:
            raise ValueError(f"{file.path} cannot be opened as GGUF: {error}") from None
    _apply_scales(weights, path)
    scheme = "gguf" if any(weight._is_quantized for weight in weights.values()) else None
    return Checkpoint(weights, scheme, config=metadata, files=[part.file for part in parts], origin=Origin())


class _Part(NamedTuple):
    """One GGUF file, which may be one of several. Only the first of those has the model's metadata."""

    file: File
    metadata: dict[str, Any]
    tensors: dict[str, TensorInfo]


def _read_part(path: Path) -> _Part:
    """Read the header of one GGUF file, or raise a ValueError that says what is wrong with it."""
    with open(path, "rb") as opened:
        file = File.of(opened, path)
        try:
            return _Part(file, *read_header(opened, file.size))
        except FormatError as error:
            opened.seek(0)
            kind = identify(opened.read(PREFIX_BYTES), "GGUF")
            cause = f"it is {kind}" if kind else str(error)
            raise ValueError(f"{path} cannot be opened as GGUF: {cause}") from None


def _read_all_parts(path: Path, count: object) -> list[_Part]:
    """Read the headers of all the parts of a split model, given one part's path and the count in its metadata."""
    match = NUMBERED_FILE.fullmatch(path.name)
    if match is None or type(count) is not int or count != int(match[4]) or not 0 < int(match[2]) <= count:
        raise ValueError(
            f"{path} is one of {count!r:.20} parts, whose names must end as -00001-of-{count!s:0>5.5}.gguf does"
        )
    parts = list(map(_read_part, numbered_set(path)))
    for number, part in enumerate(parts):
        if (part.metadata.get("split.no"), part.metadata.get("split.count")) != (number, count):
            raise ValueError(
                f"{part.file.path} cannot be opened: its metadata does not say that it is part {number + 1} of {count}"
            )
    return parts


def _block_type(number: int) -> _BlockType:
    """Return the size of a block of any GGUF type. That of an unknown type is taken to be nothing."""
    if number in _PLAIN_TYPES:
        return _BlockType(_PLAIN_TYPES[number], elements=1, nbytes=as_dtype(_PLAIN_TYPES[number]).itemsize)
    if number in _BLOCK_TYPES:
        format = _BLOCK_TYPES[number]
        row = FORMATS[format].row
        return _BlockType(format.removeprefix("gguf_").upper(), row["elements"], row["bytes"])
    return _PACKAGE_TYPES.get(number, _BlockType(f"GGUF type {number}", elements=1, nbytes=0))


def _check_extents(tensors: dict[str, TensorInfo], file: File) -> None:
    """Raise FormatError unless each tensor lies in the file, and apart from the others."""
    places = []
    for name, info in tensors.items():
        _, elements, nbytes = _block_type(info.type)
        size = _checked_bytes(name, info, file, elements, nbytes).size
        if not nbytes:  # even a type that is unknown takes a bit for each element
            size = _checked_bytes(name, info._replace(shape=(math.prod(info.shape) // 8,)), file, 1, 1).size
        if size:
            places.append((info.offset, info.offset + size, name))
    for (_, end, name), (start, _, following) in itertools.pairwise(sorted(places)):
        if start < end:
            raise FormatError(f"it is damaged: the tensors {name!r:.80} and {following!r:.80} overlap")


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


def _weight_of(name: str, info: TensorInfo, file: File, original_shape: object) -> Weight:
    """Return the Weight for one row of the header's table. A type that is unknown fails only when it is read.

    ComfyUI's converter reshapes a tensor whose rows would not fill the blocks, and records its `original_shape`.
    """
    shape = info.shape if original_shape is None else _checked_shape(name, original_shape, info)
    if info.type in _PLAIN_TYPES:
        return plain_weight(Stored(file, info.offset, as_dtype(_PLAIN_TYPES[info.type]), shape))
    is_reshaped = shape != info.shape
    if is_reshaped:
        info = info._replace(shape=(math.prod(shape),))
    type_name, elements, nbytes = _block_type(info.type)
    matrix: Matrix
    if info.type in _BLOCK_TYPES:
        matrix = Blocked(_BLOCK_TYPES[info.type], _checked_bytes(name, info, file, elements, nbytes))
    else:
        matrix = ThroughGgufPackage(info.shape or (1,), file, info.offset, info.type, name)
    return whole_weight(Reshaped(matrix, shape) if is_reshaped else matrix, FLOAT32, type_name, is_scalar=not shape)


def _checked_shape(name: str, shape: object, info: TensorInfo) -> tuple[int, ...]:
    """Return a tensor's original shape from the metadata, or raise FormatError unless it has as many elements."""
    if (
        not isinstance(shape, list)
        or not 0 < len(shape) <= MAX_RANK
        or not all(type(extent) is int and extent > 0 for extent in shape)
        or math.prod(shape) != math.prod(info.shape)
    ):
        raise FormatError(f"its {_ORIGINAL_SHAPE}{name:.80} is {shape!r:.80}, but the tensor has shape {info.shape}")
    return tuple(shape)


def _apply_scales(weights: dict[str, Weight], path: Path) -> None:
    """Remove each `x.scale` from `weights`, and make it multiply the matrix `x.weight`, as llama.cpp does.

    Such a scale has one number, or one for each expert. An `x.input_scale` is for activations, and is dropped.
    """
    for name, weight in list(weights.items()):
        layer = name.removesuffix(".weight")
        if layer == name or (weight.ndim < 2 and not weight._is_quantized):
            continue
        if weight._is_quantized or f"{layer}.scale" in weights:
            weights.pop(f"{layer}.input_scale", None)
        scale = weights.get(f"{layer}.scale")
        if scale is None:
            continue
        is_factor = scale.size > 0 and scale.size in (1, math.prod(weight.shape[:-2]))
        if is_factor and isinstance(scale._matrix, Plain):
            del weights[f"{layer}.scale"]
            matrix = Scaled(weight._matrix, scale._matrix.stored)
            weights[name] = whole_weight(matrix, FLOAT32, weight.format, is_scalar=not weight.shape)
        elif not (layer.endswith("gate_inp") and scale.shape == weight.shape[-1:]):  # a router's scale for its input
            raise ValueError(
                f"{path} cannot be opened: {layer}.scale has shape {scale.shape}, which does not fit {name}"
            )
