# The part of work.pyx that builds a Job, and sorts, merges and cuts its axes.


cdef inline void start_without_operands(Job* job, int ndim, bint may_stream) noexcept nogil:
    """Initialise every field of a job but its axes and its operands' arrays."""
    job.ndim = ndim
    job.operands = 0
    job.more_outputs = 0
    job.members = NULL
    job.table = NULL
    job.picks = NULL
    job.numbers = NULL
    job.seed = 0
    job.position = 0
    job.swapped = 0
    job.may_stream = may_stream


cdef void start_job(Job* job, Tensor out) noexcept:
    """Make a job of the output's shape, with no inputs yet."""
    cdef int axis
    start_without_operands(job, out.axes.ndim, True)
    for axis in range(job.ndim):
        start_axis(&job.axes[axis], out.axes.shape[axis])
        job.axes[axis].strides[OUT] = out.axes.strides[axis]
    job.data[OUT] = out.data
    job.itemsize[OUT] = out.dtype.itemsize
    job.tensors[OUT] = <PyObject*>out
    job.operands = 1


cdef void start_scratch_job(Job* job, int ndim) noexcept nogil:
    """Make a job over memory that has no Tensor. The caller adds its operands, and sets its extents and strides."""
    cdef int axis
    start_without_operands(job, ndim, False)
    for axis in range(ndim):
        start_axis(&job.axes[axis], 1)


cdef void add_bare_operand(Job* job, char* data, int64_t itemsize) noexcept nogil:
    """Add the output, or the next input, to a scratch job."""
    job.data[job.operands] = data
    job.itemsize[job.operands] = itemsize
    job.tensors[job.operands] = NULL
    job.operands += 1


cdef void add_input(Job* job, Tensor tensor) noexcept:
    """Add `tensor` as the next input. The caller has checked that it broadcasts to the job's shape."""
    cdef int operand = job.operands, added = job.ndim - tensor.axes.ndim, axis
    for axis in range(tensor.axes.ndim):
        if tensor.axes.shape[axis] > 1:
            job.axes[added + axis].strides[operand] = tensor.axes.strides[axis]
    job.data[operand] = tensor.data
    job.itemsize[operand] = tensor.dtype.itemsize
    job.tensors[operand] = <PyObject*>tensor
    job.swapped |= tensor.swapped << (operand - SOURCE)
    job.operands += 1


cdef void add_output(Job* job, Tensor tensor) noexcept:
    """Add one more output, of the first one's shape, after all the inputs."""
    add_input(job, tensor)
    job.more_outputs += 1


cdef void set_positions(Job* job, const Axes* whole, int64_t first) noexcept:
    """Make each element's position its row-major index in an array of shape `whole`, of which the job covers a part.

    The job's axes are the last ones of that shape, and its first element has the index `first`.
    """
    cdef int64_t step = 1
    cdef int back
    job.position = first
    for back in range(1, job.ndim + 1):
        job.axes[job.ndim - back].position_step = step
        step *= whole.shape[whole.ndim - back]


cdef void split_into_parts(Job* job, Program program) noexcept:
    """Add a last axis for the real and imaginary parts, so that a Program for real numbers can run on each.

    An operand is complex if its elements are wider than the Program expects. A real one is broadcast along that axis.
    """
    cdef Axis* parts = &job.axes[job.ndim]
    cdef int operand
    start_axis(parts, 2)
    job.ndim += 1
    for operand in range(job.operands):
        dtype = <DType>(program.result if operand == OUT else program.inputs[operand - SOURCE])
        if job.itemsize[operand] != dtype.itemsize:
            parts.strides[operand] = job.itemsize[operand] = dtype.itemsize


cdef void copy_job(Job* copy, const Job* job) noexcept nogil:
    """Copy a job, but for the axes that it does not use, which are most of its size."""
    memcpy(copy, job, <const char*>&job.axes[job.ndim] - <const char*>job)


