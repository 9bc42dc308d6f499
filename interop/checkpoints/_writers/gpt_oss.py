"""gpt-oss, whose fused experts `x` are stored in MXFP4 as `x_blocks` and `x_scales`, transposed."""

from .._layer import Describe, Layer, Quantized, Settings
from .._matrix import Transposed
from .microscaled import describe_blocks

PARTS = ("_blocks", "_scales")  # they follow the weight's own name, with no dot


def describer(settings: Settings) -> Describe:
    return _describe


def _describe(layer: Layer) -> Quantized | None:
    if "_blocks" not in layer.parts:
        return None
    data = layer.take("_blocks", ("uint8",), rank=3)
    if data.shape[-1] != 16:
        raise layer.refusal(f"has blocks of shape {data.shape}, but those of MXFP4 are 16 bytes")
    stored = describe_blocks(layer, "mxfp4", data.reshaped(*data.shape[:-2], 16 * data.shape[-2]), "_scales")
    return Quantized(Transposed(stored.matrix), stored.format, is_named_as_layer=True)
