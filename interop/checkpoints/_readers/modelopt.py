"""NVIDIA's Model Optimizer, whose config names the layout in `quant_algo`.

    quant_algo                   weight            weight_scale
    FP8                          e4m3 (N, K)       one float
    FP8_PER_CHANNEL_PER_TOKEN    e4m3 (N, K)       a float for each row
    FP8_PB_WO                    e4m3 (N, K)       a float for each tile of 128 x 128
    MXFP8                        e4m3 (N, K)       e8m0 (N, K/32)
    NVFP4, W4A16_NVFP4           uint8 (N, K/2)    e4m3 (N, K/16)

A value is its code times its scale. NVFP4 is packed as `microscaled.py` shows, and its values are also multiplied by
the global scale, `weight_scale_2`. With MIXED_PRECISION, `quantized_layers` names the layout of each layer, or of all
the layers in a module.
"""

from functools import partial

from .._layer import SCALE_FLOATS, Describe, Layer, QuantizedWeight, scaled_byte_codes
from .._settings import FormatError, RefuseUnknown, Settings, check_setting, read_section
from .microscaled import describe_blocks

_ALGORITHMS = ("fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "mxfp8", "nvfp4", "w4a16_nvfp4")
APPLIED = ("quant_algo", "quantized_layers")
# These repeat what `quant_algo` says and the shapes show, or are about the cache.
HARMLESS = (
    *("config_groups", "group_size", "kv_cache_scheme", "kv_cache_quant_algo", "kv_cache_quantized_layers"),
    *("kv_cache_schema_version", "kv_cache_deployment_supported", "quant_library", "quant_type"),
)


def describer(settings: Settings, refuse_unknown: RefuseUnknown) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    algorithm = check_setting(settings, "quant_algo", *_ALGORITHMS, "mixed_precision")
    refuse_unknown(settings, (*APPLIED, *HARMLESS))
    if algorithm == "mixed_precision":
        return mixed_describer(settings, refuse_unknown, others=_describe_unlisted)
    return partial(_describe, algorithm)


def mixed_describer(settings: Settings, refuse_unknown: RefuseUnknown, others: Describe) -> Describe:
    """Return the function that describes the layers in `quantized_layers`, and leaves the rest to `others`."""
    listed, algorithms = read_section(settings, "quantized_layers"), {}
    for name in listed:
        algorithms[name] = check_setting(read_section(listed, name), "quant_algo", *_ALGORITHMS)
        refuse_unknown(read_section(listed, name), ("quant_algo", "group_size"))

    def describe(layer: Layer) -> QuantizedWeight | None:
        module = layer.name
        while module and module not in algorithms:
            module = module.rpartition(".")[0]
        return _describe(algorithms[module], layer) if module else others(layer)

    return describe


def _describe_unlisted(layer: Layer) -> None:
    """Raise FormatError if a layer that `quantized_layers` leaves out is quantised."""
    if "weight_scale" in layer.parts:
        raise layer.error("is quantised, but is not among the config's quantized_layers")


def _describe(algorithm: str | None, layer: Layer) -> QuantizedWeight | None:
    """Describe a layer in the layout of `algorithm`, or return None if it is not quantised."""
    if "weight_scale" not in layer.parts:
        return None
    if algorithm is None:
        raise FormatError("its config names no quant_algo")
    if algorithm in ("nvfp4", "w4a16_nvfp4"):
        return describe_blocks(
            layer, "nvfp4", layer.take("weight", ("uint8",), min_rank=2), "weight_scale", "weight_scale_2"
        )
    codes = layer.take("weight", ("float8_e4m3fn",), min_rank=2)
    if algorithm == "mxfp8":
        return describe_blocks(layer, "mxfp8_e4m3", codes, "weight_scale")
    *_, rows, columns = codes.shape
    block, grouping = {
        "fp8": ((rows, columns), "one scale"),
        "fp8_per_channel_per_token": ((1, columns), "a scale for each row"),
        "fp8_pb_wo": ((128, 128), "tiles of 128 x 128"),
    }[algorithm]
    scales = layer.take_tiles("weight_scale", SCALE_FLOATS, codes.shape, block)
    return QuantizedWeight(scaled_byte_codes(codes, scales, block), f"fp8, {grouping}")
