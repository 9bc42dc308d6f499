# The services that the host offers to a package for a device. _host.pyx documents each function.
from libc.stdint cimport int64_t

from ._array.tensor cimport Tensor
from ._exchange.interface cimport Target
from ._plan.work cimport Backend, Job, Program

cdef Backend HOST_BACKEND  # runs work on the CPU

# A Program's chain of kernels for the CPU, which a device's package does not look into.
ctypedef const void* HostCode
# One piece of work for the thread pool. `scratch` is working memory that belongs to the thread.
ctypedef void (*Task)(const void* context, int64_t index, char* scratch) noexcept nogil

cdef HostCode code_for_host(Program program) except NULL
cdef bint run_on_host(HostCode code, Job* job) noexcept nogil
cdef bint run_on_threads(Task task, const void* context, int64_t count) noexcept nogil
cdef int count_threads() noexcept nogil
cdef int64_t take_next(int64_t* counter) noexcept nogil
cdef int cast_on_host(Tensor out, Tensor source) except -1

cdef Tensor read_array(object x, str name, object stream)
cdef Tensor read_unless_lazy(object x, str name, object stream)
cdef Tensor view_array(object x, str name, object stream)
cdef object conversion_options(layout, channels, subtract, scale, axis, bint saturate, resize, rounding, seed)


cdef class TransferResult:
    cdef object result  # the Result that does the work. It is untyped here, to keep that class out of the interface.
    cdef Tensor given  # the view of `out`, or None
    cdef Target allocator  # the Target of the result's framework, if that has streams and an allocator; or None

    cdef Tensor convert(self, object x, Tensor source, object dtype, object options, Backend backend)
    cdef Tensor prepare_on_host(self, Tensor like)
    cdef object finish(self)


cdef TransferResult result_of_transfer(object out, str kind, object stream)
