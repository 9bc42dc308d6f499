"""Describes a job as a Launch, and finds how a thread can reach each operand. Every loop shape starts from this."""
from libc.stdint cimport INT32_MAX, uintptr_t
from libc.string cimport memcpy, memset

from interop._device cimport SOURCE, Axis, is_output, magnitude

cdef enum:
    MAX_PACK_BYTES = 128
    INDEX_MARGIN = 64 * 1024  # how far past the last element a thread may count


cdef void describe_launch(Launch* launch, const Job* job, const Constants* constants, bint counts_positions) noexcept:
    """Fill in all of a Launch but its loop shape, from a simplified job."""
    cdef Variant* variant = &launch.variant
    cdef const Axis* along
    cdef int axis, k, in_constants = constants.mask if constants else 0
    cdef uint64_t strides
    memset(launch, 0, <char*>&launch.axes[0] - <char*>launch)
    variant.rank, variant.operands, variant.picked_axis = job.ndim, job.operands, NOT_PICKED
    variant.pack, variant.outputs, launch.pick_count = 1, 1 + job.more_outputs, 0
    launch.numbers, launch.constants, launch.header.seed = job.numbers, constants, job.seed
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
    """Return every bit that is set in a step of operand `k` along any axis but those two."""
    cdef uint64_t bits = 0
    cdef int axis, index
    for axis in range(launch.variant.rank):
        if axis != skipped and axis != also_skipped:
            bits |= launch.axes[axis].strides[k]
            if k == SOURCE and axis == launch.variant.picked_axis:
                for index in range(launch.pick_count):
                    bits |= launch.picks[index]
    return bits


cdef Reach reach_along(const Launch* launch, int k, int axis, int pack) noexcept:
    cdef const OperandVariant* operand = &launch.variant.operand[k]
    cdef int64_t stride = launch.axes[axis].strides[k]
    if operand.reach == MISALIGNED_BYTES:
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


cdef void set_reach(Launch* launch, int k, int axis, int pack) noexcept:
    launch.variant.operand[k].reach, launch.variant.operand[k].reach_axis = reach_along(launch, k, axis, pack), axis


cdef int64_t count_of(const Launch* launch) noexcept:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(launch.variant.rank):
        count *= launch.axes[axis].extent
    return count


cdef void finish_axes(Launch* launch, int64_t elements) noexcept:
    """Choose the width of the indices, and find the numbers by which the kernel divides them."""
    cdef KernelAxis* along
    cdef int axis, k
    launch.variant.wide |= elements > INT32_MAX - INDEX_MARGIN
    for k in range(launch.variant.operands):
        for axis in range(launch.variant.rank):
            launch.variant.wide |= magnitude(launch.axes[axis].strides[k]) > INT32_MAX
    for axis in range(0 if launch.variant.wide else launch.variant.rank - 1):
        along = &launch.axes[axis]
        along.shift = 0
        while (1ULL << along.shift) < along.extent:
            along.shift += 1
        along.magic = (((1ULL << along.shift) - along.extent) << 32) // along.extent + 1
