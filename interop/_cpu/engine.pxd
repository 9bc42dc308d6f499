from libc.stdint cimport int64_t

from .._plan.job cimport Job
from .pipeline cimport Stages
from .runtime cimport Task
from .tiles cimport Plan


cdef enum:
    KEEP_GIL_BELOW = 16 * 1024  # elements; getting the GIL back can take longer than such a job
    ENGINE_SCRATCH_BYTES = 512 * 1024  # a task that runs the engine itself has the rest of its scratch
    OUTER_SCRATCH_BYTES = 1536 * 1024

cdef int run_plan(const Plan* plan) except -1
cdef bint run_without_gil(const Stages* stages, Job* job) noexcept nogil
cdef void run_on_this_thread(const Stages* stages, Job* job, char* scratch) noexcept nogil
cdef int run_in_pool(Task task, const void* context, int64_t count, int64_t elements) except -1
cdef void find_tile(const Job* job, int64_t tile, int64_t* index) noexcept nogil
