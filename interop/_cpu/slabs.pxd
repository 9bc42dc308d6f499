# Runs a formula that has reductions. It cuts the work into *slabs*, which leave every reduced axis whole, and takes
# each slab through all the formula's passes while it is in the cache. So the reductions' results stay small, too.
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc

from .._array.axes cimport MAX_RANK, Axes, stride_key
from .._plan.work cimport MAX_OPERANDS, OUT, Job, Program, add_bare_operand, divide_up, start_scratch_job
from .engine cimport KEEP_GIL_BELOW, run_plan_on_this_thread, run_without_gil
from .folds cimport Recipe, count_tasks, run_recipe
from .lines cimport even_tile
from .runtime cimport run_tasks
from .tiles cimport Plan, Stages, choose_axes, choose_tiles, stages_for, stages_for_plan


cdef enum:
    SLAB_ELEMENTS = 32 * 1024
    SLAB_WIDTH = 1024  # A slab has this many neighbouring lines, if there are that many, however long they are.
    FEW_SLABS = 8  # With fewer, the threads share each slab instead, if it is large.
    LARGE_SLAB = 256 * 1024

cdef struct SlabArray:  # an argument, a result, or the float32 result of an earlier pass
    char* data  # NULL for the last kind, which is row-major in a task's own memory
    const Axes* axes
    int64_t itemsize
    int64_t offset  # in that memory

cdef struct SlabPass:
    const Stages* stages  # of an element-wise pass; NULL for a reduction
    const Stages* variant  # of those, for runs along which the inputs in the mask `constant_operands` do not vary
    int constant_operands
    Recipe recipe  # of a reduction
    uint64_t reduced  # of a reduction, as a mask of the axes of the last pass
    int operands[MAX_OPERANDS]  # the indices of its arrays, in the order of a Job's operands
    int count  # of those
    int more_outputs

cdef struct Slabs:
    SlabArray arrays[MAX_OPERANDS]
    SlabPass passes[MAX_OPERANDS]  # The last makes the results.
    int array_count
    int pass_count
    const float* numbers
    uint64_t seed
    bint is_random

    # `run_slabs` fills in the rest.
    int ndim
    int64_t tiles[MAX_RANK]  # a slab's extent on each axis, or 0 where it takes all that an array has
    int64_t count  # of the slabs
    int64_t tasks
    int64_t memory_bytes
    bint* lacks_memory


cdef inline SlabPass* start_pass(Slabs* slabs, int output) noexcept:
    """Add a pass that writes the array with this index, and return it."""
    cdef SlabPass* added = &slabs.passes[slabs.pass_count]
    slabs.pass_count += 1
    added.stages, added.reduced, added.operands[OUT], added.count, added.more_outputs = NULL, 0, output, 1, 0
    return added


cdef inline void add_to_pass(SlabPass* one_pass, int array) noexcept:
    one_pass.operands[one_pass.count] = array
    one_pass.count += 1


cdef inline int make_elementwise(const Slabs* slabs, SlabPass* one_pass, Program program) except -1:
    """Have a pass that has its inputs run an element-wise Program. Its runs most likely lie along the last axis."""
    cdef const Axes* axes
    cdef int operand
    one_pass.stages = one_pass.variant = stages_for(program)
    one_pass.constant_operands = 0
    for operand in range(one_pass.count):
        axes = slabs.arrays[one_pass.operands[operand]].axes
        one_pass.constant_operands |= (axes.ndim == 0 or axes.shape[axes.ndim - 1] == 1) << operand
    if not one_pass.constant_operands >> OUT & 1:
        one_pass.variant = stages_for_plan(program, one_pass.constant_operands)
    return 0


cdef inline int64_t extent_of(const Slabs* slabs, const Axes* axes, int axis) noexcept nogil:
    """Return an array's extent on one axis of the results, with which its last axes line up."""
    axis -= slabs.ndim - axes.ndim
    return axes.shape[axis] if axis >= 0 else 1


cdef inline const Axes* axes_of_results(const Slabs* slabs) noexcept nogil:
    return slabs.arrays[slabs.passes[slabs.pass_count - 1].operands[OUT]].axes


