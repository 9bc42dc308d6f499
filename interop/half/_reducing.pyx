"""What every reduction does around its statistic: the axes, the slabs, and the results' shapes, labels and kind."""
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


cpdef tuple axes_of(Tensor tensor, axis):
    if axis is None:
        return tuple(range(tensor.axes.ndim))
    if not isinstance(axis, (tuple, list, range)):
        return (find_axis(axis, tensor.layout, tensor.axes.ndim, "axis"),)
    axes = tuple(sorted([find_axis(each, tensor.layout, tensor.axes.ndim, "axis") for each in axis]))
    if len(set(axes)) != len(axes):
        raise ValueError(f"axis {axis} names an axis twice")
    return axes


cdef Tensor as_tensor(values):
    return <Tensor>values if isinstance(values, Tensor) else read_array(numpy.asarray(values), "the result", None)


cpdef Tensor spread(values, Tensor part, tuple axes):
    """With every axis of `part`, so that they broadcast to it."""
    return as_tensor(values).reshape([1 if axis in axes else extent for axis, extent in enumerate(part.shape)])


cdef object as_number(value):
    if isinstance(value, Tensor):
        return to_numpy(cast_tensor(value, FLOAT64)).item()
    return value.item() if isinstance(value, numpy.generic) else value


cdef Result open_reduced(x, Tensor tensor, tuple axes, bint keepdims, DType dtype):
    cdef int64_t[MAX_RANK] extents
    cdef Axes kept
    cdef str labels = ""
    cdef int axis
    kept.ndim, kept.shape, kept.strides = 0, &extents[0], NULL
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
    """One result for each dtype. From a slab and the axes, `statistic` gives as many Tensors, arrays or numbers."""
    cdef tuple axes = axes_of(tensor, axis)
    cdef Result result
    cdef Tensor found, part
    with DefaultFloatMode():
        if axis is None and not keepdims:
            return [as_number(values) for values in statistic(tensor, axes)]
        results = [open_reduced(x, tensor, axes, keepdims, dtype) for dtype in dtypes]
        for slab in slabs(tensor, axes) if count_elements(&(<Result>results[0]).tensor.axes) else ():
            for result, values in zip(results, statistic(tensor[slab] if slab else tensor, axes)):
                found, part = as_tensor(values), spread(result.tensor, tensor, axes)[slab] if slab else result.tensor
                result.write_cast(found if same_shape(&found.axes, &part.axes) else found.reshape(part.shape), part)
    return [result.finish() for result in results]
