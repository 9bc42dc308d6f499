# The interface of a device. backend.pyx documents each method and function.
from libc.stdint cimport uint64_t

from .._array.dtype cimport DType
from .._array.strides cimport Axes
from .._array.tensor cimport Tensor
from .job cimport BlockWork, Job
from .program cimport Program


cdef class Backend:
    cdef int device_index  # HOST, or the CUDA ordinal of the device that it works on
    cdef readonly bint is_synchronous  # it queues no work, so the host can read and write its arrays directly

    cdef Tensor allocate(self, const Axes* axes, DType dtype)
    cdef Tensor allocate_temporary(self, const Axes* axes, DType dtype)
    cdef Tensor try_direct_cast(self, Tensor source, DType dtype)
    cpdef Tensor cast(self, Tensor source, DType dtype)
    cdef int check_runs(self, Program program) except -1
    cdef uint64_t draw_seed(self) except? 0
    cdef int run(self, Program program, Job* job) except -1
    cdef int run_copies(self, list pairs) except -1
    cdef int run_blocks(self, Program program, Job* job, const BlockWork* work) except -1
    cdef int run_resized(self, list jobs) except -1
    cpdef Tensor find_range(self, Program program, tuple inputs, tuple axes, bytes numbers)


cdef int run_job(Backend backend, Program program, Job* job) except -1
cpdef int run_into(Backend backend, Program program, Tensor out, tuple inputs, Tensor table, bint is_new) except -1
cdef int run_unary(Backend backend, Program program, Tensor out, Tensor source, bint is_new) except -1
