"""compressed-tensors, as llm-compressor and `checkpoints.save` write it.

Each entry of the config's `config_groups` names some layers in `targets`, and gives their `format`. Every format has a
`weight_scale`, with an entry for the whole weight, or for each row, group or tile. These are the other parts:

    format                    codes                                     value
    float-quantized           weight: e4m3 or int8 (N, K)               (code - zero) * scale
    pack-quantized            weight_packed: int32 (N, ceil(K*b/32))    (code - zero) * scale
    mxfp8-quantized           weight: e4m3 (N, K)                       code * 2**(scale - 127)
    mxfp4-pack-quantized      weight_packed: uint8 (N, K/2)             code * 2**(scale - 127)
    nvfp4-pack-quantized      weight_packed: uint8 (N, K/2)             code * (scale / weight_global_scale)

`int-quantized` and `naive-quantized` are laid out as `float-quantized` is. Those three and `pack-quantized` may have a
`weight_zero_point`, and a `weight_g_idx` that gives each column's group.

In `pack-quantized`, `weight_shape` holds N and K, and each row is a stream. A code is the signed value plus 2**(b-1),
and not its two's complement. So is a packed zero point, but those streams run down the columns. With 4 bits:

    bit       31                              0
    column    | 7 | 6 | 5 | 4 | 3 | 2 | 1 | 0 |      the code 0 stands for -8, and 15 for 7
"""

import math
import re
from dataclasses import dataclass, field
from functools import partial

from .._codes import Coded, ColumnStreams, RowStreams
from .._layer import SCALE_FLOATS, Describe, Layer, QuantizedWeight, scaled_byte_codes
from .._matrix import Matrix, Plain, Transposed
from .._settings import (
    FormatError,
    RefuseUnknown,
    Settings,
    check_positive_int,
    check_setting,
    check_tile,
    read_section,
)
from .._stored_tensors import Stored, ceil_div
from .microscaled import describe_blocks

_BYTE_FORMATS = ("float-quantized", "int-quantized", "naive-quantized")
_FORMATS = (*_BYTE_FORMATS, "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized")
_APPLIED = ("config_groups", "format", "transform_config", "sparsity_config")
_HARMLESS = ("quantization_status", "version", "kv_cache_scheme", "global_compression_ratio", "use_optimized_inference")
_APPLIED_OF_GROUP = ("targets", "format", "weights")
_HARMLESS_OF_GROUP = ("input_activations", "output_activations")
_APPLIED_OF_WEIGHTS = ("num_bits", "type", "symmetric", "strategy", "group_size", "block_structure")
# These say how the codes were chosen, or what each layer's parts show.
_HARMLESS_OF_WEIGHTS = ("observer", "observer_kwargs", "actorder", "dynamic", "scale_dtype", "zp_dtype")
_NUMBER = re.compile(r"\d+")


@dataclass(eq=False)
class _ConfigGroup:
    """The entries of `config_groups` that quantise their layers in one way."""

    format: str
    weights: Settings  # the settings that decide the values, such as `num_bits` and `strategy`
    names: set[str] = field(default_factory=set)  # the targets that name modules
    has_classes: bool = False  # whether any target names a class, which a file does not show
    # The targets that start with "re:", by the numbers that they spell out. A model may have one for each expert, and a
    # layer's own is then among the few with the layer's numbers.
    patterns: dict[tuple[str, ...], list[re.Pattern[str]]] = field(default_factory=dict)

    def add_targets(self, targets: object) -> None:
        """Add an entry's `targets`, or raise FormatError if they are not names and patterns."""
        try:
            for target in targets or []:  # type: ignore[attr-defined]
                if target.startswith("re:"):
                    pattern = re.compile(target.removeprefix("re:"))
                    self.patterns.setdefault(tuple(_NUMBER.findall(target)), []).append(pattern)
                else:
                    self.names.add(target)
                    self.has_classes |= target[:1].isupper()
        except (re.error, AttributeError, TypeError, ValueError, OverflowError, RecursionError):
            raise FormatError(f"its config's targets must be names or patterns, but are {targets!r:.200}") from None

    def has_likely_pattern(self, layer: str) -> bool:
        """Return whether a layer matches one of the patterns that spell out its first numbers."""
        numbers = tuple(_NUMBER.findall(layer))
        likely = (self.patterns.get(numbers[:count], ()) for count in range(len(numbers), -1, -1))
        return any(pattern.match(layer) for patterns in likely for pattern in patterns)

    def has_pattern(self, layer: str) -> bool:
        """Return whether a layer matches any of the patterns."""
        return any(pattern.match(layer) for patterns in self.patterns.values() for pattern in patterns)


