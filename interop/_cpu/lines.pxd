# Cuts a Job into bundles of lines for the kernels of `_kernels/axis_kernels.h`, which explains those words.
#
# The job's axes are sorted into three sets: the kept axes that are slower in memory than the reduced ones, the reduced
# axes, and the other kept axes. A *tile* takes a range of each, and gives one bundle. The tiles that have the same
# lines are the *pieces* of one *group*. Nothing here depends on the instruction set or the threads, so no sum does.
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from .._array.axes cimport MAX_RANK, stride_key
from .._kernels.axis_kernels cimport (INTERLEAVED_LENGTH, MAX_BUNDLE_ELEMENTS, MAX_LINES, WIDE_INNER, WIDE_LENGTH,
                                      Bundle, ItemType)
from .._plan.work cimport (MAX_OPERANDS, OUT, SOURCE, Axis, Job, add_bare_operand, divide_up, is_faster, start_axis,
                           start_scratch_job)
from .engine cimport run_on_this_thread
from .tiles cimport Stages


cdef enum:  # the sets of axes
    OUTER = 0
    REDUCED = 1
    INNER = 2

cdef enum Purpose:
    FOLDING  # The reduced axes may be taken in any order.
    FOLDING_IN_ORDER  # A line's elements must come in row-major order.
    REWRITING  # Each element has a result, and whole lines spare a pass.
    SELECTING  # Each line must be dense.
    SURVEYING  # Each bundle must be dense.

cdef enum:  # These count elements.
    IN_PLACE_TILE = 32 * 1024
    COPIED_TILE = 8 * 1024  # This stays in the first-level cache.
    SMALLEST_IN_PLACE_TILE = 512  # Smaller ones are gathered.

cdef struct Source:  # how the elements of the lines come about
    const Stages* stages  # They compute the elements from the job's inputs, or only copy them.
    ItemType type
    int64_t itemsize

cdef struct Walk:
    Job* job
    const Source* source
    int ends[3]  # one past the last axis of each set, which is its fastest. No set is empty.
    bint is_staged  # The engine brings each tile into dense memory. Otherwise a tile has just one axis of each set.
    int64_t tile_counts[MAX_RANK + 1]  # along each axis
    int64_t tile_extents[3]  # the most elements that a tile takes from each set
    int64_t extents[3]  # the elements of each set
    int64_t groups
    int64_t pieces  # of each group

cdef struct Spot:  # one tile
    int64_t extents[MAX_RANK + 1]
    char* data[MAX_OPERANDS]  # each operand's first element
    Bundle bundle


cdef inline bint continues(const Axis* outer, const Axis* inner, int operands) noexcept nogil:
    """Say whether, for every operand, a step along `outer` spans just the whole of `inner`."""
    cdef int operand
    for operand in range(operands):
        if outer.strides[operand] != inner.strides[operand] * inner.extent:
            return False
    return True


cdef inline void sort_into_sets(Walk* walk, uint64_t reduced, Purpose purpose) noexcept nogil:
    """Sort the job's axes into their sets, each from slow to fast, and merge those that can be one."""
    cdef Job* job = walk.job
    cdef Axis given[MAX_RANK]
    cdef int order[MAX_RANK]
    cdef int ndim = job.ndim, axis, which, count, place
    cdef size_t fastest_reduced = 0 if purpose == SELECTING else <size_t>-1
    cdef bint is_inner
    cdef Axis* along
    memcpy(given, job.axes, ndim * sizeof(Axis))
    for axis in range(ndim):
        if reduced >> axis & 1 and given[axis].extent != 1:
            fastest_reduced = min(fastest_reduced, stride_key(given[axis].strides[SOURCE]))
    job.ndim = 0
    for which in range(3):
        count, walk.extents[which] = 0, 1
        for axis in range(ndim):
            along = &given[axis]
            is_inner = stride_key(along.strides[SOURCE]) < fastest_reduced
            if along.extent == 1 or which != (REDUCED if reduced >> axis & 1 else INNER if is_inner else OUTER):
                continue
            walk.extents[which] *= along.extent
            place, count = count, count + 1
            while place and is_faster(&given[order[place - 1]], along, SOURCE):
                if which == REDUCED and purpose == FOLDING_IN_ORDER:
                    break
                order[place], place = order[place - 1], place - 1
            order[place] = axis
        if count == 0 or walk.extents[which] == 0:
            count = 0
            start_axis(&job.axes[job.ndim], 1)
            job.ndim += 1
        for place in range(count):
            along = &given[order[place]]
            if place and continues(&job.axes[job.ndim - 1], along, job.operands):
                job.ndim -= 1
                along.extent *= job.axes[job.ndim].extent
            job.axes[job.ndim] = along[0]
            job.ndim += 1
        walk.ends[which] = job.ndim


cdef inline Axis* fastest_of(const Walk* walk, int which) noexcept nogil:
    return &walk.job.axes[walk.ends[which] - 1]


