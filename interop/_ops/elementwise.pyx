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
    cdef int axis, result_axis
    result.ndim = 0
    for tensor in inputs:
        result.ndim = max(result.ndim, tensor.axes.ndim)
    for axis in range(result.ndim):
        result.shape[axis] = 1
    for tensor in inputs:
        for axis in range(tensor.axes.ndim):
            result_axis = axis + result.ndim - tensor.axes.ndim  # the last axes line up
            if result.shape[result_axis] == 1:
                result.shape[result_axis] = tensor.axes.shape[axis]
            elif tensor.axes.shape[axis] not in (1, result.shape[result_axis]):
                raise ValueError(
                    f"shapes {' and '.join([str(each.shape) for each in inputs])} do not broadcast; counting from the "
                    "last axis, extents must be equal or 1, so reshape an operand or add axes with None"
                )
    return 0


cdef Result open_elementwise(tuple inputs, object like, object out):
    """Return a Result whose backend has been chosen, but which is not yet prepared.

    The work runs where the first input is, except that a number on the host never decides that.
    """
    cdef Result result = result_for(like, None, out)
    if (<Tensor>inputs[0]).axes.ndim == 0:
        inputs = (inputs[leading_operand(inputs, None)], *inputs)
    result.backend = backend_for_work(inputs, result.given, result.target)
    return result


cdef int prepare_elementwise(
    Result result, const Axes* axes, DType dtype, tuple broadcast, tuple inputs, bint is_elementwise
) except -1:
    """Prepare `result` with the shape `axes`, to which the Tensors in `broadcast` broadcast.

    The result takes the labels of the first of those that is labelled and has its rank. `inputs` are all the Tensors
    that the call reads, which `out` is checked against.
    """
    cdef Tensor tensor
    cdef Layout layout = None
    for tensor in broadcast:
        if layout is None and tensor.axes.ndim == axes.ndim:
            layout = tensor.layout
    result.prepare_for(axes, dtype, layout, inputs, is_elementwise)
    return 0


cdef Result prepare_result(Program program, tuple inputs, object like, object out, bint is_elementwise):
    """Return the Result of running `program` over `inputs`, ready to write."""
    cdef int64_t extents[MAX_RANK]
    cdef Axes axes = Axes(0, &extents[0], NULL)
    broadcast_shapes(inputs, &axes)
    cdef Result result = open_elementwise(inputs, like, out)
    result.backend.check_runs(program)
    prepare_elementwise(result, &axes, program.result, inputs, inputs, is_elementwise)
    return result


cdef int check_disjoint_outs(list results) except -1:
    """Raise ValueError if the `out` arrays of two Results share an element."""
    cdef Result first, second
    for index, second in enumerate(results):
        for first in results[:index]:
            if first.given is None or second.given is None or not ranges_overlap(first.given, second.given):
                continue
            # NumPy answers from the addresses and strides alone, so this works for memory on any device.
            described = [target_named("numpy", "target").wrap(given) for given in (first.given, second.given)]
            if numpy.may_share_memory(*described, max_work=OVERLAP_EFFORT):
                raise ValueError("two arrays of out overlap; give each result memory of its own")
    return 0


def compute(Program program not None, tuple inputs not None, like, out, Tensor table=None):
    """Run `program` over the Tensors in `inputs`, and return `out`, or a new array of the same framework as `like`.

    `table` is the table of the Program's LookUp step, if it has one.
    """
    cdef Result result = prepare_result(program, inputs, like, out, is_elementwise=True)
    result.write(program, inputs, table)
    return result.finish()


def compute_pair(tuple programs not None, tuple inputs not None, like, out, tuple tables=(None, None)):
    """Run two Programs over the same inputs, as `compute` does, and return both results.

    `out` is None or a pair of arrays. Both are checked before either is written.
    """
    if out is not None and not (isinstance(out, tuple) and len(out) == 2 and out[0] is not None and out[1] is not None):
        raise TypeError(f"out must be a tuple of two arrays, one for each result, got {type(out).__name__}")
    first_out, second_out = (None, None) if out is None else out
    # The second Program reads the inputs after the first has written, so the first cannot work in place.
    cdef Result first = prepare_result(programs[0], inputs, like, first_out, is_elementwise=False)
    cdef Result second = prepare_result(programs[1], inputs, like, second_out, is_elementwise=True)
    check_disjoint_outs([first, second])
    first.write(programs[0], inputs, tables[0])
    second.write(programs[1], inputs, tables[1])
    results = first.finish(), second.finish()
    return results if out is None else out
