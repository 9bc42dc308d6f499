"""NVIDIA's Model Optimizer, whose config names the layout in `quant_algo`.

    quant_algo                   weight            weight_scale
    FP8                          e4m3 (N, K)       one float
    FP8_PER_CHANNEL_PER_TOKEN    e4m3 (N, K)       a float for each row
    FP8_PB_WO                    e4m3 (N, K)       a float for each tile of 128 x 128
    NVFP4                        uint8 (N, K/2)    e4m3 (N, K/16)

A value is its code times its scale. NVFP4 is packed as `microscaled.py` shows, and its values are also multiplied by
the global scale, `weight_scale_2`.
"""

from functools import partial

from .._layer import SCALE_FLOATS, Describe, Layer, QuantizedWeight, scaled_byte_codes
from .._settings import FormatError, Settings, check_setting
from .microscaled import describe_blocks


def describer(settings: Settings) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    algorithm = check_setting(settings, "quant_algo", "fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "nvfp4")
    return partial(_describe, algorithm)


def _describe(algorithm: str | None, layer: Layer) -> QuantizedWeight | None:
    """Describe a layer in the layout of `algorithm`, or return None if it is not quantised."""
    if "weight_scale" not in layer.parts:
        return None
    if algorithm is None:
        raise FormatError("its config names no quant_algo")
    if algorithm == "nvfp4":
        return describe_blocks(
            layer, "nvfp4", layer.take("weight", ("uint8",), min_rank=2), "weight_scale", "weight_scale_2"
        )
    codes = layer.take("weight", ("float8_e4m3fn",), min_rank=2)
    *_, rows, columns = codes.shape
    block, grouping = {
        "fp8": ((rows, columns), "one scale"),
        "fp8_per_channel_per_token": ((1, columns), "a scale for each row"),
        "fp8_pb_wo": ((128, 128), "tiles of 128 x 128"),
    }[algorithm]
    scales = layer.take_tiles("weight_scale", SCALE_FLOATS, codes.shape, block)
    return QuantizedWeight(scaled_byte_codes(codes, scales, block), f"fp8, {grouping}")
