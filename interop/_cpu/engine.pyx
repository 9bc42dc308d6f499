"""The strided engine: walks a plan's tiles, and hands the kernels dense runs.

An operand that is not dense along a run is staged: a copy kernel copies its tile into scratch, or back out of it. A
large output is streamed: it is written past the cache, as `_kernels/streaming.h` describes.
"""
from libc.stdint cimport SIZE_MAX, uintptr_t

from .._array.axes cimport MAX_RANK
from .._kernels.declarations cimport (FORMULA_MEMORY, MAX_INPUTS, UNIFORM_COUNT, Formula, FormulaRun, Kernel,
                                      LineWriter, Run, Tile)
from .._plan.work cimport MAX_OPERANDS, OUT, SOURCE, Axis, is_output
from .runtime cimport SCRATCH_BYTES, kernel_info, run_tasks
from .tiles cimport (BLOCK_BYTES, FIRST_BLOCK, FORMULA_BYTES, INTERPRETER, IN_PLACE, MAX_BLOCKS, STAGED, TILE_BYTES,
                     UNIFORM, Access, Stage, choose_axes, choose_tiles)

# Scratch holds a tile for each operand, then the stages' blocks, and then the formula's memory.
cdef enum:
    STAGGER = 576  # keeps the buffers in scratch from competing for the same cache sets
    TILE_PITCH = TILE_BYTES + STAGGER
    BLOCK_PITCH = BLOCK_BYTES + STAGGER
    ROW_WRITERS = 128  # as many as a transposed tile has rows
    WRITERS = MAX_OPERANDS + ROW_WRITERS

# The conversions inside a task of resizing or of block coding have up to 4 operands and 6 blocks.
assert 4 * TILE_PITCH + 6 * BLOCK_PITCH <= ENGINE_SCRATCH_BYTES <= SCRATCH_BYTES - OUTER_SCRATCH_BYTES
assert MAX_OPERANDS * TILE_PITCH + MAX_BLOCKS * BLOCK_PITCH + FORMULA_BYTES <= SCRATCH_BYTES

cdef struct Cursor:  # the tile that a task has reached
    int64_t index[MAX_RANK + 1]  # of the tile's first element
    int64_t offsets[MAX_OPERANDS]  # of that element in each operand, in bytes
    int64_t position  # of that element; see `Job.position`
    int64_t rows  # the tile's extents, which are smaller at the edges
    int64_t cols
    Tile staged[MAX_OPERANDS]  # what each input's scratch holds
    LineWriter writers[WRITERS]  # for the streamed outputs; see `writer_for`


cdef bint run_without_gil(const Stages* stages, Job* job) noexcept nogil:
    """Plan and run an element-wise job, also from a task of the pool. Return False if there is no memory to work in."""
    cdef Plan plan
    plan.stages = stages
    choose_axes(&plan, job)
    choose_tiles(&plan)
    return run_tasks(run_task, &plan, plan.tasks)


cdef void run_on_this_thread(const Stages* stages, Job* job, char* scratch) noexcept nogil:
    """Plan an element-wise job, and run all of it as one task, in `scratch`."""
    cdef Plan plan
    plan.stages = stages
    choose_axes(&plan, job)
    choose_tiles(&plan)
    run_plan_on_this_thread(&plan, scratch)


cdef void run_plan_on_this_thread(Plan* plan, char* scratch) noexcept nogil:
    """Run all of a finished plan as one task, in `scratch`."""
    plan.tiles_per_task = plan.tiles
    run_task(plan, 0, scratch)


cdef int run_plan(const Plan* plan) except -1:
    """Run all of a plan's tasks on the pool."""
    return run_in_pool(run_task, plan, plan.tasks, plan.elements)


cdef int run_in_pool(Task task, const void* context, int64_t count, int64_t elements) except -1:
    """Run `count` tasks on the pool, and release the GIL unless they have few `elements` in all."""
    cdef bint ran
    if elements < KEEP_GIL_BELOW:
        ran = run_tasks(task, context, count)
    else:
        with nogil:
            ran = run_tasks(task, context, count)
    if not ran:
        raise MemoryError("cannot allocate this thread's working memory")
    return 0


