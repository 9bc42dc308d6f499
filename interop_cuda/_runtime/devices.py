"""Devices and their primary contexts, which torch, CuPy and JAX use too."""

import operator
import re
from collections import deque
from typing import Any, NamedTuple

from .driver import CudaError, bindings, call

_devices: dict[int, "Device"] = {}


class Device:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.handle = call("cuDeviceGet", ordinal)
        # Never released: dropping the last reference would reset the device under every live buffer.
        self.context = call("cuDevicePrimaryCtxRetain", self.handle)
        self.architecture = 10 * self._attribute("MAJOR") + self._attribute("MINOR")
        # Finalizers run on any thread, at exit and after a fork, so they never call the driver. They fill these.
        self.spare_events: deque[Any] = deque()
        self.dropped_streams: deque[int] = deque()

    def __str__(self) -> str:
        return f"cuda:{self.ordinal}"

    def current(self) -> "_Current":
        """A context manager that makes this device current, and then puts the caller's context back."""
        return _Current(self.context)

    def _attribute(self, part: str) -> int:
        attribute = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}")
        return int(call("cuDeviceGetAttribute", attribute, self.handle))


class _Current:
    __slots__ = ("_context", "_pushed")

    def __init__(self, context: Any) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._pushed = int(call("cuCtxGetCurrent")) != int(self._context)
        if self._pushed:
            call("cuCtxPushCurrent", self._context)

    def __exit__(self, *exception: object) -> None:
        if self._pushed:
            call("cuCtxPopCurrent")


class Pointer(NamedTuple):
    """What the driver knows about an address."""

    is_pinned: bool
    ordinal: int
    allocation_end: int


def is_available() -> bool:
    """Whether this process can use a GPU. Starts the driver, so processes forked afterwards cannot."""
    try:
        return device_count() > 0
    except CudaError:
        return False


def device_count() -> int:
    """The number of GPUs. Raises CudaError, saying what is missing, if the driver cannot start."""
    return int(call("cuDeviceGetCount"))


def started_devices() -> list[Device]:
    bindings()
    return list(_devices.values())


def synchronize_devices() -> None:
    for device in started_devices():
        with device.current():
            call("cuCtxSynchronize")


def get_device(ordinal: int) -> Device:
    if ordinal not in _devices:
        if not 0 <= ordinal < device_count():
            raise ValueError(f"device is {ordinal}, but the CUDA devices here are 0 to {device_count() - 1}")
        _devices.setdefault(ordinal, Device(ordinal))
    return _devices[ordinal]


def parse_device(device: object) -> Device | None:
    """The device that a `device=` argument names; None if it leaves the choice open."""
    if device is None:
        return None
    if hasattr(device, "__index__") and not isinstance(device, bool):
        return get_device(operator.index(device))
    if match := re.fullmatch(r"cuda(?::(\d+))?", str(device)):
        return get_device(int(match[1])) if match[1] else None
    error = ValueError if isinstance(device, str) else TypeError
    raise error(f"device is {device!r}; pass an index such as 0, or a name such as 'cuda:0'")


def current_device() -> Device:
    """The device of this thread's current context, else the first."""
    context = call("cuCtxGetCurrent")
    return device_of_context(context) if int(context) else get_device(0)


def device_of_context(context: Any) -> Device:
    for device in started_devices():
        if int(device.context) == int(context):
            return device
    with _Current(context):
        return get_device(int(call("cuCtxGetDevice")))


def describe_pointer(address: int) -> Pointer | None:
    """None for memory that CUDA does not know, such as an ordinary host array."""
    driver = bindings()
    names = ("MEMORY_TYPE", "DEVICE_ORDINAL", "RANGE_START_ADDR", "RANGE_SIZE")
    attributes = [getattr(driver.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}") for name in names]
    memory_type, ordinal, start, size = call("cuPointerGetAttributes", len(attributes), attributes, address)
    if not memory_type:
        return None
    return Pointer(memory_type == driver.CUmemorytype.CU_MEMORYTYPE_HOST, ordinal, int(start) + size)
