"""MLX, whose config has no quant_method. Embeddings and stacked experts are quantised too."""

from functools import partial

from .._codes import Coded, RowStreams
from .._layer import FLOATS, Describe, Layer, Quantized, Settings, check_setting, whole_number
from .._matrix import Plain
from .microscaled import describe_blocks

_FLOAT_MODES = {"mxfp4": "mxfp4", "mxfp8": "mxfp8_e4m3", "nvfp4": "nvfp4"}


def describer(settings: Settings) -> Describe:
    check_setting(settings, "mode", "affine", *_FLOAT_MODES)
    return partial(_describe, settings)


def _describe(settings: Settings, layer: Layer) -> Quantized | None:
    if "scales" not in layer.parts or "weight" not in layer.parts or layer.parts["weight"].dtype != "uint32":
        return None
    if isinstance(own := settings.get(layer.name), dict):
        # An entry that names no mode is affine, as gpt-oss's are beside MXFP4 experts.
        settings = settings | ({"mode": "affine"} if "biases" in layer.parts else {}) | own
    words = layer.take("weight", ("uint32",), rank=2)
    mode = check_setting(settings, "mode", "affine", *_FLOAT_MODES)
    if mode in _FLOAT_MODES:
        return describe_blocks(layer, _FLOAT_MODES[mode], words, "scales")
    bits = whole_number(check_setting(settings, "bits", 2, 3, 4, 5, 6, 8), "bits")
    block = 1, whole_number(settings.get("group_size"), "group_size")
    shape = (*words.shape[:-1], words.shape[-1] * 32 // bits)
    if shape[-1] * bits != words.shape[-1] * 32 or shape[-1] % block[1]:
        raise layer.refusal(f"has a weight of shape {words.shape}, which is not groups of {block[1]} in {bits} bits")
    scales, biases = (Plain(layer.take_tiles(part, FLOATS, shape, block)) for part in ("scales", "biases"))
    matrix = Coded(shape, RowStreams(words, bits), scales=scales, block=block, offsets=biases)
    return Quantized(matrix, f"MLX int{bits}, groups of {block[1]}")
