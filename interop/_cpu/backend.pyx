"""The Backend for host memory."""
cimport cython
from libc.stdint cimport SIZE_MAX, int64_t, uint16_t
from libc.string cimport memset

from .._array.axes cimport Axes, count_elements
from .._array.dtype cimport COMPLEX, DType
from .._array.spares cimport MIN_BLOCK_BYTES, Block
from .._array.tensor cimport HOST, Allocation, Tensor, allocate_like, is_row_major_tensor
from .._kernels.declarations cimport MAX_INPUTS, MAX_ITEMSIZE, UNIFORM_COUNT, Run, Tile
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
        cdef Run run
        run.count = count_elements(&source.axes)
        if not 0 < run.count < KEEP_GIL_BELOW or source.swapped or source.dtype.kind == COMPLEX:
            return None
        cdef Program program = casting(source.dtype, dtype, False)
        cdef const Stages* stages = stages_for(program)
        cdef Tensor result = allocate_like(&source.axes, dtype)
        result.layout = source.layout
        if stages.count > 1 or not is_row_major_tensor(source):
            run_unary(self, program, result, source, True)
            return result
        run.out, run.in_mask[0] = result.data, SIZE_MAX
        run.inputs[0] = run.inputs[1] = run.inputs[2] = source.data
        call_only_kernel(stages, &run)
        return result

    cdef int run(self, Program program, Job* job) except -1:
        cdef Plan plan
        plan.stages = stages_for(program)
        if ran_as_one_call(plan.stages, job):
            return 0
        job.may_stream |= writes_reused_block(job)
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


cdef inline bint ran_as_one_call(const Stages* stages, const Job* job) noexcept:
    """Run a small job, and return True, if one call of a kernel does it. Planning would cost more than that call.

    Each operand must be row-major, or else an input with one value that the kernel takes as uniform.
    """
    if stages.count > 1 or stages.formula or job.picks:
        return False
    cdef int dense = -1, constant = stages.uniform_operands & ~(1 << OUT), axis, operand, slot
    cdef int64_t count = 1
    for axis in range(job.ndim - 1, -1, -1):
        if job.axes[axis].extent == 1:
            continue
        if job.axes[axis].position_step:
            return False
        for operand in range(job.operands):
            dense &= ~((job.axes[axis].strides[operand] != count * job.itemsize[operand]) << operand)
            constant &= ~((job.axes[axis].strides[operand] != 0) << operand)
        count *= job.axes[axis].extent
    if count >= KEEP_GIL_BELOW or dense | constant != -1:
        return False

    cdef char copies[MAX_INPUTS][UNIFORM_COUNT * MAX_ITEMSIZE]
    cdef Tile tile
    cdef Run run
    run.count, run.out = count, job.data[OUT]
    run.table = <const uint16_t*>(<Tensor>job.table).data if job.table else NULL
    run.position, run.position_step, run.seed = job.position, 0, job.seed
    for slot in range(MAX_INPUTS):
        operand = stages.items[0].places[1 + slot]
        run.inputs[slot], run.in_mask[slot] = job.data[operand], SIZE_MAX
        if not dense >> operand & 1:
            memset(&tile, 0, sizeof(tile))
            tile.dst, tile.src, tile.rows, tile.cols = copies[slot], job.data[operand], 1, UNIFORM_COUNT
            tile.dst_col = tile.itemsize = job.itemsize[operand]
            active_isa.copy_elements(&tile)
            run.inputs[slot], run.in_mask[slot] = copies[slot], 0
    call_only_kernel(stages, &run)
    return True


cdef inline void call_only_kernel(const Stages* stages, Run* run) noexcept:
    """Run the kernel of the only stage on this thread. `run` has its operands already."""
    run.params, run.stream, run.ahead_size = &stages.items[0].params, False, 0
    cdef FloatMode callers_mode = enter_default_float_mode()
    active_isa.kernels[stages.items[0].kernel](run)
    restore_float_mode(callers_mode)
