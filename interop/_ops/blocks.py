"""The table of block formats and their parts, and the running of their kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._plan.backend import BLOCK_FORMATS, Backend, code_blocks
from .._plan.program import Program, casting
from .._plan.route import FLOAT32

BYTES, _PAIRS = as_dtype("uint8"), as_dtype("float4_e2m1fn_x2")
_E4M3, _E5M2, _E8M0 = map(as_dtype, ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"))
# The same bytes, for rows that they fill, and quicker on a GPU.
_LONGER_BLOCKS = {"nibble_pair": BLOCK_FORMATS["nibbles"], "float4_pair": BLOCK_FORMATS["float4s"]}


class Format(NamedTuple):
    row: dict[str, Any]  # of block_formats.h
    parts: dict[str, tuple[DType, ...]]  # the dtypes that each may have; encode writes the first that it can
    values: DType = FLOAT32  # what the kernels take and give


_MX_DATA = {"mxfp4": (BYTES, _PAIRS), "mxfp8_e4m3": (_E4M3, BYTES), "mxfp8_e5m2": (_E5M2, BYTES)}
_NVFP4_PARTS = {"data": (BYTES, _PAIRS), "scales": (_E4M3, BYTES), "global scale": (FLOAT32,)}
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
    "float4_e2m1fn": Format(BLOCK_FORMATS["float4_pair"], {"data": (BYTES, _PAIRS)}, as_dtype("float4_e2m1fn")),
    **{name: Format(BLOCK_FORMATS[name], {"data": (BYTES,)}) for name in _GGUF},
}


class Coder(NamedTuple):
    """One direction of one format, on one device."""

    backend: Backend
    row: dict[str, Any]
    program: Program  # the cast between the array's dtype and the format's values
    encodes: bool
    is_new: bool  # the result has just been allocated
    rounds_up: bool = False

    def run(self, values: Tensor, parts: Sequence[Tensor]) -> None:
        """Write the parts from the values, or the reverse. A global scale has one entry for each leading index."""
        if not values.size:
            return
        if len(parts) == 3 and parts[2].ndim:
            for index in numpy.ndindex(parts[2].shape):
                self.run(values[index], [part[(*index, ...)] for part in parts])
            return
        longer = _LONGER_BLOCKS.get(self.row["name"], self.row)
        row = self.row if values.shape[-1] % longer["elements"] else longer
        # Without its axes of extent 1, an array of rank 64 has room for the one that is added.
        grid = [extent for extent in (*values.shape[:-1], values.shape[-1] // row["elements"]) if extent != 1]
        wide, data, *scales = (tensor.reshape((*grid, -1)) for tensor in (values, *parts[:2]))
        operands = (*((data, wide) if self.encodes else (wide, data)), *scales, *parts[2:])
        code_blocks(self.backend, self.program, operands, row["index"], self.encodes, self.rounds_up, self.is_new)


def decode_into(values: Tensor, parts: Sequence[Tensor], format: Format, backend: Backend, is_new: bool) -> None:
    """Decode parts that are known to fit `values`."""
    program = casting(format.values, values.dtype, saturate=False)
    Coder(backend, format.row, program, encodes=False, is_new=is_new).run(values, parts)
