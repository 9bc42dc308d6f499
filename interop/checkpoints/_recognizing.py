"""Turns stored tensors into a model's weights, and refuses any that would be raw codes."""

import re
from collections.abc import Mapping
from typing import Protocol

from .._array.dtype import DType
from ._layer import Describe, Layer, Quantized, Refusal, is_narrow
from ._matrix import Plain
from ._stored import Stored
from ._weight import Weight, whole_weight
from ._writers import gpt_oss

# These serve activations or caches, which are not ours to quantise.
_DROPPED = re.compile(r"(input|output|[qkv]|prob)_(scale|zero_point|global_scale)|\w*activation_scale")
_GIVEAWAYS = re.compile(
    r"qweight|qzeros|weight_packed|(weight\.)?(nested_)?absmax|SCB|(\w+_)?weight_scale\w*|\w+_scale_inv|scale_weight"
    r"|W_q|_weight_qdata|weight\._data|weight\.quant_state\..*|qscale_weight|q_weight|q_invperm"
)
_SCALE_SUFFIXES = ("_scale", "_scales")  # after the name of a weight that is no layer's `weight`
_PART_OF_WEIGHT = re.compile(r"(?:(.*)\.)?(weight\..+)")


class _Typed(Protocol):
    @property
    def dtype(self) -> DType: ...


def split_name(name: str) -> tuple[str, str]:
    """Return a tensor's layer and its part."""
    if "weight." in name and (match := _PART_OF_WEIGHT.fullmatch(name)):
        return match[1] or "", match[2]
    layer, _, part = name.rpartition(".")
    return layer, part


def find_quantized_part(tensors: Mapping[str, _Typed]) -> str | None:
    """Return the name of a tensor that is plainly part of a quantised weight, or None."""
    for name, tensor in tensors.items():
        part = split_name(name)[1]
        if _GIVEAWAYS.fullmatch(part):
            return name
        if not is_narrow(tensor.dtype):
            continue
        if part in ("weight", "blocks"):
            scales = [name.removesuffix(part) + scale for scale in ("scale", "scales")]
        else:
            scales = [name.removesuffix("_blocks") + suffix for suffix in _SCALE_SUFFIXES]
        if scale := next((scale for scale in scales if scale in tensors), None):
            return scale
    return None


def plain_weight(stored: Stored) -> Weight:
    return whole_weight(Plain(stored), stored.dtype, stored.dtype.name, is_scalar=not stored.shape)


def plain_weights(tensors: dict[str, Stored]) -> dict[str, Weight]:
    """Return the weights of a checkpoint whose config names no scheme."""
    if name := find_quantized_part(tensors):
        raise Refusal(
            f"tensor {name!r} is part of a quantised weight, but no config.json beside the file says how to decode it; "
            "interop.safetensors.load gives the tensors as they are stored"
        )
    return {name: plain_weight(stored) for name, stored in tensors.items()}


def decoded_weights(tensors: dict[str, Stored], describe: Describe, dtype: DType) -> dict[str, Weight]:
    """Return the weights of a quantised checkpoint, in the order of their first parts."""
    layers: dict[str, dict[str, Stored]] = {}
    places = {}
    for name, stored in tensors.items():
        layer, part = _split_fused(name, tensors) or split_name(name)
        if not _DROPPED.fullmatch(part):
            layers.setdefault(layer, {})[part] = stored
            places[name] = layer, part
    found = {name: _describe_whole(Layer(name, parts), describe) for name, parts in layers.items()}

    weights, left = {}, {}
    for name, (layer, part) in places.items():
        if part in layers[layer]:
            left[name], weights[name] = tensors[name], plain_weight(tensors[name])
        elif quantized := found.pop(layer, None):
            own_name = layer if quantized.is_named_as_layer or layer in tensors else f"{layer}.weight".removeprefix(".")
            weights[own_name] = whole_weight(quantized.matrix, dtype, quantized.format)
    if unknown := find_quantized_part(left):
        raise Refusal(f"tensor {unknown!r} is part of a quantised weight, but not one that the config's scheme has")
    return weights


def _split_fused(name: str, tensors: Mapping[str, Stored]) -> tuple[str, str] | None:
    """Return the layer and the part of a tensor of fused experts, whose parts extend the weight's own name."""
    stem = name[:-7]
    if name.endswith(gpt_oss.PARTS) and f"{stem}_blocks" in tensors and is_narrow(tensors[f"{stem}_blocks"].dtype):
        return stem, name[-7:]
    stem = name.removesuffix("_scale_inv")
    if stem not in tensors or not stem.endswith("_proj"):
        return None
    if f"{stem}_scale_inv" in tensors or (tensors[stem].dtype == "float8_e4m3fn" and len(tensors[stem].shape) > 1):
        return stem, "weight" + name.removeprefix(stem)
    return None


def _describe_whole(layer: Layer, describe: Describe) -> Quantized | None:
    """Describe a layer, and refuse it if a part is left that might change its values."""
    quantized = describe(layer)
    if quantized is None:
        if "weight" in layer.parts and is_narrow(layer.parts["weight"].dtype):
            parts = ", ".join(layer.parts)
            raise layer.refusal(
                f"has a weight of {layer.parts['weight'].dtype}, but no scale that is known among {parts}"
            )
        if "_blocks" in layer.parts:
            raise layer.refusal("has MXFP4 blocks, which the config's scheme does not")
    elif unknown := sorted(layer.parts.keys() - {"bias"}):
        raise layer.refusal(f"has the part {unknown[0]!r}, which is not supported and probably changes its values")
    return quantized
