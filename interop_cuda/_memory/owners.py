"""The owner that all views of some device memory share, and the order of the work on it."""

import contextlib
import threading
from collections.abc import Iterator
from typing import cast

from interop import Tensor
from interop._device import owner_of

from .._runtime.streams import Event, Queue, release_finished
from .pool import Block, pool_of

_order_lock = threading.RLock()


class Memory:
    """Each piece of work waits for `event` and replaces it, so that one event stands for all pending work."""

    __slots__ = ("event", "needs_fence", "queue")

    def __init__(self, queue: Queue, event: Event | None = None) -> None:
        self.queue = queue  # of the last write
        self.event = event
        self.needs_fence = False  # streams other than `queue` may have work that no event of ours covers

    def note_work(self, queue: Queue, event: Event) -> None:
        self.event = event
        if queue.key != self.queue.key:
            self.needs_fence = True
        if queue.device is not self.queue.device:  # a fence covers only its own device
            queue.hold(event, self)


class PooledMemory(Memory):
    __slots__ = ("_returned", "_size", "address")

    def __init__(self, queue: Queue, nbytes: int) -> None:
        self._size = 0
        pool = pool_of(queue.device)
        block = pool.take(nbytes, queue.key) if nbytes else Block(0, 0)
        super().__init__(queue, block.event)
        self._returned = pool.returned
        self.address = block.address
        self._size = block.size

    def __del__(self, block_type: type[Block] = Block) -> None:  # the module's names may be gone at exit
        if self._size:
            home = None if self.needs_fence else self.queue.key
            self._returned.append(block_type(self.address, self._size, home, self.event))


class ForeignMemory(Memory):
    """Another library's memory. Its producer knows nothing of our work, and may reuse the memory once we let go."""

    __slots__ = ("_producer", "_tensor")

    def __init__(self, queue: Queue, producer: Queue, tensor: Tensor) -> None:
        super().__init__(queue)
        self._producer = producer
        self._tensor = tensor

    def note_work(self, queue: Queue, event: Event) -> None:
        super().note_work(queue, event)
        queue.hold(event, self._tensor)
        if queue.key != self._producer.key:
            with self._producer.device.current():
                self._producer.wait(event)


def memory_of(buffer: Tensor) -> Memory:
    return cast(Memory, owner_of(buffer))


def pending_event(buffer: Tensor) -> Event:
    # Only new memory has no event, and no buffer is handed out before its first `ordered`.
    return cast(Event, memory_of(buffer).event)


@contextlib.contextmanager
def ordered(
    queue: Queue, *, writes: Tensor | None = None, reads: tuple[Tensor, ...] = (), holds: object = None
) -> Iterator[None]:
    """Order what the block queues after the buffers' pending work, and make it their pending work.

    `holds` stays alive until that work has finished. The queue's device must be current.
    """
    memories = [memory_of(buffer) for buffer in (reads if writes is None else (*reads, writes))]
    awaited = [memory.event for memory in memories]
    release_finished()
    for event in awaited:
        queue.wait(event)
    with queue.drained_on_error():
        yield
        with _order_lock:
            for memory, event in zip(memories, awaited, strict=True):
                if memory.event is not event:  # another thread got in between
                    queue.wait(memory.event)
            finished = queue.record()
            for memory in memories:
                memory.note_work(queue, finished)
            if writes is not None:
                memories[-1].queue = queue
    if holds is not None:
        queue.hold(finished, holds)


def order_on(queue: Queue, buffer: Tensor) -> None:
    """Make `queue` the buffer's stream, and whatever is queued there now part of its pending work."""
    with ordered(queue, writes=buffer):
        pass
