"""Block fp8, as DeepSeek and transformers write it: one byte for each value, and a scale for each tile.

The config's `weight_block_size` gives the R rows and C columns of a tile. Those at the edges may be short. Without that
setting, the whole weight has one scale. The method "mxfp8" is the same, with e8m0 scales for tiles of 1 x 32.

    weight              e4m3 (N, K)
    weight_scale_inv    float or e8m0 (ceil(N/R), ceil(K/C)); with `scale_fmt: "ue8m0"`, e8m0 may be stored as uint8

    value[n, k] = weight[n, k] * weight_scale_inv[n // R, k // C]

DeepSeek V4's experts are MXFP4 under the same `quant_method`: their `weight` is int8 (N, K/2), as `microscaled.py`
shows.
"""

from functools import partial

from .._layer import SCALE_FLOATS, Describe, Layer, QuantizedWeight, may_hold_codes, scaled_byte_codes
from .._settings import RefuseUnknown, Settings, check_setting, check_tile
from . import modelopt
from .microscaled import describe_blocks

# The first multiplies, despite its name. The second is DeepSeek V4's, and the third AutoFP8's.
_SCALE_NAMES = ("weight_scale_inv", "scale", "weight_scale")
_APPLIED = ("fmt", "format", "scale_fmt", "weight_block_size", "weight_scale_semantics")
# These are about activations and caches, or say what each layer's dtypes and shapes show.
_HARMLESS = (
    *("activation_scheme", "kv_cache_scheme", "expert_dtype", "store_dtype", "weight_per_tensor", "act_per_tensor"),
    *("is_checkpoint_fp8_serialized", "is_checkpoint_mxfp8_serialized", "bits", "method"),
)
# A model whose experts modelopt has quantised again keeps its method, and gains modelopt's settings.
_OF_MODELOPT = ("moe_quant_algo", *modelopt.APPLIED, *modelopt.HARMLESS)


def describer(settings: Settings, refuse_unknown: RefuseUnknown) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    is_mixed = bool(settings.get("quantized_layers"))
    for key in ("fmt", "format"):
        check_setting(settings, key, "e4m3", "e4m3fn", "float8_e4m3fn")
    check_setting(settings, "weight_scale_semantics", "multiplier")  # GPTQModel's "inverse" scales divide
    refuse_unknown(settings, (*_APPLIED, *_HARMLESS, *(_OF_MODELOPT if is_mixed else ())))
    is_mxfp8 = str(settings.get("quant_method")).lower() == "mxfp8"
    has_e8m0_scales = check_setting(settings, "scale_fmt", "float", "ue8m0") == "ue8m0" or is_mxfp8
    tile = settings.get("weight_block_size", [1, 32] if is_mxfp8 else None)
    describe = partial(_describe, None if tile is None else check_tile(tile, "weight_block_size"), has_e8m0_scales)
    return modelopt.mixed_describer(settings, refuse_unknown, others=describe) if is_mixed else describe


def _describe(tile: tuple[int, int] | None, has_e8m0_scales: bool, layer: Layer) -> QuantizedWeight | None:
    """Describe an fp8 layer, or return None if it is not quantised. A `tile` of None means one scale for the weight."""
    scale_name = next((name for name in _SCALE_NAMES if name in layer.parts), None)
    has_codes = "weight" in layer.parts and may_hold_codes(layer.parts["weight"].dtype)
    if scale_name is None or (scale_name == "scale" and not has_codes):
        return None  # many a norm has a `scale` of its own
    codes = layer.take("weight", ("float8_e4m3fn", "int8", "float4_e2m1fn_x2"), min_rank=2)
    if codes.dtype != "float8_e4m3fn":  # DeepSeek V4's experts
        return describe_blocks(layer, "mxfp4", codes, scale_name)
    block = tile or (codes.shape[-2], codes.shape[-1])
    dtypes: tuple[str, ...] = (*SCALE_FLOATS, "float8_e8m0fnu")
    if has_e8m0_scales:
        dtypes += ("uint8",)
    scales = layer.take_tiles(scale_name, dtypes, codes.shape, block)
    if scales.dtype == "uint8":
        scales = scales.reinterpreted("float8_e8m0fnu")
    matrix = scaled_byte_codes(codes, scales, block)
    return QuantizedWeight(matrix, "fp8, one scale" if tile is None else f"fp8, tiles of {tile[0]} x {tile[1]}")
