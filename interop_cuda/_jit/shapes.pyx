"""Chooses a job's loop shape, and how a thread reaches each operand. `_kernels` explains the shapes.

What made kernels fast on an H200: stores of at most 16 bytes that lie next to the neighbouring thread's, several loads
in flight, and 32-bit indices.
"""
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from interop._device cimport OUT, SOURCE, Axis, divide_up, is_output, magnitude, slowness

cdef enum:
    WIDEST_ACCESS = 16
    MAX_LOADED_BYTES = 32  # of one input, by one thread, for a pack or a pixel
    MAX_UNROLL = 4
    PIXELS_TO_A_THREAD = 4
    MAX_PIXEL_OPERANDS = 5  # more would not fit in a thread's registers
    MIN_PIXELS = 16
    TILE_AREA = 4096
    TILE_SIDE = 64
    MIN_TILE_SIDE = 16
    MAX_TILE_PACK = 8


cdef void describe_launch(Launch* launch, const Job* job, int in_constants, bint counts_positions) noexcept:
    """Takes a simplified job, of which the operands in the mask `in_constants` are among the kernel's arguments."""
    cdef Variant* variant = &launch.variant
    cdef const Axis* along
    cdef int axis, k
    cdef uint64_t strides
    memset(launch, 0, <char*>&launch.axes[0] - <char*>launch)
    variant.rank, variant.operands, variant.picked_axis = job.ndim, job.operands, NOT_PICKED
    variant.pack = variant.unroll = variant.out_pack = 1
    variant.outputs, launch.pick_count = 1 + job.more_outputs, 0
    launch.numbers, launch.header.seed = job.numbers, job.seed
    for axis in range(job.ndim):
        along = &job.axes[job.ndim - 1 - axis]
        launch.axes[axis].extent = along.extent
        for k in range(job.operands):
            launch.axes[axis].strides[k] = along.strides[k]
        launch.axes[axis].strides[job.operands] = along.position_step
        if along.picked:
            variant.picked_axis, launch.pick_count, launch.axes[axis].strides[SOURCE] = axis, along.extent, 0
            memcpy(launch.picks, job.picks, along.extent * sizeof(int64_t))
    for k in range(job.operands):
        launch.header.data[k] = <uintptr_t>job.data[k]
        variant.operand[k].size, variant.operand[k].in_constants = job.itemsize[k], in_constants >> k & 1
        strides = offset_bits(launch, k, -1, -1)
        variant.operand[k].is_one_number, variant.operand[k].is_output = strides == 0, is_output(job, k)
        if (strides | launch.header.data[k]) & (job.itemsize[k] - 1):
            variant.operand[k].reach = MISALIGNED_BYTES
    if counts_positions:
        k, variant.operands = job.operands, job.operands + 1
        variant.operand[k].size = variant.operand[k].in_constants = variant.operand[k].is_position = 1
        launch.header.data[k] = job.position


cdef uint64_t offset_bits(const Launch* launch, int k, int skipped, int also_skipped) noexcept:
    """Every bit that is set in a step along any other axis."""
    cdef uint64_t bits = 0
    cdef int axis, index
    for axis in range(launch.variant.rank):
        if axis != skipped and axis != also_skipped:
            bits |= launch.axes[axis].strides[k]
            if k == SOURCE and axis == launch.variant.picked_axis:
                for index in range(launch.pick_count):
                    bits |= launch.picks[index]
    return bits


cdef inline bint is_aligned_for(uint64_t bits, int64_t nbytes) noexcept:
    return bits & (((nbytes | WIDEST_ACCESS) & -(nbytes | WIDEST_ACCESS)) - 1) == 0


cdef Reach reach_along(const Launch* launch, int k, int axis, int pack) noexcept:
    cdef const OperandVariant* operand = &launch.variant.operand[k]
    cdef int64_t stride = launch.axes[axis].strides[k]
    if operand.reach == MISALIGNED_BYTES:
        return MISALIGNED_BYTES
    if pack == 1:
        return STRIDED
    if stride != operand.size:
        return STRIDED if stride else REPEATED
    if operand.in_constants or operand.size * pack > 4 * MAX_LOADED_BYTES:
        return ADJACENT
    if is_aligned_for(launch.header.data[k] | offset_bits(launch, k, axis, -1), operand.size * pack):
        return PACKED
    return ADJACENT


cdef inline void set_reach(Launch* launch, int k, int axis, int pack) noexcept:
    launch.variant.operand[k].reach, launch.variant.operand[k].reach_axis = reach_along(launch, k, axis, pack), axis


