# Chooses the axes that make the rows and the columns of an element-wise job's tiles.
#
# A side of a tile is usually one axis. Where that is short, the next axes join it, and an operand that is not evenly
# spaced over them gets a table of offsets. For a copy from HWIO to OIHW:
#
#     columns   W, H and some of I, which are dense in the output    the source has a table
#     rows      O, which is dense in the source                      the output has a stride
from libc.stdint cimport int64_t

from .._array.axes cimport stride_key
from .._kernels.declarations cimport CACHE_LINE, MAX_SHUFFLE_VECTORS
from .._plan.work cimport MAX_OPERANDS, OUT, SOURCE, Axis, Job, is_faster


cdef enum:
    SHORT_RUN = 64  # a kernel call costs more than this many elements
    MAX_TABLE = 256  # the most elements along a tile's side of several axes
    MAX_GROUP_OPERANDS = 4  # of a job that has such sides
    MAX_MEMBERS = 9  # Each axis has at least two indices, so this many fill a table.
    SMALL_TILE = 128  # elements; a tile of fewer costs more than gathering them one by one
    FULL_STORE_BYTES = 32  # Shorter rows make a transposition store part of a vector.
    MAX_PIXEL_BYTES = 2048
    LONG_ROW = 1024  # elements; such a row repays a tile of its own

cdef struct Side:  # the rows or the columns of the tiles
    int axis  # the job's axis along which the tiles advance
    int64_t step  # how many elements lie at each index of that axis: 1, unless faster axes have joined it
    int64_t extent  # in elements, as the next two are
    int64_t longest  # that a tile may be
    int64_t tile  # a multiple of `step`
    int64_t position_step
    bint picked  # The source's table is `Job.picks`, which spans the axis. Any other starts anew in each tile.
    int64_t strides[MAX_OPERANDS]  # from one element to the next
    const int64_t* offsets[MAX_OPERANDS]  # NULL, or a table that replaces that stride
    int64_t tables[MAX_GROUP_OPERANDS - 1][MAX_TABLE]  # what those point to

cdef struct Group:  # the axes of one side
    int count
    int members[MAX_MEMBERS]  # the fastest first
    int64_t elements  # the product of their extents


cdef inline void start_group(Group* group, const Job* job, int axis) noexcept nogil:
    group.count, group.members[0], group.elements = 1, axis, job.axes[axis].extent


cdef inline void add_member(Group* group, const Job* job, int axis) noexcept nogil:
    group.members[group.count] = axis
    group.count += 1
    group.elements *= job.axes[axis].extent


cdef inline bint is_member(const Group* group, int axis) noexcept nogil:
    cdef int index
    for index in range(group.count):
        if group.members[index] == axis:
            return True
    return False


cdef inline bint is_evenly_spaced(const Group* group, const Job* job, int operand) noexcept nogil:
    cdef const Axis* inner
    cdef int index
    for index in range(1, group.count):
        inner = &job.axes[group.members[index - 1]]
        if job.axes[group.members[index]].strides[operand] != inner.strides[operand] * inner.extent:
            return False
    return True


cdef inline void fill_table(int64_t* table, int64_t size, const Group* group, Job* job, int operand) noexcept nogil:
    """Write the offsets of an operand's first `size` elements along a side."""
    cdef int64_t filled = 1, end, index, stride
    cdef int member
    table[0] = 0
    for member in range(group.count):
        stride = job.axes[group.members[member]].strides[operand]
        end = min(filled * job.axes[group.members[member]].extent, size)
        if filled == 1:
            for index in range(end):
                table[index] = index * stride
        else:
            for index in range(filled, end):
                table[index] = table[index - filled] + stride
        filled = end


