"""Launches the kernels that quantising needs, for ranges and for block formats. The device must be current.

The *reduced* axes are those that a range spans, and there is one range for each index of the *kept* axes. A group of
threads within a block finds each range; see `_kernels/ranges.cu`. Where there are too few ranges to keep the GPU busy,
each is cut into *parts*, and a second launch joins the parts' ranges.

For block formats, see `_kernels/blocks.cu`. Of their operands, only a global scale may be on the host.
"""
from cpython.ref cimport PyObject
from interop._device cimport (BLOCK_OPERANDS, OUT, SOURCE, Axis, Job, add_input, copy_job, copying, count_job_elements,
                              divide_up, flip_backward_axes, new_tensor, simplify_axes, start_axis, start_job)
from libc.stdint cimport int64_t

from ._jit.launch cimport (ADJACENT, BLOCKS, PACKED, RANGES, THREADS, WARP, WIDEST_ACCESS, BlocksVariant, Constants,
                           Launch, RangesArguments, RangesVariant, access_along, alignment_of, count_of,
                           describe_launch, finish_axes, offset_bits, set_access, start_kernel)
from ._transfer.copies cimport place_inputs


cdef enum:
    ENOUGH_THREADS = 1 << 19  # This is twice as many as the largest GPUs run at once.
    MAX_PARTS = 2048  # A range is cut into at most this many parts.
    MIN_ROUNDS = 4  # A part repays the second launch only with this many rounds of loads by each thread.
    MAX_KEPT_PACK = 8  # Each element of a pack along a kept axis needs two registers for its range.
    SECTOR_BYTES = 32  # Memory delivers at least this much at once.


cdef Tensor find_ranges(Workspace space, Program program, Tensor source, tuple axes):
    """Return the (low, high) pairs over `axes` of a Program's results on `source`, which is not empty."""
    cdef Job job
    cdef int axis
    cdef int64_t pair = 2 * program.result.itemsize  # One (low, high) pair has this many bytes.
    cdef int64_t nbytes = pair
    kept = [axis for axis in range(source.axes.ndim) if axis not in axes and source.axes.shape[axis] != 1]
    cdef Tensor result = new_tensor(Tensor, len(kept) + 1, program.result, None)
    start_job(&job, source)
    add_input(&job, source)
    for axis in range(job.ndim):
        job.axes[axis].strides[OUT] = 0
    for place, axis in reversed(list(enumerate(kept))):
        result.axes.shape[place] = job.axes[axis].extent
        result.axes.strides[place] = job.axes[axis].strides[OUT] = nbytes
        nbytes *= job.axes[axis].extent
    result.axes.shape[len(kept)], result.axes.strides[len(kept)] = 2, pair // 2
    cdef Tensor memory = space.scratch(nbytes)
    result.data, result.owner, result.device_index = memory.data, memory.owner, memory.device_index
    job.data[OUT], job.itemsize[OUT], job.tensors[OUT] = result.data, pair, <PyObject*>result
    parts = run_pass(space, program, &job, reads_pairs=False)
    if parts is not None:
        run_pass(space, copying(program.result), &job, reads_pairs=True)
    return result


cdef Tensor run_pass(Workspace space, Program program, Job* job, bint reads_pairs):
    """Launch one kernel. If it finds only the ranges of parts, return those, and make `job` the one that joins them.

    `reads_pairs` says that this is that second pass, whose source holds (low, high) pairs.
    """
    cdef Job arranged
    cdef Launch launch
    cdef Tensor partial = None
    simplify_axes(job, SOURCE)
    flip_backward_axes(job, SOURCE)
    cdef bint runs_along = job.axes[job.ndim - 1].strides[OUT] == 0
    cdef int reduced_rank = arrange_axes(&arranged, job)
    cdef RangesVariant ranges = RangesVariant(
        reduced_rank=reduced_rank, runs_along=runs_along, unroll=0, reads_pairs=reads_pairs
    )
    describe_launch(&launch, &arranged, constants=NULL, counts_positions=False)
    launch.variant.specific.ranges = ranges
    cdef int64_t parts = choose_groups(&launch, 1 if reads_pairs else <int64_t>MAX_PARTS)
    if parts > 1:  # The output changes, so the launch is described again.
        partial = divert_to_parts(space, job, &arranged, reduced_rank, parts)
        describe_launch(&launch, &arranged, constants=NULL, counts_positions=False)
        launch.variant.specific.ranges = ranges
        choose_groups(&launch, parts)
    start_kernel(space.stream, program, &launch, &arranged, 0)
    return partial


cdef int arrange_axes(Job* arranged, const Job* job) noexcept:
    """Copy a job, with its axes in this order: one for the parts, the kept ones, and the reduced ones.

    Each kind gets at least one axis. Return the number of reduced axes.
    """
    copy_job(arranged, job)
    start_axis(&arranged.axes[0], 1)
    arranged.ndim = 1
    append_axes(arranged, job, reduced=False)
    return append_axes(arranged, job, reduced=True)


