"""Moves arrays between host and device, in chunks unless the host side is pinned. The device must be current."""

import math
from collections import deque

from interop import Tensor
from interop._device import Conversion

from .._memory.arrays import Box, boxes, in_memory_order, keeps_bits
from .._memory.owners import ordered, pending_event
from .._memory.pinned import is_pinned
from .._memory.staging import RINGS, Chunk, ring_for
from .._runtime.driver import call
from .._runtime.streams import Event, Queue
from .copy import copy_on_device, dense_copy, scratch_like

_DOWNLOADS_IN_FLIGHT = 3


def send(queue: Queue, conversion: Conversion, target: Tensor, *, non_blocking: bool = False) -> None:
    """Compute a non-empty conversion on the host, into the device array `target`."""
    dense = target if target.is_row_major else scratch_like(queue, target)
    source = conversion.source
    # For a caller who may change the source at once, a direct copy means waiting, which pays only for large arrays.
    worth_asking = non_blocking or source.nbytes > RINGS[-1].chunk_size
    if (
        worth_asking
        and source.is_row_major
        and conversion.channels is None
        and keeps_bits(conversion)
        and is_pinned(source)
    ):
        with ordered(queue, writes=dense, holds=source):
            call("cuMemcpyHtoDAsync", dense.data_ptr, source.data_ptr, source.nbytes, queue.handle)
        if not non_blocking:
            pending_event(dense).synchronize()
    else:
        with ordered(queue, writes=dense):
            _send_chunks(queue, conversion, dense)
    if dense is not target:
        copy_on_device(queue, dense, target)


def _send_chunks(queue: Queue, conversion: Conversion, target: Tensor) -> None:
    ring = ring_for(target.nbytes)
    address = target.data_ptr
    for start, shape in boxes(target.shape, target.dtype.itemsize, ring.chunk_size):
        chunk = ring.take(queue.device)
        try:
            chunk.synchronize()
            staged = chunk.as_tensor(shape, target.dtype)
            conversion.run(staged, start)
            with queue.drained_on_error():
                call("cuMemcpyHtoDAsync", address, chunk.address, staged.nbytes, queue.handle)
                chunk.event = queue.record()
        finally:
            ring.give_back(chunk)
        address += staged.nbytes


def receive_pinned(queue: Queue, source: Tensor, target: Tensor) -> Event:
    """Queue a copy of the device array `source` to the pinned, row-major `target`."""
    dense = dense_copy(queue, source)
    with ordered(queue, reads=(dense,), holds=target):
        if target.size:
            call("cuMemcpyDtoHAsync", target.data_ptr, dense.data_ptr, target.nbytes, queue.handle)
    return pending_event(dense)


def receive(queue: Queue, source: Tensor, target: Tensor) -> None:
    """Copy the non-empty device array `source` to any host array, and wait for it."""
    source, target = in_memory_order(source, target)
    if target.is_row_major and is_pinned(target):
        receive_pinned(queue, source, target).synchronize()
        return
    dense = dense_copy(queue, source)
    with ordered(queue, reads=(dense,)):
        _receive_chunks(queue, dense, target)
    pending_event(dense).synchronize()


def _receive_chunks(queue: Queue, source: Tensor, target: Tensor) -> None:
    ring = ring_for(source.nbytes)
    address = source.data_ptr
    in_flight: deque[tuple[Chunk, Box]] = deque()

    def unload_oldest() -> None:
        chunk, (start, shape) = in_flight[0]
        chunk.synchronize()
        index = tuple(slice(first, first + extent) for first, extent in zip(start, shape, strict=True))
        Conversion(chunk.as_tensor(shape, source.dtype)).run(target[(*index, ...)])
        ring.give_back(in_flight.popleft()[0])

    def next_chunk() -> Chunk:
        while in_flight:
            if len(in_flight) < _DOWNLOADS_IN_FLIGHT and (chunk := ring.take_if_idle(queue.device)):
                return chunk
            unload_oldest()
        return ring.take(queue.device)

    try:
        with queue.drained_on_error():
            for box in boxes(source.shape, source.dtype.itemsize, ring.chunk_size):
                chunk = next_chunk()
                in_flight.append((chunk, box))
                nbytes = math.prod(box[1]) * source.dtype.itemsize
                queue.wait(chunk.event)
                call("cuMemcpyDtoHAsync", chunk.address, address, nbytes, queue.handle)
                chunk.event = queue.record()
                address += nbytes
            while in_flight:
                unload_oldest()
    finally:
        for chunk, _ in in_flight:
            ring.give_back(chunk)