cdef inline bint run_pass_on_slab(
    const Slabs* slabs, const SlabPass* one_pass, const int64_t* corner, char* memory, char* scratch
) noexcept nogil:
    """Run one pass on the slab that starts at the index `corner`, and say whether there was memory for it."""
    cdef const Axes* whole = axes_of_results(slabs)
    cdef const SlabArray* array
    cdef int64_t extent, dense_stride
    cdef int operand, axis, added
    cdef char* data
    cdef Job job
    cdef Plan plan
    cdef Recipe recipe
    start_scratch_job(&job, slabs.ndim)
    job.numbers, job.seed, job.more_outputs = slabs.numbers, slabs.seed, one_pass.more_outputs
    for operand in range(one_pass.count):
        array = &slabs.arrays[one_pass.operands[operand]]
        data = array.data if array.data else memory + array.offset
        added, dense_stride = slabs.ndim - array.axes.ndim, array.itemsize
        for axis in range(slabs.ndim - 1, added - 1, -1):
            extent = array.axes.shape[axis - added]
            if extent == 1:
                continue
            if slabs.tiles[axis]:
                extent = min(slabs.tiles[axis], extent - corner[axis])
            job.axes[axis].extent = extent
            job.axes[axis].strides[operand] = array.axes.strides[axis - added] if array.data else dense_stride
            dense_stride *= extent
            if array.data:
                data += corner[axis] * job.axes[axis].strides[operand]
        add_bare_operand(&job, data, array.itemsize)
    for axis in range(slabs.ndim):
        if job.axes[axis].extent == 0 and not one_pass.reduced >> axis & 1:
            return True
    if not one_pass.stages:
        recipe = one_pass.recipe
        if job.more_outputs:  # The Recipe has it instead.
            job.operands, job.more_outputs = job.operands - 1, 0
            recipe.second_result = job.data[job.operands] - job.data[OUT]
        return run_recipe(&recipe, &job, one_pass.reduced, scratch)
    if slabs.is_random:  # An element's random bits depend on its position in the whole result.
        extent = 1
        for axis in range(slabs.ndim - 1, -1, -1):
            job.axes[axis].position_step = extent
            job.position += corner[axis] * extent
            extent *= whole.shape[axis]
    if not scratch:
        return run_without_gil(one_pass.stages, &job)
    plan.stages = one_pass.stages
    choose_axes(&plan, &job)
    if plan.constant_operands & one_pass.constant_operands == one_pass.constant_operands:
        plan.stages = one_pass.variant
    choose_tiles(&plan)
    run_plan_on_this_thread(&plan, scratch)
    return True


