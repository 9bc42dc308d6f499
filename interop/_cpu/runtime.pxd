from libc.stdint cimport int64_t

from .._kernels.declarations cimport InstructionSet, KernelInfo, Mover, Shuffle, Tile


cdef extern from "pool.h" nogil:
    enum:
        SCRATCH_BYTES

    ctypedef void (*Task)(const void* context, int64_t index, char* scratch) noexcept nogil
    int64_t take_next(int64_t* counter)

cdef const InstructionSet* active_isa
cdef const KernelInfo* kernel_info

cdef Mover choose_mover(const InstructionSet* isa, const Tile* tile, Shuffle* shuffle) noexcept nogil
cdef bint run_tasks(Task task, const void* context, int64_t count) noexcept nogil
cdef int thread_count() noexcept nogil
