"""to_cuda_buffer and prefetch: choosing the route by which an array reaches a device."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

from interop import Layout, Tensor
from interop._device import Conversion, mark_written, note_copy

from ._buffer import CudaBuffer
from ._jit.nvrtc import can_compile
from ._memory.arrays import memory_order
from ._memory.owners import memory_of, order_on, ordered
from ._runtime.devices import Device, parse_device
from ._runtime.driver import call
from ._runtime.streams import Queue, Stream, StreamLike, queue_for, queue_on
from ._transfer.chunks import send
from ._transfer.convert import convert_on_device
from ._transfer.copy import allocate, dense_copy, scratch_like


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
    device: object = None,
    stream: StreamLike = None,
    non_blocking: bool = False,
    out: Any = None,
) -> CudaBuffer:
    """Copy `x` to a GPU, converting it as `interop.convert` would, in the order of `stream`.

    On return the transfer may be under way, but `x` may be changed or dropped. Only with `non_blocking=True` is a
    pinned `x` read later; it must then stay unchanged until the result `is_ready()`. `out` is any framework's device
    array; it is returned if it is a CudaBuffer, and otherwise a view of it is.
    """
    wanted_device = parse_device(device)
    conversion = Conversion(
        x,
        dtype,
        layout=layout,
        channels=channels,
        subtract=subtract,
        scale=scale,
        axis=axis,
        saturate=saturate,
        out=out,
        stream=stream,
    )
    result = run_conversion(_choose_queue(conversion, wanted_device, stream), conversion, non_blocking)
    note_copy(result.nbytes, "upload")
    if out is not None:
        mark_written(out)
    return result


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
    stream: StreamLike = None,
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
    return _run_ahead(uploads, depth)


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


def _choose_queue(conversion: Conversion, device: Device | None, stream: StreamLike) -> Queue:
    if conversion.out is not None:
        if not isinstance(conversion.out, CudaBuffer):
            raise ValueError("out is in host memory; pass a device array, such as one from interop_cuda.empty")
        own = memory_of(conversion.out).queue
        if device not in (None, own.device):
            raise ValueError(f"device is {device}, but out is on {own.device}; leave device out")
        return own if stream is None else queue_on(stream, own.device)
    if isinstance(conversion.source, CudaBuffer) and device is None:
        own = memory_of(conversion.source).queue
        return own if stream is None else queue_for(stream, own.device)
    return queue_on(stream, device)


def run_conversion(queue: Queue, conversion: Conversion, non_blocking: bool = False) -> CudaBuffer:
    """Fill `conversion.out`, which is on the queue's device, or a new buffer there."""
    source = conversion.source
    with queue.device.current():
        if isinstance(conversion.out, CudaBuffer):
            target = conversion.out
        else:
            target = allocate(CudaBuffer, queue, conversion.shape, conversion.dtype, conversion.layout)
        if not target.size:
            order_on(queue, target)
        elif isinstance(source, CudaBuffer):
            local = source if memory_of(source).queue.device is queue.device else _bring(queue, source, non_blocking)
            convert_on_device(queue, conversion, local, target)
        elif _widens(conversion, target) and can_compile(queue.device):
            convert_on_device(queue, conversion, _bring(queue, source, non_blocking), target)
        else:
            send(queue, conversion, target, non_blocking=non_blocking)
    return target


def _widens(conversion: Conversion, target: Tensor) -> bool:
    source = conversion.source
    return (
        source.dtype.itemsize < target.dtype.itemsize
        and source.nbytes < target.nbytes
        and not conversion.source_swapped
    )


def _bring(queue: Queue, source: Tensor, non_blocking: bool) -> Tensor:
    """Copy from the host or another device in the order of the source's memory, and leave transposing to the kernel."""
    order = memory_order(source)
    in_order = source.transpose(*order)
    copy = scratch_like(queue, in_order)
    if isinstance(in_order, CudaBuffer):
        _copy_from_peer(queue, in_order, copy)
    else:
        send(queue, Conversion(in_order), copy, non_blocking=non_blocking)
    return copy.transpose(*map(order.index, range(source.ndim)))


def _copy_from_peer(queue: Queue, source: Tensor, target: Tensor) -> None:
    home = memory_of(source).queue
    with home.device.current():
        dense = dense_copy(home, source)
    here, there = queue.device.context, home.device.context
    with ordered(queue, writes=target, reads=(dense,)):
        call("cuMemcpyPeerAsync", target.data_ptr, here, dense.data_ptr, there, dense.nbytes, queue.handle)
