"""Uploads, device conversion and stream-safe zero-copy exchange on NVIDIA GPUs. Importing makes no driver call."""

from ._batch import BATCH_RECORD, export_batch
from ._buffer import CudaBuffer, as_cuda_buffer, empty
from ._cache import empty_cache, memory_info
from ._devices import device_count, is_available
from ._driver import CudaError
from ._pinned import pinned_empty
from ._streams import Event, Stream
from ._upload import prefetch, to_cuda_buffer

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