cdef void run_task(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Run one task of a Plan, which is a range of consecutive tiles."""
    cdef const Plan* plan = <const Plan*>context
    cdef int64_t first = task * plan.tiles_per_task, last = min(first + plan.tiles_per_task, plan.tiles)
    cdef Cursor cursor
    cdef int operand, writer
    for operand in range(plan.job.operands):
        cursor.staged[operand].src = NULL
    if plan.streamed_operands:
        for writer in range(<int>WRITERS):
            start_streaming(&cursor.writers[writer])
    find_tile(plan.job, first, cursor.index)
    while first < last:
        locate(plan, &cursor)
        if plan.plane_axis >= 0:
            first += copy_planes(plan, &cursor, last - first) - 1
        else:
            run_tile(plan, &cursor, scratch)
        advance(plan.job, &cursor)
        first += 1
    if plan.streamed_operands:
        for writer in range(<int>WRITERS):
            if cursor.writers[writer].held:
                plan.isa.finish_streaming(&cursor.writers[writer])
        plan.isa.finish_streaming(&cursor.writers[OUT])  # The stores need a fence even if nothing was held back.


cdef inline LineWriter* writer_for(const Plan* plan, Cursor* cursor, int place, int64_t row) noexcept nogil:
    """Return the LineWriter for one row of a stage's result, or NULL if that is not written past the cache.

    Where tiles are narrower than the output, a row goes on in the next tile and not in the next row. The first output
    then has a writer for each row.
    """
    if place >= FIRST_BLOCK or not plan.streamed_operands >> place & 1:
        return NULL
    if place == OUT and plan.col.tile < plan.col.extent:
        return &cursor.writers[MAX_OPERANDS + row % ROW_WRITERS]
    return &cursor.writers[place]


cdef void find_tile(const Job* job, int64_t tile, int64_t* index) noexcept nogil:
    """Fill `index` with that of the first element of tile number `tile`. Tiles are counted in row-major order."""
    cdef int64_t count
    cdef int axis
    for axis in range(job.ndim - 1, -1, -1):
        index[axis] = 0
        if tile:
            count = (job.axes[axis].extent + job.axes[axis].tile - 1) // job.axes[axis].tile
            index[axis] = tile % count * job.axes[axis].tile
            tile //= count


cdef inline void advance(const Job* job, Cursor* cursor) noexcept nogil:
    """Move the cursor's index to the next tile."""
    cdef int axis
    for axis in range(job.ndim - 1, -1, -1):
        cursor.index[axis] += job.axes[axis].tile
        if cursor.index[axis] < job.axes[axis].extent:
            return
        cursor.index[axis] = 0


cdef inline void locate(const Plan* plan, Cursor* cursor) noexcept nogil:
    """Find the offsets, position and extents of the tile at the cursor's index.

    A table of source offsets is applied by the copy kernel if it belongs to one of the tile's sides, and else here.
    """
    cdef const Job* job = plan.job
    cdef const Axis* along
    cdef int axis, operand
    cdef int64_t offset
    for operand in range(job.operands):
        offset = 0
        for axis in range(job.ndim):
            offset += cursor.index[axis] * job.axes[axis].strides[operand]
        cursor.offsets[operand] = offset
    cursor.position = job.position
    for axis in range(job.ndim):
        along = &job.axes[axis]
        cursor.position += cursor.index[axis] * along.position_step
        if along.picked:
            cursor.offsets[SOURCE] -= cursor.index[axis] * along.strides[SOURCE]
            if not (plan.row.picked or plan.col.picked):
                cursor.offsets[SOURCE] += job.picks[cursor.index[axis]]
    cursor.rows = min(plan.row.tile, plan.row.extent - cursor.index[plan.row.axis] * plan.row.step)
    cursor.cols = min(plan.col.tile, plan.col.extent - cursor.index[plan.col.axis] * plan.col.step)


cdef void copy_tile(const Plan* plan, Cursor* cursor, int operand, char* dst, const char* src) noexcept nogil:
    """Copy one operand's tile with its copy kernel, unless `dst` holds that tile already."""
    cdef const Access* access = &plan.access[operand]
    cdef Tile* held = &cursor.staged[operand]
    cdef Tile tile = access.tile
    tile.dst, tile.src = dst, src
    tile.rows = cursor.rows if access.row_pitch else 1
    tile.cols = UNIFORM_COUNT if access.mode == UNIFORM else cursor.cols
    if operand == SOURCE and plan.row.picked:
        tile.row_offsets += cursor.index[plan.row.axis]
    elif operand == SOURCE and plan.col.picked:
        tile.col_offsets += cursor.index[plan.col.axis]
    elif held.src == src and held.dst == dst and held.rows >= tile.rows and held.cols >= tile.cols:
        return  # a broadcast input, whose last tile was the same. An output's tiles are all in different places.
    access.copy_kernel(&tile)
    held[0] = tile


cdef int64_t copy_planes(const Plan* plan, Cursor* cursor, int64_t most) noexcept nogil:
    """Copy up to `most` tiles along the next axis, and return how many. The cursor is left at the last of them."""
    cdef const Job* job = plan.job
    cdef const Axis* along = &job.axes[plan.plane_axis]
    cdef int64_t count = min(most, along.extent - cursor.index[plan.plane_axis])
    cdef Tile tile = plan.access[SOURCE].tile
    tile.dst = job.data[OUT] + cursor.offsets[OUT]
    tile.src = job.data[SOURCE] + cursor.offsets[SOURCE]
    plan.access[SOURCE].copy_kernel(&tile)
    for _ in range(count - 1):
        tile.dst = tile.dst + along.strides[OUT]
        tile.src = tile.src + along.strides[SOURCE]
        plan.access[SOURCE].copy_kernel(&tile)
    cursor.index[plan.plane_axis] += count - 1
    return count


cdef inline void run_tile(const Plan* plan, Cursor* cursor, char* scratch) noexcept nogil:
    """Run the tile at the cursor: stage its inputs, run the stages on each row, and write back the staged outputs."""
    cdef const Job* job = plan.job
    cdef char* rows[MAX_OPERANDS]  # each operand's first row, as the kernels see it
    cdef int operand
    cdef int64_t row
    cdef Run run
    for operand in range(job.operands):
        rows[operand] = job.data[operand] + cursor.offsets[operand]
    if plan.copies_only:
        copy_tile(plan, cursor, SOURCE, rows[OUT], rows[SOURCE])
        return
    for operand in range(job.operands):
        if plan.access[operand].mode != IN_PLACE:
            if not is_output(job, operand):
                copy_tile(plan, cursor, operand, scratch + operand * TILE_PITCH, rows[operand])
            rows[operand] = scratch + operand * TILE_PITCH

    run.count = cursor.rows * cursor.cols if plan.flat else cursor.cols
    run.table, run.seed = plan.table, job.seed
    run.stream = False
    run.position_step = plan.col.position_step
    cdef int64_t runs = 1 if plan.flat else cursor.rows
    run.position = cursor.position
    run.ahead_size = plan.source_spacing
    run.ahead = <uintptr_t>job.data[SOURCE] + cursor.offsets[SOURCE] + runs * run.count * run.ahead_size
    if runs > 1 and is_one_kernel(plan):
        run_kernel_on_rows(plan, &run, rows, runs)
    elif is_one_formula(plan):
        run_interpreter(plan, cursor, plan.stages.items, run.count, rows, 0, runs, scratch + job.operands * TILE_PITCH)
    else:
        for row in range(runs):
            run_stages(plan, cursor, &run, rows, row, scratch + job.operands * TILE_PITCH)
            run.ahead += run.count * run.ahead_size
            run.position += plan.row.position_step
    for operand in range(job.operands):
        if plan.access[operand].mode == STAGED and is_output(job, operand):
            copy_tile(plan, cursor, operand, job.data[operand] + cursor.offsets[operand], rows[operand])


cdef inline char* address_of(const Plan* plan, int place, char** rows, int64_t row, char* blocks) noexcept nogil:
    """Return where one of a stage's places is, for this row of the tile."""
    if place >= FIRST_BLOCK:
        return blocks + (place - FIRST_BLOCK) * BLOCK_PITCH
    if place == OUT and plan.row.offsets[OUT]:
        return rows[OUT] + plan.row.offsets[OUT][row]
    return rows[place] + row * plan.access[place].row_pitch


cdef inline bint is_one_kernel(const Plan* plan) noexcept nogil:
    """Say whether each run takes just one plain call of a kernel."""
    return plan.stages.count == 1 and not plan.stages.formula and not plan.streamed_operands


cdef inline bint is_one_formula(const Plan* plan) noexcept nogil:
    """Say whether one plain call of the interpreter can take all the rows of a tile."""
    return plan.stages.count == 1 and plan.stages.formula and not (plan.streamed_operands or plan.row.offsets[OUT])


cdef inline void run_kernel_on_rows(const Plan* plan, Run* run, char** rows, int64_t count) noexcept nogil:
    """Run the only stage on each row of the tile. Short rows gain much from so little work between the calls."""
    cdef const Stage* stage = plan.stages.items
    cdef Kernel kernel = plan.isa.kernels[stage.kernel]
    cdef int64_t pitches[MAX_INPUTS]
    cdef int64_t row
    cdef int slot
    set_inputs(plan, stage, run, rows, 0, NULL)
    for slot in range(MAX_INPUTS):
        pitches[slot] = plan.access[stage.places[1 + slot]].row_pitch
    for row in range(count):
        run.out = address_of(plan, OUT, rows, row, NULL)
        kernel(run)
        run.position += plan.row.position_step
        run.ahead += run.count * run.ahead_size
        for slot in range(MAX_INPUTS):
            run.inputs[slot] += pitches[slot]


cdef inline void set_inputs(
    const Plan* plan, const Stage* stage, Run* run, char** rows, int64_t row, char* blocks
) noexcept nogil:
    """Give a Run the inputs and the constants of a stage, for one row of the tile."""
    cdef int slot, place
    run.params = &stage.params
    for slot in range(MAX_INPUTS):
        place = stage.places[1 + slot]
        run.inputs[slot] = address_of(plan, place, rows, row, blocks)
        run.in_mask[slot] = 0 if plan.uniform_operands >> place & 1 else SIZE_MAX


cdef inline void run_stages(
    const Plan* plan, Cursor* cursor, Run* run, char** rows, int64_t row, char* blocks
) noexcept nogil:
    """Run every stage on one row of the tile."""
    cdef const Stage* stage
    cdef Kernel kernel
    cdef LineWriter* writer
    cdef int index, place
    for index in range(plan.stages.count):
        stage = &plan.stages.items[index]
        if stage.kernel == INTERPRETER:
            run_interpreter(plan, cursor, stage, run.count, rows, row, 1, blocks)
            continue
        set_inputs(plan, stage, run, rows, row, blocks)
        place = stage.places[0]
        run.out = address_of(plan, place, rows, row, blocks)
        kernel = plan.isa.kernels[stage.kernel]
        writer = writer_for(plan, cursor, place, row)
        if writer:
            plan.isa.stream_kernel(kernel, &kernel_info[stage.kernel], run, writer)
        else:
            kernel(run)


cdef inline void run_interpreter(
    const Plan* plan, Cursor* cursor, const Stage* stage, size_t count, char** rows, int64_t row, int64_t runs,
    char* blocks,
) noexcept nogil:
    """Run the stage that is a formula on `count` elements of each of `runs` rows of the tile, from `row` on."""
    cdef const Formula* formula = plan.stages.formula
    cdef LineWriter* writers[MAX_OPERANDS]
    cdef FormulaRun run
    cdef int slot
    run.count, run.numbers, run.more_rows = count, plan.job.numbers, runs - 1
    for slot in range(formula.array_count):
        run.arrays[slot] = address_of(plan, stage.places[slot], rows, row, blocks)
        if runs > 1:
            run.pitches[slot] = plan.access[stage.places[slot]].row_pitch
    run.arrays[<int>FORMULA_MEMORY] = blocks + plan.stages.blocks * BLOCK_PITCH
    if not plan.streamed_operands:
        plan.isa.run_formula(formula, &run)
        return
    for slot in range(formula.result_count):
        writers[slot] = writer_for(plan, cursor, stage.places[slot], row)
    plan.isa.stream_formula(formula, &run, writers)
