"""Page-locked host memory, which a GPU reads and writes while the host goes on."""

import threading
from collections import deque
from typing import Any

from interop import Layout, Tensor
from interop._device import byte_range, wrap_memory

from .._runtime.devices import Device, current_device, describe_pointer, synchronize_devices
from .._runtime.driver import call
from .arrays import describe

_PORTABLE = 1

_lock = threading.RLock()
_sizes: dict[int, int] = {}
_dropped: deque[tuple[Device, int]] = deque()


class PinnedMemory:
    __slots__ = ("_device", "address")

    def __init__(self, device: Device, nbytes: int) -> None:
        self._device = device
        with device.current(), _lock:
            self.address: int = call("cuMemHostAlloc", nbytes, _PORTABLE)
            _sizes[self.address] = nbytes

    def __del__(self, dropped: deque[tuple[Device, int]] = _dropped) -> None:  # the module's names may be gone at exit
        if hasattr(self, "address"):
            dropped.append((self._device, self.address))


def pinned_empty(shape: Any, dtype: Any, *, layout: Layout | str | None = None) -> Tensor:
    """An uninitialised host tensor in pinned memory, for `non_blocking=True` and `to_host(wait=False)`.

    Pinning is slow and may wait for the GPU: allocate once, and reuse the tensor.
    """
    wanted = describe(shape, dtype, layout)
    device = current_device()
    free_dropped()
    memory = PinnedMemory(device, max(wanted.nbytes, 1))
    return wrap_memory(Tensor, memory.address, wanted.shape, None, wanted.dtype, layout=layout, device=-1, owner=memory)


def is_pinned(tensor: Tensor) -> bool:
    low, high = byte_range(tensor)
    pointer = describe_pointer(low)
    return pointer is not None and pointer.is_pinned and high <= pointer.allocation_end


def pinned_bytes() -> int:
    with _lock:
        return sum(_sizes.values())


def free_dropped() -> None:
    with _lock:
        count = len(_dropped)
        if not count:
            return
        # Another library may still be copying from or to this memory, on any device.
        synchronize_devices()
        for _ in range(count):
            device, address = _dropped[0]
            with device.current():
                call("cuMemFreeHost", address)
                del _sizes[address]
                _dropped.popleft()
