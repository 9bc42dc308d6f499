"""Devices and their primary contexts, which torch, CuPy and JAX use too."""
cimport cython
from libc.stdint cimport INT32_MAX

from interop._device cimport DEVICE_GUARD, begin_critical_section, end_critical_section

from .driver cimport check, cu, has_failed, start_driver

import operator
import re

from .driver import bindings, call
from .errors import CudaError

cdef enum:
    RELAXED_CAPTURE = 2
    HOST_MEMORY_TYPE = 1
    # CUpointer_attribute
    CONTEXT = 1
    MEMORY_TYPE = 2
    IS_MANAGED = 8
    DEVICE_ORDINAL = 9
    RANGE_START = 11
    RANGE_SIZE = 12

cdef dict devices = {}


@cython.no_gc
cdef class Device:
    def __init__(self, int ordinal):
        handle, attributes = call("cuDeviceGet", ordinal), bindings().CUdevice_attribute
        major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
        minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
        self.ordinal, self.architecture = ordinal, 10 * major + minor
        # Never released: dropping the last reference would reset the device under every live buffer.
        self.context = int(call("cuDevicePrimaryCtxRetain", handle))
        self.spare_events, self.dropped_streams, self.peers = [], [], set()

    def __str__(self):
        return f"cuda:{self.ordinal}"


cdef class OnDevice:
    """`enter_device` and `leave_device` as a `with` block. In compiled code no signal can come between them."""

    def __cinit__(self, Device device not None):
        self.device = device

    def __enter__(self):
        enter_device(self.device, &self.scope)

    def __exit__(self, *_):
        leave_device(&self.scope)


cdef bint enter_context(Handle context, Scope* scope, Failure* failure) noexcept nogil:
    """Also relaxes this thread's capture mode, or a query or an allocation would spoil any thread's graph capture."""
    cdef Handle current = 0
    if has_failed(failure, cu.cuCtxGetCurrent(&current), "cuCtxGetCurrent"):
        return False
    scope.pushed, scope.capture_mode = current != context, RELAXED_CAPTURE
    if scope.pushed and has_failed(failure, cu.cuCtxPushCurrent(context), "cuCtxPushCurrent"):
        return False
    if exchange_capture_mode(scope, failure):
        return True
    scope.capture_mode = RELAXED_CAPTURE
    leave_context(scope, failure)
    return False


cdef inline bint exchange_capture_mode(Scope* scope, Failure* failure) noexcept nogil:
    cdef int status = cu.cuThreadExchangeStreamCaptureMode(&scope.capture_mode)
    return not has_failed(failure, status, "cuThreadExchangeStreamCaptureMode")


cdef void leave_context(Scope* scope, Failure* failure) noexcept nogil:
    """The caller's state matters enough to try twice."""
    cdef Handle popped
    if scope.capture_mode != RELAXED_CAPTURE and not exchange_capture_mode(scope, failure):
        exchange_capture_mode(scope, failure)
    if scope.pushed and has_failed(failure, cu.cuCtxPopCurrent(&popped), "cuCtxPopCurrent"):
        cu.cuCtxPopCurrent(&popped)


cdef int enter_device(Device device, Scope* scope) except -1:
    """Also takes DEVICE_GUARD."""
    cdef Failure failure = Failure(0, NULL)
    start_driver()
    if enter_context(device.context, scope, &failure):
        begin_critical_section(&scope.section, DEVICE_GUARD)
    return check(failure.status, failure.function)


cdef int leave_device(Scope* scope) except -1:
    cdef Failure failure = Failure(0, NULL)
    end_critical_section(&scope.section)
    leave_context(scope, &failure)
    return check(failure.status, failure.function)


def is_available():
    """Whether this process can use a GPU. Starts the driver, so processes forked afterwards cannot."""
    try:
        return device_count() > 0
    except CudaError:
        return False


def device_count():
    """The number of GPUs. Raises CudaError, saying what is missing, if the driver cannot start."""
    return int(call("cuDeviceGetCount"))


cdef list started_devices():
    start_driver()
    return list(devices.values())


cdef int synchronize_device(Device device) except -1:
    cdef int status
    with OnDevice(device):
        with nogil:
            status = cu.cuCtxSynchronize()
        check(status, "cuCtxSynchronize")
    return 0


cpdef Device get_device(int ordinal):
    found = devices.get(ordinal)
    if found is None:
        if not 0 <= ordinal < device_count():
            raise ValueError(f"device is {ordinal}, but the CUDA devices here are 0 to {device_count() - 1}")
        found = Device(ordinal)
        with cython.critical_section(DEVICE_GUARD):
            found = devices.setdefault(ordinal, found)
    return <Device>found


cpdef Device parse_device(object device):
    """The device that a `device=` argument names; None if it leaves the choice open."""
    if device is None:
        return None
    if hasattr(device, "__index__") and not isinstance(device, bool):
        return get_device(max(-INT32_MAX, min(operator.index(device), INT32_MAX)))
    if match := re.fullmatch(r"cuda(?::(\d+))?", str(device)):
        return parse_device(int(match[1])) if match[1] else None
    error = ValueError if isinstance(device, str) else TypeError
    raise error(f"device is {device!r}; pass an index such as 0, or a name such as 'cuda:0'")


cdef Device current_device():
    """The device of this thread's current context, else the first."""
    cdef Handle context = 0
    start_driver()
    check(cu.cuCtxGetCurrent(&context), "cuCtxGetCurrent")
    return device_of_context(context) if context else get_device(0)


cdef Device device_of_context(Handle context):
    cdef Failure failure = Failure(0, NULL)
    cdef Scope scope
    cdef int ordinal = 0
    with cython.critical_section(DEVICE_GUARD):
        for device in devices.values():
            if (<Device>device).context == context:
                return <Device>device
    if enter_context(context, &scope, &failure):
        has_failed(&failure, cu.cuCtxGetDevice(&ordinal), "cuCtxGetDevice")
        leave_context(&scope, &failure)
    check(failure.status, failure.function)
    return get_device(ordinal)


cdef int enable_peer_access(Device device, Device peer) except -1:
    """Let copies between two GPUs take their direct link, and not a detour through the host. `device` is entered."""
    if peer not in device.peers:
        device.peers.add(peer)
        if call("cuDeviceCanAccessPeer", call("cuDeviceGet", device.ordinal), call("cuDeviceGet", peer.ordinal)):
            bindings().cuCtxEnablePeerAccess(peer.context, 0)  # if it is on already, or refused, a copy still works
    return 0


cdef int describe_pointer(const char* address, Pointer* pointer) except -1:
    cdef unsigned memory_type = 0, is_managed = 0
    cdef uintptr_t start = 0, size = 0
    cdef int[6] attributes = [MEMORY_TYPE, DEVICE_ORDINAL, RANGE_START, RANGE_SIZE, CONTEXT, IS_MANAGED]
    cdef void* values[6]
    values[:] = [<void*>&memory_type, &pointer.ordinal, &start, &size, &pointer.context, &is_managed]
    pointer.context = 0
    start_driver()
    check(cu.cuPointerGetAttributes(6, attributes, values, address), "cuPointerGetAttributes")
    pointer.is_known, pointer.is_pinned = memory_type != 0, memory_type == HOST_MEMORY_TYPE
    if is_managed or pointer.is_pinned:
        pointer.context = 0
    pointer.allocation_end = start + size
    return 0
