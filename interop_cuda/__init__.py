"""Upload arrays to NVIDIA GPUs, convert them there, and share them between frameworks without a copy.

Start with `to_cuda_buffer` for one array, or `prefetch` for a loader's batches. Every exchange is ordered on the
streams involved. Importing this package makes no call to the CUDA driver.
"""

from interop._device import publish as _publish

from . import _pickling  # noqa: F401
from ._backend import to_cuda_buffer
from ._batch import BATCH_RECORD, export_batch
from ._buffer import CudaBuffer, as_cuda_buffer, empty, empty_cache, memory_info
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
