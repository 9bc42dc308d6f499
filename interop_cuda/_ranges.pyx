"""The lowest and highest element over some axes, in one launch or two. The device must be entered.

A team of threads finds each range; see `_kernels/ranges.cu`. Where there are too few ranges to keep the GPU busy, each
is cut into parts, and a second launch joins the parts' ranges.
"""
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from interop._device cimport (OUT, SOURCE, Job, add_input, copy_job, copying, count_work, divide_up, face_forwards,
                              new_tensor, simplify_axes, start_axis, start_job)

from ._jit.launch cimport start_kernel
from ._jit.launches cimport (ADJACENT, PACKED, RANGES, THREADS, WARP, WIDEST_ACCESS, Launch, RangesArguments,
                             RangesVariant, describe_launch, finish_axes, reach_along, set_reach)

cdef enum:
    ENOUGH_THREADS = 1 << 19  # twice as many as the largest GPUs run at once
    MAX_PARTS = 2048
    MIN_ROUNDS = 4  # of loads by each thread, for a part to repay the second launch
    MAX_KEPT_PACK = 8  # each has two registers for its ends
    SECTOR_BYTES = 32  # the least that memory delivers


cdef Tensor find_ranges(Workspace space, Program program, Tensor source, tuple axes):
    """Do the work of `Backend.find_range`. `source` is not empty."""
    cdef Job job
    cdef int axis
    cdef int64_t pair = 2 * program.result.itemsize, nbytes = pair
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
    parts = run_pass(space, program, &job, False)
    if parts is not None:
        run_pass(space, copying(program.result), &job, True)
    return result


cdef Tensor run_pass(Workspace space, Program program, Job* job, bint reads_pairs):
    """Launch one kernel. If it finds only the ranges of parts, return those, and make `job` the one that joins them."""
    cdef Job one
    cdef Launch launch
    cdef Tensor partial = None
    simplify_axes(job, SOURCE)
    face_forwards(job, SOURCE)
    cdef bint runs_along = job.axes[job.ndim - 1].strides[OUT] == 0
    cdef int reduced_rank = group_axes(&one, job)
    describe_launch(&launch, &one, NULL, False)
    launch.variant.own.ranges = RangesVariant(reduced_rank, runs_along, 0, reads_pairs)
    cdef int64_t parts = choose_teams(&launch, 1 if reads_pairs else <int64_t>MAX_PARTS)
    if parts > 1:
        partial = divert_to_parts(space, job, &one, reduced_rank, parts)
        describe_launch(&launch, &one, NULL, False)
        launch.variant.own.ranges = RangesVariant(reduced_rank, runs_along, 0, reads_pairs)
        choose_teams(&launch, parts)
    start_kernel(space.queue, program, &launch, &one, 0)
    return partial


cdef int group_axes(Job* grouped, const Job* job) noexcept:
    """Copy a job, with an axis for the parts, then the kept axes, and then the reduced ones. Return how many those are.

    Each group has at least one axis.
    """
    cdef int axis, start = 0
    cdef bint reduces
    copy_job(grouped, job)
    start_axis(&grouped.axes[0], 1)
    grouped.ndim = 1
    for reduces in range(2):
        start = grouped.ndim
        for axis in range(job.ndim):
            if (job.axes[axis].strides[OUT] == 0) == reduces:
                grouped.axes[grouped.ndim] = job.axes[axis]
                grouped.ndim += 1
        if grouped.ndim == start:
            start_axis(&grouped.axes[start], 1)
            grouped.ndim += 1
    return grouped.ndim - start


