from libc.stdint cimport int64_t

from .._kernels.declarations cimport CopyKernel, InstructionSet, KernelInfo, Shuffle, Tile


cdef extern from "pool.h" nogil:
    enum:
        SCRATCH_BYTES

    ctypedef void (*Task)(const void* context, int64_t index, char* scratch) noexcept nogil
    int64_t take_next(int64_t* counter)

cdef const InstructionSet* active_isa  # the kernels that new jobs use
cdef const KernelInfo* kernel_info  # by KernelId

# Only this module links the C code, so the others reach it through these. kernels.h and pool.h explain them.
cdef CopyKernel choose_copy_kernel(const InstructionSet* isa, const Tile* tile, Shuffle* shuffle) noexcept nogil
cdef bint run_tasks(Task task, const void* context, int64_t count) noexcept nogil  # interop_pool_run
cdef int thread_count() noexcept nogil  # interop_pool_size
