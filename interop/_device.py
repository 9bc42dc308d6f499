"""The Python part of the interface between interop and a package for a device. `_device.pxd` has the rest."""

from functools import cache
from importlib import resources

from ._array.dtype import DTYPE_NAMES, as_dtype, integer_limits
from ._exchange.reading import target_named
from ._nests.fields import CONVERT_OPTIONS, Fields, check_fields
from ._nests.nests import is_nest
from ._nests.to import move
from ._pickling import publish
from ._plan import steps
from ._plan.route import expand_casts, fits_float32
from ._plan.work import BLOCK_FORMATS, FUNCTIONS, Program
from ._system.processes import call_in_forked_children

__all__ = [
    "BLOCK_FORMATS",
    "CONVERT_OPTIONS",
    "DTYPE_NAMES",
    "FUNCTIONS",
    "Fields",
    "Program",
    "as_dtype",
    "call_in_forked_children",
    "check_fields",
    "expand_casts",
    "fits_float32",
    "integer_limits",
    "is_nest",
    "move",
    "publish",
    "shared_source",
    "steps",
    "target_named",
]


@cache
def shared_source(name: str) -> str:
    """Return the text of a header that every device compiles, such as functions.h."""
    return (resources.files("interop") / "_kernels" / name).read_text("utf-8")
