"""Turns a job into a plan for the engine: its chain of stages, its tiles, their copy kernels and its tasks.

A tile has rows and columns. Kernels run along the columns, which are the output's fastest axis; the rows are the
source's fastest axis where that differs, so that both sides use whole cache lines.
A chain of stages lives as long as its Program.
"""
cimport cython
from libc.string cimport memcpy

from .._array.axes cimport stride_key
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._kernels.declarations cimport KIND_STREAM, UNIFORM_COUNT, FormulaOperand, Instruction
from .._plan.work cimport OUT, SOURCE, count_job_elements, divide_up, is_output, simplify_axes, start_axis
from .runtime cimport active_isa, choose_copy_kernel, kernel_info, thread_count
from .sides cimport MAX_TABLE, SHORT_RUN, choose_sides, end_of_dense_source, join_pixels

from .lowering import lower
from .runtime import KERNEL_IDS, OPCODES


cdef enum:
    MAX_VARIANTS = 32  # of one Program
    INSTRUCTIONS_TO_A_KERNEL = 4  # take about as long

assert FIRST_BLOCK == <int>MAX_OPERANDS


@cython.final
@cython.internal
cdef class Pipeline:
    """One lowered Program. It owns the memory that its Stages point to."""

    cdef Stages stages
    cdef Formula formula
    cdef list memory  # bytearrays
    cdef dict variants  # of the Program's first Pipeline: the others, by their `constant_operands`

    cdef void* allocate(self, size_t nbytes) except NULL:
        """Return zeroed memory."""
        self.memory.append(bytearray(nbytes))
        return <char*>self.memory[-1]


cdef const Stages* stages_for(Program program) except NULL:
    """Return the stages that serve any element-wise job."""
    if program.host_code is None:
        pipeline = build_pipeline(program, 0)
        with cython.critical_section(program):
            if program.host_code is None:  # Another thread may be running the one that it built meanwhile.
                program.host_code = pipeline
    return &(<Pipeline>program.host_code).stages


cdef const Stages* stages_for_plan(Program program, int constant_operands) except NULL:
    """Return the best stages for runs along which the inputs in the mask `constant_operands` do not vary."""
    cdef const Stages* plain = stages_for(program)
    cdef dict variants = (<Pipeline>program.host_code).variants
    if not (constant_operands and plain.formula):
        return plain
    found = variants.get(constant_operands)
    if found is None:
        if len(variants) >= MAX_VARIANTS:
            return plain
        found = variants.setdefault(constant_operands, build_pipeline(program, constant_operands))
    return &(<Pipeline>found).stages


cdef Pipeline build_pipeline(Program program, int constant_operands):
    """Lower a Program, and copy the resulting Chain into C structs."""
    cdef Pipeline pipeline = Pipeline.__new__(Pipeline)
    cdef Stages* stages = &pipeline.stages
    cdef Stage* stage
    chain = lower(program, constant_operands)
    assert chain.blocks <= MAX_BLOCKS and (chain.formula is None or chain.formula.memory_bytes <= FORMULA_BYTES)
    pipeline.memory, pipeline.variants = [], {}
    stages.count = stages.cost = len(chain.stages)
    stages.copies = not program.steps
    stages.uniform_operands, stages.single_operands = chain.uniform_operands, chain.single_operands
    stages.blocks = chain.blocks
    stages.items = <Stage*>pipeline.allocate(stages.count * sizeof(Stage))
    for index, (call, results, inputs) in enumerate(chain.stages):
        stage = &stages.items[index]
        places = results + inputs
        for slot in range(<int>MAX_OPERANDS):
            place = places[slot] if slot < len(places) else None
            stage.places[slot] = SOURCE if place is None else place  # An input that is not read may be anywhere.
        if call is None:
            stage.kernel = INTERPRETER
            continue
        stage.kernel = KERNEL_IDS[call.kernel]
        stage.params.format = (<DType>call.format).format
        memcpy(&stage.params.within, <const char*><bytes>call.within, len(call.within))
        memcpy(&stage.params.vanishing, <const char*><bytes>call.vanishing, len(call.vanishing))
    if chain.formula is not None:
        load_formula(pipeline, chain.formula)
    return pipeline


