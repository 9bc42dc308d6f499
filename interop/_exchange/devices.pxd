# The choice of a Backend, and the interface of interop_cuda. devices.pyx documents each method and function.
from libc.stdint cimport uintptr_t

from .._array.axes cimport Axes
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._plan.work cimport Backend
from .interface cimport Reading, Target

# The values of a stream that are not the handle of one. All but UNKNOWN_STREAM are DLPack's.
cdef enum:
    NO_ORDERING = -1  # the consumer asks the producer not to synchronise
    UNKNOWN_STREAM = 0  # the other library has not said which stream it uses
    LEGACY_STREAM = 1  # CUDA's legacy default stream
    PER_THREAD_STREAM = 2  # CUDA's per-thread default stream


cdef class Platform:
    cdef Backend backend_for(self, Tensor tensor, Target allocator)
    cdef Tensor import_memory(self, Tensor raw, uintptr_t stream, Target producer, Reading how)
    cdef uintptr_t import_stream(self, int device, object stream) except 0
    cdef int export_to(self, Tensor tensor, uintptr_t stream) except -1
    cdef int export_to_legacy_stream(self, Tensor tensor) except -1
    cdef Backend uploader(self, object device, Target target, object stream)
    cdef int allow_uploads(self, Backend backend) except -1
    cdef object allocate_with(self, int device, object allocate, tuple arguments)
    cdef int watch(self, Tensor tensor, object check) except -1
    cdef object call_framework(self, object function, tuple arguments)
    cdef Tensor download(self, Tensor tensor)


cpdef Platform cuda()
cdef str name_of_device(object device)
cpdef Backend backend_of(Tensor tensor, Target allocator)
cdef Backend backend_to_fill(Tensor out, Target target)
cdef Backend backend_for_work(tuple inputs, Tensor out, Target target)
cpdef int leading_operand(tuple tensors, names) except -1
cpdef bint share_device(Tensor a, Tensor b) noexcept
cpdef bint can_read_from(Tensor leader, Tensor number) noexcept
cdef object allocate_result(Target target, Backend backend, const Axes* axes, DType dtype)
cdef Tensor import_if_on_device(Tensor raw, uintptr_t stream, Target producer, Reading how)
cpdef Tensor import_from_framework(Target producer, Tensor raw, Reading how)
