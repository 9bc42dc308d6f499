from collections.abc import Sequence
from typing import Any, SupportsIndex

from interop import Layout, Resize

from ._buffer import CudaBuffer

def to_cuda_buffer(
    x: Any,
    dtype: Any = None,
    *,
    layout: Layout | str | None = None,
    channels: Any = None,
    subtract: Any = None,
    scale: Any = None,
    axis: Any = None,
    saturate: bool = False,
    resize: Resize | Sequence[SupportsIndex] | None = None,
    rounding: str = "nearest",
    seed: SupportsIndex | None = None,
    device: object = None,
    stream: object = None,
    non_blocking: bool = False,
    out: Any = None,
) -> CudaBuffer: ...
