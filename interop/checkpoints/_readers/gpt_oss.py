"""gpt-oss, whose fused experts are stored in MXFP4.

The names of the parts extend the weight's own name `x`, with no dot. There are E experts, and a block holds 32 values,
packed as `microscaled.py` shows.

    x_blocks    uint8 (E, N, K/32, 16)    the codes
    x_scales    uint8 (E, N, K/32)        an e8m0 scale for each block

The unquantised model has `x` transposed, with the shape (E, K, N).
"""

from .._layer import Describe, Layer, QuantizedWeight
from .._matrix import Transposed
from .._settings import RefuseUnknown, Settings
from .microscaled import describe_blocks

PARTS = ("_blocks", "_scales")  # they follow the weight's own name, with no dot
_BLOCK_BYTES = 16


def describer(settings: Settings, refuse_unknown: RefuseUnknown) -> Describe:
    """Return the function that describes a layer. There is only one layout, so it has no settings of its own."""
    refuse_unknown(settings, ())
    return _describe


def _describe(layer: Layer) -> QuantizedWeight | None:
    """Describe a weight of fused experts, or return None for any other layer."""
    if "_blocks" not in layer.parts:
        return None
    data = layer.take("_blocks", ("uint8",), min_rank=3)
    if data.shape[-1] != _BLOCK_BYTES:
        raise layer.error(f"has blocks of shape {data.shape}, but those of MXFP4 are 16 bytes")
    rows_of_bytes = data.reshaped(*data.shape[:-2], _BLOCK_BYTES * data.shape[-2])
    stored = describe_blocks(layer, "mxfp4", rows_of_bytes, "_scales")
    return QuantizedWeight(Transposed(stored.matrix), stored.format)
