"""Reporting and releasing the memory that the package holds."""

from typing import NamedTuple

from .._runtime.devices import started_devices, synchronize_devices
from .._runtime.streams import destroy_dropped_streams, destroy_spare_events, release_finished
from .pinned import free_dropped, pinned_bytes
from .pool import pool_of
from .staging import RINGS


class MemoryInfo(NamedTuple):
    in_use: int
    cached: int
    pinned: int


def memory_info() -> MemoryInfo:
    """Bytes over all devices: device memory `in_use` by buffers or `cached` for reuse, and `pinned` host memory."""
    in_use = cached = 0
    for device in started_devices():
        with device.current():
            release_finished()
        device_in_use, device_cached = pool_of(device).usage()
        in_use += device_in_use
        cached += device_cached
    return MemoryInfo(in_use, cached, pinned_bytes())


def empty_cache() -> None:
    """Wait for the GPUs, then give the driver back all memory that no live array uses."""
    devices = started_devices()
    # Pending work may be the last holder of some memory.
    synchronize_devices()
    for ring in RINGS:
        ring.drop_if_unused()
    for device in devices:
        with device.current():
            release_finished()
            pool_of(device).release_idle()
    free_dropped()
    for device in devices:
        with device.current():
            destroy_dropped_streams(device)
            destroy_spare_events(device)