def describer(settings: Settings, refuse_unknown: RefuseUnknown) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    check_setting(settings, "transform_config", {})  # such weights are rotated
    if read_section(settings, "sparsity_config").get("format", "dense") != "dense":
        raise FormatError(f"its sparsity_config has the format {settings['sparsity_config']['format']!r}, not 'dense'")
    refuse_unknown(settings, (*_APPLIED, *_HARMLESS))
    entries = read_section(settings, "config_groups")
    groups: dict[str, _ConfigGroup] = {}
    for entry in (read_section(entries, name) for name in entries):
        refuse_unknown(entry, (*_APPLIED_OF_GROUP, *_HARMLESS_OF_GROUP))
        if weights := read_section(entry, "weights"):
            refuse_unknown(weights, (*_APPLIED_OF_WEIGHTS, *_HARMLESS_OF_WEIGHTS))
            named = {"format": entry.get("format") or settings.get("format") or "dense"}
            format = check_setting(named, "format", *_FORMATS)
            applied = {key: weights.get(key) for key in _APPLIED_OF_WEIGHTS}
            groups.setdefault(repr((format, applied)), _ConfigGroup(format, applied)).add_targets(entry.get("targets"))
    return partial(_describe, list(groups.values()))


def _describe(groups: list[_ConfigGroup], layer: Layer) -> QuantizedWeight | None:
    """Describe a layer by the config group that it belongs to, or return None if it is not quantised."""
    if "weight_scale" not in layer.parts and "weight_packed" not in layer.parts:
        return None
    group = groups[0] if len(groups) == 1 else _group_of(layer, groups)
    if group is None:
        raise layer.error("is quantised, but it is unclear which of the config_groups it belongs to")
    return _describe_as(group, layer)


def _group_of(layer: Layer, groups: list[_ConfigGroup]) -> _ConfigGroup | None:
    """Return the one of several groups that a layer belongs to, or None if that is unclear.

    The layer's parts mostly fit only one way of decoding, and then it is enough that some such group may target it.
    """
    name, decodings = layer.name, {group: _decoding(group, layer) for group in groups}
    groups = [group for group in groups if decodings[group] is not None] or groups

    def decode_alike(some: list[_ConfigGroup]) -> bool:
        return len({decodings[group] for group in some}) == 1

    if decode_alike(groups):
        for group in groups:
            if name in group.names or group.has_classes or group.has_likely_pattern(name):
                return group
    # A name counts for more than a pattern, and that for more than a class.
    targeting = (
        [group for group in groups if name in group.names]
        or [group for group in groups if group.has_pattern(name)]
        or [group for group in groups if group.has_classes]
    )
    return targeting[0] if decode_alike(targeting) else None


def _decoding(group: _ConfigGroup, layer: Layer) -> object:
    """Return a key for how a group would decode a layer, or None if it lacks the parts. The layer is left as it is."""
    try:
        matrix, format = _describe_as(group, Layer(layer.name, dict(layer.parts)))
    except FormatError:
        return None
    return (matrix.packing.bits, matrix.block) if isinstance(matrix, Coded) else format


def _describe_as(group: _ConfigGroup, layer: Layer) -> QuantizedWeight:
    """Describe a quantised layer in the format of this group."""
    if group.format in _BYTE_FORMATS:
        return _describe_bytes(group.weights, layer)
    if group.format == "pack-quantized":
        return _describe_packed(group.weights, layer)
    check_setting(group.weights, "symmetric", True)
    if group.format == "mxfp8-quantized":
        return describe_blocks(
            layer, "mxfp8_e4m3", layer.take("weight", ("float8_e4m3fn",), min_rank=2), "weight_scale"
        )
    data = layer.take("weight_packed", ("uint8",), min_rank=2)
    if group.format == "mxfp4-pack-quantized":
        return describe_blocks(layer, "mxfp4", data, "weight_scale")
    return describe_blocks(layer, "nvfp4_compressed_tensors", data, "weight_scale", "weight_global_scale")


