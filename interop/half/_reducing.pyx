"""The work that all reductions share: reading `axis`, allocating the results, and going through the input in slabs."""
from libc.stdint cimport int64_t

from .._array.dtype cimport FLOAT64, DType
from .._array.layout cimport Layout, find_axis
from .._array.strides cimport MAX_RANK, Axes, count_elements, same_shape
from .._array.tensor cimport Tensor
from .._exchange.reading cimport read_array
from .._ops.operands cimport cast_tensor
from .._ops.result cimport Result, result_for

import numpy

from .._array.float_math import DefaultFloatMode
from .._exchange.handover import to_numpy
from .._ops.reductions import slabs


cpdef tuple read_axes(Tensor tensor, axis):
    """Return the `axis` argument as a sorted tuple of indices from 0. None stands for every axis."""
    if axis is None:
        return tuple(range(tensor.axes.ndim))
    if not isinstance(axis, (tuple, list, range)):
        return (find_axis(axis, tensor.layout, tensor.axes.ndim, "axis"),)
    axes = tuple(sorted([find_axis(each, tensor.layout, tensor.axes.ndim, "axis") for each in axis]))
    if len(set(axes)) != len(axes):
        raise ValueError(f"axis {axis} names an axis twice")
    return axes


cdef Tensor as_tensor(values):
    """Return a Tensor, a NumPy array or a number as a Tensor."""
    return <Tensor>values if isinstance(values, Tensor) else read_array(numpy.asarray(values), "the result", None)


cpdef Tensor restore_axes(values, Tensor part, tuple axes):
    """Return the results of reducing `part` over `axes` with those axes put back, so that they broadcast to it."""
    return as_tensor(values).reshape([1 if axis in axes else extent for axis, extent in enumerate(part.shape)])


cdef object as_number(value):
    """Return a single result as a Python number."""
    if isinstance(value, Tensor):
        return to_numpy(cast_tensor(value, FLOAT64)).item()
    return value.item() if isinstance(value, numpy.generic) else value


cdef Result open_reduced(x, Tensor tensor, tuple axes, bint keepdims, DType dtype):
    """Return a Result, ready to write, with the shape and the labels that are left after reducing over `axes`."""
    cdef int64_t[MAX_RANK] extents
    cdef Axes kept
    cdef str labels = ""
    cdef int axis
    kept = Axes(ndim=0, shape=&extents[0], strides=NULL)
    for axis in range(tensor.axes.ndim):
        if keepdims or axis not in axes:
            extents[kept.ndim] = 1 if axis in axes else tensor.axes.shape[axis]
            kept.ndim += 1
            if tensor.layout is not None:
                labels += tensor.layout.labels[axis]
    cdef Result result = result_for(x, None, None)
    result.prepare_for(&kept, dtype, Layout(labels) if labels else None, (tensor,), False)
    return result


def reduce(x, Tensor tensor not None, axis, bint keepdims, statistic, *dtypes):
    """Reduce `tensor`, which describes the user's array `x`, and return a list with one result for each of `dtypes`.

    `statistic(slab, axes)` reduces one slab, and returns a Tensor, a NumPy array or a number for each result. The
    results are Python numbers if `axis` is None and `keepdims` is false, and otherwise arrays of the framework of `x`.
    """
    cdef tuple axes = read_axes(tensor, axis)
    cdef Result result
    cdef Tensor found, part
    with DefaultFloatMode():
        if axis is None and not keepdims:
            return [as_number(values) for values in statistic(tensor, axes)]
        results = [open_reduced(x, tensor, axes, keepdims, dtype) for dtype in dtypes]
        if count_elements(&(<Result>results[0]).tensor.axes) > 0:
            for slab in slabs(tensor, axes):  # an empty slab stands for the whole
                for result, values in zip(results, statistic(tensor[slab] if slab else tensor, axes)):
                    found = as_tensor(values)
                    part = restore_axes(result.tensor, tensor, axes)[slab] if slab else result.tensor
                    if not same_shape(&found.axes, &part.axes):
                        found = found.reshape(part.shape)
                    result.write_cast(found, part)
    return [result.finish() for result in results]