cdef int fastest_axis(const Launch* launch, int k) noexcept:
    cdef int fastest = 0, axis
    for axis in range(1, launch.variant.rank):
        if step_along(launch, k, axis) < step_along(launch, k, fastest):
            fastest = axis
    return fastest


cdef inline size_t step_along(const Launch* launch, int k, int axis) noexcept:
    if k == SOURCE and axis == launch.variant.picked_axis:
        return slowness(launch.picks[1] - launch.picks[0])
    return slowness(launch.axes[axis].strides[k])


cdef int64_t count_of(const Launch* launch) noexcept:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(launch.variant.rank):
        count *= launch.axes[axis].extent
    return count


cdef void finish_axes(Launch* launch, int64_t elements) noexcept:
    cdef KernelAxis* along
    cdef int axis, k
    launch.variant.wide = elements > INT32_MAX - WIDEST_ACCESS * MAX_UNROLL * THREADS
    for k in range(launch.variant.operands):
        launch.variant.wide |= magnitude(launch.header.inner.strides[k]) > INT32_MAX
        for axis in range(launch.variant.rank):
            launch.variant.wide |= magnitude(launch.axes[axis].strides[k]) > INT32_MAX
    for axis in range(0 if launch.variant.wide else launch.variant.rank - 1):
        along = &launch.axes[axis]
        along.shift = 0
        while (1ULL << along.shift) < along.extent:
            along.shift += 1
        along.magic = (((1ULL << along.shift) - along.extent) << 32) // along.extent + 1


cdef void choose_shape(Launch* launch) noexcept:
    cdef int64_t elements = count_of(launch)
    cdef bint needs_rows = launch.variant.rank == 1 or launch.variant.outputs > 1
    if needs_rows or not (choose_pixels(launch) or choose_tiles_shape(launch)):
        choose_rows(launch, elements)
    finish_axes(launch, elements)


