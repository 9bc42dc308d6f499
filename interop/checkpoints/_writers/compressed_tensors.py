"""compressed-tensors, as llm-compressor and `checkpoints.save` write it."""

import math
import re
from functools import partial
from typing import NamedTuple

from .._codes import Coded, ColumnStreams, RowStreams
from .._layer import (
    FLOATS,
    Describe,
    Layer,
    Quantized,
    Refusal,
    Settings,
    check_setting,
    scaled_bytes,
    section,
    tile_setting,
    whole_number,
)
from .._matrix import Matrix, Plain, Transposed
from .._stored import Stored
from .microscaled import describe_blocks

_BYTE_FORMATS = ("float-quantized", "int-quantized", "naive-quantized")
_FORMATS = (*_BYTE_FORMATS, "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized")


class _Group(NamedTuple):
    format: str
    weights: Settings
    names: set[str]  # of modules and of classes
    patterns: list[re.Pattern[str]]


def describer(settings: Settings) -> Describe:
    check_setting(settings, "transform_config", {})  # such weights are rotated
    if section(settings, "sparsity_config").get("format", "dense") != "dense":
        raise Refusal(f"its sparsity_config has the format {settings['sparsity_config']['format']!r}, not 'dense'")
    groups = section(settings, "config_groups")
    described = [section(groups, name) for name in groups]
    return partial(_describe, [_read_group(group, settings) for group in described if section(group, "weights")])


def _read_group(group: Settings, settings: Settings) -> _Group:
    format = check_setting({"format": group.get("format") or settings.get("format") or "dense"}, "format", *_FORMATS)
    targets = group.get("targets") or []
    try:
        patterns = [re.compile(target[3:]) for target in targets if target.startswith("re:")]
    except (re.error, AttributeError, TypeError):
        raise Refusal(f"its config's targets must be names or patterns, but are {targets!r:.200}") from None
    return _Group(format, group["weights"], set(targets), patterns)


def _describe(groups: list[_Group], layer: Layer) -> Quantized | None:
    if "weight_scale" not in layer.parts and "weight_packed" not in layer.parts:
        return None
    if len(groups) > 1:  # a name counts for more than a pattern, and that for more than a class
        groups = (
            [group for group in groups if layer.name in group.names]
            or [group for group in groups if any(pattern.match(layer.name) for pattern in group.patterns)]
            or [group for group in groups if any(name[:1].isupper() for name in group.names)]
        )
    # A file does not show a layer's class, but its parts may fit only one of the groups.
    groups = list({repr(group[:2]): group for group in groups}.values())
    if len(groups) > 1:
        groups = [group for group in groups if _fits(group, layer)]
    if len(groups) != 1:
        raise layer.refusal("is quantised, but it is unclear which of the config_groups it belongs to")
    return _describe_as(groups[0], layer)


def _fits(group: _Group, layer: Layer) -> bool:
    try:
        _describe_as(group, Layer(layer.name, dict(layer.parts)))
    except Refusal:
        return False
    return True


def _describe_as(group: _Group, layer: Layer) -> Quantized:
    if group.format in _BYTE_FORMATS:
        return _describe_bytes(group.weights, layer)
    if group.format == "pack-quantized":
        return _describe_packed(group.weights, layer)
    check_setting(group.weights, "symmetric", True)
    if group.format == "mxfp8-quantized":
        return describe_blocks(layer, "mxfp8_e4m3", layer.take("weight", ("float8_e4m3fn",), rank=2), "weight_scale")
    data = layer.take("weight_packed", ("uint8",), rank=2)
    if group.format == "mxfp4-pack-quantized":
        return describe_blocks(layer, "mxfp4", data, "weight_scale")
    return describe_blocks(layer, "nvfp4_compressed_tensors", data, "weight_scale", "weight_global_scale")


