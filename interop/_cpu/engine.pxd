from .._plan.job cimport Job
from .pipeline cimport Stages
from .tiles cimport Plan


cdef enum:
    KEEP_GIL_BELOW = 16 * 1024  # elements; getting the GIL back can take longer than such a job

cdef int run_plan(const Plan* plan) except -1
cdef bint run_without_gil(const Stages* stages, Job* job) noexcept nogil
