"""The stored parts of one layer, from which a writer's module takes those that it knows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._array.dtype import DType, describe_dtype
from ._codes import Coded, RowStreams
from ._matrix import Matrix, Plain
from ._stored import Stored

Settings = dict[str, Any]
FLOATS = ("float16", "bfloat16", "float32")  # of scales
MODEL_FLOATS = (*FLOATS, "float64")


class Refusal(ValueError):
    """Says why a checkpoint cannot be read, but not yet which one."""


class Quantized(NamedTuple):
    matrix: Matrix
    format: str  # for people
    is_named_as_layer: bool = False  # and not as its `weight`


class Layer:
    """The tensors whose names start with `name` and a dot."""

    def __init__(self, name: str, parts: dict[str, Stored]) -> None:
        self.name, self.parts = name, parts

    def refusal(self, cause: str) -> Refusal:
        return Refusal(f"layer {self.name!r} {cause}")

    def take(self, part: str, dtypes: tuple[str, ...], *, rank: int | None = None) -> Stored:
        """Remove a part and return it. It must be there, and have one of the dtypes and at least this rank."""
        if part not in self.parts:
            raise self.refusal(f"is quantised, but has no {part}; a shard may be missing")
        stored = self.parts.pop(part)
        if stored.dtype not in dtypes:
            raise self.refusal(f"has a {part} of dtype {stored.dtype}, and only {' or '.join(dtypes)} is supported")
        if rank is not None and (len(stored.shape) < rank or not stored.size):
            raise self.refusal(f"has a {part} of shape {stored.shape}, which is no matrix")
        return stored

    def take_shaped(self, part: str, dtypes: tuple[str, ...], *shape: int) -> Stored:
        """`take` a part that must have this shape, apart from axes of extent 1."""
        stored = self.take(part, dtypes)
        if [extent for extent in stored.shape if extent != 1] != [extent for extent in shape if extent != 1]:
            raise self.refusal(f"has a {part} of shape {stored.shape}, where its weight and the config need {shape}")
        return stored.reshaped(*shape)

    def take_tiles(self, part: str, dtypes: tuple[str, ...], shape: tuple[int, ...], block: tuple[int, int]) -> Stored:
        """`take` a part with an entry for each tile of a weight of this shape, as a matrix. Edge tiles may be short."""
        *experts, rows, columns = shape
        if math.prod(experts) > 1 and rows % block[0]:
            raise self.refusal(f"has experts of {rows} rows, which its tiles of {block[0]} rows do not fill")
        grid = -(-rows // block[0]), -(-columns // block[1])
        return self.take_shaped(part, dtypes, *experts, *grid).reshaped(math.prod(experts) * grid[0], grid[1])

    def take_global_scales(self, part: str, shape: tuple[int, ...]) -> Stored:
        """`take` a part with one number for a weight of this shape, or one for each of its experts."""
        is_single = part in self.parts and self.parts[part].size == 1
        return self.take_shaped(part, FLOATS, *((1,) if is_single else shape[:-2]))


Describe = Callable[[Layer], Quantized | None]  # None for a layer that is not quantised


def is_narrow(dtype: DType) -> bool:
    """Say whether a dtype is an integer, or a float of 8 bits or fewer, as codes are stored."""
    kind = describe_dtype(dtype).kind
    return kind in ("int", "uint", "opaque") or (kind == "float" and dtype.itemsize == 1)


def scaled_bytes(codes: Stored, scales: Stored, block: tuple[int, int], **more: Any) -> Coded:
    """Return the Matrix of int8 or e4m3 codes with a scale for each tile."""
    meaning: Any = codes.dtype.name
    return Coded(codes.shape, RowStreams(codes, 8), meaning, Plain(scales), block, **more)


def whole_number(value: object, setting: str) -> int:
    """Return a setting that must be a whole number above zero."""
    if type(value) is not int or not 0 < value < 2**62:
        raise Refusal(f"its config's {setting} must be a whole number above zero, but is {value!r:.80}")
    return value


def tile_setting(value: object, setting: str) -> tuple[int, int]:
    """Return a setting that must be the rows and the columns of a tile."""
    if not isinstance(value, list) or len(value) != 2:
        raise Refusal(f"its config's {setting} must be two whole numbers, but is {value!r:.80}")
    return whole_number(value[0], setting), whole_number(value[1], setting)


def section(settings: Settings, key: str) -> Settings:
    """Return a part of the config that is an object, or an empty one if it is absent."""
    value = settings.get(key) or {}
    if not isinstance(value, dict):
        raise Refusal(f"its config's {key} must be an object, but is {value!r:.80}")
    return value


def check_setting(settings: Settings, key: str, *supported: object) -> Any:
    """Return a setting, in lower case if it is text. Unless it is absent, it must be one of those supported."""
    value = settings.get(key)
    value = value.lower() if isinstance(value, str) else value
    if value is not None and value not in supported:
        known = f"; supported are {', '.join(map(repr, supported))}" if any(supported) else ""
        raise Refusal(f"its config's {key} is {settings[key]!r:.200}, which is not supported{known}")
    return value
