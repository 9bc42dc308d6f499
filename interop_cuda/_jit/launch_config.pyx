"""Describes a job as a Launch, and finds each operand's access pattern. Every loop shape starts from this.

A *pack* is the run of neighbouring elements that one thread takes at once. `k` is always an operand's number.
"""
from libc.stdint cimport INT32_MAX, uintptr_t
from libc.string cimport memcpy, memset

from interop._device cimport SOURCE, Axis, is_output, magnitude

cdef enum:
    MAX_PACK_BYTES = 128
    INDEX_MARGIN = 64 * 1024  # how far past the last element a thread may count


cdef void describe_launch(Launch* launch, const Job* job, const Constants* constants, bint counts_positions) noexcept:
    """Fill in all of a Launch but its loop shape, from a simplified job. The axes are reversed, to be fastest first.

    `counts_positions` adds a last operand that gives each element's position.
    """
    cdef Variant* variant = &launch.variant
    cdef const Axis* along
    cdef int axis, k
    cdef int in_constants = constants.mask if constants else 0
    cdef uint64_t strides
    memset(launch, 0, <char*>&launch.axes[0] - <char*>launch)
    variant.rank = job.ndim
    variant.operands = job.operands
    variant.outputs = 1 + job.more_outputs
    variant.pack = 1
    variant.picked_axis = NOT_PICKED
    launch.pick_count = 0
    launch.numbers = job.numbers
    launch.constants = constants
    launch.header.seed = job.seed
    for axis in range(job.ndim):
        along = &job.axes[job.ndim - 1 - axis]
        launch.axes[axis].extent = along.extent
        for k in range(job.operands):
            launch.axes[axis].strides[k] = along.strides[k]
        launch.axes[axis].strides[job.operands] = along.position_step
        if along.picked:
            variant.picked_axis = axis
            launch.pick_count = along.extent
            launch.axes[axis].strides[SOURCE] = 0
            memcpy(launch.picks, job.picks, along.extent * sizeof(int64_t))
    for k in range(job.operands):
        launch.header.data[k] = <uintptr_t>job.data[k]
        variant.operand[k].size = job.itemsize[k]
        variant.operand[k].in_constants = in_constants >> k & 1
        strides = offset_bits(launch, k, -1, -1)
        variant.operand[k].is_one_number = strides == 0
        variant.operand[k].is_output = is_output(job, k)
        if (strides | launch.header.data[k]) & (job.itemsize[k] - 1):
            variant.operand[k].access = MISALIGNED_BYTES
    if counts_positions:
        k = job.operands
        variant.operands = job.operands + 1
        variant.operand[k].size = 1
        variant.operand[k].in_constants = True
        variant.operand[k].is_position = True
        launch.header.data[k] = job.position


cdef uint64_t offset_bits(const Launch* launch, int k, int skipped, int also_skipped) noexcept:
    """Return the bitwise OR of an operand's strides, which shows their common alignment.

    Two axes may be left out. Pass -1 to leave out none.
    """
    cdef uint64_t bits = 0
    cdef int axis, index
    for axis in range(launch.variant.rank):
        if axis != skipped and axis != also_skipped:
            bits |= launch.axes[axis].strides[k]
            if k == SOURCE and axis == launch.variant.picked_axis:
                for index in range(launch.pick_count):
                    bits |= launch.picks[index]
    return bits


cdef AccessPattern access_along(const Launch* launch, int k, int axis, int pack) noexcept:
    """Return the best way to access packs of `pack` elements of an operand, along an axis."""
    cdef const OperandVariant* operand = &launch.variant.operand[k]
    cdef int64_t stride = launch.axes[axis].strides[k]
    if operand.access == MISALIGNED_BYTES:
        return MISALIGNED_BYTES
    if pack == 1:
        return STRIDED
    if stride != operand.size:
        return STRIDED if stride else REPEATED
    if operand.in_constants or operand.size * pack > MAX_PACK_BYTES:
        return ADJACENT
    if is_aligned_for(launch.header.data[k] | offset_bits(launch, k, axis, -1), operand.size * pack):
        return PACKED
    return ADJACENT


cdef void set_access(Launch* launch, int k, int axis, int pack) noexcept:
    """Store the result of `access_along` in the variant."""
    launch.variant.operand[k].access = access_along(launch, k, axis, pack)
    launch.variant.operand[k].access_axis = axis


cdef int64_t count_of(const Launch* launch) noexcept:
    """Return the product of the extents, as they now stand."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(launch.variant.rank):
        count *= launch.axes[axis].extent
    return count


cdef void finish_axes(Launch* launch, int64_t elements) noexcept:
    """Choose the width of the indices, and find the numbers by which the kernel divides them."""
    cdef KernelAxis* along
    cdef int axis, k
    if elements > INT32_MAX - INDEX_MARGIN:
        launch.variant.wide_index = True
    for k in range(launch.variant.operands):
        for axis in range(launch.variant.rank):
            if magnitude(launch.axes[axis].strides[k]) > INT32_MAX:
                launch.variant.wide_index = True
    if launch.variant.wide_index:  # such a kernel really divides
        return

    # A 32-bit index is divided by a multiplication and a shift; see KernelAxis. The slowest axis needs no division.
    for axis in range(launch.variant.rank - 1):
        along = &launch.axes[axis]
        along.shift = 0
        while (1ULL << along.shift) < along.extent:
            along.shift += 1
        along.magic = (((1ULL << along.shift) - along.extent) << 32) // along.extent + 1
