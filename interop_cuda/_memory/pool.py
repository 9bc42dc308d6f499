"""A cache of device memory, reused in stream order."""

import threading
from collections import deque
from dataclasses import dataclass

from .._runtime.devices import Device
from .._runtime.driver import OUT_OF_MEMORY, CudaError, call
from .._runtime.streams import Event, QueueKey, fence, has_finished, release_finished

_SMALLEST_STEP = 512
_LARGEST_STEP = 64 << 20
# Waiting for a fence ties a stream to all the others, so this many blocks may sit behind theirs before one is taken.
_BLOCKS_LEFT_PENDING = 2

_Shelves = dict[QueueKey | None, deque["Block"]]


@dataclass(slots=True)
class Block:
    address: int
    size: int
    # The only stream that has used the block, and its last work there. None if others may have used it.
    home: QueueKey | None = None
    event: Event | None = None
    fence: Event | None = None


class Pool:
    """One device's blocks. `take` and `release_idle` need the device to be current."""

    def __init__(self, device: Device) -> None:
        self.returned: deque[Block] = deque()  # finalizers append here, without the lock
        self._device = device
        self._lock = threading.RLock()
        self._idle: dict[int, _Shelves] = {}  # by size and home, oldest first
        self._allocated = 0

    def take(self, nbytes: int, key: QueueKey) -> Block:
        """A block that the stream `key` may use once it has waited for the block's `event`."""
        size = _round_up(nbytes)
        release_finished()
        with self._lock:
            self._shelve_returned()
            block = self._reuse(self._idle.get(size, {}), key)
        return block or self._allocate(size)

    def release_idle(self) -> None:
        with self._lock:
            self._shelve_returned()
            call("cuCtxSynchronize")
            for shelves in self._idle.values():
                for home in list(shelves):
                    while home in shelves:
                        call("cuMemFree", shelves[home][0].address)
                        self._allocated -= _remove(shelves, home, 0).size
            self._idle.clear()

    def usage(self) -> tuple[int, int]:
        """The bytes in use and the bytes cached."""
        with self._lock:
            self._shelve_returned()
            cached = sum(size * len(shelf) for size, shelves in self._idle.items() for shelf in shelves.values())
            return self._allocated - cached, cached

    def _shelve_returned(self) -> None:
        while self.returned:
            block = self.returned.popleft()
            self._idle.setdefault(block.size, {}).setdefault(block.home, deque()).append(block)

    def _reuse(self, shelves: _Shelves, key: QueueKey) -> Block | None:
        if key in shelves:
            return _remove(shelves, key, -1)
        self._fence_newest(shelves)
        for home, shelf in shelves.items():
            if len(shelf) > _BLOCKS_LEFT_PENDING or has_finished(shelf[0].fence):
                block = _remove(shelves, home, 0)
                block.event = block.fence
                return block
        return None

    def _fence_newest(self, shelves: _Shelves) -> None:
        event = None
        for shelf in shelves.values():
            for block in reversed(shelf):
                if block.fence is not None:
                    break
                block.fence = event = event or fence(self._device)

    def _allocate(self, size: int) -> Block:
        try:
            address = call("cuMemAlloc", size)
        except CudaError as error:
            if error.code != OUT_OF_MEMORY:
                raise
            self.release_idle()
            address = self._allocate_last_time(size)
        with self._lock:
            self._allocated += size
        return Block(int(address), size)

    def _allocate_last_time(self, size: int) -> int:
        try:
            return int(call("cuMemAlloc", size))
        except CudaError as error:
            held = f"live buffers hold {self._allocated:,}"
            message = f"{error}; {size:,} bytes were wanted on {self._device}, where {held}"
            raise CudaError(message, error.code, error.name) from None


_pools: dict[Device, Pool] = {}


def pool_of(device: Device) -> Pool:
    return _pools.get(device) or _pools.setdefault(device, Pool(device))


def _remove(shelves: _Shelves, home: QueueKey | None, index: int) -> Block:
    shelf = shelves[home]
    block = shelf[index]
    del shelf[index]
    if not shelf:
        del shelves[home]
    return block


def _round_up(nbytes: int) -> int:
    """Eight sizes for each power of two, so that similar requests share blocks and at most an eighth is wasted."""
    step = min(max(1 << nbytes.bit_length() >> 4, _SMALLEST_STEP), _LARGEST_STEP)
    return -(-nbytes // step) * step