cdef int append_axes(Job* arranged, const Job* job, bint reduced) noexcept:
    """Append the job's reduced axes or its kept ones, or one of extent 1 if it has none. Return how many that is."""
    cdef int axis
    cdef int start = arranged.ndim
    for axis in range(job.ndim):
        if (job.axes[axis].strides[OUT] == 0) == reduced:
            arranged.axes[arranged.ndim] = job.axes[axis]
            arranged.ndim += 1
    if arranged.ndim == start:
        start_axis(&arranged.axes[start], 1)
        arranged.ndim += 1
    return arranged.ndim - start


cdef Tensor divert_to_parts(Workspace space, Job* job, Job* arranged, int reduced_rank, int64_t parts):
    """Have `arranged` write each part's range to new scratch, and `job` read those. Return the scratch."""
    cdef int64_t pair = job.itemsize[OUT], stride = pair
    cdef int axis
    copy_job(job, arranged)
    job.ndim -= reduced_rank
    job.axes[0].extent = parts
    cdef Tensor partial = space.scratch(count_job_elements(job) * pair)
    for axis in range(job.ndim - 1, -1, -1):
        job.axes[axis].strides[SOURCE] = arranged.axes[axis].strides[OUT] = stride
        stride *= job.axes[axis].extent
    job.data[SOURCE], job.tensors[SOURCE], job.itemsize[SOURCE] = partial.data, <PyObject*>partial, pair
    arranged.data[OUT], arranged.tensors[OUT] = partial.data, <PyObject*>partial
    return partial


cdef inline int log2_up(int64_t count, int64_t most) noexcept:
    """Return the exponent of the least power of two that is at least `min(count, most)`."""
    cdef int bits = 0
    while 1 << bits < min(count, most):
        bits += 1
    return bits


cdef int choose_pack(Launch* launch) noexcept:
    """Choose how many neighbours a thread loads at once, and return the bytes of such a pack.

    From here on, the extent of the source's fastest axis counts packs.
    """
    cdef RangesVariant* ranges = &launch.variant.specific.ranges
    cdef int axis = 0 if ranges.runs_along else ranges.reduced_rank
    cdef int pack = WIDEST_ACCESS // launch.variant.operand[SOURCE].size
    cdef int64_t extent = launch.axes[axis].extent
    # Where a range is one run of elements, the kernel takes those before and after its aligned packs one by one.
    cdef bint is_one_run = ranges.runs_along and ranges.reduced_rank == 1
    if not ranges.runs_along:
        pack = min(pack, <int>MAX_KEPT_PACK)
    while pack > 1:
        access = access_along(launch, SOURCE, axis, pack)
        if access == PACKED and extent % pack == 0:
            break
        if is_one_run and access in (PACKED, ADJACENT) and extent > 2 * pack:
            break
        pack //= 2
    set_access(launch, SOURCE, axis, pack)
    set_access(launch, OUT, ranges.reduced_rank, 1 if ranges.runs_along else pack)
    launch.variant.pack = pack
    launch.specific.ranges.tail = extent % pack
    launch.axes[axis].extent = extent // pack
    return pack * launch.variant.operand[SOURCE].size


cdef int64_t choose_groups(Launch* launch, int64_t most_parts) noexcept:
    """Choose the size of a thread group, and so finish a Launch. Return the number of parts in each range."""
    cdef RangesVariant* ranges = &launch.variant.specific.ranges
    cdef RangesArguments* arguments = &launch.specific.ranges
    cdef int pack_bytes = choose_pack(launch)
    cdef int last = launch.variant.rank - 1  # The parts lie along this axis.
    cdef int axis, bits, fewest_bits  # A group has 2**bits threads.
    cdef int64_t length = 1  # A range has this many packs.
    cdef int64_t groups = 1  # This many are needed if no range is cut into parts.
    for axis in range(last):
        if axis < ranges.reduced_rank:
            length *= launch.axes[axis].extent
        else:
            groups *= launch.axes[axis].extent
    cdef int64_t most_threads
    ranges.unroll = 4 if pack_bytes >= 8 else 8

    # Along the source's rows, a group reads whole sectors. Across them, a warp is left for neighbouring ranges.
    if ranges.runs_along:
        bits = max(log2_up(divide_up(length, ranges.unroll), THREADS), log2_up(length, SECTOR_BYTES // pack_bytes))
        fewest_bits = log2_up(WARP, WARP)
    else:
        most_threads = THREADS >> log2_up(launch.axes[ranges.reduced_rank].extent, WARP)
        bits = log2_up(divide_up(length, ranges.unroll), most_threads)
        fewest_bits = 0
    while bits > fewest_bits and groups >= ENOUGH_THREADS >> (bits - 1):  # A larger group only has more to exchange.
        bits -= 1

    if length <= (ranges.unroll // 2) << bits:  # Half as many loads cover the whole range.
        ranges.unroll //= 2

    cdef int64_t one_round = ranges.unroll << bits  # A group loads this many packs at once.
    cdef int64_t parts = min(most_parts, (ENOUGH_THREADS >> bits) // groups, length // (MIN_ROUNDS * one_round))
    parts = max(1, parts)
    arguments.length, arguments.group_bits = length, bits
    arguments.part_length = divide_up(length, parts * one_round) * one_round
    launch.axes[last].extent, launch.header.count = parts, groups * parts
    launch.variant.shape, launch.blocks = RANGES, divide_up(groups * parts, THREADS >> bits)
    finish_axes(launch, max(length + parts * one_round, groups * parts) * launch.variant.pack)
    return parts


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
