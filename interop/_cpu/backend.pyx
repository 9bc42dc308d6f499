"""The Backend for host memory."""
cimport cython
from libc.stdint cimport SIZE_MAX

from .._array.axes cimport Axes, count_elements
from .._array.dtype cimport COMPLEX, DType
from .._array.spares cimport MIN_BLOCK_BYTES, Block
from .._array.tensor cimport HOST, Allocation, Tensor, allocate_like, is_row_major_tensor
from .._kernels.declarations cimport Run
from .._plan.resizing cimport ResizedJob
from .._plan.work cimport OUT, BlockWork, Job, Program, casting, run_unary
from .._system.float_mode cimport FloatMode, enter_default_float_mode, restore_float_mode
from .blocks cimport code_on_host
from .engine cimport KEEP_GIL_BELOW, run_plan
from .resizing cimport resize_on_host
from .runtime cimport active_isa
from .tiles cimport Plan, Stages, choose_axes, choose_tiles, stages_for, stages_for_plan

from . import folds


@cython.final
@cython.internal
cdef class Cpu(Backend):
    """The host's Backend. Each method hands its work to the module for that kind of job."""
    cdef Tensor allocate(self, const Axes* axes, DType dtype):
        return allocate_like(axes, dtype)

    cdef Tensor try_direct_cast(self, Tensor source, DType dtype):
        return cast_if_small(self, source, dtype)

    cdef int run(self, Program program, Job* job) except -1:
        cdef Plan plan
        job.may_stream |= writes_reused_block(job)
        plan.stages = stages_for(program)
        choose_axes(&plan, job)
        plan.stages = stages_for_plan(program, plan.constant_operands)
        choose_tiles(&plan)
        return run_plan(&plan)

    cdef int run_blocks(self, Program program, Job* job, const BlockWork* work) except -1:
        job.may_stream |= writes_reused_block(job)
        return code_on_host(program, job, work)

    cdef int run_resized(self, list jobs) except -1:
        for job in jobs:
            (<ResizedJob>job).fill_margins(self)
        return resize_on_host(jobs)

    cpdef Tensor find_range(self, Program program, tuple inputs, tuple axes, bytes numbers):
        return folds.find_range(program, inputs[0], axes)


CPU = Cpu()
CPU.device_index, CPU.is_synchronous = HOST, True


cdef inline bint writes_reused_block(const Job* job) noexcept:
    """Say whether the output is in a spare block. No page fault brings that into the cache, so it is as an `out` is."""
    if not job.tensors[OUT] or type((<Tensor>job.tensors[OUT]).owner) is not Allocation:
        return False
    cdef Allocation memory = <Allocation>(<Tensor>job.tensors[OUT]).owner
    return memory.nbytes >= MIN_BLOCK_BYTES and (<Block*>memory.block).is_reused


cdef inline Tensor cast_if_small(Cpu cpu, Tensor source, DType dtype):
    """Cast a small array, or return None if it is not one.

    A dense one takes a single call of a kernel, since planning that job would cost more than running it.
    """
    cdef Run run
    run.count = count_elements(&source.axes)
    if not 0 < run.count < KEEP_GIL_BELOW or source.swapped or source.dtype.kind == COMPLEX:
        return None
    cdef Program program = casting(source.dtype, dtype, False)
    cdef const Stages* stages = stages_for(program)
    cdef Tensor result = allocate_like(&source.axes, dtype)
    result.layout = source.layout
    if stages.count > 1 or not is_row_major_tensor(source):
        run_unary(cpu, program, result, source, True)
        return result
    run.out, run.stream = result.data, False
    run.params = &stages.items[0].params
    run.inputs[0] = source.data
    run.inputs[1] = NULL
    run.inputs[2] = NULL
    run.in_mask[0] = SIZE_MAX
    cdef FloatMode callers_mode = enter_default_float_mode()
    active_isa.kernels[stages.items[0].kernel](&run)
    restore_float_mode(callers_mode)
    return result
