"""All that interop_cuda's Python modules may use beyond the public API. `_device.pxd` lists the rest."""

from ._array.dtype import DTYPE_NAMES, as_dtype, describe_dtype
from ._exchange.devices import Platform
from ._exchange.lookup import target_named
from ._ops.nests import is_nest
from ._ops.to import move
from ._pickling import publish, stand_in_for
from ._plan.program import Program, Step
from ._plan.route import expand_casts, fits_float32

__all__ = [
    "DTYPE_NAMES",
    "Platform",
    "Program",
    "Step",
    "as_dtype",
    "describe_dtype",
    "expand_casts",
    "fits_float32",
    "is_nest",
    "move",
    "publish",
    "stand_in_for",
    "target_named",
]
