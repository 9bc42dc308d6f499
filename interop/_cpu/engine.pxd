from libc.stdint cimport int64_t

from .._kernels.declarations cimport LineWriter
from .._plan.work cimport Job
from .runtime cimport Task
from .tiles cimport Plan, Stages


cdef enum:
    KEEP_GIL_BELOW = 16 * 1024  # elements; getting the GIL back can take longer than such a job
    # A task that runs the engine itself, as resizing does, splits its thread's scratch in two.
    ENGINE_SCRATCH_BYTES = 512 * 1024  # the first part, for the engine
    OUTER_SCRATCH_BYTES = 1536 * 1024  # the rest, for that task

# Runs a finished plan on the pool.
cdef int run_plan(const Plan* plan) except -1
# Plans and runs an element-wise job on the pool. Returns False if there was no memory to work in.
cdef bint run_without_gil(const Stages* stages, Job* job) noexcept nogil
# Plans and runs an element-wise job inside a task, with that task's scratch.
cdef void run_on_this_thread(const Stages* stages, Job* job, char* scratch) noexcept nogil
# Runs a finished plan in that way.
cdef void run_plan_on_this_thread(Plan* plan, char* scratch) noexcept nogil
# Runs `count` tasks on the pool, and releases the GIL unless they have few `elements` in all.
cdef int run_in_pool(Task task, const void* context, int64_t count, int64_t elements) except -1
# Fills `index` with that of the first element of tile number `tile`.
cdef void find_tile(const Job* job, int64_t tile, int64_t* index) noexcept nogil


cdef inline void start_streaming(LineWriter* writer) noexcept nogil:
    """Prepare a LineWriter for its first piece."""
    writer.end = NULL
    writer.held = 0
