cimport cython
from libc.stdint cimport uintptr_t

from interop._device cimport CriticalSection

from .driver cimport Failure, Handle


@cython.final
cdef class Device:
    cdef readonly int ordinal
    cdef readonly int architecture
    cdef readonly Handle context
    cdef object legacy_queue
    cdef tuple kernel_refusal  # the arguments of the CudaError for any kernel; () if kernels work, None until asked
    cdef set peers  # the devices whose memory it has tried to get direct access to
    # Finalizers run on any thread, at exit and after a fork, so they never call the driver. They fill these.
    cdef list spare_events
    cdef list dropped_streams


cdef struct Scope:  # what to put back on leaving a device
    CriticalSection section
    bint pushed
    int capture_mode

cdef struct Pointer:  # what the driver knows about an address
    bint is_known
    bint is_pinned
    int ordinal
    Handle context  # in which alone device memory can be used; 0 for memory that any context can use
    uintptr_t allocation_end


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
cdef Device device_of_context(Handle context)
cdef list started_devices()
cdef int synchronize_device(Device device) except -1
cdef int enable_peer_access(Device device, Device peer) except -1
cdef int describe_pointer(const char* address, Pointer* pointer) except -1