cdef int load_formula(Pipeline pipeline, assembly) except -1:
    """Copy an Assembly into the pipeline's Formula."""
    cdef Formula* formula = &pipeline.formula
    formula.once = load_instructions(pipeline, assembly.once)
    formula.for_each = load_instructions(pipeline, assembly.for_each)
    formula.number_count = assembly.number_count
    formula.result_count = assembly.result_count
    formula.array_count = len(assembly.itemsizes)
    for index, itemsize in enumerate(assembly.itemsizes):
        formula.itemsizes[index] = itemsize
    pipeline.stages.formula = formula
    pipeline.stages.cost += len(assembly.for_each) // INSTRUCTIONS_TO_A_KERNEL
    return 0


cdef Instruction* load_instructions(Pipeline pipeline, list given) except NULL:
    """Return a list of Instructions as a C array that the pipeline owns, with the closing `end`."""
    cdef Instruction* instructions = <Instruction*>pipeline.allocate((len(given) + 1) * sizeof(Instruction))
    for index, (opcode, y, z) in enumerate(given):
        instructions[index].opcode = OPCODES[opcode]
        load_operand(&instructions[index].y, y)
        load_operand(&instructions[index].z, z)
    instructions[len(given)].opcode = OPCODES["end"]
    return instructions


cdef int load_operand(FormulaOperand* operand, given) except -1:
    """Copy an Operand into its C struct."""
    operand.offset, operand.array = given.offset, given.array
    operand.itemsize, operand.is_scalar = given.itemsize, given.is_scalar
    return 0


cdef enum:
    WORTH_MASKS = 512  # A job of fewer elements does not repay making a shuffle's masks.
    PREFETCH_FROM_BYTES = 2 * 1024 * 1024  # A smaller source is likely to be in the second-level cache.
    SHORT_ROW_BYTES = 2048  # up to this, a plain copy takes a whole tile of rows in one call
    STAGED_BYTES = 16 * 1024  # A staged tile of this size stays in the first-level cache.
    PIPELINED_ELEMENTS = 2048  # This many results between stages stay there too, or half as many among wide operands.
    MIN_STAGED_ELEMENTS = 1024  # for a tile of many operands
    IN_PLACE_ELEMENTS = 32 * 1024  # for a tile of which nothing is staged
    TRANSPOSE_ROW_BYTES = 256  # read from each line of the source
    TRANSPOSE_COL_BYTES = 1024  # written to each line of the output; short writes cost more than short reads
    MIN_TRANSPOSE_ROWS = 8  # for items that are whole pixels
    FORMULA_ROW = 64  # elements; from here on, the interpreter gains by taking a row's constants as scalars
    MIN_TASK_BYTES = 192 * 1024  # of reads and writes; less does not repay handing it to another thread
    TASKS_PER_THREAD = 8


cdef void pad_to_two_axes(Job* job) noexcept nogil:
    """Put an axis of extent 1 ahead of a job's only axis."""
    if job.ndim == 1:
        job.axes[1] = job.axes[0]
        start_axis(&job.axes[0], 1)
        job.ndim = 2


cdef void choose_axes(Plan* plan, Job* job) noexcept nogil:
    """Do the first half of planning: simplify the job's axes, and choose the tiles' two.

    A variant of the stages can then be chosen to suit it.
    """
    cdef int operand
    plan.job = job
    plan.isa = active_isa
    plan.table = <const uint16_t*>(<Tensor>job.table).data if job.table else NULL
    plan.elements = count_job_elements(job)
    plan.item_bytes = 0
    for operand in range(job.operands):
        plan.item_bytes += job.itemsize[operand]
    simplify_axes(job, OUT)
    pad_to_two_axes(job)
    plan.copies_only = plan.stages.copies and join_pixels(job)  # Only a copy kernel takes such items.
    plan.source_end = end_of_dense_source(job)
    choose_sides(job, plan.stages.copies, &plan.row, &plan.col)
    plan.flat = plan.row.extent > 1 and has_short_rows(plan)
    plan.constant_operands = 0
    for operand in range(SOURCE, job.operands):
        if is_constant_along_runs(plan, operand):
            plan.constant_operands |= 1 << operand


cdef inline bint is_constant_along(const Side* side, int operand) noexcept nogil:
    return side.strides[operand] == 0 and not side.offsets[operand]


cdef inline bint is_constant_along_runs(const Plan* plan, int operand) noexcept nogil:
    """Say whether an operand is an input that has one value for the whole of each run."""
    if is_output(plan.job, operand) or (operand == SOURCE and plan.row.picked):
        return False
    return is_constant_along(&plan.col, operand) and (is_constant_along(&plan.row, operand) or not plan.flat)


