"""Chooses the loop shape of an element-wise job: rows, tiles or pixels. `_kernels` explains each.

What made kernels fast on an H200: stores of at most 16 bytes that lie next to the neighbouring thread's, several loads
in flight, and 32-bit indices.
"""
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int64_t

from interop._device cimport OUT, SOURCE, divide_up, magnitude, stride_key

from .launch_config cimport (ADJACENT, INNER_AXIS, INTERLEAVED, MAX_CHANNELS, MISALIGNED_BYTES, PACKED, PIXELS,
                             REPEATED, ROWS, THREADS, TILES, WIDEST_ACCESS, OperandVariant, TilesVariant, Variant,
                             access_along, count_of, finish_axes, is_aligned_for, offset_bits, set_access)

cdef enum:
    MAX_LOADED_BYTES = 32  # of one input, by one thread, for a pack or a pixel
    MAX_UNROLL = 4  # packs for one thread of the rows loop
    PIXELS_TO_A_THREAD = 4
    MAX_PIXEL_OPERANDS = 5  # more would not fit in a thread's registers
    MIN_PIXELS = 16  # in a row, for the pixels loop
    TILE_AREA = 4096  # in elements, as are the next three
    TILE_SIDE = 64
    MIN_TILE_SIDE = 16
    MAX_TILE_PACK = 8


cdef int fastest_axis(const Launch* launch, int k) noexcept:
    """Return the axis along which operand `k` takes the smallest steps."""
    cdef int fastest = 0, axis
    for axis in range(1, launch.variant.rank):
        if step_along(launch, k, axis) < step_along(launch, k, fastest):
            fastest = axis
    return fastest


cdef inline size_t step_along(const Launch* launch, int k, int axis) noexcept:
    """Return the size of an operand's step along an axis, for comparison. A broadcast counts as the largest."""
    if k == SOURCE and axis == launch.variant.picked_axis:
        return stride_key(launch.picks[1] - launch.picks[0])
    return stride_key(launch.axes[axis].strides[k])


cdef void choose_shape(Launch* launch) noexcept:
    """Finish a Launch with the first loop shape that suits it: pixels, tiles, or else rows, which suits any."""
    cdef int64_t elements = count_of(launch)
    cdef bint is_chosen = False
    if launch.variant.rank != 1 and launch.variant.outputs == 1:
        is_chosen = try_pixels(launch)
        if not is_chosen:
            is_chosen = try_tiles(launch)
    if not is_chosen:
        choose_rows(launch, elements)
    finish_axes(launch, elements)


