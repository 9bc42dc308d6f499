"""`where` and `clip`, which choose one of their operands for each element."""

from functools import cache

import numpy

from .._array.dtype import DType
from .._array.kinds import keeps_kind
from .._array.types import Array
from .._exchange.reading import read_array
from .._ops.elementwise import compute
from .._plan.program import Program
from .._plan.steps import Clip, Where, cast
from ._operands import BOOL, FLOAT32, applying, leader_of, read_operands
from ._symbols import choose, has_symbols, trace_call


@keeps_kind
def where(condition: Array, a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Return `a` where the bool array `condition` is true, and `b` elsewhere. The chosen element keeps every bit.

    All three broadcast. `a` and `b` share one 16-bit dtype, to which one that is a number is rounded.

        masked = half.where(is_padding, -math.inf, scores)
    """
    if has_symbols((condition, a, b)):
        return trace_call(choose, out, condition, a, b)
    is_flag = isinstance(condition, bool)
    flags = read_array(numpy.bool_(condition) if is_flag else condition, "condition")
    if flags.dtype is not BOOL:
        raise TypeError(f"condition has dtype {flags.dtype}, but must be bool; compare it with something first")
    values, like = read_operands(a=a, b=b)
    if not is_flag:
        name, tensor = ("a", values[0]) if like is a else ("b", values[1])
        like = leader_of({"condition": flags, name: tensor}, {"condition": condition, name: like})
    return compute(applying(Where, BOOL, values[0].dtype, values[0].dtype), (flags, *values), like, out)


@cache
def _clipping(dtype: DType) -> Program:
    return Program.of([dtype] * 3, lambda *operands: cast(Clip(*[cast(each, FLOAT32) for each in operands]), dtype))


@keeps_kind
def clip(x: Array | float, low: Array | float, high: Array | float, *, out: Array = None) -> Array:
    """Return `x`, raised to `low` where it is below that, and then lowered to `high` where it is above that.

    All three broadcast, and share one 16-bit dtype, to which numbers are rounded. A NaN in any of them gives NaN.

        relu6 = half.clip(x, 0, 6)
    """
    if has_symbols((x, low, high)):
        return trace_call(Clip, out, x, low, high)
    if low is None or high is None:
        raise TypeError("low and high must be numbers or arrays, got None; for no bound, give -math.inf or math.inf")
    tensors, like = read_operands(x=x, low=low, high=high)
    return compute(_clipping(tensors[0].dtype), tensors, like, out)
