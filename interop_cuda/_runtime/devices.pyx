"""Starts the CUDA driver on first use, and finds its devices and their primary contexts.

cuda-python loads the driver and supplies its entry points. Hot paths call those directly, through the table `cu`. Rare
calls go through cuda-python, by `call`.

Most driver calls need the device's primary context, which torch, CuPy and JAX use too, to be current. Where a docstring
in this package says that a device must be *current*, the caller must be inside `with OnDevice(device)`, or between
`enter_device` and `leave_device`. Those also take DEVICE_GUARD, which stands in for the GIL in a free-threaded Python.
"""
cimport cython
from libc.stdint cimport INT32_MAX, uintptr_t

from interop._device cimport DEVICE_GUARD, begin_critical_section, end_critical_section, name_of_device

import operator
import re

from interop._device import call_in_forked_children

from .errors import NOT_INITIALIZED, CudaError

cdef enum:
    BASE_VERSION = 12000  # Later versions give some of the same names other arguments.
    CONTEXT_EVENTS_VERSION = 12050  # This version added cuCtxRecordEvent.
    WITH_LEGACY_DEFAULT_STREAM = 1  # CU_GET_PROC_ADDRESS_LEGACY_STREAM

    RELAXED_CAPTURE = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
    HOST_MEMORY_TYPE = 1  # CU_MEMORYTYPE_HOST
    # These are values of CUpointer_attribute.
    CONTEXT = 1
    MEMORY_TYPE = 2
    IS_MANAGED = 8
    DEVICE_ORDINAL = 9
    RANGE_START = 11
    RANGE_SIZE = 12

cdef str FORK_ADVICE = "use the 'spawn' start method, or fork before the first CUDA call"
cdef object started_driver = None  # This is `cuda.bindings.driver` once the driver has started.
cdef bint forked = False  # This process was forked from one in which the driver had started.

cdef dict devices = {}  # This maps the ordinal of each device in use to its Device.


cdef int start_driver() except -1:
    """Start the driver unless it has started already. Raise a CudaError that says what is missing if it cannot."""
    global started_driver
    if started_driver is not None:
        return 0
    if forked:
        raise CudaError(f"CUDA cannot be used in a process forked after CUDA started; {FORK_ADVICE}")
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise CudaError("cuda-bindings is not installed; run: pip install 'cuda-bindings<14'") from error
    try:
        version = driver.cuDriverGetVersion()[1]
    except RuntimeError as error:
        raise CudaError("no NVIDIA driver for CUDA 12 or later was found; install one to use a GPU") from error
    if version is not None and version < BASE_VERSION:  # It lacks entry points that cuda-python would raise for.
        raise CudaError(f"the NVIDIA driver is for CUDA {version_name(version)}; install one for CUDA 12 or later")
    (status,) = driver.cuInit(0)
    if status:
        advice = f"if this process was forked, {FORK_ADVICE}" if status == NOT_INITIALIZED else "no GPU is usable"
        raise CudaError(f"cuInit failed with {status.name}: {advice}", int(status), status.name)
    find_entry_points(driver)
    started_driver = driver
    return 0


cdef int find_entry(object driver, void* entry, bytes name, int version=BASE_VERSION) except -1:
    """Store the address of the driver's function `name` in the function pointer at `entry`."""
    status, address, _ = driver.cuGetProcAddress(name, version, WITH_LEGACY_DEFAULT_STREAM)
    if status or not address:
        raise CudaError(f"the NVIDIA driver has no {name.decode()}; install one for CUDA 12 or later")
    (<void**>entry)[0] = <void*><uintptr_t>int(address)
    return 0