def _tile_of(weights: Settings, shape: tuple[int, ...]) -> tuple[tuple[int, int], str]:
    """Return the rows and the columns that share a scale, and a description of that for `Weight.format`."""
    strategy = check_setting(weights, "strategy", "tensor", "channel", "group", "block")
    if strategy == "block":
        block = check_tile(weights.get("block_structure"), "block_structure")
        return block, f"tiles of {block[0]} x {block[1]}"
    if strategy == "channel" or weights.get("group_size") == -1:
        return (1, shape[-1]), "a scale for each row"
    if strategy == "group" or (strategy is None and weights.get("group_size")):
        size = check_positive_int(weights.get("group_size"), "group_size")
        return (1, size), f"groups of {size}"
    return (shape[-2], shape[-1]), "one scale"


def _take_group_indices(layer: Layer, columns: int) -> Stored | None:
    """Take the part that gives each column's group, or return None if the layer has none."""
    return layer.take_shaped("weight_g_idx", ("int32", "int64"), columns) if "weight_g_idx" in layer.parts else None


def _describe_bytes(weights: Settings, layer: Layer) -> QuantizedWeight:
    """Describe a layer whose codes are int8 or e4m3, one to a byte."""
    codes = layer.take("weight", ("float8_e4m3fn", "int8"), min_rank=2)
    block, grouping = _tile_of(weights, codes.shape)
    scales = layer.take_tiles("weight_scale", SCALE_FLOATS, codes.shape, block)
    zeros: Matrix | float = 0.0
    if "weight_zero_point" in layer.parts or weights.get("symmetric") is False:
        zeros = Plain(layer.take_tiles("weight_zero_point", (codes.dtype.name, *SCALE_FLOATS), codes.shape, block))
    matrix = scaled_byte_codes(codes, scales, block, zeros=zeros, groups=_take_group_indices(layer, codes.shape[-1]))
    return QuantizedWeight(matrix, f"{'int8' if codes.dtype == 'int8' else 'fp8'}, {grouping}")


def _describe_packed(weights: Settings, layer: Layer) -> QuantizedWeight:
    """Describe a layer in `pack-quantized`, whose integer codes are packed into int32 words."""
    # Releases differ in how they pack widths that do not divide 32.
    bits = check_positive_int(check_setting(weights, "num_bits", 4, 8), "num_bits")
    check_setting(weights, "type", "int")
    words = layer.take("weight_packed", ("int32",), min_rank=2)
    shape = tuple(layer.take_shaped("weight_shape", ("int32", "int64"), len(words.shape)).read_all().tolist())
    if words.shape != (*shape[:-1], ceil_div(shape[-1] * bits, 32)):
        raise layer.error(f"has a weight_packed of shape {words.shape}, which is not {shape} in {bits} bits")
    block, grouping = _tile_of(weights, shape)
    scales = layer.take_tiles("weight_scale", SCALE_FLOATS, shape, block)
    zeros: Matrix | float = 2.0 ** (bits - 1)  # a code is the signed value plus this, and so is a packed zero point
    if "weight_zero_point" in layer.parts or weights.get("symmetric") is False:
        zeros = _take_zeros(layer, bits, shape, block, scales.shape)
    groups = _take_group_indices(layer, shape[-1])
    matrix = Coded(shape, RowStreams(words, bits), scales=Plain(scales), block=block, zeros=zeros, groups=groups)
    return QuantizedWeight(matrix, f"int{bits}, {grouping}")


def _take_zeros(
    layer: Layer, bits: int, shape: tuple[int, ...], block: tuple[int, int], grid: tuple[int, ...]
) -> Matrix:
    """Take the zero points of a packed layer, and return them as a Matrix of shape `grid`, offset as the codes are.

    They are usually packed down the columns. Old files, and weights with a single scale, have them as plain int8.
    """
    if "weight_zero_point" in layer.parts and layer.parts["weight_zero_point"].dtype == "int8":
        signed = layer.take_tiles("weight_zero_point", ("int8",), shape, block)
        return Coded(grid, RowStreams(signed, 8), "int8", offsets=2.0 ** (bits - 1))
    if math.prod(shape[:-2]) > 1:
        raise layer.error("has fused experts with packed zero points, which are not supported")
    words = layer.take_shaped("weight_zero_point", ("int32",), ceil_div(grid[0] * bits, 32), grid[1])
    return Transposed(Coded(grid[::-1], ColumnStreams(words, bits)))