cdef int64_t count_job_elements(const Job* job) noexcept nogil:
    """Return the number of elements in the job's shape."""
    cdef int64_t count = 1
    cdef int axis
    for axis in range(job.ndim):
        count *= job.axes[axis].extent
    return count


cdef void simplify_axes(Job* job, int leader) noexcept nogil:
    """Reorder and merge the axes, to leave the fewest that visit the same elements.

    The last axis is then the one on which the operand `leader` has its smallest stride.
    """
    sort_axes(job, leader)
    merge_axes(job)


cdef inline void sort_axes(Job* job, int leader) noexcept nogil:
    """Drop the axes of extent 1, and sort the others from the leader's largest stride to its smallest."""
    cdef int kept = 0, axis, place
    cdef Axis moving
    for axis in range(job.ndim):
        if job.axes[axis].extent == 1:
            if job.axes[axis].picked:
                job.data[SOURCE] += job.picks[0]
                job.picks = NULL
            continue
        place = kept
        while place > 0 and is_faster(&job.axes[place - 1], &job.axes[axis], leader):
            place -= 1
        if place != axis:  # Most axes are in their places already, and one is slow to copy.
            moving = job.axes[axis]
            memmove(&job.axes[place + 1], &job.axes[place], (kept - place) * sizeof(Axis))
            job.axes[place] = moving
        kept += 1
    job.ndim = kept


cdef inline bint can_merge(const Axis* outer, const Axis* inner, int operands) noexcept nogil:
    """Say whether two axes can be one: for every operand, a step along `outer` spans just the whole of `inner`."""
    cdef int operand
    for operand in range(operands):
        if outer.strides[operand] != inner.strides[operand] * inner.extent:
            return False
    return outer.position_step == inner.position_step * inner.extent and not (outer.picked or inner.picked)


cdef inline void merge_axes(Job* job) noexcept nogil:
    """Merge each pair of neighbouring axes that can be one. A job with no axes gets one dense axis of extent 1."""
    cdef int kept = 0, axis, operand
    cdef int64_t extent
    for axis in range(job.ndim):
        extent = job.axes[axis].extent
        if kept and can_merge(&job.axes[kept - 1], &job.axes[axis], job.operands):
            kept -= 1
            extent *= job.axes[kept].extent
        if kept != axis:
            job.axes[kept] = job.axes[axis]
        job.axes[kept].extent = extent
        kept += 1
    job.ndim = max(kept, 1)
    if kept == 0:
        start_axis(&job.axes[0], 1)
        for operand in range(job.operands):
            job.axes[0].strides[operand] = job.itemsize[operand]


cdef void flip_backward_axes(Job* job, int leader) noexcept nogil:
    """Reverse each axis on which the operand `leader` has a negative stride, for all the operands alike."""
    cdef int axis, operand
    cdef Axis* along
    for axis in range(job.ndim):
        along = &job.axes[axis]
        if along.strides[leader] < 0 and not along.picked:
            for operand in range(job.operands):
                job.data[operand] += (along.extent - 1) * along.strides[operand]
                along.strides[operand] = -along.strides[operand]
            job.position += (along.extent - 1) * along.position_step
            along.position_step = -along.position_step


cdef bint is_dense_operand(const Job* job, int operand) noexcept nogil:
    """Say whether an operand is dense and row-major, with the job's axes in their present order."""
    cdef int64_t expected = job.itemsize[operand]
    cdef int axis
    for axis in range(job.ndim - 1, -1, -1):
        if job.axes[axis].strides[operand] != expected or (operand == SOURCE and job.axes[axis].picked):
            return False
        expected *= job.axes[axis].extent
    return True


cdef void narrow_axis(Job* job, int axis, int64_t start, int64_t extent) noexcept nogil:
    """Restrict the job to `extent` indices of one axis, from `start` on."""
    cdef Axis* along = &job.axes[axis]
    cdef int operand
    along.extent = extent
    job.position += start * along.position_step
    for operand in range(job.operands):
        if operand == SOURCE and along.picked:
            job.picks += start
        else:
            job.data[operand] += start * along.strides[operand]
