"""Upload arrays to NVIDIA GPUs, convert them there, and share them between frameworks without a copy.

Start with `to_cuda_buffer` for one array, or `prefetch` for a loader's batches. Every exchange is ordered on the
streams involved. Importing this package makes no call to the CUDA driver.

A wait for a buffer's pending work uses an event that is recorded only when it is first needed, so it may also cover
work that was queued later on the same stream. `prefetch` and `non_blocking=True` record their events at once. The
stream handle 2, CUDA's per-thread default stream, means a different stream on each thread.

Compiled kernels are cached in the folder that INTEROP_CACHE_DIR names, or else in "interop" under XDG_CACHE_HOME,
LOCALAPPDATA or ~/.cache. Processes may share that folder. The kernels of a dropped fused function stay loaded until
`empty_cache` is called or 256 have accumulated, and those that a CUDA graph has captured stay for good. Up to 256 MiB
of dropped pinned memory is kept for reuse.
"""

from interop._device import publish as _publish

from . import _pickling  # noqa: F401
from ._backend import to_cuda_buffer
from ._buffer import BATCH_RECORD, CudaBuffer, as_cuda_buffer, empty, empty_cache, export_batch, memory_info
from ._memory.pinned import pinned_empty
from ._prefetch import prefetch
from ._runtime.devices import device_count, is_available
from ._runtime.errors import CudaError
from ._runtime.streams import Event, Stream

__all__ = [
    "BATCH_RECORD",
    "CudaBuffer",
    "CudaError",
    "Event",
    "Stream",
    "as_cuda_buffer",
    "device_count",
    "empty",
    "empty_cache",
    "export_batch",
    "is_available",
    "memory_info",
    "pinned_empty",
    "prefetch",
    "to_cuda_buffer",
]

_publish(__name__, [globals()[_name] for _name in __all__])