def _tile_of(weights: Settings, shape: tuple[int, ...]) -> tuple[tuple[int, int], str]:
    """Return the rows and the columns that share a scale, and the words for that."""
    strategy = check_setting(weights, "strategy", "tensor", "channel", "group", "block")
    if strategy == "block":
        block = tile_setting(weights.get("block_structure"), "block_structure")
        return block, f"tiles of {block[0]} x {block[1]}"
    if strategy == "channel" or weights.get("group_size") == -1:
        return (1, shape[-1]), "a scale for each row"
    if strategy == "group" or (strategy is None and weights.get("group_size")):
        size = whole_number(weights.get("group_size"), "group_size")
        return (1, size), f"groups of {size}"
    return (shape[-2], shape[-1]), "one scale"


def _take_groups(layer: Layer, columns: int) -> Stored | None:
    return layer.take_shaped("weight_g_idx", ("int32", "int64"), columns) if "weight_g_idx" in layer.parts else None


def _describe_bytes(weights: Settings, layer: Layer) -> Quantized:
    codes = layer.take("weight", ("float8_e4m3fn", "int8"), rank=2)
    block, words = _tile_of(weights, codes.shape)
    scales = layer.take_tiles("weight_scale", FLOATS, codes.shape, block)
    zeros: Matrix | float = 0.0
    if "weight_zero_point" in layer.parts or weights.get("symmetric") is False:
        zeros = Plain(layer.take_tiles("weight_zero_point", (codes.dtype.name, *FLOATS), codes.shape, block))
    matrix = scaled_bytes(codes, scales, block, zeros=zeros, groups=_take_groups(layer, codes.shape[-1]))
    return Quantized(matrix, f"{'int8' if codes.dtype == 'int8' else 'fp8'}, {words}")


def _describe_packed(weights: Settings, layer: Layer) -> Quantized:
    # Releases differ in how they pack widths that do not divide 32.
    bits = whole_number(check_setting(weights, "num_bits", 4, 8), "num_bits")
    check_setting(weights, "type", "int")
    words = layer.take("weight_packed", ("int32",), rank=2)
    shape = tuple(layer.take_shaped("weight_shape", ("int32", "int64"), len(words.shape)).read_all().tolist())
    if words.shape != (*shape[:-1], -(-shape[-1] * bits // 32)):
        raise layer.refusal(f"has a weight_packed of shape {words.shape}, which is not {shape} in {bits} bits")
    block, grouping = _tile_of(weights, shape)
    scales = layer.take_tiles("weight_scale", FLOATS, shape, block)
    zeros: Matrix | float = 2.0 ** (bits - 1)  # a code is the signed value plus this, and so is a packed zero point
    if "weight_zero_point" in layer.parts or weights.get("symmetric") is False:
        zeros = _take_zeros(layer, bits, shape, block, scales.shape)
    groups = _take_groups(layer, shape[-1])
    matrix = Coded(shape, RowStreams(words, bits), scales=Plain(scales), block=block, zeros=zeros, groups=groups)
    return Quantized(matrix, f"int{bits}, {grouping}")


def _take_zeros(
    layer: Layer, bits: int, shape: tuple[int, ...], block: tuple[int, int], grid: tuple[int, ...]
) -> Matrix:
    """Return the zero points as codes. They are packed down the rows, but for one scale and in old files."""
    if "weight_zero_point" in layer.parts and layer.parts["weight_zero_point"].dtype == "int8":
        signed = layer.take_tiles("weight_zero_point", ("int8",), shape, block)
        return Coded(grid, RowStreams(signed, 8), "int8", offsets=2.0 ** (bits - 1))
    if math.prod(shape[:-2]) > 1:
        raise layer.refusal("has fused experts with packed zero points, which are not supported")
    words = layer.take_shaped("weight_zero_point", ("int32",), -(-grid[0] * bits // 32), grid[1])
    return Transposed(Coded(grid[::-1], ColumnStreams(words, bits)))
