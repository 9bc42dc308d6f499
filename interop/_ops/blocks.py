"""The table of block formats, and the running of their kernels.

A block format stores each run of a few values along the last axis as narrow codes, mostly with a shared scale. An
encoded array is a tuple of *parts*: the data, then any scales, then any global scale.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._plan.route import FLOAT32
from .._plan.work import BLOCK_FORMATS, Backend, Program, casting, code_blocks

BYTES = as_dtype("uint8")
_FP4_PAIRS = as_dtype("float4_e2m1fn_x2")
_E4M3 = as_dtype("float8_e4m3fn")
_E5M2 = as_dtype("float8_e5m2")
_E8M0 = as_dtype("float8_e8m0fnu")
# The unscaled formats have blocks of two values. These rows give the same bytes with longer blocks, which is quicker on
# a GPU, so they are used wherever such blocks fill the last axis.
_LONGER_BLOCKS = {"nibble_pair": BLOCK_FORMATS["nibbles"], "float4_pair": BLOCK_FORMATS["float4s"]}


class Format(NamedTuple):
    """A block format, as `interop.blocks` names it."""

    row: dict[str, Any]  # its row of the table in block_formats.h, with the `elements` and `bytes` of a block
    parts: dict[str, tuple[DType, ...]]  # each part's name and the dtypes that it may have; `encode` writes the first
    values: DType = FLOAT32  # the dtype that its encoder takes and its decoder gives


_MX_DATA = {"mxfp4": (BYTES, _FP4_PAIRS), "mxfp8_e4m3": (_E4M3, BYTES), "mxfp8_e5m2": (_E5M2, BYTES)}
_NVFP4_PARTS = {"data": (BYTES, _FP4_PAIRS), "scales": (_E4M3, BYTES), "global scale": (FLOAT32,)}
_GGUF = (
    "q8_0",
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "q2_k",
    "q3_k",
    "q4_k",
    "q5_k",
    "q6_k",
    "iq4_nl",
    "iq4_xs",
    "gguf_mxfp4",
)
FORMATS = {
    **{name: Format(BLOCK_FORMATS[name], {"data": data, "scales": (BYTES, _E8M0)}) for name, data in _MX_DATA.items()},
    **{name: Format(BLOCK_FORMATS[name], _NVFP4_PARTS) for name in ("nvfp4", "nvfp4_compressed_tensors")},
    **{name: Format(BLOCK_FORMATS["nibble_pair"], {"data": (BYTES,)}, as_dtype(name)) for name in ("int4", "uint4")},
    "float4_e2m1fn": Format(BLOCK_FORMATS["float4_pair"], {"data": (BYTES, _FP4_PAIRS)}, as_dtype("float4_e2m1fn")),
    **{name: Format(BLOCK_FORMATS[name], {"data": (BYTES,)}) for name in _GGUF},
}


class BlockCoder(NamedTuple):
    """The encoder or the decoder of one format, on one device."""

    backend: Backend
    row: dict[str, Any]  # the format's row in block_formats.h
    program: Program  # the cast between the array's dtype and the format's values
    encodes: bool  # False to decode
    is_new: bool  # the result has just been allocated
    rounds_up: bool = False  # an MX scale is rounded up, as under the rule "rceil"

    def run(self, values: Tensor, parts: Sequence[Tensor]) -> None:
        """Encode `values` into `parts`, or decode `parts` into `values`."""
        if not values.size:
            return
        if len(parts) == 3 and parts[2].ndim:  # Each leading index has its own global scale, and so its own run.
            for index in numpy.ndindex(parts[2].shape):
                self.run(values[index], [part[(*index, ...)] for part in parts])
            return
        longer = _LONGER_BLOCKS.get(self.row["name"], self.row)
        row = longer if values.shape[-1] % longer["elements"] == 0 else self.row
        # View each operand as a grid of blocks, with one more axis for what is inside a block. Leaving out the axes of
        # extent 1 makes room for that one even at rank 64.
        grid = [extent for extent in (*values.shape[:-1], values.shape[-1] // row["elements"]) if extent != 1]
        decoded, data, *scales = (tensor.reshape((*grid, -1)) for tensor in (values, *parts[:2]))
        output, source = (data, decoded) if self.encodes else (decoded, data)
        operands = (output, source, *scales, *parts[2:])
        code_blocks(self.backend, self.program, operands, row["index"], self.encodes, self.rounds_up, self.is_new)


def decode_into(values: Tensor, parts: Sequence[Tensor], format: Format, backend: Backend, is_new: bool) -> None:
    """Decode `parts` into `values`, whose shape is known to fit. `is_new` says that it has just been allocated."""
    program = casting(format.values, values.dtype, saturate=False)
    BlockCoder(backend, format.row, program, encodes=False, is_new=is_new).run(values, parts)
