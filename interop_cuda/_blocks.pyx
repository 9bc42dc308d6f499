"""Launches the kernels that encode and decode block formats; see `_kernels/blocks.cu`.

The device must be current. Of the operands, only a global scale may be on the host.
"""
from libc.stdint cimport int64_t

from interop._device cimport BLOCK_OPERANDS, OUT, SOURCE, Axis, divide_up, start_axis

from ._jit.launch cimport (ADJACENT, BLOCKS, THREADS, WIDEST_ACCESS, BlocksVariant, Constants, Launch, alignment_of,
                           count_of, describe_launch, finish_axes, offset_bits, set_access, start_kernel)
from ._transfer.copies cimport place_inputs

cdef enum:
    MAX_DECODED = 8  # One thread decodes at most this many elements.


cdef int run_block_codec(Workspace space, Program program, Job* job, const BlockWork* work) except -1:
    """Encode or decode blocks with one kernel. The job gains a last axis, over the elements within a block."""
    cdef Constants constants
    cdef Launch launch
    cdef int operand
    place_inputs(space, job, &constants, uploads=False, non_blocking=False)
    cdef Axis* within = &job.axes[job.ndim]
    job.ndim += 1
    start_axis(within, work.elements)
    for operand in range(BLOCK_OPERANDS):
        within.strides[operand] = work.strides[operand]
    describe_launch(&launch, job, &constants, counts_positions=False)
    choose_blocks_variant(&launch, work)
    return start_kernel(space.stream, program, &launch, job, 0)


cdef void choose_blocks_variant(Launch* launch, const BlockWork* work) noexcept:
    """Finish a Launch whose axis 0 lies within a block."""
    cdef BlocksVariant* blocks = &launch.variant.specific.blocks
    cdef int values = SOURCE if work.encodes else OUT
    cdef int data = OUT if work.encodes else SOURCE
    cdef int pack = work.elements
    if not work.encodes:
        pack = min(pack, <int>MAX_DECODED, WIDEST_ACCESS // launch.variant.operand[OUT].size)
    set_access(launch, values, 0, pack)
    blocks.block_format = work.format
    blocks.encodes = work.encodes
    blocks.rounds_up = work.rounds_up
    blocks.data_alignment = 1
    if launch.axes[0].strides[data] == 1:
        launch.variant.operand[data].access = ADJACENT
        blocks.data_alignment = alignment_of(launch.header.data[data] | offset_bits(launch, data, 0, -1))
    blocks.stores_together = work.encodes and has_data_in_order(launch, work.bytes)
    launch.variant.shape, launch.variant.pack = BLOCKS, pack
    launch.header.count = count_of(launch)
    launch.blocks = divide_up(launch.header.count, THREADS * pack)
    finish_axes(launch, launch.header.count)


cdef bint has_data_in_order(const Launch* launch, int64_t block_bytes) noexcept:
    """Return whether each thread's encoded block follows that of the thread before it, from an aligned start."""
    cdef int axis
    for axis in range(1, launch.variant.rank):
        if launch.axes[axis].extent > 1 and launch.axes[axis].strides[OUT] != block_bytes:
            return False
        block_bytes *= launch.axes[axis].extent
    return alignment_of(launch.header.data[OUT]) == WIDEST_ACCESS
