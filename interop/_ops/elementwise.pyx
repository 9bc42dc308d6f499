"""Element-wise results and the rules for `out`."""
from libc.stdint cimport int64_t

from .._array.allocation cimport allocate_like, note_copy
from .._array.dtype cimport as_dtype
from .._array.strides cimport MAX_RANK, checked_nbytes, may_overlap_itself, same_shape, same_strides, to_tuple
from .._array.tensor cimport check_on_host, nbytes_of, ranges_overlap
from .._cpu.engine cimport add_input, run_job, start_job
from .._cpu.pipeline cimport Pipeline, extend_stages
from .._cpu.tiles cimport Job
from .._exchange.framework cimport WORKING, Framework
from .._exchange.lookup cimport framework_of

from .._exchange.framework import CopyNeeded


cdef Tensor writable_view(object out, Reading how):
    cdef Tensor tensor
    try:
        tensor = framework_of(out).read(out, "out", how)
    except CopyNeeded as need:
        raise ValueError(
            f"out cannot be written in place, because {need.reason}; give a plain array, or leave it out"
        ) from None
    if tensor.swapped:
        raise ValueError("out is in foreign byte order, but results are in native order; give a native array")
    if tensor.readonly:
        raise ValueError("out is read-only; give a writable array, or leave it out to get a new one")
    if may_overlap_itself(&tensor.axes, tensor.dtype.itemsize):
        raise ValueError(
            f"out has shape {tensor.shape} and strides {tensor.strides}, so its elements may overlap one another; "
            "give an array in which each has its own place"
        )
    return tensor


cdef int check_matches(Tensor out, const Axes* axes, DType dtype) except -1:
    if out.dtype is not dtype:
        raise ValueError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
    if not same_shape(&out.axes, axes):
        raise ValueError(f"out has shape {out.shape}, but the result has shape {to_tuple(axes.shape, axes.ndim)}")
    return 0


cdef bint would_clobber(Tensor out, Tensor source) noexcept:
    """Whether writing `out` could change elements of `source` before they are read."""
    return ranges_overlap(out, source) and not (
        out.data == source.data and out.dtype.itemsize == source.dtype.itemsize
        and same_shape(&out.axes, &source.axes) and same_strides(&out.axes, &source.axes)
    )


cpdef int copy_elements(Tensor out, Tensor source) except -1:
    """Broadcasts `source` into `out`, which has its dtype and does not overlap it."""
    cdef Job job
    start_job(&job, out)
    add_input(&job, source)
    return run_job(&job)


cdef int broadcast_shapes(tuple inputs, Axes* result) except -1:
    cdef Tensor tensor
    cdef int axis, to
    result.ndim = 0
    for tensor in inputs:
        result.ndim = max(result.ndim, tensor.axes.ndim)
    for axis in range(result.ndim):
        result.shape[axis] = 1
    for tensor in inputs:
        for axis in range(tensor.axes.ndim):
            to = axis + result.ndim - tensor.axes.ndim
            if result.shape[to] == 1:
                result.shape[to] = tensor.axes.shape[axis]
            elif tensor.axes.shape[axis] not in (1, result.shape[to]):
                raise ValueError(
                    f"shapes {' and '.join([str(each.shape) for each in inputs])} do not broadcast; counting from the "
                    "last axis, extents must be equal or 1, so reshape an operand or add axes with None"
                )
    return 0


def read_out(out):
    """The writable host view of an `out` argument. Call it once: reading uses up a capsule."""
    cdef Tensor target = writable_view(out, WORKING)
    check_on_host(target, "out")
    return target


def check_out(Tensor target not None, shape, dtype):
    """Raises unless what `read_out` gave has this shape and dtype."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes axes = Axes(len(shape), &extents[0], NULL)
    for axis in range(axes.ndim):
        extents[axis] = shape[axis]
    check_matches(target, &axes, as_dtype(dtype))


def compute(Pipeline pipeline not None, tuple inputs not None, dtype, like, out):
    """Runs `pipeline` over the broadcast host Tensors in `inputs`. Returns `out`, or a new array of `like`'s kind."""
    cdef DType result_type = as_dtype(dtype)
    cdef int64_t extents[MAX_RANK]
    cdef Axes axes = Axes(0, &extents[0], NULL)
    cdef Framework framework = framework_of(like if out is None else out)
    cdef Tensor target = None, result, tensor
    cdef bint direct = out is not None
    cdef Job job
    broadcast_shapes(inputs, &axes)
    checked_nbytes(&axes, result_type.itemsize, "the result")
    if out is None:
        framework.check_dtype(result_type)
    else:
        target = writable_view(out, WORKING)
        check_on_host(target, "out")
        check_matches(target, &axes, result_type)
        for tensor in inputs:
            direct &= not would_clobber(target, tensor)

    result = target if direct else allocate_like(&axes, result_type)
    start_job(&job, result)
    job.fresh = not direct
    for tensor in inputs:
        add_input(&job, tensor)
    extend_stages(&job.stages, &pipeline.stages)
    run_job(&job)

    if out is None:
        tensor = inputs[0]
        result.layout = tensor.layout if tensor.axes.ndim == axes.ndim else None
        return framework.wrap(result)
    if not direct:
        copy_elements(target, result)
        note_copy(nbytes_of(result), "out overlaps an input")
    framework.mark_written(out)
    return out