cdef int best_row_pack(const Launch* launch) noexcept:
    """Return the largest pack that the operands' element sizes allow, whatever their alignment."""
    cdef int pack = WIDEST_ACCESS // launch.variant.operand[OUT].size, k
    for k in range(SOURCE, launch.variant.operands):
        if launch.variant.operand[k].is_output:
            pack = min(pack, WIDEST_ACCESS // launch.variant.operand[k].size)
        elif launch.axes[0].strides[k]:
            pack = min(pack, MAX_LOADED_BYTES // launch.variant.operand[k].size)
    return 1 if launch.variant.picked_axis == 0 else pack


cdef bint can_wrap(const Launch* launch, int pack) noexcept:
    """Return whether packs may run from one row into the next, which needs a dense, aligned output."""
    cdef int64_t size = launch.variant.operand[OUT].size, expected = size
    cdef int axis
    for axis in range(launch.variant.rank):
        if launch.axes[axis].strides[OUT] != expected:
            return False
        expected *= launch.axes[axis].extent
    return <int64_t>launch.axes[0].extent >= pack and is_aligned_for(launch.header.data[OUT], size * pack)


cdef void choose_rows(Launch* launch, int64_t elements) noexcept:
    """Set up the rows loop, with the largest pack that can be stored at once."""
    cdef Variant* variant = &launch.variant
    cdef int k
    cdef int pack = best_row_pack(launch)
    cdef int loaded = 0  # the bytes that a thread loads for one pack, from all the inputs
    while pack > 1:
        if (variant.rank == 1 or launch.axes[0].extent % pack == 0) and access_along(launch, OUT, 0, pack) == PACKED:
            break
        if variant.rank > 1 and variant.outputs == 1 and can_wrap(launch, pack):
            variant.specific.rows.wraps = True
            break
        pack //= 2
    for k in range(variant.operands):
        set_access(launch, k, 0, pack)
        if variant.specific.rows.wraps and variant.operand[k].access in (PACKED, ADJACENT):
            variant.operand[k].access = PACKED if k == OUT else ADJACENT
        if launch.axes[0].strides[k] and not (variant.operand[k].is_output or variant.operand[k].is_position):
            loaded += variant.operand[k].size * pack
    variant.shape = ROWS
    variant.pack = pack
    variant.specific.rows.unroll = 1
    if loaded and not variant.specific.rows.wraps:
        variant.specific.rows.unroll = max(1, min(<int>MAX_UNROLL, WIDEST_ACCESS // loaded))
    launch.header.count = elements
    launch.blocks = divide_up(elements, THREADS * pack * variant.specific.rows.unroll)


cdef void move_axis(Launch* launch, int axis, int place) noexcept:
    """Move an axis to an earlier or a later place. The others keep their order."""
    cdef int step = 1 if place > axis else -1
    while axis != place:
        launch.axes[axis], launch.axes[axis + step] = launch.axes[axis + step], launch.axes[axis]
        if launch.variant.picked_axis == axis:
            launch.variant.picked_axis = axis + step
        elif launch.variant.picked_axis == axis + step:
            launch.variant.picked_axis = axis
        axis += step


cdef bint try_tiles(Launch* launch) noexcept:
    """Set up the tiles loop if an input is transposed against the output. Otherwise change nothing and return False."""
    cdef Variant* variant = &launch.variant
    cdef TilesVariant* tiles = &variant.specific.tiles
    cdef int k
    cdef int leader  # the first input whose fastest axis is not the output's
    cdef int down = 0  # that axis
    cdef int size = variant.operand[OUT].size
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

    cdef int area = TILE_AREA if size < 8 else TILE_AREA // 2
    cdef int short_side = TILE_SIDE
    while short_side > MIN_TILE_SIDE and short_side >= 2 * min(width, height):
        short_side //= 2
    tiles.tile_width = short_side if width <= height else area // short_side
    tiles.tile_height = area // tiles.tile_width
    tiles.out_pack = 1
    if size < 4 or variant.operand[leader].size < 4:  # larger elements did best one at a time
        variant.pack, tiles.out_pack = tile_pack(launch, leader, 1), tile_pack(launch, OUT, 0)
    for k in range(SOURCE, variant.operands):
        set_access(launch, k, 1, variant.pack)
    set_access(launch, OUT, 0, tiles.out_pack)
    variant.shape = TILES
    launch.specific.tiles.width, launch.specific.tiles.height = width, height
    launch.axes[0].extent = divide_up(width, tiles.tile_width)
    launch.axes[1].extent = divide_up(height, tiles.tile_height)
    launch.blocks = count_of(launch)
    return True


cdef int tile_pack(const Launch* launch, int k, int axis) noexcept:
    """Return the largest pack of an operand that divides an axis of the tiles, and is one aligned access."""
    cdef int pack = min(<int>MAX_TILE_PACK, WIDEST_ACCESS // launch.variant.operand[k].size)
    while pack > 1 and (launch.axes[axis].extent % pack or access_along(launch, k, axis, pack) != PACKED):
        pack //= 2
    return pack


cdef int channel_axis_of(const Launch* launch) noexcept:
    """Return the axis that the pixels loop would take as the channels, or -1 if there is none.

    That is a short axis that is the fastest of the output or of the source, and that the rows loop would serve badly.
    """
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


cdef bint try_pixels(Launch* launch) noexcept:
    """Set up the pixels loop if the job has a channel axis. Otherwise change nothing and return False."""
    cdef Variant* variant = &launch.variant
    cdef int k
    cdef bint is_interleaved
    cdef int channel = channel_axis_of(launch)
    cdef int pixel = 1 if channel == 0 else 0  # the axis along which a thread's pixels lie
    if channel < 0 or variant.picked_axis == pixel or launch.axes[pixel].extent < MIN_PIXELS:
        return False
    if variant.operands > MAX_PIXEL_OPERANDS:
        return False
    for k in range(variant.operands):
        if variant.operand[k].size * launch.axes[channel].extent > MAX_LOADED_BYTES:
            return False
    variant.shape, variant.specific.pixels.channels = PIXELS, launch.axes[channel].extent
    move_axis(launch, channel, variant.rank - 1)
    channel = variant.rank - 1

    variant.pack = PIXELS_TO_A_THREAD
    for k in (OUT, SOURCE):
        if access_along(launch, k, 0, variant.pack) in (PACKED, REPEATED):
            continue
        if not interleave(launch, k, commit=False):
            variant.pack = 1
    for k in range(variant.operands):
        is_interleaved = False
        if variant.pack > 1:
            is_interleaved = interleave(launch, k, commit=True)
        if not is_interleaved:
            set_access(launch, k, 0, variant.pack)
        if magnitude(launch.axes[channel].strides[k]) > INT32_MAX:
            variant.wide_index = True

    # A thread loops over the channels itself, so they stop being one of the launch's axes.
    launch.specific.pixels.channels, launch.specific.pixels.width = launch.axes[channel], launch.axes[0].extent
    if variant.picked_axis == channel:
        variant.picked_axis = INNER_AXIS
    variant.rank -= 1
    launch.axes[0].extent = divide_up(launch.specific.pixels.width, variant.pack)
    launch.header.count = count_of(launch)
    launch.blocks = divide_up(launch.header.count, THREADS)
    return True


cdef bint interleave(Launch* launch, int k, bint commit) noexcept:
    """Return whether an operand's pixels, along axis 0, can be moved whole. The channels are on the last axis.

    If they can and `commit` is set, make the operand INTERLEAVED.
    """
    cdef OperandVariant* operand = &launch.variant.operand[k]
    cdef int index
    cdef int channel = launch.variant.rank - 1
    cdef int count = launch.variant.specific.pixels.channels
    cdef int64_t pitch = launch.axes[0].strides[k]  # the bytes from one pixel to the next
    cdef int64_t lowest = INT64_MAX, highest = INT64_MIN  # of the channels' offsets
    cdef int64_t offsets[MAX_CHANNELS]
    if operand.in_constants or operand.access == MISALIGNED_BYTES or not operand.size < pitch <= MAX_LOADED_BYTES:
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
        operand.access, operand.pixel_items = INTERLEAVED, pitch // operand.size
        if highest - lowest + operand.size < pitch:
            launch.variant.specific.pixels.has_gaps = True
        for index in range(count):
            operand.places[index] = (offsets[index] - lowest) // operand.size
    return True
