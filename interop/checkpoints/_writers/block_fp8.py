"""Block fp8, as DeepSeek and transformers write it: one byte for each value, and a scale for each tile.

The config's `weight_block_size` gives the R rows and C columns of a tile. Those at the edges may be short. Without that
setting, the whole weight has one scale.

    weight              e4m3 (N, K)
    weight_scale_inv    float or e8m0 (ceil(N/R), ceil(K/C)); with `scale_fmt: "ue8m0"`, e8m0 may be stored as uint8

    value[n, k] = weight[n, k] * weight_scale_inv[n // R, k // C]

DeepSeek V4's experts are MXFP4 under the same `quant_method`: their `weight` is int8 (N, K/2), as `microscaled.py`
shows.
"""

from functools import partial

from .._layer import SCALE_FLOATS, Describe, Layer, QuantizedWeight, may_hold_codes, scaled_byte_codes
from .._settings import Settings, check_setting, check_tile
from .microscaled import describe_blocks

# The first multiplies, despite its name. The second is DeepSeek V4's, and the third AutoFP8's.
_SCALE_NAMES = ("weight_scale_inv", "scale", "weight_scale")


def describer(settings: Settings) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    check_setting(settings, "fmt", "e4m3")
    has_e8m0_scales = check_setting(settings, "scale_fmt", "float", "ue8m0") == "ue8m0"
    tile = settings.get("weight_block_size")
    return partial(_describe, None if tile is None else check_tile(tile, "weight_block_size"), has_e8m0_scales)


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
