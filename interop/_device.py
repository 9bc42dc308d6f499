"""All that interop_cuda may use beyond the public API. interop, in turn, calls only `interop_cuda._hook`."""

from ._core.convert import Conversion
from ._core.device import byte_range, device_index, owner_of, release, wrap_memory
from ._core.dlpack import make_capsule
from ._core.dtype import describe_dtype
from ._core.framework import mark_written
from ._core.memory import note_copy

__all__ = [
    "Conversion",
    "byte_range",
    "describe_dtype",
    "device_index",
    "make_capsule",
    "mark_written",
    "note_copy",
    "owner_of",
    "release",
    "wrap_memory",
]
