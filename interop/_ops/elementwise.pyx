"""Element-wise operations on inputs that broadcast."""
from libc.stdint cimport int64_t

from .._array.layout cimport Layout
from .._array.strides cimport MAX_RANK, Axes
from .._array.tensor cimport HOST, Tensor
from .._exchange.lookup cimport target_named
from .._plan.program cimport Program
from .result cimport Result, result_for

import numpy

cdef enum:
    OVERLAP_EFFORT = 10_000  # the candidates that NumPy tries before it assumes an overlap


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


cdef Result prepared(Program program, tuple inputs, object like, object out, bint in_step):
    """The result takes the labels of the first input that has some and is of its rank."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes axes = Axes(0, &extents[0], NULL)
    cdef Tensor tensor
    cdef Layout layout = None
    broadcast_shapes(inputs, &axes)
    for tensor in inputs:
        if layout is None and tensor.axes.ndim == axes.ndim:
            layout = tensor.layout
    if (<Tensor>inputs[0]).device_index == HOST and (<Tensor>inputs[0]).axes.ndim == 0:
        inputs = tuple(sorted(inputs, key=is_on_host)) if not all(map(is_on_host, inputs)) else inputs
    cdef Result result = result_for(like, None, out)
    result.choose_backend(inputs)
    result.backend.check_runs(program)
    result.prepare_for(&axes, program.result, layout, inputs, in_step)
    return result


def is_on_host(Tensor tensor not None):
    return tensor.device_index == HOST


def compute(Program program not None, tuple inputs not None, like, out, Tensor table=None):
    """Runs `program` over the Tensors in `inputs`. Returns `out`, or a new array of `like`'s kind."""
    cdef Result result = prepared(program, inputs, like, out, True)
    result.write(program, inputs, table)
    return result.finish()


def compute_pair(tuple programs not None, tuple inputs not None, like, out, tuple tables=(None, None)):
    """`compute`, for two results. Both of `out` are checked before either is written."""
    if out is not None and not (isinstance(out, tuple) and len(out) == 2 and out[0] is not None and out[1] is not None):
        raise TypeError(f"out must be a tuple of two arrays, one for each result, got {type(out).__name__}")
    cdef Result first = prepared(programs[0], inputs, like, out and out[0], False)
    cdef Result second = prepared(programs[1], inputs, like, out and out[1], True)
    if out is not None:
        # NumPy reads no element to answer, so this serves any device.
        described = [target_named("numpy", "target").wrap(given) for given in (first.given, second.given)]
        if numpy.may_share_memory(*described, max_work=OVERLAP_EFFORT):
            raise ValueError("the two arrays of out overlap; give each result memory of its own")
    first.write(programs[0], inputs, tables[0])
    second.write(programs[1], inputs, tables[1])
    results = first.finish(), second.finish()
    return results if out is None else out
