"""All that interop_cuda may use beyond the public API. interop, in turn, calls only `interop_cuda._backend`."""

from ._array.allocation import note_copy
from ._array.dtype import describe_dtype
from ._exchange.addresses import byte_range, device_index, owner_of, release, wrap_memory
from ._exchange.dlpack import make_capsule
from ._exchange.framework import Reading
from ._exchange.reading import mark_written, view_array
from ._ops.convert import Conversion
from ._pickling import publish, stand_in_for

__all__ = [
    "Conversion",
    "Reading",
    "byte_range",
    "describe_dtype",
    "device_index",
    "make_capsule",
    "mark_written",
    "note_copy",
    "owner_of",
    "publish",
    "release",
    "stand_in_for",
    "view_array",
    "wrap_memory",
]
