"""The one module that links the C kernels and the thread pool: which instruction set runs, and on how many threads."""
from .._kernels.declarations cimport (FORMULA_MEMORY, FORMULA_SCALAR_BYTES, FORMULA_SLOT_BYTES, KERNEL_COUNT,
                                      OPCODE_COUNT)

import operator


cdef extern from "kernels.h" nogil:
    const KernelInfo interop_kernel_info[]
    const char* interop_opcode_names[]
    const InstructionSet* interop_instruction_set(size_t rank)
    CopyKernel interop_choose_copy_kernel(const InstructionSet* isa, const Tile* tile, Shuffle* shuffle)

cdef extern from "pool.h" nogil:
    enum:
        MAX_THREADS

    bint interop_pool_start()
    bint interop_pool_run(Task task, const void* context, int64_t count)
    int interop_pool_size()
    void interop_pool_resize(int threads)
    void interop_pool_add_core(int core)

if not interop_pool_start():
    raise MemoryError("interop could not set up its thread pool")

active_isa = interop_instruction_set(0)
kernel_info = &interop_kernel_info[0]
THREAD_LIMIT = MAX_THREADS
KERNEL_IDS = {kernel_info[index].name.decode(): index for index in range(<int>KERNEL_COUNT)}
OPCODES = {interop_opcode_names[index].decode(): index for index in range(<int>OPCODE_COUNT)}
FORMULA_LAYOUT = FORMULA_MEMORY, FORMULA_SCALAR_BYTES, FORMULA_SLOT_BYTES


cdef CopyKernel choose_copy_kernel(const InstructionSet* isa, const Tile* tile, Shuffle* shuffle) noexcept nogil:
    return interop_choose_copy_kernel(isa, tile, shuffle)


cdef bint run_tasks(Task task, const void* context, int64_t count) noexcept nogil:
    return interop_pool_run(task, context, count)


cdef int thread_count() noexcept nogil:
    return interop_pool_size()


def instruction_sets():
    """Return the names of the instruction sets that this CPU runs, best first."""
    names = []
    while interop_instruction_set(len(names)):
        names.append(interop_instruction_set(len(names)).name.decode())
    return tuple(names)


def get_instruction_set():
    """Return the name of the instruction set in use."""
    return active_isa.name.decode()


def set_instruction_set(name):
    """Use the kernels of this instruction set from now on. Raise ValueError if this CPU does not run it."""
    global active_isa
    names = instruction_sets()
    if name not in names:
        raise ValueError(f"INTEROP_ISA is {name!r}, but this CPU runs only {' and '.join(names)}")
    active_isa = interop_instruction_set(names.index(name))


def get_num_threads():
    """Return the most threads that an operation on the CPU uses, counting the thread that calls it.

    At import, the count comes from the environment variable `INTEROP_NUM_THREADS`, or else from `OMP_NUM_THREADS`.
    Without either, it is the number of cores that the process may use. In a forked child it starts at 1.

    Returns:
        The count, which `set_num_threads` changes.

    Example:
        >>> interop.get_num_threads() >= 1
        True
    """
    return interop_pool_size()


def set_num_threads(n):
    """Set the most threads that an operation on the CPU uses, counting the thread that calls it.

    The setting holds for the whole process, and does not affect other libraries. Small operations use fewer threads.
    Results do not depend on the count. A forked child, such as a DataLoader worker, uses one thread until it calls
    this function.

    Args:
        n: An integer from 1 to 1024. With 1, all work runs on the calling thread.

    Raises:
        ValueError: If `n` is outside that range.

    Example:
        >>> before = interop.get_num_threads()
        >>> interop.set_num_threads(2)
        >>> interop.get_num_threads()
        2
        >>> interop.set_num_threads(before)
    """
    if not hasattr(n, "__index__"):
        raise TypeError(f"n must be an integer, got {type(n).__name__}")
    if not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"n must be between 1 and {THREAD_LIMIT}, got {n}")
    interop_pool_resize(operator.index(n))


def set_worker_cores(cores):
    """Have the workers run on these cores, whatever the affinity of the thread that starts them. Call it first."""
    for core in cores:
        interop_pool_add_core(core)
