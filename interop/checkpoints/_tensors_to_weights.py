"""Turns a checkpoint's stored tensors into its weights, and refuses any that would reach the user as raw codes."""

import re
from collections.abc import Mapping
from typing import Protocol

from .._array.dtype import DType
from ._layer import Describe, Layer, QuantizedWeight, may_hold_codes
from ._matrix import Plain
from ._settings import FormatError
from ._stored_tensors import Stored
from ._weight import Weight, whole_weight
from ._writers import gpt_oss

# These parts quantise activations or caches, and have no bearing on the weights, so they are dropped.
_ACTIVATION_PARTS = re.compile(r"(input|output|[qkv]|prob)_(scale|zero_point|global_scale)|\w*activation_scale")
# Only a quantised weight has any of these parts, whether or not we can decode its scheme.
_QUANTIZED_PARTS = re.compile(
    r"qweight|qzeros|weight_packed|(weight\.)?(nested_)?absmax|SCB|(\w+_)?weight_scale\w*|\w+_scale_inv|scale_weight"
    r"|W_q|_weight_qdata|weight\._data|weight\.quant_state\..*|qscale_weight|q_weight|q_invperm"
)
_SCALE_SUFFIXES = ("_scale", "_scales")  # they extend the name of a weight that is not called `weight`
# The name of a part that has dots of its own, as bitsandbytes' `weight.absmax` has.
_PART_OF_WEIGHT = re.compile(r"(?:(.*)\.)?(weight\..+)")


class _HasDType(Protocol):
    """A stored tensor, or an array that is about to be saved."""

    @property
    def dtype(self) -> DType: ...


def split_name(name: str) -> tuple[str, str]:
    """Split a tensor's name into the name of its layer and the name of the part."""
    if "weight." in name and (match := _PART_OF_WEIGHT.fullmatch(name)):
        return match[1] or "", match[2]
    layer, _, part = name.rpartition(".")
    return layer, part


def find_quantized_part(tensors: Mapping[str, _HasDType]) -> str | None:
    """Return the name of a tensor that is plainly part of a quantised weight, or None.

    That is a part with a telltale name, or a scale beside a tensor whose dtype may hold codes.
    """
    for name, tensor in tensors.items():
        part = split_name(name)[1]
        if _QUANTIZED_PARTS.fullmatch(part):
            return name
        if not may_hold_codes(tensor.dtype):
            continue
        if part in ("weight", "blocks"):
            scales = [name.removesuffix(part) + scale for scale in ("scale", "scales")]
        else:
            scales = [name.removesuffix("_blocks") + suffix for suffix in _SCALE_SUFFIXES]
        if scale := next((scale for scale in scales if scale in tensors), None):
            return scale
    return None


def plain_weight(stored: Stored) -> Weight:
    """Return the Weight of a tensor that is not quantised."""
    return whole_weight(Plain(stored), stored.dtype, stored.dtype.name, is_scalar=not stored.shape)


def plain_weights(tensors: dict[str, Stored]) -> dict[str, Weight]:
    """Return the weights of a checkpoint whose config names no scheme. Raise FormatError if it is quantised."""
    if name := find_quantized_part(tensors):
        raise FormatError(
            f"tensor {name!r} is part of a quantised weight, but no config.json beside the file says how to decode it; "
            "interop.safetensors.load gives the tensors as they are stored"
        )
    return {name: plain_weight(stored) for name, stored in tensors.items()}


def decoded_weights(tensors: dict[str, Stored], describe: Describe, dtype: DType) -> dict[str, Weight]:
    """Return the weights of a quantised checkpoint, in the order of their first parts.

    The tensors are grouped into layers, and `describe` turns the parts of each quantised layer into one weight of
    `dtype`. The tensors that it does not take, such as biases and norms, become plain weights.
    """
    layers: dict[str, dict[str, Stored]] = {}
    layer_and_part = {}
    for name, stored in tensors.items():
        layer, part = _split_fused_name(name, tensors) or split_name(name)
        if not _ACTIVATION_PARTS.fullmatch(part):
            layers.setdefault(layer, {})[part] = stored
            layer_and_part[name] = layer, part
    described = {name: _describe_completely(Layer(name, parts), describe) for name, parts in layers.items()}

    weights, unquantized = {}, {}
    for name, (layer, part) in layer_and_part.items():
        if part in layers[layer]:  # `describe` has not taken it
            unquantized[name] = tensors[name]
            weights[name] = plain_weight(tensors[name])
        elif quantized := described.pop(layer, None):  # only the first of the layer's parts finds it
            is_named_as_layer = quantized.is_named_as_layer or layer in tensors
            own_name = layer if is_named_as_layer else f"{layer}.weight".removeprefix(".")
            weights[own_name] = whole_weight(quantized.matrix, dtype, quantized.format)
    if unknown := find_quantized_part(unquantized):
        raise FormatError(f"tensor {unknown!r} is part of a quantised weight, but not one that the config's scheme has")
    return weights


def _split_fused_name(name: str, tensors: Mapping[str, Stored]) -> tuple[str, str] | None:
    """Return the layer and the part of a tensor that belongs to fused experts, or None for any other tensor.

    Such a weight is not called `weight`, and the names of its parts extend its own with no dot:

        experts.down_proj_blocks, experts.down_proj_scales    gpt-oss: the parts `_blocks` and `_scales`
        experts.down_proj, experts.down_proj_scale_inv        fp8: the parts `weight` and `weight_scale_inv`
    """
    for part in gpt_oss.PARTS:
        if name.endswith(part):
            stem = name.removesuffix(part)
            blocks = tensors.get(f"{stem}_blocks")
            if blocks is not None and may_hold_codes(blocks.dtype):
                return stem, part
    stem = name.removesuffix("_scale_inv")
    if stem not in tensors or not stem.endswith("_proj"):
        return None
    if f"{stem}_scale_inv" in tensors or (tensors[stem].dtype == "float8_e4m3fn" and len(tensors[stem].shape) > 1):
        return stem, "weight" + name.removeprefix(stem)
    return None


def _describe_completely(layer: Layer, describe: Describe) -> QuantizedWeight | None:
    """Describe a layer, and raise FormatError if that leaves raw codes, or a part that might change the values."""
    quantized = describe(layer)
    if quantized is None:
        if "weight" in layer.parts and may_hold_codes(layer.parts["weight"].dtype):
            parts = ", ".join(layer.parts)
            raise layer.error(
                f"has a weight of {layer.parts['weight'].dtype}, but no scale that is known among {parts}"
            )
        if "_blocks" in layer.parts:
            raise layer.error("has MXFP4 blocks, which the config's scheme does not")
    elif unknown := sorted(layer.parts.keys() - {"bias"}):
        raise layer.error(f"has the part {unknown[0]!r}, which is not supported and probably changes its values")
    return quantized
