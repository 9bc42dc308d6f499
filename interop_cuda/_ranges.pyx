"""The lowest and highest element over some axes, in passes that each shorten one axis. The device must be entered.

A pass lays windows over the axis and folds them onto one another. They may overlap, as no element counts twice in a
range, so none is partial.
"""
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from interop._device cimport (OUT, SOURCE, Job, add_input, copy_job, copying, face_forwards, new_tensor, simplify_axes,
                              start_job)

from ._jit.launch cimport start_kernel
from ._jit.shapes cimport Launch, choose_ranges, describe_launch
from ._memory.ordering cimport await_job, note_job
from ._transfer.within cimport replace_with_scratch

cdef enum:
    WINDOWS = 32
    STEP_ALIGNMENT = 16  # elements, so that the windows of a long axis start as aligned as it does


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
    cdef Tensor memory = space.scratch(nbytes), partial = None
    result.data, result.owner, result.device_index = memory.data, memory.owner, memory.device_index
    job.data[OUT], job.itemsize[OUT], job.tensors[OUT] = result.data, pair, <PyObject*>result
    partial = run_pass(space, program, &job, False)
    while partial is not None:
        partial = run_pass(space, copying(program.result), &job, True)
    return result


cdef Tensor run_pass(Workspace space, Program program, Job* job, bint reads_pairs):
    """Has `job` read what the pass writes, and returns that; or None, if the pass has written the result."""
    cdef Job one
    cdef Launch launch
    cdef Tensor partial = None
    cdef int axis, longest = -1
    cdef int64_t windows = 1, step = 0
    simplify_axes(job, SOURCE)
    face_forwards(job, SOURCE)
    for axis in range(job.ndim):
        if job.axes[axis].strides[OUT] == 0 and (longest < 0 or job.axes[axis].extent > job.axes[longest].extent):
            longest = axis
    if longest >= 0:
        windows = min(<int64_t>WINDOWS, job.axes[longest].extent)
        step = job.axes[longest].extent // windows
        if step >= WINDOWS * STEP_ALIGNMENT:
            step -= step % STEP_ALIGNMENT
        job.axes[longest].extent -= step * (windows - 1)
        step *= job.axes[longest].strides[SOURCE]
    copy_job(&one, job)
    if any([job.axes[axis].strides[OUT] == 0 and job.axes[axis].extent > 1 for axis in range(job.ndim)]):
        partial = replace_with_scratch(space, &one, OUT)
        job.data[SOURCE], job.tensors[SOURCE] = partial.data, <PyObject*>partial
        job.itemsize[SOURCE] = job.itemsize[OUT]
        for axis in range(job.ndim):
            job.axes[axis].strides[SOURCE] = one.axes[axis].strides[OUT]
    simplify_axes(&one, SOURCE)
    describe_launch(&launch, &one, 0, False)
    choose_ranges(&launch, windows, step, reads_pairs)
    cdef int64_t since = await_job(space.queue, &one)
    try:
        start_kernel(space.queue, program, &launch, NULL)
    finally:
        note_job(space.queue, &one, since, 0)
    return partial