cdef int find_entry_points(object driver) except -1:
    """Fill in the table `cu`."""
    find_entry(driver, &cu.cuCtxGetCurrent, b"cuCtxGetCurrent")
    find_entry(driver, &cu.cuCtxGetDevice, b"cuCtxGetDevice")
    find_entry(driver, &cu.cuCtxPopCurrent, b"cuCtxPopCurrent")
    find_entry(driver, &cu.cuCtxPushCurrent, b"cuCtxPushCurrent")
    find_entry(driver, &cu.cuCtxSetCurrent, b"cuCtxSetCurrent")
    find_entry(driver, &cu.cuCtxSynchronize, b"cuCtxSynchronize")
    find_entry(driver, &cu.cuEventCreate, b"cuEventCreate")
    find_entry(driver, &cu.cuEventDestroy, b"cuEventDestroy")
    find_entry(driver, &cu.cuEventQuery, b"cuEventQuery")
    find_entry(driver, &cu.cuEventRecord, b"cuEventRecord")
    find_entry(driver, &cu.cuEventSynchronize, b"cuEventSynchronize")
    find_entry(driver, &cu.cuLaunchKernel, b"cuLaunchKernel")
    find_entry(driver, &cu.cuMemAlloc, b"cuMemAlloc")
    find_entry(driver, &cu.cuMemFree, b"cuMemFree")
    find_entry(driver, &cu.cuMemFreeHost, b"cuMemFreeHost")
    find_entry(driver, &cu.cuMemHostAlloc, b"cuMemHostAlloc")
    find_entry(driver, &cu.cuMemcpyDtoDAsync, b"cuMemcpyDtoDAsync")
    find_entry(driver, &cu.cuMemcpyDtoHAsync, b"cuMemcpyDtoHAsync")
    find_entry(driver, &cu.cuMemcpyHtoDAsync, b"cuMemcpyHtoDAsync")
    find_entry(driver, &cu.cuMemcpyPeerAsync, b"cuMemcpyPeerAsync")
    find_entry(driver, &cu.cuPointerGetAttributes, b"cuPointerGetAttributes")
    find_entry(driver, &cu.cuStreamCreate, b"cuStreamCreate")
    find_entry(driver, &cu.cuStreamDestroy, b"cuStreamDestroy")
    find_entry(driver, &cu.cuStreamGetCtx, b"cuStreamGetCtx")
    find_entry(driver, &cu.cuStreamGetId, b"cuStreamGetId")
    find_entry(driver, &cu.cuStreamIsCapturing, b"cuStreamIsCapturing")
    find_entry(driver, &cu.cuStreamQuery, b"cuStreamQuery")
    find_entry(driver, &cu.cuStreamSynchronize, b"cuStreamSynchronize")
    find_entry(driver, &cu.cuStreamWaitEvent, b"cuStreamWaitEvent")
    find_entry(driver, &cu.cuThreadExchangeStreamCaptureMode, b"cuThreadExchangeStreamCaptureMode")
    if driver.cuDriverGetVersion()[1] >= CONTEXT_EVENTS_VERSION:
        find_entry(driver, &cu.cuCtxRecordEvent, b"cuCtxRecordEvent", CONTEXT_EVENTS_VERSION)
    return 0


cdef int raise_failure(int status, const char* function) except -1:
    """Raise the CudaError for a status that the driver's `function` returned."""
    code = started_driver.CUresult(status)
    _, description = started_driver.cuGetErrorString(code)
    detail = f": {description.decode()}" if description else ""
    raise CudaError(f"{function.decode()} failed with {code.name}{detail}", status, code.name)


def version_name(int version):
    """Return a version number of the driver's as people write it: 12040 is 12.4."""
    return f"{version // 1000}.{version % 1000 // 10}"


def bindings():
    """Return the module `cuda.bindings.driver`, after starting the driver."""
    start_driver()
    return started_driver


def call(str function, *arguments):
    """Call a driver function by name through cuda-python, and return its result. Raise CudaError if it fails."""
    results = getattr(bindings(), function)(*arguments)
    check(results[0], function.encode())
    return results[-1]


def disable_in_child():
    """Mark the driver as unusable in a forked child, if the parent had started it."""
    global started_driver, forked
    forked |= started_driver is not None
    started_driver = None


call_in_forked_children(disable_in_child)


