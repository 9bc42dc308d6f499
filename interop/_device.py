"""All that interop_cuda's Python modules may use beyond the public API. `_device.pxd` lists the rest."""

from importlib import resources

from ._array.dtype import DTYPE_NAMES, as_dtype, describe_dtype, integer_limits
from ._exchange.devices import Platform
from ._exchange.lookup import target_named
from ._ops.nests import is_nest
from ._ops.to import move
from ._pickling import publish
from ._plan import steps
from ._plan.blocks import BLOCK_FORMATS
from ._plan.program import Program
from ._plan.route import expand_casts, fits_float32
from ._system.processes import call_in_forked_children

BLOCK_FORMATS_HEADER = resources.files("interop") / "_kernels" / "block_formats.h"

__all__ = [
    "BLOCK_FORMATS",
    "BLOCK_FORMATS_HEADER",
    "DTYPE_NAMES",
    "Platform",
    "Program",
    "as_dtype",
    "call_in_forked_children",
    "describe_dtype",
    "expand_casts",
    "fits_float32",
    "integer_limits",
    "is_nest",
    "move",
    "publish",
    "steps",
    "target_named",
]