cdef inline void set_side(Job* job, Side* side, const Group* group) noexcept nogil:
    """Describe a side. Its tiles advance along the group's slowest axis, so the job is left no extent on the others."""
    cdef const Axis* fastest = &job.axes[group.members[0]]
    cdef int operand, member, used = 0
    side.axis = group.members[group.count - 1]
    side.extent = side.longest = group.elements
    side.step, side.position_step, side.picked = 1, fastest.position_step, fastest.picked
    for operand in range(job.operands):
        side.strides[operand] = fastest.strides[operand]
        side.offsets[operand] = NULL
    if group.count == 1:
        if side.picked:
            side.offsets[SOURCE] = job.picks
        return
    side.step = group.elements // job.axes[side.axis].extent
    side.longest = min(side.extent, MAX_TABLE // side.step * side.step)
    for operand in range(job.operands):
        if not is_evenly_spaced(group, job, operand):
            fill_table(side.tables[used], side.longest, group, job, operand)
            side.offsets[operand] = side.tables[used]
            used += 1
    for member in range(group.count - 1):
        job.axes[group.members[member]].extent = 1


cdef inline int longest_axis(const Job* job, int excluded) noexcept nogil:
    """Return the longest axis other than `excluded`, or the last of several that tie."""
    cdef int longest = 1 if excluded == 0 else 0, axis
    for axis in range(job.ndim):
        if axis != excluded and job.axes[axis].extent >= job.axes[longest].extent:
            longest = axis
    return longest


cdef inline int transposed_axis(const Job* job, int col, bint may_be_short) noexcept nogil:
    """Return an axis up to `col` on which some input is faster than it is along that one, or -1.

    A few rows fill no cache line. Unless others can join them, they pay only as the channels of close pixels.
    """
    cdef int operand, axis, fastest
    cdef bint is_close
    for operand in range(SOURCE, job.operands):
        fastest = col
        is_close = stride_key(job.axes[col].strides[operand]) < CACHE_LINE
        for axis in range(col):
            if is_faster(&job.axes[axis], &job.axes[fastest], operand):
                if may_be_short or is_close or job.axes[axis].extent > MAX_SHUFFLE_VECTORS:
                    fastest = axis
        if fastest != col and job.axes[col].strides[operand] != 0:
            return fastest
    return -1


cdef inline bint join_pixels(Job* job) noexcept nogil:
    """Make the last axis of a copy part of its items, and say whether that was done.

    It must be dense on both sides. That pays if it leaves a transposition, or if the next axis is short or picked.
    """
    cdef const Axis* last = &job.axes[job.ndim - 1]
    cdef int64_t pixel_bytes = last.extent * job.itemsize[OUT]
    if job.ndim < 3 or last.picked or pixel_bytes > MAX_PIXEL_BYTES or job.data[OUT] == job.data[SOURCE]:
        return False
    if last.strides[OUT] != job.itemsize[OUT] or last.strides[SOURCE] != job.itemsize[OUT]:
        return False
    if last.extent * job.axes[job.ndim - 2].extent >= SMALL_TILE and not job.axes[job.ndim - 2].picked:
        if transposed_axis(job, job.ndim - 2, True) < 0:
            return False
    job.itemsize[OUT] = job.itemsize[SOURCE] = pixel_bytes
    job.ndim -= 1
    return True


cdef inline int next_column_axis(const Job* job, const Group* cols) noexcept nogil:
    """Return the axis along which the output goes on evenly after the columns, or -1."""
    cdef int axis = job.ndim - cols.count - 1
    if axis < 0 or job.axes[axis].strides[OUT] != cols.elements * job.axes[job.ndim - 1].strides[OUT]:
        return -1
    return axis


cdef inline void lengthen_columns(const Job* job, Group* cols, const Group* rows, int64_t enough) noexcept nogil:
    """Add the output's next axes to the columns until they have `enough` elements, or meet the rows."""
    cdef int axis
    while cols.elements < enough:
        axis = next_column_axis(job, cols)
        if axis < 0 or is_member(rows, axis):
            return
        add_member(cols, job, axis)


cdef inline void lengthen_rows(const Job* job, Group* rows, const Group* cols) noexcept nogil:
    """Add the source's next axes to the rows until they fill a cache line, or meet the columns."""
    cdef int axis, fastest
    while rows.elements * job.itemsize[SOURCE] < CACHE_LINE:
        fastest = -1
        for axis in range(job.ndim):
            if not is_member(rows, axis) and (fastest < 0 or is_faster(&job.axes[axis], &job.axes[fastest], SOURCE)):
                fastest = axis
        if is_member(cols, fastest):
            return
        add_member(rows, job, fastest)


cdef inline bint can_group(const Job* job) noexcept nogil:
    """Say whether a side may have several axes. Positions and picks belong to single ones.

    So do further outputs, since no copy kernel writes columns at a table of offsets.
    """
    cdef int axis
    if job.ndim < 3 or job.picks or job.more_outputs > 0 or job.operands > MAX_GROUP_OPERANDS:
        return False
    for axis in range(job.ndim):
        if job.axes[axis].position_step:
            return False
    return True


cdef inline void choose_sides(Job* job, bint copies, Side* row_side, Side* col_side) noexcept nogil:
    """Choose the rows and the columns, which start at the output's fastest axis."""
    cdef int col = job.ndim - 1
    cdef bint groups = can_group(job)
    cdef bint groups_rows = groups and job.operands == 2 and job.axes[col].strides[OUT] == job.itemsize[OUT]
    cdef int row = transposed_axis(job, col, groups_rows)
    cdef int64_t least_cols = FULL_STORE_BYTES // job.itemsize[OUT] if copies else <int64_t>SHORT_RUN
    cdef Group rows, cols
    start_group(&cols, job, col)
    start_group(&rows, job, col - 1 if row < 0 else row)
    if groups and row >= 0:
        lengthen_columns(job, &cols, &rows, least_cols)
        if groups_rows and cols.elements >= least_cols:
            lengthen_rows(job, &rows, &cols)
        lengthen_columns(job, &cols, &rows, MAX_TABLE // 2)
    if groups and rows.elements * cols.elements < (SHORT_RUN if copies else SMALL_TILE):
        # The columns take whole axes, whatever the inputs' strides, until one more would make a tile.
        start_group(&cols, job, col)
        while cols.count < col and next_column_axis(job, &cols) >= 0:
            if cols.elements * job.axes[col - cols.count].extent >= MAX_TABLE:
                break
            add_member(&cols, job, col - cols.count)
        start_group(&rows, job, col - cols.count)
    if cols.count == 1 and rows.elements * cols.elements < SHORT_RUN:
        start_group(&rows, job, longest_axis(job, col))
    set_side(job, row_side, &rows)
    set_side(job, col_side, &cols)
    if row_side.picked and row < 0 and cols.elements >= LONG_ROW:
        # A tile of one row needs no table, so the kernels can read the source where it lies.
        row_side.picked, row_side.offsets[SOURCE], row_side.longest = False, NULL, 1
        row_side.strides[SOURCE] = cols.elements * col_side.strides[SOURCE]


cdef inline const char* end_of_dense_source(const Job* job) noexcept nogil:
    """Return the end of a source whose elements fill one stretch of memory, forwards and in any order; else NULL."""
    cdef int64_t span = job.itemsize[SOURCE]
    cdef int axis
    if job.picks:
        return NULL
    for _ in range(job.ndim):
        for axis in range(job.ndim):
            if job.axes[axis].strides[SOURCE] == span:
                span *= job.axes[axis].extent
                break
        else:
            return NULL
    return job.data[SOURCE] + span