cdef int best_row_pack(const Launch* launch) noexcept:
    cdef int pack = WIDEST_ACCESS // launch.variant.operand[OUT].size, k
    for k in range(SOURCE, launch.variant.operands):
        if launch.variant.operand[k].is_output:
            pack = min(pack, WIDEST_ACCESS // launch.variant.operand[k].size)
        elif launch.axes[0].strides[k]:
            pack = min(pack, MAX_LOADED_BYTES // launch.variant.operand[k].size)
    return 1 if launch.variant.picked_axis == 0 else pack


cdef bint can_wrap(const Launch* launch, int pack) noexcept:
    cdef int64_t size = launch.variant.operand[OUT].size, expected = size
    cdef int axis
    for axis in range(launch.variant.rank):
        if launch.axes[axis].strides[OUT] != expected:
            return False
        expected *= launch.axes[axis].extent
    return <int64_t>launch.axes[0].extent >= pack and is_aligned_for(launch.header.data[OUT], size * pack)


cdef void choose_rows(Launch* launch, int64_t elements) noexcept:
    cdef Variant* variant = &launch.variant
    cdef int pack = best_row_pack(launch), loaded = 0, k
    while pack > 1:
        if (variant.rank == 1 or launch.axes[0].extent % pack == 0) and reach_along(launch, OUT, 0, pack) == PACKED:
            break
        if variant.rank > 1 and variant.outputs == 1 and can_wrap(launch, pack):
            variant.wraps = True
            break
        pack //= 2
    for k in range(variant.operands):
        set_reach(launch, k, 0, pack)
        if variant.wraps and variant.operand[k].reach in (PACKED, ADJACENT):
            variant.operand[k].reach = PACKED if k == OUT else ADJACENT
        if launch.axes[0].strides[k] and not (variant.operand[k].is_output or variant.operand[k].is_position):
            loaded += variant.operand[k].size * pack
    variant.shape, variant.pack = ROWS, pack
    if loaded and not variant.wraps:
        variant.unroll = max(1, min(<int>MAX_UNROLL, WIDEST_ACCESS // loaded))
    launch.header.count = elements
    launch.blocks = divide_up(elements, THREADS * pack * variant.unroll)


cdef void choose_ranges(Launch* launch, int64_t count, int64_t stride, bint reads_pairs) noexcept:
    """Each thread folds `count` items, `stride` bytes apart."""
    cdef Variant* variant = &launch.variant
    cdef int64_t elements = count_of(launch)
    cdef int pack = min(<int>MAX_TILE_PACK, WIDEST_ACCESS // variant.operand[SOURCE].size)
    if stride & (variant.operand[SOURCE].size - 1):
        variant.operand[SOURCE].reach = MISALIGNED_BYTES
    while pack > 1 and not (
        launch.axes[0].extent % pack == 0 and is_aligned_for(stride, pack * variant.operand[SOURCE].size)
        and reach_along(launch, SOURCE, 0, pack) == PACKED
    ):
        pack //= 2
    set_reach(launch, SOURCE, 0, pack)
    set_reach(launch, OUT, 0, pack)
    variant.shape, variant.pack, variant.reads_pairs = RANGES, pack, reads_pairs
    launch.header.count, launch.header.inner.extent, launch.header.inner.strides[SOURCE] = elements, count, stride
    launch.blocks = divide_up(elements, THREADS * pack)
    finish_axes(launch, elements)


cdef void choose_blocks(Launch* launch, const BlockWork* work) noexcept:
    """Axis 0 lies within a block."""
    cdef Variant* variant = &launch.variant
    cdef int values = SOURCE if work.encodes else OUT, data = OUT + SOURCE - values, pack = launch.axes[0].extent
    if not work.encodes:
        pack = min(pack, <int>MAX_TILE_PACK, WIDEST_ACCESS // variant.operand[OUT].size)
    set_reach(launch, values, 0, pack)
    if launch.axes[0].strides[data] == 1:
        variant.operand[data].reach = ADJACENT
    variant.shape, variant.pack = BLOCKS, pack
    variant.block_format, variant.encodes, variant.rounds_up = work.format, work.encodes, work.rounds_up
    launch.header.count = count_of(launch)
    launch.blocks = divide_up(launch.header.count, THREADS * pack)
    finish_axes(launch, launch.header.count)


cdef void choose_resize(Launch* launch, const KernelFilter* filters, bint is_vertical_first, bint is_opencv) noexcept:
    """Axis 0 is the channels, 1 across and 2 down. `filters` are down and across."""
    cdef Variant* variant = &launch.variant
    cdef int across = 1
    if step_along(launch, OUT, 1) < step_along(launch, OUT, 0):
        move_axis(launch, 0, 2)
        across = 0
    variant.shape, variant.is_opencv = RESIZE, is_opencv
    variant.first_pass_axis, variant.second_pass_axis = across + is_vertical_first, across + (not is_vertical_first)
    launch.header.passes[0], launch.header.passes[1] = filters[not is_vertical_first], filters[is_vertical_first]
    launch.header.count = count_of(launch)
    launch.blocks = divide_up(launch.header.count, THREADS)
    finish_axes(launch, launch.header.count)


cdef void move_axis(Launch* launch, int axis, int place) noexcept:
    """Moves an axis to an earlier or a later place. The others keep their order."""
    cdef int step = 1 if place > axis else -1
    while axis != place:
        launch.axes[axis], launch.axes[axis + step] = launch.axes[axis + step], launch.axes[axis]
        if launch.variant.picked_axis in (axis, axis + step):
            launch.variant.picked_axis = 2 * axis + step - launch.variant.picked_axis
        axis += step


cdef bint choose_tiles_shape(Launch* launch) noexcept:
    cdef Variant* variant = &launch.variant
    cdef int leader, down = 0, k, size = variant.operand[OUT].size
    for leader in range(SOURCE, variant.operands):
        if launch.axes[0].strides[leader] and not variant.operand[leader].in_constants:
            down = fastest_axis(launch, leader)
            if down:
                break
    if not down or variant.picked_axis in (0, down):
        return False
    cdef int64_t width = launch.axes[0].extent, height = launch.axes[down].extent
    if min(width, height) <= MAX_CHANNELS:
        return False
    move_axis(launch, down, 1)

    cdef int area = TILE_AREA if size < 8 else TILE_AREA // 2, short_side = TILE_SIDE
    while short_side > MIN_TILE_SIDE and short_side >= 2 * min(width, height):
        short_side //= 2
    variant.tile_width = short_side if width <= height else area // short_side
    variant.tile_height = area // variant.tile_width
    if size < 4 or variant.operand[leader].size < 4:  # larger elements did best one at a time
        variant.pack, variant.out_pack = tile_pack(launch, leader, 1), tile_pack(launch, OUT, 0)
    for k in range(SOURCE, variant.operands):
        set_reach(launch, k, 1, variant.pack)
    set_reach(launch, OUT, 0, variant.out_pack)
    variant.shape, launch.header.width, launch.header.height = TILES, width, height
    launch.axes[0].extent = divide_up(width, variant.tile_width)
    launch.axes[1].extent = divide_up(height, variant.tile_height)
    launch.blocks = count_of(launch)
    return True


cdef int tile_pack(const Launch* launch, int k, int axis) noexcept:
    cdef int pack = min(<int>MAX_TILE_PACK, WIDEST_ACCESS // launch.variant.operand[k].size)
    while pack > 1 and (launch.axes[axis].extent % pack or reach_along(launch, k, axis, pack) != PACKED):
        pack //= 2
    return pack


cdef int channel_axis_of(const Launch* launch) noexcept:
    """A short axis that is the fastest of the output or of the source, and that rows would not fill; or -1."""
    cdef int fastest = fastest_axis(launch, SOURCE), size = launch.variant.operand[OUT].size
    if launch.axes[0].extent <= MAX_CHANNELS:
        if (
            launch.axes[0].extent * size % WIDEST_ACCESS
            or launch.axes[0].strides[SOURCE] != launch.variant.operand[SOURCE].size
        ):
            return 0
    elif fastest and launch.axes[fastest].extent <= MAX_CHANNELS and launch.axes[0].strides[SOURCE]:
        return fastest
    return -1


cdef bint choose_pixels(Launch* launch) noexcept:
    cdef Variant* variant = &launch.variant
    cdef int channel = channel_axis_of(launch), pixel = 1 if channel == 0 else 0, k
    if channel < 0 or variant.picked_axis == pixel or launch.axes[pixel].extent < MIN_PIXELS:
        return False
    if variant.operands > MAX_PIXEL_OPERANDS:
        return False
    for k in range(variant.operands):
        if variant.operand[k].size * launch.axes[channel].extent > MAX_LOADED_BYTES:
            return False
    variant.shape, variant.channels = PIXELS, launch.axes[channel].extent
    move_axis(launch, channel, variant.rank - 1)
    channel = variant.rank - 1

    variant.pack = PIXELS_TO_A_THREAD
    for k in (OUT, SOURCE):
        if reach_along(launch, k, 0, variant.pack) not in (PACKED, REPEATED) and not interleave(launch, k, False):
            variant.pack = 1
    for k in range(variant.operands):
        if variant.pack == 1 or not interleave(launch, k, True):
            set_reach(launch, k, 0, variant.pack)

    launch.header.inner, launch.header.width = launch.axes[channel], launch.axes[0].extent
    if variant.picked_axis == channel:
        variant.picked_axis = INNER_AXIS
    variant.rank -= 1
    launch.axes[0].extent = divide_up(launch.header.width, variant.pack)
    launch.header.count = count_of(launch)
    launch.blocks = divide_up(launch.header.count, THREADS)
    return True


cdef bint interleave(Launch* launch, int k, bint commit) noexcept:
    """Whether the operand's pixels, along axis 0, can be moved whole. The channels are on the last axis."""
    cdef OperandVariant* operand = &launch.variant.operand[k]
    cdef int channel = launch.variant.rank - 1, count = launch.variant.channels, index
    cdef int64_t pitch = launch.axes[0].strides[k], lowest = INT64_MAX, highest = INT64_MIN
    cdef int64_t offsets[MAX_CHANNELS]
    if operand.in_constants or operand.reach == MISALIGNED_BYTES or not operand.size < pitch <= MAX_LOADED_BYTES:
        return False
    for index in range(count):
        if k == SOURCE and launch.variant.picked_axis == channel:
            offsets[index] = launch.picks[index]
        else:
            offsets[index] = index * launch.axes[channel].strides[k]
        lowest, highest = min(lowest, offsets[index]), max(highest, offsets[index])
    if highest - lowest >= pitch or pitch > MAX_CHANNELS * operand.size or (k == OUT and pitch != count * operand.size):
        return False
    if not is_aligned_for(
        (launch.header.data[k] + lowest) | offset_bits(launch, k, 0, channel), PIXELS_TO_A_THREAD * pitch
    ):
        return False
    if commit:
        launch.header.data[k] += lowest
        operand.reach, operand.pixel_items = INTERLEAVED, pitch // operand.size
        launch.variant.has_gaps |= highest - lowest + operand.size < pitch
        for index in range(count):
            operand.places[index] = (offsets[index] - lowest) // operand.size
    return True