@cython.no_gc
cdef class Device:
    """One GPU and its primary context. `get_device` returns the only instance for each."""

    def __init__(self, int ordinal):
        handle = call("cuDeviceGet", ordinal)
        attributes = bindings().CUdevice_attribute
        major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
        minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
        self.ordinal, self.architecture = ordinal, 10 * major + minor
        # Never released: dropping the last reference would reset the device under every live buffer.
        self.context = int(call("cuDevicePrimaryCtxRetain", handle))
        self.spare_events, self.dropped_streams, self.peers = [], [], set()

    def __str__(self):
        return f"cuda:{self.ordinal}"


cdef class OnDevice:
    """Makes a device current for a `with` block, by `enter_device` and `leave_device`.

    In compiled code no signal handler can run between those calls and the block.
    """

    def __cinit__(self, Device device not None):
        self.device = device

    def __enter__(self):
        enter_device(self.device, &self.scope)

    def __exit__(self, *_):
        leave_device(&self.scope)


cdef bint enter_context(Handle context, Scope* scope, Failure* failure) noexcept nogil:
    """Make a context current on this thread, and return whether that worked. If not, `failure` says why.

    It also relaxes the thread's capture mode. Otherwise a query or an allocation would invalidate a graph capture that
    is under way on any thread.
    """
    cdef Handle current = 0
    if has_failed(failure, cu.cuCtxGetCurrent(&current), "cuCtxGetCurrent"):
        return False
    scope.pushed = current != context
    scope.capture_mode = RELAXED_CAPTURE
    if scope.pushed and has_failed(failure, cu.cuCtxPushCurrent(context), "cuCtxPushCurrent"):
        return False
    if exchange_capture_mode(scope, failure):
        return True
    scope.capture_mode = RELAXED_CAPTURE
    leave_context(scope, failure)
    return False


cdef inline bint exchange_capture_mode(Scope* scope, Failure* failure) noexcept nogil:
    """Swap the thread's capture mode with the one in `scope`, and return whether that worked."""
    cdef int status = cu.cuThreadExchangeStreamCaptureMode(&scope.capture_mode)
    return not has_failed(failure, status, "cuThreadExchangeStreamCaptureMode")


cdef void leave_context(Scope* scope, Failure* failure) noexcept nogil:
    """Undo `enter_context`. A call that fails is tried once more, since the caller's own CUDA work needs that state."""
    cdef Handle popped
    if scope.capture_mode != RELAXED_CAPTURE and not exchange_capture_mode(scope, failure):
        exchange_capture_mode(scope, failure)
    if scope.pushed and has_failed(failure, cu.cuCtxPopCurrent(&popped), "cuCtxPopCurrent"):
        cu.cuCtxPopCurrent(&popped)


cdef int enter_device(Device device, Scope* scope) except -1:
    """Make a device current and take DEVICE_GUARD. Pass the same `scope` to `leave_device` afterwards."""
    cdef Failure failure = Failure(0, NULL)
    start_driver()
    if enter_context(device.context, scope, &failure):
        begin_critical_section(&scope.section, DEVICE_GUARD)
    return check(failure.status, failure.function)


cdef int leave_device(Scope* scope) except -1:
    """Release DEVICE_GUARD, and restore the context that was current before `enter_device`."""
    cdef Failure failure = Failure(0, NULL)
    end_critical_section(&scope.section)
    leave_context(scope, &failure)
    return check(failure.status, failure.function)


def is_available():
    """Return whether this process can use a GPU.

    It starts the CUDA driver, so a process that is forked afterwards cannot use CUDA. If the answer is False, `python
    -m interop` says what is missing.

    Example:
        >>> device = "cuda" if interop_cuda.is_available() else "cpu"
    """
    try:
        return device_count() > 0
    except CudaError:
        return False


def device_count():
    """Return the number of GPUs that this process can see.

    Raises:
        CudaError: The driver cannot start. The message says what is missing.

    Example:
        >>> interop_cuda.device_count() >= 1
        True
    """
    return int(call("cuDeviceGetCount"))


