"""`softmax`, which makes three passes over each slab of its input: for the maxima, the sums and the results."""

from functools import cache

import numpy

from .._array.axes import find_axis
from .._array.dtype import DType
from .._array.float_math import DefaultFloatMode
from .._array.kinds import keeps_kind
from .._array.types import Array, AxisLike
from .._cpu.folds import add_up
from .._exchange.views import view
from .._ops.operands import Result, cast_tensor, number_tensor
from .._ops.reductions import find_range, slabs
from .._plan.route import FLOAT32
from .._plan.steps import ScaledExp, Sum, cast
from .._plan.work import Program
from ._plans import read_on_host


@cache
def _scaled_exp_program(dtype: DType, result: DType) -> Program:
    """Return the Program of `exp(x - peak) * scale`, worked out in float32."""
    return Program.of((dtype, FLOAT32, FLOAT32), lambda *operands: cast(ScaledExp(*operands), result))


@keeps_kind
def softmax(x: Array, axis: AxisLike = -1, *, out: Array = None) -> Array:
    """Compute `exp(x) / sum(exp(x))` along an axis, within one unit in the last place.

    The largest element along the axis is subtracted first, so large inputs do not overflow.

    Args:
        x: A float16 or bfloat16 array on the CPU.
        axis: The index or the label of the axis along which the results add up to 1.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.softmax(np.float16([[1000, 1000], [0, -np.inf]])).tolist()
        [[0.5, 0.5], [1.0, 0.0]]
    """
    tensor = read_on_host(x, "x", "softmax")
    along = find_axis(axis, tensor.layout, tensor.ndim, "axis")
    result = Result(x, out)
    target = result.prepare(tensor.shape, tensor.dtype, tensor.layout, (tensor,), is_elementwise=True)
    if tensor.size == 0:
        return result.finish()
    for slab in slabs(tensor, (along,)):
        part = tensor[slab]
        reduced_shape = (*part.shape[:along], 1, *part.shape[along + 1 :])
        ranges = find_range(part, (along,))  # Its last axis holds the minimum and the maximum.
        peaks = cast_tensor(ranges[..., 1], FLOAT32).reshape(reduced_shape)
        unit_scale = number_tensor(1.0, FLOAT32)
        totals = add_up(_scaled_exp_program(tensor.dtype, FLOAT32).then(Sum), (part, peaks, unit_scale), (along,), None)
        with DefaultFloatMode():
            scales = cast_tensor(view(numpy.reciprocal(totals).reshape(reduced_shape)), FLOAT32)
        result.write(_scaled_exp_program(tensor.dtype, tensor.dtype), (part, peaks, scales), part=target[slab])
    return result.finish()
