# The part of folds.pyx that chooses the highest elements of each line, for `top_k`.


cdef struct Search:  # the context of the tasks of top_k
    const AxisKernels* kernels
    Walk walk
    Selection selection  # as it starts, and without its arrays
    char* values
    char* indices
    int64_t index_size
    int64_t tasks
    bint* lacks_memory


cdef inline void find_results(const Search* search, const Spot* spot, int64_t* offsets) noexcept nogil:
    """Write how many items the results of each of a tile's lines lie beyond the start of their arrays."""
    cdef const Walk* walk = &search.walk
    cdef int64_t count = 1, line, step
    cdef int axis
    offsets[0] = (spot.data[OUT] - search.values) // walk.source.itemsize
    for axis in range(walk.ends[OUTER] - 1, -1, -1):
        step = walk.job.axes[axis].strides[OUT] // walk.source.itemsize
        for line in range(count, count * spot.extents[axis]):
            offsets[line] = offsets[line - count] + step
        count *= spot.extents[axis]


cdef void select_from_groups(const void* context, int64_t task, char* scratch) noexcept nogil:
    """Run a task of top_k. A group either has a single piece or a single line, so one Selection at a time is enough."""
    cdef const Search* search = <const Search*>context
    cdef const Walk* walk = &search.walk
    cdef Selection selection = search.selection
    cdef int64_t room = min(<int64_t>(2 * selection.k), walk.extents[REDUCED]) + SELECTION_SLACK
    cdef int64_t* arrays = <int64_t*>malloc(3 * room * sizeof(int64_t))
    cdef int64_t group, piece, line, position
    cdef int64_t offsets[MAX_LINES]
    cdef Spot spot
    cdef Bundle x
    if not arrays:
        search.lacks_memory[0] = True
        return
    selection.positions, selection.spare_positions = arrays, arrays + room
    selection.keys = <int32_t*>(arrays + 2 * room)
    selection.spare_keys = selection.keys + room
    for group in range(share(walk.groups, task, search.tasks), share(walk.groups, task + 1, search.tasks)):
        position = 0
        for piece in range(walk.pieces):
            locate_tile(walk, group, piece, &spot)
            x = read_tile(walk, &spot, walk.source.stages, SOURCE, SOURCE + 1, memory_in(scratch).staged, scratch)
            find_results(search, &spot, offsets)
            if walk.extents[REDUCED] <= MAX_RANKED_LENGTH:
                search.kernels.select_short(&selection, &x, offsets, search.values, search.indices, scratch)
                continue
            for line in range(<int64_t>x.outer):
                search.kernels.select(&selection, x.data + line * x.outer_pitch, x.length, position, scratch)
                if piece == walk.pieces - 1:
                    search.kernels.write_selected(
                        &selection, search.values + offsets[line] * walk.source.itemsize,
                        search.indices + offsets[line] * search.index_size,
                    )
            position += x.length
    free(arrays)


cdef int select_into(Tensor values, Tensor indices, Tensor x, int axis) except -1:
    """Write the highest elements along an axis, and their positions, to two row-major Tensors that are not empty."""
    cdef Search search
    cdef Source source
    cdef Job job
    cdef bint lacks_memory = False
    cdef int other
    describe_source(&source, reading_as(x, x.dtype))
    start_job(&job, x)
    add_input(&job, x)
    job.data[OUT] = values.data
    for other in range(job.ndim):
        job.axes[other].strides[OUT] = 0 if other == axis else values.axes.strides[other]
    plan_walk(&search.walk, &job, <uint64_t>1 << axis, &source, SELECTING, False)
    search.kernels = <const AxisKernels*>active_isa.along_axes
    search.selection.type, search.selection.index_type = source.type, item_type(indices.dtype)
    search.selection.k, search.selection.count, search.selection.floor = values.axes.shape[axis], 0, INT32_MIN
    search.selection.value_step, search.selection.index_step = values.axes.strides[axis], indices.axes.strides[axis]
    search.values, search.indices, search.index_size = values.data, indices.data, indices.dtype.itemsize
    search.tasks, search.lacks_memory = count_tasks(search.walk.groups, 4 * count_elements(&x.axes)), &lacks_memory
    run_in_pool(select_from_groups, &search, search.tasks, count_elements(&x.axes))
    if lacks_memory:
        raise MemoryError(f"cannot allocate the working memory to choose {search.selection.k} elements")
    return 0
