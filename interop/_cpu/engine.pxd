from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .tiles cimport Job, Plan


cdef void start_job(Job* job, Tensor out) noexcept
cdef int add_input(Job* job, Tensor tensor) except -1
cdef int run_plan(const Plan* plan) except -1
cdef int run_job(Job* job) except -1
cdef Tensor cast_without_a_plan(Tensor source, DType dtype)
