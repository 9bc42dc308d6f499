"""Element-wise operations on inputs that broadcast."""
from libc.stdint cimport int64_t

from .._array.layout cimport Layout
from .._array.reach cimport ranges_overlap
from .._array.strides cimport MAX_RANK
from .._array.tensor cimport Tensor
from .._exchange.devices cimport backend_for_work, leading_operand
from .._exchange.lookup cimport target_named
from .._plan.program cimport Program
from .result cimport result_for

import numpy

cdef enum:
    OVERLAP_EFFORT = 10_000  # the candidates that NumPy tries before it assumes an overlap


cdef int broadcast_shapes(tuple inputs, Axes* result) except -1:
    """Write the shape to which some Tensors broadcast into `result`, which has room for any rank."""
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


cdef Result open_elementwise(tuple inputs, object like, object out):
    """Return a Result with its backend chosen. A number on the host does not decide that, even as the first input."""
    cdef Result result = result_for(like, None, out)
    if (<Tensor>inputs[0]).axes.ndim == 0:
        inputs = (inputs[leading_operand(inputs, None)], *inputs)
    result.backend = backend_for_work(inputs, result.given, result.target)
    return result


cdef int prepare_elementwise(
    Result result, const Axes* axes, DType dtype, tuple broadcast, tuple inputs, bint in_step
) except -1:
    """Prepare a result of the shape to which the Tensors in `broadcast` do. `inputs` are all that the call reads.

    The result takes the labels of the first of the former that has some and is of its rank.
    """
    cdef Tensor tensor
    cdef Layout layout = None
    for tensor in broadcast:
        if layout is None and tensor.axes.ndim == axes.ndim:
            layout = tensor.layout
    result.prepare_for(axes, dtype, layout, inputs, in_step)
    return 0


cdef Result prepared(Program program, tuple inputs, object like, object out, bint in_step):
    """Return the Result of a Program, ready to write."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes axes = Axes(0, &extents[0], NULL)
    broadcast_shapes(inputs, &axes)
    cdef Result result = open_elementwise(inputs, like, out)
    result.backend.check_runs(program)
    prepare_elementwise(result, &axes, program.result, inputs, inputs, in_step)
    return result


cdef int check_apart(list results) except -1:
    """Raise ValueError if the `out` arrays of two Results share an element."""
    cdef Result first, second
    for place, second in enumerate(results):
        for first in results[:place]:
            if first.given is None or second.given is None or not ranges_overlap(first.given, second.given):
                continue
            # NumPy reads no element to answer, so this serves any device.
            described = [target_named("numpy", "target").wrap(given) for given in (first.given, second.given)]
            if numpy.may_share_memory(*described, max_work=OVERLAP_EFFORT):
                raise ValueError("two arrays of out overlap; give each result memory of its own")
    return 0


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
    check_apart([first, second])
    first.write(programs[0], inputs, tables[0])
    second.write(programs[1], inputs, tables[1])
    results = first.finish(), second.finish()
    return results if out is None else out