cdef Tensor divert_to_parts(Workspace space, Job* job, Job* grouped, int reduced_rank, int64_t parts):
    """Have `grouped` write each part's range to new scratch, and `job` read those. Return the scratch."""
    cdef int64_t pair = job.itemsize[OUT], stride = pair
    cdef int axis
    copy_job(job, grouped)
    job.ndim -= reduced_rank
    job.axes[0].extent = parts
    cdef Tensor partial = space.scratch(count_work(job) * pair)
    for axis in range(job.ndim - 1, -1, -1):
        job.axes[axis].strides[SOURCE] = grouped.axes[axis].strides[OUT] = stride
        stride *= job.axes[axis].extent
    job.data[SOURCE], job.tensors[SOURCE], job.itemsize[SOURCE] = partial.data, <PyObject*>partial, pair
    grouped.data[OUT], grouped.tensors[OUT] = partial.data, <PyObject*>partial
    return partial


cdef inline int bits_for(int64_t count, int64_t most) noexcept:
    """Return the exponent of the first power of two that reaches `count`, or else `most`."""
    cdef int bits = 0
    while 1 << bits < min(count, most):
        bits += 1
    return bits


cdef int choose_pack(Launch* launch) noexcept:
    """Choose how many neighbours a thread loads at once, and count the source's fastest axis in such packs."""
    cdef RangesVariant* own = &launch.variant.own.ranges
    cdef int axis = 0 if own.runs_along else own.reduced_rank
    cdef int pack = WIDEST_ACCESS // launch.variant.operand[SOURCE].size
    cdef int64_t extent = launch.axes[axis].extent
    cdef bint is_one_run = own.runs_along and own.reduced_rank == 1  # whose loose ends the kernel takes one by one
    if not own.runs_along:
        pack = min(pack, <int>MAX_KEPT_PACK)
    while pack > 1:
        reach = reach_along(launch, SOURCE, axis, pack)
        if reach == PACKED and extent % pack == 0 or is_one_run and reach in (PACKED, ADJACENT) and extent > 2 * pack:
            break
        pack //= 2
    set_reach(launch, SOURCE, axis, pack)
    set_reach(launch, OUT, own.reduced_rank, 1 if own.runs_along else pack)
    launch.variant.pack, launch.own.ranges.tail, launch.axes[axis].extent = pack, extent % pack, extent // pack
    return pack * launch.variant.operand[SOURCE].size


cdef int64_t choose_teams(Launch* launch, int64_t most_parts) noexcept:
    """Finish a Launch of grouped axes, and return the number of parts that it has for each range."""
    cdef RangesVariant* own = &launch.variant.own.ranges
    cdef RangesArguments* arguments = &launch.own.ranges
    cdef int pack_bytes = choose_pack(launch), last = launch.variant.rank - 1, axis, bits, fewest_bits
    cdef int64_t length = 1, teams = 1
    for axis in range(last):
        if axis < own.reduced_rank:
            length *= launch.axes[axis].extent
        else:
            teams *= launch.axes[axis].extent
    own.unroll = 4 if pack_bytes >= 8 else 8

    # Along the source's rows, a team reads whole sectors. Across them, a warp is left for neighbouring ranges.
    if own.runs_along:
        bits = max(bits_for(divide_up(length, own.unroll), THREADS), bits_for(length, SECTOR_BYTES // pack_bytes))
        fewest_bits = bits_for(WARP, WARP)
    else:
        bits = bits_for(divide_up(length, own.unroll), THREADS >> bits_for(launch.axes[own.reduced_rank].extent, WARP))
        fewest_bits = 0
    while bits > fewest_bits and teams >= ENOUGH_THREADS >> (bits - 1):  # a larger team only has more to exchange
        bits -= 1

    if length <= own.unroll // 2 << bits:
        own.unroll //= 2

    cdef int64_t one_round = own.unroll << bits
    cdef int64_t parts = max(1, min(most_parts, (ENOUGH_THREADS >> bits) // teams, length // (MIN_ROUNDS * one_round)))
    arguments.length, arguments.team_bits = length, bits
    arguments.part_length = divide_up(length, parts * one_round) * one_round
    launch.axes[last].extent, launch.header.count = parts, teams * parts
    launch.variant.shape, launch.blocks = RANGES, divide_up(teams * parts, THREADS >> bits)
    finish_axes(launch, max(length + parts * one_round, teams * parts) * launch.variant.pack)
    return parts
