"""fp8 with a scale for each tile, as DeepSeek and transformers write it."""

from functools import partial

from .._layer import FLOATS, Describe, Layer, Quantized, Settings, check_setting, is_narrow, scaled_bytes, tile_setting
from .microscaled import describe_blocks

# The first multiplies, despite its name. The second is DeepSeek V4's, and the third AutoFP8's.
_SCALE_NAMES = ("weight_scale_inv", "scale", "weight_scale")


def describer(settings: Settings) -> Describe:
    check_setting(settings, "fmt", "e4m3")
    has_exponents = check_setting(settings, "scale_fmt", "float", "ue8m0") == "ue8m0"
    tile = settings.get("weight_block_size")
    return partial(_describe, None if tile is None else tile_setting(tile, "weight_block_size"), has_exponents)


def _describe(tile: tuple[int, int] | None, has_exponents: bool, layer: Layer) -> Quantized | None:
    scale_name = next((name for name in _SCALE_NAMES if name in layer.parts), None)
    has_codes = "weight" in layer.parts and is_narrow(layer.parts["weight"].dtype)
    if scale_name is None or (scale_name == "scale" and not has_codes):
        return None  # many a norm has a `scale` of its own
    codes = layer.take("weight", ("float8_e4m3fn", "int8", "float4_e2m1fn_x2"), rank=2)
    if codes.dtype != "float8_e4m3fn":  # DeepSeek V4's experts
        return describe_blocks(layer, "mxfp4", codes, scale_name)
    block = tile or (codes.shape[-2], codes.shape[-1])
    dtypes = (*FLOATS, "float8_e8m0fnu", *["uint8"] * has_exponents)
    scales = layer.take_tiles(scale_name, dtypes, codes.shape, block)
    matrix = scaled_bytes(codes, scales.reinterpreted("float8_e8m0fnu") if scales.dtype == "uint8" else scales, block)
    return Quantized(matrix, "fp8, one scale" if tile is None else f"fp8, tiles of {tile[0]} x {tile[1]}")
