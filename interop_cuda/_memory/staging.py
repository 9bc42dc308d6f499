"""Bounded rings of pinned chunks, through which pageable memory reaches the GPU and comes back."""

import threading
from collections import deque
from collections.abc import Sequence

from interop import DType, Tensor
from interop._device import wrap_memory

from .._runtime.devices import Device
from .._runtime.streams import Event, has_finished
from .pinned import PinnedMemory


class Chunk:
    __slots__ = ("_memory", "address", "event")

    def __init__(self, memory: PinnedMemory, offset: int) -> None:
        self._memory = memory
        self.address = memory.address + offset
        self.event: Event | None = None  # of the last copy from or to the chunk

    def as_tensor(self, shape: Sequence[int], dtype: DType) -> Tensor:
        return wrap_memory(Tensor, self.address, shape, None, dtype, device=-1, owner=self._memory)

    def synchronize(self) -> None:
        if self.event is not None and not has_finished(self.event):
            self.event.synchronize()


class Ring:
    """Shared by all threads and devices, and pinned in one piece on first use."""

    def __init__(self, chunk_size: int, length: int) -> None:
        self.chunk_size = chunk_size
        self._length = length
        self._idle: deque[Chunk] = deque()  # oldest first
        self._taken = 0
        self._changed = threading.Condition()

    def take(self, device: Device) -> Chunk:
        """A chunk whose last copy may still be under way. To avoid deadlock, call it only while holding none."""
        with self._changed:
            while (chunk := self.take_if_idle(device)) is None:
                self._changed.wait()
            return chunk

    def take_if_idle(self, device: Device) -> Chunk | None:
        with self._changed:
            if not self._idle:
                if self._taken:
                    return None
                memory = PinnedMemory(device, self._length * self.chunk_size)
                self._idle.extend(Chunk(memory, index * self.chunk_size) for index in range(self._length))
            # Prefer a finished chunk, so that one stalled stream does not hold up the others.
            chunk = next((chunk for chunk in self._idle if has_finished(chunk.event)), self._idle[0])
            self._idle.remove(chunk)
            self._taken += 1
            return chunk

    def give_back(self, chunk: Chunk) -> None:
        with self._changed:
            self._idle.append(chunk)
            self._taken -= 1
            self._changed.notify()

    def drop_if_unused(self) -> None:
        with self._changed:
            if not self._taken:
                self._idle.clear()


# 81 MiB in all. Small transfers have rings of their own, so that many can be in flight and little is pinned for them.
RINGS = (Ring(64 << 10, 16), Ring(1 << 20, 16), Ring(8 << 20, 8))


def ring_for(nbytes: int) -> Ring:
    return next((ring for ring in RINGS if nbytes <= ring.chunk_size), RINGS[-1])
