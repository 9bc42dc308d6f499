cimport cython
from libc.stdint cimport uint64_t, uintptr_t

from interop._device cimport CriticalSection


ctypedef uintptr_t Handle  # A handle names a context, stream, event or function.

cdef enum:  # These are values of CUresult.
    OUT_OF_MEMORY = 2
    NOT_READY = 600
    CAPTURE_IMPLICIT = 906

# These are the entry points that the hot paths call, as CUDA 12.0 declares them. Each returns a CUresult.
cdef struct Driver:
    int (*cuCtxGetCurrent)(Handle*) noexcept nogil
    int (*cuCtxGetDevice)(int*) noexcept nogil
    int (*cuCtxPopCurrent)(Handle*) noexcept nogil
    int (*cuCtxPushCurrent)(Handle) noexcept nogil
    int (*cuCtxRecordEvent)(Handle, Handle) noexcept nogil  # It is NULL before CUDA 12.5.
    int (*cuCtxSetCurrent)(Handle) noexcept nogil
    int (*cuCtxSynchronize)() noexcept nogil
    int (*cuEventCreate)(Handle*, unsigned) noexcept nogil
    int (*cuEventDestroy)(Handle) noexcept nogil
    int (*cuEventQuery)(Handle) noexcept nogil
    int (*cuEventRecord)(Handle, Handle) noexcept nogil
    int (*cuEventSynchronize)(Handle) noexcept nogil
    int (*cuLaunchKernel)(
        Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**
    ) noexcept nogil
    int (*cuMemAlloc)(char**, size_t) noexcept nogil
    int (*cuMemFree)(char*) noexcept nogil
    int (*cuMemFreeHost)(char*) noexcept nogil
    int (*cuMemHostAlloc)(char**, size_t, unsigned) noexcept nogil
    int (*cuMemcpyDtoDAsync)(char*, const char*, size_t, Handle) noexcept nogil
    int (*cuMemcpyDtoHAsync)(char*, const char*, size_t, Handle) noexcept nogil
    int (*cuMemcpyHtoDAsync)(char*, const char*, size_t, Handle) noexcept nogil
    int (*cuMemcpyPeerAsync)(char*, Handle, const char*, Handle, size_t, Handle) noexcept nogil
    int (*cuPointerGetAttributes)(unsigned, int*, void**, const char*) noexcept nogil
    int (*cuStreamCreate)(Handle*, unsigned) noexcept nogil
    int (*cuStreamDestroy)(Handle) noexcept nogil
    int (*cuStreamGetCtx)(Handle, Handle*) noexcept nogil
    int (*cuStreamGetId)(Handle, uint64_t*) noexcept nogil
    int (*cuStreamIsCapturing)(Handle, int*) noexcept nogil
    int (*cuStreamQuery)(Handle) noexcept nogil
    int (*cuStreamSynchronize)(Handle) noexcept nogil
    int (*cuStreamWaitEvent)(Handle, Handle, unsigned) noexcept nogil
    int (*cuThreadExchangeStreamCaptureMode)(int*) noexcept nogil

# This keeps the first error among several calls that are made without the GIL. It is raised once the GIL is held again.
cdef struct Failure:
    int status  # It is 0 if no call has failed.
    const char* function  # This names the call that failed.

cdef Driver cu  # `start_driver` fills this in.


@cython.final
cdef class Device:
    cdef readonly int ordinal
    cdef readonly int architecture  # This is the compute capability, such as 90 for 9.0.
    cdef readonly Handle context  # This is its primary context.
    cdef object legacy_stream  # This StreamRef is None until it is first needed.
    # These are the arguments of the CudaError for any kernel: () if kernels work, and None until asked.
    cdef tuple kernel_refusal
    cdef set peers  # It has tried to get direct access to these devices' memory.
    # Finalizers run on any thread, at exit and after a fork, so they never call the driver. They leave their
    # handles in these lists, to be reused or destroyed later.
    cdef list spare_events
    cdef list dropped_streams


cdef struct Scope:  # `leave_device` or `leave_context` must restore this state of the thread.
    CriticalSection section  # This holds DEVICE_GUARD.
    bint pushed  # The context was not current, so it was pushed.
    int capture_mode  # This was the thread's CUstreamCaptureMode before it was relaxed.

cdef struct Pointer:  # This is what the driver knows about an address.
    bint is_known  # It lies in memory that CUDA has allocated or registered.
    bint is_pinned  # It lies in page-locked host memory.
    int ordinal  # The memory belongs to this device.
    Handle context  # Only this context can use the memory. With 0, any can.
    uintptr_t allocation_end  # The allocation that holds it ends just before this address.


@cython.final
cdef class OnDevice:
    cdef Device device
    cdef Scope scope


cdef int start_driver() except -1
cdef int raise_failure(int status, const char* function) except -1
cdef bint enter_context(Handle context, Scope* scope, Failure* failure) noexcept nogil
cdef void leave_context(Scope* scope, Failure* failure) noexcept nogil
cdef int enter_device(Device device, Scope* scope) except -1
cdef int leave_device(Scope* scope) except -1
cpdef Device get_device(int ordinal)
cpdef Device parse_device(object device)
cdef Device current_device()
cdef object call_keeping_context(object function, tuple arguments)
cdef Device device_of_context(Handle context)
cdef list started_devices()
cdef int synchronize_device(Device device) except -1
cdef int enable_peer_access(Device device, Device peer) except -1
cdef int describe_pointer(const char* address, Pointer* pointer) except -1


cdef inline int check(int status, const char* function) except -1:
    """Raise CudaError if `status`, which the driver's `function` returned, is an error."""
    return raise_failure(status, function) if status else 0


cdef inline bint has_failed(Failure* failure, int status, const char* function) noexcept nogil:
    """Return whether `status` is an error, and store it in `failure` if it is the first."""
    if status and not failure.status:
        failure.function = function
        failure.status = status
    return status != 0