cdef inline bint is_transposed(const Plan* plan, int operand) noexcept nogil:
    """Say whether an operand has a smaller stride down the rows than along the columns."""
    cdef int64_t along = plan.col.strides[operand]
    return along != 0 and stride_key(plan.row.strides[operand]) < stride_key(along)


cdef inline bint is_dense_tile(const Plan* plan, int operand) noexcept nogil:
    """Say whether each of an operand's rows starts where a dense one before it would end."""
    return (
        plan.row.strides[operand] == plan.col.extent * plan.job.itemsize[operand]
        and not (plan.row.offsets[operand] or plan.col.offsets[operand])
    )


cdef inline Mode choose_mode(const Plan* plan, int operand) noexcept nogil:
    """Choose how the kernels reach one operand."""
    if plan.col.strides[operand] == plan.job.itemsize[operand] and not plan.col.offsets[operand]:
        if is_dense_tile(plan, operand) if plan.flat else operand == OUT or not plan.row.offsets[operand]:
            return IN_PLACE
    if not plan.uniform_operands >> operand & 1:
        return STAGED
    return IN_PLACE if plan.stages.single_operands >> operand & 1 and not plan.row.offsets[operand] else UNIFORM


cdef inline void cut_side(Plan* plan, Side* side, int64_t most) noexcept nogil:
    """Give a side's tiles up to `most` elements."""
    cdef int64_t steps = min(most, side.longest)
    if side.step > 1:
        steps //= side.step
    steps = max(steps, 1)
    plan.job.axes[side.axis].tile = steps
    side.tile = steps * side.step


