"""Reporting and releasing the memory that the package holds."""
cimport cython

from interop._device cimport DEVICE_GUARD

from ._jit.kernels cimport unload_dropped
from ._memory.pinned cimport free_dropped, pinned_bytes
from ._memory.pool cimport pool_usage, release_idle
from ._memory.staging cimport free_idle_slots
from ._runtime.devices cimport OnDevice, started_devices, synchronize_device
from ._runtime.events cimport destroy_spare_events, release_finished
from ._runtime.streams cimport destroy_dropped_streams

from collections import namedtuple

MemoryInfo = namedtuple("MemoryInfo", "in_use cached pinned", module="interop_cuda._pickling")


def memory_info():
    """Bytes over all devices: device memory `in_use` by buffers or `cached` for reuse, and `pinned` host memory."""
    in_use = cached = 0
    for device in started_devices():
        with OnDevice(device):
            release_finished()
            device_in_use, device_cached = pool_usage(device)
        in_use += device_in_use
        cached += device_cached
    return MemoryInfo(in_use, cached, pinned_bytes())


def empty_cache():
    """Wait for the GPUs, then give the driver back all memory that no live array uses."""
    devices = started_devices()
    for device in devices:  # pending work may be the last holder of some memory
        synchronize_device(device)
    for device in devices:
        with OnDevice(device):
            release_finished()
            release_idle(device)
    with cython.critical_section(DEVICE_GUARD):
        free_idle_slots()
        free_dropped(0)
    for device in devices:
        with OnDevice(device):
            destroy_dropped_streams(device)
            destroy_spare_events(device)
            unload_dropped(device)
