"""The parts of an MX or NVFP4 weight, which several writers store alike under different names.

Each row is cut into blocks of 32 values for MX, or 16 for NVFP4. One part holds the codes, and another holds a byte of
scale for each block: e8m0 for MX, and e4m3 for NVFP4. An NVFP4 weight may also have a global scale. A 4-bit code is an
e2m1 float, and the first of a byte is its low nibble:

    bit      7      4 3      0
            | code 1 | code 0 |
"""

from ..._ops.blocks import FORMATS
from .._blocks import Blocked
from .._layer import Layer, QuantizedWeight
from .._stored_tensors import Stored


def describe_blocks(
    layer: Layer, format: str, data: Stored, scales: str, global_scale: str | None = None
) -> QuantizedWeight:
    """Describe a weight in one of the formats of `interop.blocks`.

    `data` holds its codes, and has been taken already. `scales` and `global_scale` name the other parts to take.
    """
    data = data.reinterpreted("uint8")
    block_bytes = FORMATS[format].row["bytes"]
    if data.shape[-1] % block_bytes:
        raise layer.error(f"has rows of {data.shape[-1]} bytes, which do not fill the blocks of {format}")
    dtypes = tuple(dtype.name for dtype in FORMATS[format].parts["scales"])
    block_scales = layer.take_shaped(scales, dtypes, *data.shape[:-1], data.shape[-1] // block_bytes)
    global_scales = None if global_scale is None else layer.take_global_scales(global_scale, data.shape)
    return QuantizedWeight(
        Blocked(format, data, block_scales.reinterpreted("uint8"), global_scales), format.partition("_")[0]
    )