cdef list started_devices():
    """Return the devices that this package has used so far."""
    start_driver()
    return list(devices.values())


cdef int synchronize_device(Device device) except -1:
    """Block until all work in the device's primary context has finished, whoever queued it."""
    cdef int status
    with OnDevice(device):
        with nogil:
            status = cu.cuCtxSynchronize()
        check(status, "cuCtxSynchronize")
    return 0


cpdef Device get_device(int ordinal):
    """Return the Device with this index. The first call for each retains its primary context."""
    found = devices.get(ordinal)
    if found is None:
        if not 0 <= ordinal < device_count():
            raise ValueError(f"device is {ordinal}, but the CUDA devices here are 0 to {device_count() - 1}")
        found = Device(ordinal)
        with cython.critical_section(DEVICE_GUARD):
            found = devices.setdefault(ordinal, found)
    return <Device>found


cpdef Device parse_device(object device):
    """Return the Device that a `device=` argument names, or None if it leaves the choice open, as "cuda" does."""
    if device is None:
        return None
    if hasattr(device, "__index__") and not isinstance(device, bool):
        return get_device(max(-INT32_MAX, min(operator.index(device), INT32_MAX)))
    match = re.fullmatch(r"cuda(?::(\d+))?", name_of_device(device))
    if match:
        return parse_device(int(match[1])) if match[1] else None
    error = ValueError if isinstance(device, str) else TypeError
    raise error(f"device is {device!r}; pass an index such as 0, or a name such as 'cuda:0'")


cdef Device current_device():
    """Return the device of this thread's current context, or device 0 if it has none."""
    cdef Handle context = 0
    start_driver()
    check(cu.cuCtxGetCurrent(&context), "cuCtxGetCurrent")
    return device_of_context(context) if context else get_device(0)


cdef object call_keeping_context(object function, tuple arguments):
    """Return `function(*arguments)`, and then restore the thread's current context, which a framework may change."""
    cdef Handle before = 0, after = 0
    try:
        start_driver()
    except CudaError:  # A framework needs nothing of ours to download its own arrays.
        return function(*arguments)
    check(cu.cuCtxGetCurrent(&before), "cuCtxGetCurrent")
    try:
        return function(*arguments)
    finally:
        check(cu.cuCtxGetCurrent(&after), "cuCtxGetCurrent")
        if after != before:
            check(cu.cuCtxSetCurrent(before), "cuCtxSetCurrent")


cdef Device device_of_context(Handle context):
    """Return the device that a context belongs to. It need not be a primary context."""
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
    """Let copies between two GPUs use their direct link instead of the host. `device` must be current."""
    if peer not in device.peers:
        device.peers.add(peer)
        if call("cuDeviceCanAccessPeer", call("cuDeviceGet", device.ordinal), call("cuDeviceGet", peer.ordinal)):
            bindings().cuCtxEnablePeerAccess(peer.context, 0)  # If it is on already, or refused, a copy still works.
    return 0


cdef int describe_pointer(const char* address, Pointer* pointer) except -1:
    """Fill in `pointer` with what the driver knows about an address."""
    cdef unsigned memory_type = 0, is_managed = 0
    cdef uintptr_t start = 0, size = 0
    cdef int[6] attributes = [MEMORY_TYPE, DEVICE_ORDINAL, RANGE_START, RANGE_SIZE, CONTEXT, IS_MANAGED]
    cdef void* values[6]
    values[:] = [<void*>&memory_type, &pointer.ordinal, &start, &size, &pointer.context, &is_managed]
    pointer.context = 0
    start_driver()
    check(cu.cuPointerGetAttributes(6, attributes, values, address), "cuPointerGetAttributes")
    pointer.is_known = memory_type != 0
    pointer.is_pinned = memory_type == HOST_MEMORY_TYPE
    if is_managed or pointer.is_pinned:
        pointer.context = 0
    pointer.allocation_end = start + size
    return 0