cdef inline void size_tile(Plan* plan) noexcept nogil:
    """Set the tile's extents, so that whatever is staged stays in the cache."""
    cdef Job* job = plan.job
    cdef Side* row = &plan.row
    cdef Side* col = &plan.col
    cdef int64_t staged_bytes = 0, widest_staged = 1, rows, cols
    cdef bint transposing = False
    cdef int operand
    for operand in range(job.operands):
        if plan.access[operand].mode == STAGED:
            staged_bytes += job.itemsize[operand]
            widest_staged = max(widest_staged, job.itemsize[operand])
            transposing |= is_transposed(plan, operand)
    cdef int64_t area = IN_PLACE_ELEMENTS
    if staged_bytes:
        area = max(STAGED_BYTES // staged_bytes, <int64_t>MIN_STAGED_ELEMENTS)
    cdef int64_t longest_run = area
    if plan.stages.count > 1:
        longest_run = min(area, <int64_t>PIPELINED_ELEMENTS // (2 if plan.item_bytes > 16 else 1))
    if plan.flat:
        cut_side(plan, col, col.extent)
        cut_side(plan, row, longest_run // col.extent)
        return
    if transposing:
        rows = min(row.extent, max(TRANSPOSE_ROW_BYTES // job.itemsize[SOURCE], <int64_t>MIN_TRANSPOSE_ROWS))
        cols = max(TRANSPOSE_COL_BYTES // min(job.itemsize[OUT], 4), min(area // rows, longest_run))
        cut_side(plan, col, cols // SHORT_RUN * SHORT_RUN)
        rows = max(rows, area // col.tile)
    else:
        cut_side(plan, col, longest_run // SHORT_RUN * SHORT_RUN)
        rows = area // col.tile
    if not plan.copies_only:
        rows = min(rows, TILE_BYTES // (widest_staged * col.tile))
        rows = min(rows, TILE_BYTES // (8 * UNIFORM_COUNT))  # This leaves room for a uniform input's copies.
    cut_side(plan, row, rows)


cdef inline void plan_access(Plan* plan, int operand) noexcept nogil:
    """Fill in the rest of an operand's Access, now that its mode and the tile's size are known."""
    cdef const Job* job = plan.job
    cdef const Side* row = &plan.row
    cdef const Side* col = &plan.col
    cdef Access* access = &plan.access[operand]
    cdef Tile* tile = &access.tile
    if access.mode == IN_PLACE:
        access.row_pitch = row.strides[operand]
        return
    tile.itemsize = job.itemsize[operand]
    tile.rows = row.tile
    tile.cols = UNIFORM_COUNT if access.mode == UNIFORM else col.tile
    tile.row_offsets, tile.col_offsets = row.offsets[operand], col.offsets[operand]
    tile.dst_offsets = NULL
    tile.src_end = plan.source_end if operand == SOURCE else NULL
    access.row_pitch = tile.cols * tile.itemsize
    if access.mode == UNIFORM and is_constant_along(row, operand):
        access.row_pitch = 0
    tile.src_row, tile.src_col = row.strides[operand], col.strides[operand]
    tile.dst_row, tile.dst_col = access.row_pitch, tile.itemsize
    if is_output(job, operand):  # The copy goes the other way, from scratch to the operand.
        tile.src_row, tile.src_col, tile.dst_row, tile.dst_col = tile.dst_row, tile.dst_col, tile.src_row, tile.src_col
    elif plan.copies_only:  # The copy goes from the operand straight to the output.
        tile.dst_row, tile.dst_col, tile.dst_offsets = row.strides[OUT], col.strides[OUT], row.offsets[OUT]
    if access.mode == UNIFORM:
        access.copy_kernel = plan.isa.copy_elements
    else:
        tile.shuffle = &access.shuffle if plan.elements >= WORTH_MASKS else NULL
        access.copy_kernel = choose_copy_kernel(plan.isa, tile, <Shuffle*>tile.shuffle)


cdef inline int find_plane_axis(const Plan* plan) noexcept nogil:
    """Return the value of `Plan.plane_axis`."""
    cdef int axis
    cdef bint spans_sides = plan.row.tile == plan.row.extent and plan.col.tile == plan.col.extent
    if plan.copies_only and spans_sides and not plan.job.picks:
        for axis in range(plan.job.ndim - 1, -1, -1):
            if plan.job.axes[axis].tile < plan.job.axes[axis].extent:
                return axis
    return -1


cdef inline void cut_into_tasks(Plan* plan) noexcept nogil:
    """Count the tiles, and cut them into tasks."""
    cdef int axis
    plan.tiles = plan.tasks = plan.tiles_per_task = 1
    for axis in range(plan.job.ndim):
        plan.tiles *= divide_up(plan.job.axes[axis].extent, plan.job.axes[axis].tile)
    if plan.tiles == 1:
        return
    cdef int64_t task_elements = MIN_TASK_BYTES // (plan.item_bytes * plan.stages.cost)
    cdef int64_t tasks = min(plan.elements // task_elements, thread_count() * TASKS_PER_THREAD)
    plan.tiles_per_task = divide_up(plan.tiles, max(tasks, 1))
    plan.tasks = divide_up(plan.tiles, plan.tiles_per_task)


cdef bint has_short_rows(const Plan* plan) noexcept nogil:
    """Say whether the rows are so short that a tile's should be joined into one run.

    The limit is higher where the output and the source are dense, since then only a coefficient must be staged.
    """
    cdef int operand
    if plan.row.position_step != plan.col.extent * plan.col.position_step:  # A run's positions must be evenly spaced.
        return False
    if plan.row.step > 1 or plan.col.extent > plan.col.longest:
        return False
    if plan.stages.formula and plan.col.extent >= FORMULA_ROW:
        for operand in range(SOURCE, plan.job.operands):
            if is_constant_along(&plan.col, operand) and not is_constant_along(&plan.row, operand):
                return False
    if is_dense_tile(plan, OUT) and (plan.col.step > 1 or is_dense_tile(plan, SOURCE)):
        return plan.col.extent <= 4 * SHORT_RUN
    if is_dense_tile(plan, OUT) and plan.job.operands == 2 and not (plan.stages.copies or is_transposed(plan, SOURCE)):
        if plan.col.strides[SOURCE] > plan.job.itemsize[SOURCE]:  # It is staged in any case.
            return plan.col.extent <= MIN_STAGED_ELEMENTS
    if plan.stages.count == 1 and not (plan.stages.formula or plan.stages.copies):  # A kernel needs only one step.
        return plan.col.extent < plan.isa.step
    return plan.col.extent < SHORT_RUN


cdef inline bint copies_short_rows(const Plan* plan) noexcept nogil:
    """Say whether a plain copy has rows so short that a copy kernel should take a whole tile of them in one call."""
    cdef const Job* job = plan.job
    return (
        plan.row.extent > 1 and plan.col.extent * job.itemsize[OUT] <= SHORT_ROW_BYTES
        and job.data[OUT] != job.data[SOURCE]
    )


cdef bint is_also_an_input(const Job* job, int output) noexcept nogil:
    cdef int operand
    for operand in range(SOURCE, job.operands):
        if not is_output(job, operand) and job.data[operand] == job.data[output]:
            return True
    return False


cdef inline int64_t shortest_streamed_row(const Plan* plan) noexcept nogil:
    """Return how many elements a row needs for streaming to repay the extra work at its two ends."""
    if plan.access[SOURCE].mode == STAGED and is_transposed(plan, SOURCE):
        return MAX_TABLE
    return 1024 if plan.job.itemsize[OUT] > plan.job.itemsize[SOURCE] else 8192


cdef inline int64_t spacing_of_source(const Plan* plan) noexcept nogil:
    """Return the bytes for each element of a large, staged source that is read forwards with small gaps, or 0.

    Staging only reads memory and the kernels only write it, so they fetch the next tile's source to overlap the two.
    """
    cdef int64_t spacing = plan.col.strides[SOURCE], row_bytes = plan.col.extent * spacing
    if plan.access[SOURCE].mode != STAGED or plan.row.offsets[SOURCE] or plan.col.offsets[SOURCE]:
        return 0
    if plan.row.extent > 1 and not 0.9 * row_bytes <= plan.row.strides[SOURCE] <= 1.25 * row_bytes:
        return 0
    cdef bint has_small_gaps = 0 < spacing <= 4 * plan.job.itemsize[SOURCE]
    return spacing if has_small_gaps and spacing * plan.elements >= PREFETCH_FROM_BYTES else 0


cdef inline int64_t bytes_moved(const Plan* plan) noexcept nogil:
    """Return about how many bytes a job reads and writes. An input that is broadcast within a tile counts for none."""
    cdef int64_t item_bytes = max(plan.source_spacing - plan.job.itemsize[SOURCE], 0)
    cdef int operand
    for operand in range(plan.job.operands):
        if is_constant_along(&plan.col, operand) or (plan.row.extent > 1 and is_constant_along(&plan.row, operand)):
            continue
        item_bytes += plan.job.itemsize[operand]
    return plan.elements * item_bytes


cdef int outputs_to_stream(const Plan* plan) noexcept nogil:
    """Return a mask of the outputs to write past the cache: the large ones that the kernels write directly.

    An output that is also an input gains nothing, since reading it has brought it into the cache anyway.
    """
    cdef const Job* job = plan.job
    cdef int streamed = 0
    cdef int operand
    if plan.copies_only or not job.may_stream or not plan.isa.stream_kernel:
        return 0
    if bytes_moved(plan) < STREAM_FROM_BYTES:
        return 0
    if not plan.flat and plan.col.longest < shortest_streamed_row(plan):
        return 0
    # Most kernels stream through a buffer, which pays only if the output alone is that large.
    cdef int64_t least_bytes = STREAM_FROM_BYTES
    if not plan.stages.formula and kernel_info[plan.stages.items[plan.stages.count - 1].kernel].kind == KIND_STREAM:
        least_bytes //= 3
    for operand in range(job.operands):
        if (
            plan.elements * job.itemsize[operand] >= least_bytes and is_output(job, operand)
            and plan.access[operand].mode == IN_PLACE and not is_also_an_input(job, operand)
        ):
            streamed |= 1 << operand
    return streamed


cdef void choose_tiles(Plan* plan) noexcept nogil:
    """Do the second half of planning: choose each operand's mode, the tiles' size, and the tasks."""
    cdef Job* job = plan.job
    cdef int axis, operand
    for axis in range(job.ndim):
        job.axes[axis].tile = 1
    plan.uniform_operands = plan.constant_operands & plan.stages.uniform_operands
    for operand in range(job.operands):
        plan.access[operand].mode = choose_mode(plan, operand)
    plan.source_spacing = spacing_of_source(plan)
    plan.streamed_operands = outputs_to_stream(plan)
    plan.copies_only |= (
        not plan.streamed_operands and plan.stages.copies and (
            plan.access[SOURCE].mode == STAGED or plan.access[OUT].mode == STAGED or copies_short_rows(plan)
        )
    )
    if plan.copies_only:
        plan.access[OUT].mode, plan.access[SOURCE].mode = IN_PLACE, STAGED
    size_tile(plan)
    for operand in range(job.operands):
        plan_access(plan, operand)
    plan.plane_axis = find_plane_axis(plan)
    cut_into_tasks(plan)
