"""Turns a checkpoint's stored tensors into its weights, and refuses any that would reach the user as raw codes."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Protocol

from .._array.dtype import DType
from ._layer import Describe, Layer, QuantizedWeight, may_hold_codes
from ._matrix import Plain
from ._readers import gpt_oss
from ._settings import FormatError
from ._stored_tensors import Stored
from ._weight import Weight, whole_weight

# Parts of these names may quantise activations or caches, and then have no bearing on the weights and are dropped.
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


def decoded_weights(
    tensors: dict[str, Stored], describe: Describe, dtype: DType, own: Collection[str]
) -> dict[str, Weight]:
    """Return the weights of a quantised checkpoint, in the order of their first parts.

    The tensors are grouped into layers, and `describe` turns the parts of each quantised layer into one weight of
    `dtype`. The tensors that it does not take, such as biases and norms, become plain weights, and so do those that the
    config says are the model's `own`.
    """
    layers: dict[str, dict[str, Stored]] = {}
    activation_parts: dict[str, dict[str, Stored]] = {}
    layer_and_part, fused = {}, set()
    for name, stored in tensors.items():
        if name not in own:
            as_fused = _split_fused_name(name, tensors)
            layer, part = layer_and_part[name] = as_fused or split_name(name)
            (activation_parts if _ACTIVATION_PARTS.fullmatch(part) else layers).setdefault(layer, {})[part] = stored
            if as_fused:
                fused.add(layer)
    described = {name: _describe_completely(Layer(name, parts), describe) for name, parts in layers.items()}

    weights, unquantized = {}, {}
    for name, stored in tensors.items():
        if name in own:
            weights[name] = plain_weight(stored)
            continue
        layer, part = layer_and_part[name]
        quantized = described.get(layer)
        if part in activation_parts.get(layer, ()):
            if quantized is None and not _serves_activations(part, activation_parts[layer]):
                weights[name] = plain_weight(stored)
        elif part in layers[layer]:  # `describe` has not taken it
            unquantized[name] = stored
            weights[name] = plain_weight(stored)
        elif quantized is not None:
            weight_name = layer if layer in fused else f"{layer}.weight".removeprefix(".")
            if weight_name not in weights:
                weights[weight_name] = whole_weight(quantized.matrix, dtype, quantized.format)
    if unknown := find_quantized_part(unquantized):
        raise FormatError(f"tensor {unknown!r} is part of a quantised weight, but not one that the config's scheme has")
    return weights


def _serves_activations(part: str, parts: dict[str, Stored]) -> bool:
    """Return whether one of these parts of an unquantised layer is for activations, and is not the model's own.

    Many models scale their queries or keys by a learned vector. Only a quantised cache has a scale for the values too.
    """
    is_single = parts[part].size == 1 and part.startswith(("input_", "k_", "v_"))
    return is_single or "v_scale" in parts or part.endswith("activation_scale")


def lookalikes_of_parts(tensors: Mapping[str, _HasDType], quantized: Iterable[str]) -> list[str]:
    """List the tensors that `decoded_weights` might drop or refuse, once the weights named `quantized` are so."""
    chosen = set(quantized)
    layers = {name.removesuffix(".weight") for name in chosen}
    lookalikes = []
    for name, tensor in tensors.items():
        layer, part = split_name(name)
        is_like_codes = may_hold_codes(tensor.dtype) and (part == "weight" or part.endswith(("_proj", "_blocks")))
        is_extra = layer in layers and part != "bias"
        if name not in chosen and (is_like_codes or is_extra or _ACTIVATION_PARTS.fullmatch(part)):
            lookalikes.append(name)
    return lookalikes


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
