"""softmax, in three passes over slabs that stay in the cache."""

from functools import cache

import numpy

from .._array.dtype import DType
from .._array.float_math import DefaultFloatMode
from .._array.kinds import keeps_kind
from .._array.layout import find_axis
from .._array.types import Array, AxisLike
from .._exchange.views import view
from .._ops.operands import cast_tensor, number_tensor
from .._ops.reductions import add_up_with, find_range, slabs
from .._ops.result import Result
from .._plan.program import Program
from .._plan.steps import ScaledExp, cast
from ._operands import FLOAT32, read_for_reducing


@cache
def _exponentials(dtype: DType, result: DType) -> Program:
    """Return the Program of `exp(x - peak) * scale`, worked out in float32."""
    return Program.of((dtype, FLOAT32, FLOAT32), lambda *operands: cast(ScaledExp(*operands), result))


@keeps_kind
def softmax(x: Array, axis: AxisLike = -1, *, out: Array = None) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, within one unit in the last place, with no overflow on the way."""
    tensor = read_for_reducing(x, "x", "softmax")
    along = find_axis(axis, tensor.layout, tensor.ndim, "axis")
    result = Result(x, out)
    target = result.prepare(tensor.shape, tensor.dtype, tensor.layout, (tensor,), in_step=True)
    for slab in slabs(tensor, (along,)) if tensor.size else ():
        part = tensor[slab]
        shape = (*part.shape[:along], 1, *part.shape[along + 1 :])
        peaks = cast_tensor(find_range(part, (along,))[..., 1], FLOAT32).reshape(shape)
        totals = add_up_with(_exponentials(tensor.dtype, FLOAT32), (part, peaks, number_tensor(1.0, FLOAT32)), (along,))
        with DefaultFloatMode():
            scales = cast_tensor(view(numpy.reciprocal(totals).reshape(shape)), FLOAT32)
        result.write(_exponentials(tensor.dtype, tensor.dtype), (part, peaks, scales), part=target[slab])
    return result.finish()
