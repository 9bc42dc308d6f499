"""NVIDIA's Model Optimizer."""

from functools import partial

from .._layer import FLOATS, Describe, Layer, Quantized, Refusal, Settings, check_setting, scaled_bytes
from .microscaled import describe_blocks


def describer(settings: Settings) -> Describe:
    algorithm = check_setting(settings, "quant_algo", "fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "nvfp4")
    return partial(_describe, algorithm)


def _describe(algorithm: str | None, layer: Layer) -> Quantized | None:
    if "weight_scale" not in layer.parts:
        return None
    if algorithm is None:
        raise Refusal("its config names no quant_algo")
    if algorithm == "nvfp4":
        return describe_blocks(
            layer, "nvfp4", layer.take("weight", ("uint8",), rank=2), "weight_scale", "weight_scale_2"
        )
    codes = layer.take("weight", ("float8_e4m3fn",), rank=2)
    *_, rows, columns = codes.shape
    block, words = {
        "fp8": ((rows, columns), "one scale"),
        "fp8_per_channel_per_token": ((1, columns), "a scale for each row"),
        "fp8_pb_wo": ((128, 128), "tiles of 128 x 128"),
    }[algorithm]
    scales = layer.take_tiles("weight_scale", FLOATS, codes.shape, block)
    return Quantized(scaled_bytes(codes, scales, block), f"fp8, {words}")
