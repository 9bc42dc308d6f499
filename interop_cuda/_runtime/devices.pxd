cimport cython
from libc.stdint cimport uintptr_t

from interop._device cimport CriticalSection

from .driver cimport Failure, Handle


@cython.final
cdef class Device:
    cdef readonly int ordinal
    cdef readonly int architecture  # the compute capability, as 90 for 9.0
    cdef readonly Handle context  # the primary context
    cdef object legacy_stream  # the StreamRef of the legacy default stream; None until it is first needed
    cdef tuple kernel_refusal  # the arguments of the CudaError for any kernel; () if kernels work, None until asked
    cdef set peers  # the devices whose memory it has tried to get direct access to
    # Finalizers run on any thread, at exit and after a fork, so they never call the driver. They leave their
    # handles in these lists, to be reused or destroyed later.
    cdef list spare_events
    cdef list dropped_streams


cdef struct Scope:  # the thread's state that `leave_device` or `leave_context` must restore
    CriticalSection section  # on DEVICE_GUARD
    bint pushed  # the context was not current, so it was pushed
    int capture_mode  # the thread's CUstreamCaptureMode before it was relaxed

cdef struct Pointer:  # what the driver knows about an address
    bint is_known  # it lies in memory that CUDA has allocated or registered
    bint is_pinned  # it lies in page-locked host memory
    int ordinal  # of the device that the memory belongs to
    Handle context  # the only context that can use the memory, or 0 if any can
    uintptr_t allocation_end  # the address just past the allocation that holds it


@cython.final
cdef class OnDevice:
    cdef Device device
    cdef Scope scope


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
