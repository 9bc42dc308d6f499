"""The parts of an MX or NVFP4 weight, which several writers store alike under different names."""

from ..._ops.blocks import FORMATS
from .._blocks import Blocked
from .._layer import Layer, Quantized
from .._stored import Stored


def describe_blocks(layer: Layer, format: str, data: Stored, scales: str, global_scale: str | None = None) -> Quantized:
    """Describe a weight in one of the formats of `interop.blocks`, given its data and the names of its other parts."""
    data, block_bytes = data.reinterpreted("uint8"), FORMATS[format].row["bytes"]
    if data.shape[-1] % block_bytes:
        raise layer.refusal(f"has rows of {data.shape[-1]} bytes, which do not fill the blocks of {format}")
    dtypes = tuple(dtype.name for dtype in FORMATS[format].parts["scales"])
    by_block = layer.take_shaped(scales, dtypes, *data.shape[:-1], data.shape[-1] // block_bytes)
    whole = None if global_scale is None else layer.take_global_scales(global_scale, data.shape)
    return Quantized(Blocked(format, data, by_block.reinterpreted("uint8"), whole), format.partition("_")[0])
