"""A Job: operands with a stride on each axis of one shape. Its axes are sorted and merged here, for every device."""
from libc.string cimport memcpy, memmove

from .._array.dtype cimport DType


cdef inline void start_without_operands(Job* job, int ndim, bint may_stream) noexcept nogil:
    job.ndim, job.operands, job.more_outputs, job.swapped = ndim, 0, 0, 0
    job.members = job.table = NULL
    job.picks, job.numbers = NULL, NULL
    job.seed = job.position = 0
    job.reduces, job.may_stream = False, may_stream


cdef void start_job(Job* job, Tensor out) noexcept:
    """Make a job of the output's shape, with no inputs yet."""
    cdef int axis
    start_without_operands(job, out.axes.ndim, True)
    for axis in range(job.ndim):
        start_axis(&job.axes[axis], out.axes.shape[axis])
        job.axes[axis].strides[OUT] = out.axes.strides[axis]
    job.data[OUT], job.itemsize[OUT], job.tensors[OUT] = out.data, out.dtype.itemsize, <PyObject*>out
    job.operands = 1


cdef void start_scratch_job(Job* job, int ndim) noexcept nogil:
    """Make a job over memory that has no Tensor. The caller adds its operands, and sets its extents and strides."""
    cdef int axis
    start_without_operands(job, ndim, False)
    for axis in range(ndim):
        start_axis(&job.axes[axis], 1)


cdef void add_bare_operand(Job* job, char* data, int64_t itemsize) noexcept nogil:
    """Add the output, or the next input, to a scratch job."""
    job.data[job.operands], job.itemsize[job.operands], job.tensors[job.operands] = data, itemsize, NULL
    job.operands += 1


cdef void add_input(Job* job, Tensor tensor) noexcept:
    """Broadcasts `tensor`, whose shape the caller has checked."""
    cdef int operand = job.operands, added = job.ndim - tensor.axes.ndim, axis
    for axis in range(tensor.axes.ndim):
        if tensor.axes.shape[axis] > 1:
            job.axes[added + axis].strides[operand] = tensor.axes.strides[axis]
    job.data[operand], job.itemsize[operand] = tensor.data, tensor.dtype.itemsize
    job.tensors[operand] = <PyObject*>tensor
    job.swapped |= tensor.swapped << (operand - SOURCE)
    job.operands += 1


cdef void add_output(Job* job, Tensor tensor) noexcept:
    """Add one more output, of the first one's shape, after all the inputs."""
    add_input(job, tensor)
    job.more_outputs += 1


cdef void count_positions(Job* job, const Axes* whole, int64_t first) noexcept:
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
    """Gives complex operands a last axis for their two parts, on which a program for real numbers then runs."""
    cdef Axis* parts = &job.axes[job.ndim]
    cdef int operand
    start_axis(parts, 2)
    job.ndim += 1
    for operand in range(job.operands):
        dtype = <DType>(program.result if operand == OUT else program.inputs[operand - SOURCE])
        if job.itemsize[operand] != dtype.itemsize:
            parts.strides[operand] = job.itemsize[operand] = dtype.itemsize


cdef void copy_job(Job* copy, const Job* job) noexcept nogil:
    memcpy(copy, job, <const char*>&job.axes[job.ndim] - <const char*>job)


cdef int64_t count_work(const Job* job) noexcept nogil:
    cdef int64_t count = 1
    cdef int axis
    for axis in range(job.ndim):
        count *= job.axes[axis].extent
    return count


cdef void simplify_axes(Job* job, int leader) noexcept nogil:
    """Leaves the fewest axes that visit the same elements, with the leading operand's fastest last."""
    sort_axes(job, leader)
    merge_axes(job)


cdef inline void sort_axes(Job* job, int leader) noexcept nogil:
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
        if place != axis:  # most axes are in their places already, and one is slow to copy
            moving = job.axes[axis]
            memmove(&job.axes[place + 1], &job.axes[place], (kept - place) * sizeof(Axis))
            job.axes[place] = moving
        kept += 1
    job.ndim = kept


cdef inline bint can_merge(const Axis* outer, const Axis* inner, int operands) noexcept nogil:
    cdef int operand
    for operand in range(operands):
        if outer.strides[operand] != inner.strides[operand] * inner.extent:
            return False
    return outer.position_step == inner.position_step * inner.extent and not (outer.picked or inner.picked)


cdef inline void merge_axes(Job* job) noexcept nogil:
    """A single element becomes one dense axis."""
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


cdef void face_forwards(Job* job, int leader) noexcept nogil:
    """Reverses each axis on which the leading operand runs backwards."""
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
    """Whether it is row-major over the axes as they stand."""
    cdef int64_t expected = job.itemsize[operand]
    cdef int axis
    for axis in range(job.ndim - 1, -1, -1):
        if job.axes[axis].strides[operand] != expected or (operand == SOURCE and job.axes[axis].picked):
            return False
        expected *= job.axes[axis].extent
    return True


cdef void narrow_axis(Job* job, int axis, int64_t start, int64_t extent) noexcept nogil:
    cdef Axis* along = &job.axes[axis]
    cdef int operand
    along.extent = extent
    job.position += start * along.position_step
    for operand in range(job.operands):
        if operand == SOURCE and along.picked:
            job.picks += start
        else:
            job.data[operand] += start * along.strides[operand]
