"""Uploads that run ahead of their consumer."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

from interop import Layout

from ._buffer import CudaBuffer, as_cuda_buffer
from ._runtime.devices import parse_device
from ._runtime.streams import Stream, queue_on
from ._upload import to_cuda_buffer


def prefetch(
    arrays: Iterable[Any],
    dtype: Any = None,
    *,
    depth: int = 2,
    layout: Layout | str | None = None,
    channels: Any = None,
    subtract: Any = None,
    scale: Any = None,
    axis: Any = None,
    saturate: bool = False,
    device: object = None,
    stream: object = None,
    non_blocking: bool = False,
) -> Iterator[CudaBuffer]:
    """Yield `to_cuda_buffer` of each array, with the next `depth` uploads already queued.

    By default they run on a stream of their own, beside the consumer's work. An error is raised in its array's turn.
    """
    if not isinstance(depth, SupportsIndex) or operator.index(depth) < 0:
        error = ValueError if isinstance(depth, SupportsIndex) else TypeError
        raise error(f"depth is {depth!r}; pass the number of uploads that may run ahead, 0 or more")
    if isinstance(channels, Iterator):
        channels = tuple(channels)
    upload_stream = Stream(device) if stream is None else stream
    ordinal = queue_on(upload_stream, parse_device(device)).device.ordinal
    uploads = (
        to_cuda_buffer(
            array,
            dtype,
            layout=layout,
            channels=channels,
            subtract=subtract,
            scale=scale,
            axis=axis,
            saturate=saturate,
            device=ordinal,
            stream=upload_stream,
            non_blocking=non_blocking,
        )
        for array in arrays
    )
    # Marking each one's end now keeps its consumer from waiting for the uploads queued after it.
    return _run_ahead((as_cuda_buffer(buffer, stream=upload_stream) for buffer in uploads), depth)


def _run_ahead(uploads: Iterator[CudaBuffer], depth: int) -> Iterator[CudaBuffer]:
    queued: deque[CudaBuffer] = deque()
    while True:
        try:
            queued.append(next(uploads))
        except StopIteration:
            break
        except Exception:
            yield from _hand_over(queued, 0)
            raise
        yield from _hand_over(queued, depth)
    yield from _hand_over(queued, 0)


def _hand_over(queued: deque[CudaBuffer], keep: int) -> Iterator[CudaBuffer]:
    while len(queued) > keep:
        yield queued.popleft()