cdef inline int64_t even_tile(int64_t extent, int64_t most) noexcept nogil:
    """Return an extent of up to `most` for tiles that cut an axis about evenly, in whole vectors if possible."""
    if extent <= most:
        return extent
    cdef int64_t tile = divide_up(extent, divide_up(extent, most))
    return min(most, (tile + 63) // 64 * 64) if tile > 128 else tile


cdef inline int64_t cut_set(Walk* walk, int which, int64_t most) noexcept nogil:
    """Give a tile up to `most` consecutive elements of one set, and return into how many tiles that cuts the set."""
    cdef int64_t tiles = 1
    cdef int axis
    cdef Axis* along
    walk.tile_extents[which] = 1
    for axis in range(walk.ends[which] - 1, (walk.ends[which - 1] if which else 0) - 1, -1):
        along = &walk.job.axes[axis]
        along.tile = even_tile(along.extent, max(most, 1))
        walk.tile_counts[axis] = divide_up(along.extent, along.tile)
        walk.tile_extents[which] *= along.tile
        tiles *= walk.tile_counts[axis]
        most = most // along.tile if walk.is_staged and along.tile == along.extent else 1
    return tiles


cdef inline bint is_narrow(int64_t length, int64_t inner) noexcept nogil:
    """Say whether the kernels must rearrange a bundle before they work on it."""
    return inner < WIDE_INNER and (inner > 1 or length < WIDE_LENGTH)


cdef inline void cut_into_tiles(Walk* walk, Purpose purpose) noexcept nogil:
    """Choose the extents of the tiles."""
    cdef int64_t length = max(walk.extents[REDUCED], 1), inner = walk.extents[INNER]
    cdef bint is_rearranged = is_narrow(length, inner) and (purpose != FOLDING or length < INTERLEAVED_LENGTH)
    cdef int64_t area = COPIED_TILE if walk.is_staged or is_rearranged else IN_PLACE_TILE
    cdef int64_t most_inner = area // min(length, <int64_t>WIDE_LENGTH)
    if purpose == SELECTING or (purpose != REWRITING and area == IN_PLACE_TILE and inner > 1):
        area = MAX_BUNDLE_ELEMENTS  # Across many lines, longer pieces leave much less to merge.
    elif purpose == REWRITING and length <= MAX_BUNDLE_ELEMENTS // min(inner, 2 * WIDE_INNER):
        most_inner = max(IN_PLACE_TILE // length, 2 * WIDE_INNER)
        area = max(length * min(inner, most_inner), COPIED_TILE // 2)
    walk.groups = cut_set(walk, INNER, min(most_inner, <int64_t>MAX_LINES))
    inner = walk.tile_extents[INNER]
    walk.pieces = cut_set(walk, REDUCED, area // inner)
    walk.groups *= cut_set(walk, OUTER, min(area // walk.tile_extents[REDUCED], <int64_t>MAX_LINES) // inner)


cdef inline bint has_dense_runs(const Walk* walk, int operand) noexcept nogil:
    """Say whether the kernels can take an operand's own memory."""
    cdef const Axis* along = fastest_of(walk, INNER if walk.extents[INNER] > 1 else REDUCED)
    return walk.job.itemsize[operand] == walk.source.itemsize and (
        along.strides[operand] == walk.source.itemsize or along.extent == 1
    )


cdef inline bint is_slow_in_place(const Walk* walk) noexcept nogil:
    """Say whether the tiles are so small, or so narrow and full of gaps, that it pays to gather them."""
    cdef int64_t outer = walk.tile_extents[OUTER], length = walk.tile_extents[REDUCED], inner = walk.tile_extents[INNER]
    if outer * length * inner < SMALLEST_IN_PLACE_TILE:
        return walk.groups * walk.pieces > 4
    cdef int64_t row_bytes = inner * walk.source.itemsize
    return is_narrow(length, inner) and (
        (length > 1 and fastest_of(walk, REDUCED).strides[SOURCE] != row_bytes)
        or (length < WIDE_LENGTH and outer > 1 and fastest_of(walk, OUTER).strides[SOURCE] != length * row_bytes)
    )


cdef inline void plan_walk(
    Walk* walk, Job* job, uint64_t reduced, const Source* source, Purpose purpose, bint must_stage
) noexcept nogil:
    """Plan the walk over a job, which it changes. Bit k of `reduced` is set if axis k is. There must be some lines."""
    cdef int operand
    walk.job, walk.source = job, source
    sort_into_sets(walk, reduced, purpose)
    walk.is_staged = must_stage or not source.stages.copies
    for operand in range(OUT if purpose == REWRITING else SOURCE, job.operands):
        walk.is_staged |= not has_dense_runs(walk, operand)
    walk.is_staged |= purpose == SURVEYING and walk.ends[REDUCED] - walk.ends[OUTER] > 1
    cut_into_tiles(walk, purpose)
    if not walk.is_staged and purpose != SELECTING and is_slow_in_place(walk):
        walk.is_staged = True
        cut_into_tiles(walk, purpose)


cdef inline void locate_tile(const Walk* walk, int64_t group, int64_t piece, Spot* spot) noexcept nogil:
    """Find one piece of one group: its extents, its addresses, and the shape of its bundle."""
    cdef const Job* job = walk.job
    cdef const Axis* along
    cdef int64_t[3] extents = [1, 1, 1]
    cdef int64_t start
    cdef int64_t* number
    cdef int axis, operand, which
    for operand in range(job.operands):
        spot.data[operand] = job.data[operand]
    for axis in range(job.ndim - 1, -1, -1):
        along = &job.axes[axis]
        which = (axis >= walk.ends[OUTER]) + (axis >= walk.ends[REDUCED])
        number = &piece if which == REDUCED else &group
        start = 0
        if number[0] and walk.tile_counts[axis] > 1:
            start = number[0] % walk.tile_counts[axis] * along.tile
            number[0] //= walk.tile_counts[axis]
            for operand in range(job.operands):
                spot.data[operand] += start * along.strides[operand]
        spot.extents[axis] = min(along.tile, along.extent - start)
        extents[which] *= spot.extents[axis]
    spot.bundle = Bundle(NULL, NULL, walk.source.type, extents[OUTER], extents[REDUCED], extents[INNER], 0, 0)


cdef inline Bundle bundle_of(const Walk* walk, const Spot* spot, int operand, char* staged) noexcept nogil:
    """Return the bundle of one operand's tile. If the walk is staged, that lies at `staged`."""
    cdef Bundle bundle = spot.bundle
    if walk.is_staged:
        bundle.data, bundle.pitch = staged, bundle.inner * walk.source.itemsize
        bundle.outer_pitch = bundle.length * bundle.pitch
    else:
        bundle.data, bundle.pitch = spot.data[operand], fastest_of(walk, REDUCED).strides[operand]
        bundle.outer_pitch = fastest_of(walk, OUTER).strides[operand]
    return bundle


cdef inline void start_tile_job(
    Job* part, const Walk* walk, const Spot* spot, int dense, int64_t itemsize, bint has_reduced_axes
) noexcept nogil:
    """Make a job of a tile's shape, or of the shape of its results, in which the operand `dense` is row-major."""
    cdef int axis
    start_scratch_job(part, walk.job.ndim)
    for axis in range(part.ndim - 1, -1, -1):
        if has_reduced_axes or not walk.ends[OUTER] <= axis < walk.ends[REDUCED]:
            part.axes[axis].extent, part.axes[axis].strides[dense] = spot.extents[axis], itemsize
            itemsize *= spot.extents[axis]


cdef inline void add_tile_operand(Job* part, const Walk* walk, char* data, int operand) noexcept nogil:
    """Add a tile of one of the walk's operands to a job from `start_tile_job`."""
    cdef int axis
    for axis in range(part.ndim):
        part.axes[axis].strides[part.operands] = walk.job.axes[axis].strides[operand]
    add_bare_operand(part, data, walk.job.itemsize[operand])


cdef inline Bundle read_tile(
    const Walk* walk, const Spot* spot, const Stages* stages, int first, int end, char* staged, char* scratch
) noexcept nogil:
    """Return a tile's bundle. If the walk is staged, `stages` compute it from the operands `first` up to `end`."""
    cdef Job part
    cdef int operand
    if walk.is_staged:
        start_tile_job(&part, walk, spot, OUT, walk.source.itemsize, True)
        add_bare_operand(&part, staged, walk.source.itemsize)
        for operand in range(first, end):
            add_tile_operand(&part, walk, spot.data[operand], operand)
        part.numbers = walk.job.numbers
        run_on_this_thread(stages, &part, scratch)
    return bundle_of(walk, spot, first, staged)


cdef inline void write_tile(
    const Walk* walk, const Spot* spot, const Stages* copy, char* to, char* dense, bint by_element, char* scratch
) noexcept nogil:
    """Copy a tile's dense results, one for each element or for each line, to the output's tile at `to`."""
    cdef const Job* job = walk.job
    cdef int64_t nbytes = job.itemsize[OUT]
    cdef int axis
    cdef Job part
    for axis in range(job.ndim - 1, -1, -1):
        if spot.extents[axis] > 1 and (by_element or not walk.ends[OUTER] <= axis < walk.ends[REDUCED]):
            if job.axes[axis].strides[OUT] != nbytes:
                break
            nbytes *= spot.extents[axis]
    else:
        memcpy(to, dense, nbytes)
        return
    start_tile_job(&part, walk, spot, SOURCE, job.itemsize[OUT], by_element)
    add_tile_operand(&part, walk, to, OUT)
    add_bare_operand(&part, dense, job.itemsize[OUT])
    run_on_this_thread(copy, &part, scratch)
