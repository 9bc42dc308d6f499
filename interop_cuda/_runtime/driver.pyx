"""Loads and starts the CUDA driver on first use.

cuda-python finds the driver and supplies its entry points. Hot paths call those directly, through the table `cu`. Rare
calls go through cuda-python, by `call`.
"""

from interop._device import call_in_forked_children

from .errors import NOT_INITIALIZED, CudaError

cdef enum:
    BASE_VERSION = 12000  # later versions give some of the same names other arguments
    CONTEXT_EVENTS_VERSION = 12050  # the first with cuCtxRecordEvent
    WITH_LEGACY_DEFAULT_STREAM = 1  # CU_GET_PROC_ADDRESS_LEGACY_STREAM

cdef str FORK_ADVICE = "use the 'spawn' start method, or fork before the first CUDA call"
cdef object started = None  # the module `cuda.bindings.driver`, once the driver has started
cdef bint forked = False  # this process was forked from one in which the driver had started


cdef int start_driver() except -1:
    """Start the driver unless it has started already. Raise a CudaError that says what is missing if it cannot."""
    global started
    if started is not None:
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
    if version is not None and version < BASE_VERSION:  # it lacks entry points that cuda-python would raise for
        raise CudaError(f"the NVIDIA driver is for CUDA {version_name(version)}; install one for CUDA 12 or later")
    (status,) = driver.cuInit(0)
    if status:
        advice = f"if this process was forked, {FORK_ADVICE}" if status == NOT_INITIALIZED else "no GPU is usable"
        raise CudaError(f"cuInit failed with {status.name}: {advice}", int(status), status.name)
    find_entry_points(driver)
    started = driver
    return 0


cdef int find(object driver, void* entry, bytes name, int version=BASE_VERSION) except -1:
    """Store the address of the driver's function `name` in the function pointer at `entry`."""
    status, address, _ = driver.cuGetProcAddress(name, version, WITH_LEGACY_DEFAULT_STREAM)
    if status or not address:
        raise CudaError(f"the NVIDIA driver has no {name.decode()}; install one for CUDA 12 or later")
    (<void**>entry)[0] = <void*><uintptr_t>int(address)
    return 0


cdef int find_entry_points(object driver) except -1:
    """Fill in the table `cu`."""
    find(driver, &cu.cuCtxGetCurrent, b"cuCtxGetCurrent")
    find(driver, &cu.cuCtxGetDevice, b"cuCtxGetDevice")
    find(driver, &cu.cuCtxPopCurrent, b"cuCtxPopCurrent")
    find(driver, &cu.cuCtxPushCurrent, b"cuCtxPushCurrent")
    find(driver, &cu.cuCtxSetCurrent, b"cuCtxSetCurrent")
    find(driver, &cu.cuCtxSynchronize, b"cuCtxSynchronize")
    find(driver, &cu.cuEventCreate, b"cuEventCreate")
    find(driver, &cu.cuEventDestroy, b"cuEventDestroy")
    find(driver, &cu.cuEventQuery, b"cuEventQuery")
    find(driver, &cu.cuEventRecord, b"cuEventRecord")
    find(driver, &cu.cuEventSynchronize, b"cuEventSynchronize")
    find(driver, &cu.cuLaunchKernel, b"cuLaunchKernel")
    find(driver, &cu.cuMemAlloc, b"cuMemAlloc")
    find(driver, &cu.cuMemFree, b"cuMemFree")
    find(driver, &cu.cuMemFreeHost, b"cuMemFreeHost")
    find(driver, &cu.cuMemHostAlloc, b"cuMemHostAlloc")
    find(driver, &cu.cuMemcpyDtoDAsync, b"cuMemcpyDtoDAsync")
    find(driver, &cu.cuMemcpyDtoHAsync, b"cuMemcpyDtoHAsync")
    find(driver, &cu.cuMemcpyHtoDAsync, b"cuMemcpyHtoDAsync")
    find(driver, &cu.cuMemcpyPeerAsync, b"cuMemcpyPeerAsync")
    find(driver, &cu.cuPointerGetAttributes, b"cuPointerGetAttributes")
    find(driver, &cu.cuStreamCreate, b"cuStreamCreate")
    find(driver, &cu.cuStreamDestroy, b"cuStreamDestroy")
    find(driver, &cu.cuStreamGetCtx, b"cuStreamGetCtx")
    find(driver, &cu.cuStreamGetId, b"cuStreamGetId")
    find(driver, &cu.cuStreamIsCapturing, b"cuStreamIsCapturing")
    find(driver, &cu.cuStreamQuery, b"cuStreamQuery")
    find(driver, &cu.cuStreamSynchronize, b"cuStreamSynchronize")
    find(driver, &cu.cuStreamWaitEvent, b"cuStreamWaitEvent")
    find(driver, &cu.cuThreadExchangeStreamCaptureMode, b"cuThreadExchangeStreamCaptureMode")
    if driver.cuDriverGetVersion()[1] >= CONTEXT_EVENTS_VERSION:
        find(driver, &cu.cuCtxRecordEvent, b"cuCtxRecordEvent", CONTEXT_EVENTS_VERSION)
    return 0


cdef int raise_failure(int status, const char* function) except -1:
    """Raise the CudaError for a status that the driver's `function` returned."""
    code = started.CUresult(status)
    _, description = started.cuGetErrorString(code)
    detail = f": {description.decode()}" if description else ""
    raise CudaError(f"{function.decode()} failed with {code.name}{detail}", status, code.name)


def version_name(int version):
    """Return a version number of the driver's as people write it: 12040 is 12.4."""
    return f"{version // 1000}.{version % 1000 // 10}"


def bindings():
    """Return the module `cuda.bindings.driver`, after starting the driver."""
    start_driver()
    return started


def call(str function, *arguments):
    """Call a driver function by name through cuda-python, and return its result. Raise CudaError if it fails."""
    results = getattr(bindings(), function)(*arguments)
    check(results[0], function.encode())
    return results[-1]


def disable_in_child():
    """Mark the driver as unusable in a forked child, if the parent had started it."""
    global started, forked
    forked |= started is not None
    started = None


call_in_forked_children(disable_in_child)
