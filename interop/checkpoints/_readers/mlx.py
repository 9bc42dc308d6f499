"""MLX, whose config has a `quantization` entry and no `quant_method`. Embeddings and stacked experts are quantised too.

In the default mode, "affine", a code has 2, 3, 4, 5, 6 or 8 bits. `biases` is not the layer's `bias`.

    weight    uint32 (..., N, K*b/32)    the codes, as a stream along each row
    scales    float (..., N, K/g)
    biases    float (..., N, K/g)

    value[n, k] = code[n, k] * scales[n, k // g] + biases[n, k // g]

With 4 bits, a word holds 8 neighbouring columns:

    bit       31                              0
    column    | 7 | 6 | 5 | 4 | 3 | 2 | 1 | 0 |

The modes "mxfp4", "mxfp8" and "nvfp4" have no `biases`, and their `scales` are bytes, as `microscaled.py` describes.
"""

from functools import partial

from .._codes import Coded, RowStreams
from .._layer import SCALE_FLOATS, Describe, Layer, QuantizedWeight
from .._matrix import Plain
from .._settings import RefuseUnknown, Settings, check_positive_int, check_setting
from .microscaled import describe_blocks

_FLOAT_MODES = {"mxfp4": "mxfp4", "mxfp8": "mxfp8_e4m3", "nvfp4": "nvfp4"}  # each with its format in `interop.blocks`
_APPLIED = ("bits", "group_size", "mode")


def describer(settings: Settings, refuse_unknown: RefuseUnknown) -> Describe:
    """Check the config's settings, and return the function that describes a layer."""
    # An entry under a layer's name holds its own settings, or just says that it is quantised.
    layers = [key for key, value in settings.items() if isinstance(value, dict) or (value is True and "." in key)]
    for layer in layers:
        refuse_unknown(settings[layer] if settings[layer] is not True else {}, _APPLIED)
    refuse_unknown(settings, (*_APPLIED, *layers))
    check_setting(settings, "mode", "affine", *_FLOAT_MODES)
    return partial(_describe, settings)


def _describe(settings: Settings, layer: Layer) -> QuantizedWeight | None:
    """Describe an MLX layer, or return None if it is not quantised. Settings under the layer's name come first."""
    if "scales" not in layer.parts or "weight" not in layer.parts or layer.parts["weight"].dtype != "uint32":
        return None
    own_settings = settings.get(layer.name)
    if isinstance(own_settings, dict):
        if "biases" in layer.parts:  # an entry that names no mode is affine, as gpt-oss's are beside MXFP4 experts
            settings = settings | {"mode": "affine"}
        settings = settings | own_settings
    words = layer.take("weight", ("uint32",), min_rank=2)
    mode = check_setting(settings, "mode", "affine", *_FLOAT_MODES)
    if mode in _FLOAT_MODES:
        return describe_blocks(layer, _FLOAT_MODES[mode], words, "scales")
    bits = check_positive_int(check_setting(settings, "bits", 2, 3, 4, 5, 6, 8), "bits")
    block = 1, check_positive_int(settings.get("group_size"), "group_size")
    shape = (*words.shape[:-1], words.shape[-1] * 32 // bits)
    if shape[-1] * bits != words.shape[-1] * 32 or shape[-1] % block[1]:
        raise layer.error(f"has a weight of shape {words.shape}, which is not groups of {block[1]} in {bits} bits")
    scales, biases = (Plain(layer.take_tiles(part, SCALE_FLOATS, shape, block)) for part in ("scales", "biases"))
    matrix = Coded(shape, RowStreams(words, bits), scales=scales, block=block, offsets=biases)
    return QuantizedWeight(matrix, f"MLX int{bits}, groups of {block[1]}")
