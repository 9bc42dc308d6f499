"""Reductions on the strided engine: jobs whose output is an array of accumulators."""
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .._array.allocation cimport allocate_elements
from .._array.dtype cimport DType
from .._array.strides cimport MAX_RANK, count_elements, multiply_overflows, order_by_stride
from .._array.tensor cimport Tensor, new_tensor
from .._plan.job cimport OUT, Job, add_input, start_job
from .._plan.program cimport Program, with_swaps
from .engine cimport run_plan
from .pipeline cimport stages_for_plan
from .tiles cimport Plan, choose_axes, choose_tiles


def fold_in_parts(
    Program program not None, tuple inputs not None, tuple axes not None, bytes start not None, DType field not None,
    bytes numbers=None,
):
    """Run a fold, and return its accumulators. Each begins as the bytes `start`, which are fields of one dtype.

    The result's axes are the parts into which the work was cut, then the axes that were kept, then the fields.
    """
    cdef Tensor source = inputs[0], tensor
    cdef int64_t size = len(start)  # of one accumulator
    cdef int64_t total = size  # of one part's accumulators
    cdef int64_t position = 1
    cdef int64_t filled
    cdef int order[MAX_RANK]
    cdef int axis, place
    cdef Job job
    cdef Plan plan
    kept = [axis for axis in range(source.axes.ndim) if axis not in axes and source.axes.shape[axis] != 1]
    empty_axes = [axis for axis in kept if source.axes.shape[axis] == 0]
    if empty_axes:  # one is enough to make the result empty
        kept = empty_axes[:1]

    start_job(&job, source)
    job.reduces, job.itemsize[OUT] = True, size
    if numbers is not None:
        job.numbers = <const float*><const char*>numbers
    for axis in range(job.ndim - 1, -1, -1):
        job.axes[axis].strides[OUT] = 0
        if axis in axes:
            job.axes[axis].position_step = position
            position *= job.axes[axis].extent
    # The accumulators lie in the order of the source's memory, so that those of a run are dense.
    for place in range(order_by_stride(&source.axes, order)):
        if order[place] in kept:
            job.axes[order[place]].strides[OUT] = total
            if multiply_overflows(total, job.axes[order[place]].extent, &total):
                raise OverflowError(f"the result of reducing shape {source.shape} is too large")
    cdef Tensor result = new_tensor(Tensor, len(kept) + 2, field, None)
    for place, axis in enumerate(kept, 1):
        result.axes.shape[place] = job.axes[axis].extent
        result.axes.strides[place] = job.axes[axis].strides[OUT]

    cdef bint empty = count_elements(&source.axes) == 0
    plan.parts = 1
    if not empty:
        for tensor in inputs:
            add_input(&job, tensor)
        choose_axes(&plan, &job)
        if job.swapped:
            program = with_swaps(program, job.swapped)
        accumulates = len(kept) > 0 and job.axes[plan.col_axis].strides[OUT] != 0
        plan.stages = stages_for_plan(program, plan.constant_operands, accumulates)
        choose_tiles(&plan)

    cdef Tensor memory = new_tensor(Tensor, 2, field, None)
    memory.axes.shape[0], memory.axes.shape[1] = plan.parts, total // field.itemsize
    allocate_elements(memory)
    # Write the first accumulator, and then double the filled part until it is all of them.
    memcpy(memory.data, <const char*>start, min(size, total))
    filled = size
    while filled < total * plan.parts:
        memcpy(memory.data + filled, memory.data, min(filled, total * plan.parts - filled))
        filled *= 2
    if not empty:
        job.data[OUT], plan.part_stride = memory.data, total
        run_plan(&plan)

    result.data, result.owner = memory.data, memory.owner
    result.axes.shape[0], result.axes.strides[0] = plan.parts, total
    result.axes.shape[len(kept) + 1] = size // field.itemsize
    result.axes.strides[len(kept) + 1] = field.itemsize
    return result