cdef inline void run_some_slabs(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Run one task's share of the slabs. Without `scratch`, each pass goes to the pool."""
    cdef const Slabs* slabs = <const Slabs*>context
    cdef const Axes* whole = axes_of_results(slabs)
    cdef char* memory = <char*>malloc(slabs.memory_bytes + 1)
    cdef bint ran = memory != NULL
    cdef int64_t corner[MAX_RANK]
    cdef int64_t slab, rest, count, per_task = divide_up(slabs.count, slabs.tasks)
    cdef int axis, index
    for slab in range(task * per_task, min((task + 1) * per_task, slabs.count)):
        rest = slab
        for axis in range(slabs.ndim - 1, -1, -1):
            corner[axis] = 0
            if rest and slabs.tiles[axis]:
                count = divide_up(whole.shape[axis], slabs.tiles[axis])
                corner[axis], rest = rest % count * slabs.tiles[axis], rest // count
        for index in range(slabs.pass_count):
            ran = ran and run_pass_on_slab(slabs, &slabs.passes[index], corner, memory, scratch)
    if not ran:
        slabs.lacks_memory[0] = True
    free(memory)


cdef inline int64_t cut_into_slabs(Slabs* slabs) noexcept nogil:
    """Choose the slabs' extents, and return about how many elements one has.

    The axes are taken from the fastest in the largest array to the slowest, each with as much as there is room for.
    """
    cdef const Axes* whole = axes_of_results(slabs)
    cdef const Axes* leader = whole
    cdef const SlabArray* array
    cdef size_t keys[MAX_RANK]
    cdef size_t slowest_reduced = 0
    cdef uint64_t done = 0
    cdef int64_t lines = 1, length = 1, largest = 0, size, reduced_size, room
    cdef int index, operand, axis, fastest
    slabs.ndim, slabs.count = whole.ndim, 1
    for index in range(slabs.pass_count):
        done |= slabs.passes[index].reduced
    for index in range(slabs.pass_count):
        for operand in range(slabs.passes[index].count):
            array, size, reduced_size = &slabs.arrays[slabs.passes[index].operands[operand]], 1, 1
            for axis in range(slabs.ndim):
                size *= extent_of(slabs, array.axes, axis)
                reduced_size *= extent_of(slabs, array.axes, axis) if done >> axis & 1 else 1
            length = max(length, reduced_size)
            if size > largest and array.data:
                leader, largest = array.axes, size
    for axis in range(slabs.ndim):
        slabs.tiles[axis], keys[axis] = 0, <size_t>-1
        if extent_of(slabs, leader, axis) > 1:
            keys[axis] = stride_key(leader.strides[axis - slabs.ndim + leader.ndim])
            if done >> axis & 1:
                slowest_reduced = max(slowest_reduced, keys[axis])
    while True:
        fastest = -1
        for axis in range(slabs.ndim):
            if not done >> axis & 1 and (fastest < 0 or keys[axis] <= keys[fastest]):
                fastest = axis
        if fastest < 0:
            return lines * length
        done |= <uint64_t>1 << fastest
        room = max(SLAB_ELEMENTS // length, SLAB_WIDTH if keys[fastest] < slowest_reduced else 1)
        slabs.tiles[fastest] = even_tile(whole.shape[fastest], max(room // lines, 1))
        slabs.count *= divide_up(whole.shape[fastest], slabs.tiles[fastest])
        lines *= slabs.tiles[fastest]


cdef inline bint run_planned_slabs(Slabs* slabs, int64_t slab_elements) noexcept nogil:
    """Run all the slabs, and say whether there was memory for them."""
    cdef bint lacks_memory = False
    slabs.lacks_memory = &lacks_memory
    if slabs.count < FEW_SLABS and slab_elements >= LARGE_SLAB:
        slabs.tasks = 1
        run_some_slabs(slabs, 0, NULL)
        return not lacks_memory
    slabs.tasks = count_tasks(slabs.count, 2 * slabs.count * slab_elements)
    return run_tasks(run_some_slabs, slabs, slabs.tasks) and not lacks_memory


cdef inline void find_room(Slabs* slabs, int index) noexcept:
    """Give an array that a pass writes its place in a task's own memory, unless it has an address."""
    cdef SlabArray* array = &slabs.arrays[index]
    cdef int64_t size = array.itemsize, extent
    cdef int axis
    if array.data:
        return
    for axis in range(slabs.ndim):
        extent = extent_of(slabs, array.axes, axis)
        size *= min(extent, slabs.tiles[axis]) if slabs.tiles[axis] else extent
    array.offset = slabs.memory_bytes
    slabs.memory_bytes += size


cdef inline int run_slabs(Slabs* slabs) except -1:
    """Run all the passes. The results must not be empty."""
    cdef int64_t slab_elements = cut_into_slabs(slabs)
    cdef const SlabPass* added
    cdef int one_pass
    cdef bint ran
    slabs.memory_bytes = 0
    for one_pass in range(slabs.pass_count):
        added = &slabs.passes[one_pass]
        find_room(slabs, added.operands[OUT])
        if added.more_outputs:
            find_room(slabs, added.operands[added.count - 1])
    if slabs.count * slab_elements < KEEP_GIL_BELOW:
        ran = run_planned_slabs(slabs, slab_elements)
    else:
        with nogil:
            ran = run_planned_slabs(slabs, slab_elements)
    if not ran:
        raise MemoryError("cannot allocate the working memory of a formula's reductions")
    return 0
