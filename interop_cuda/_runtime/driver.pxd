from libc.stdint cimport uint64_t, uintptr_t


ctypedef uintptr_t Handle  # of a context, stream, event or function

cdef enum:  # values of CUresult
    OUT_OF_MEMORY = 2
    NOT_READY = 600
    CAPTURE_IMPLICIT = 906

# The driver's entry points that the hot paths call, as CUDA 12.0 declares them. Each returns a CUresult.
cdef struct Driver:
    int (*cuCtxGetCurrent)(Handle*) noexcept nogil
    int (*cuCtxGetDevice)(int*) noexcept nogil
    int (*cuCtxPopCurrent)(Handle*) noexcept nogil
    int (*cuCtxPushCurrent)(Handle) noexcept nogil
    int (*cuCtxRecordEvent)(Handle, Handle) noexcept nogil  # NULL before CUDA 12.5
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

# The first error among several calls that are made without the GIL. It is raised once the GIL is held again.
cdef struct Failure:
    int status  # 0 if no call has failed
    const char* function  # the name of the call that failed

cdef Driver cu  # filled in by `start_driver`

cdef int start_driver() except -1
cdef int raise_failure(int status, const char* function) except -1


cdef inline int check(int status, const char* function) except -1:
    """Raise CudaError if `status`, which the driver's `function` returned, is an error."""
    return raise_failure(status, function) if status else 0


cdef inline bint has_failed(Failure* failure, int status, const char* function) noexcept nogil:
    """Return whether `status` is an error, and store it in `failure` if it is the first."""
    if status and not failure.status:
        failure.function = function
        failure.status = status
    return status != 0
