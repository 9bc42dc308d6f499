"""The names that stored pickles use. They must never move or change."""

import sys

from interop._device import stand_in_for

from . import _upload
from ._memory.pinned import pinned_empty
from ._memory.usage import MemoryInfo, empty_cache, memory_info
from ._prefetch import prefetch
from ._runtime.devices import device_count, is_available

__all__ = [
    "MemoryInfo",
    "device_count",
    "empty_cache",
    "is_available",
    "memory_info",
    "pinned_empty",
]

# Pickles of version 0.1 name these modules.
stand_in_for(sys.modules[__name__], ["interop_cuda._cache", "interop_cuda._devices", "interop_cuda._pinned"])
vars(_upload)["prefetch"] = prefetch  # and this place
