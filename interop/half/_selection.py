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
from ._operands import BOOL, FLOAT32, leading_argument, read_operands, single_step_program
from ._symbols import apply_in_formula, is_in_formula


@keeps_kind
def where(condition: Array, a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Choose `a` where `condition` is true, and `b` elsewhere. The chosen element keeps every bit.

    Args:
        condition: A bool array that broadcasts with `a` and `b`.
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> is_padding = np.array([False, True])
        >>> half.where(is_padding, -np.inf, np.float16([1, 2])).tolist()
        [1.0, -inf]
    """
    if is_in_formula(condition, a, b):
        return apply_in_formula("where", out, condition, a, b)
    is_python_bool = isinstance(condition, bool)
    flags = read_array(numpy.bool_(condition) if is_python_bool else condition, "condition")
    if flags.dtype is not BOOL:
        raise TypeError(f"condition has dtype {flags.dtype}, but must be bool; compare it with something first")
    values, like = read_operands("where", a=a, b=b)
    if not is_python_bool:  # the condition is the first array, so it has a say in the result's framework and device
        name, tensor = ("a", values[0]) if like is a else ("b", values[1])
        like = leading_argument({"condition": flags, name: tensor}, {"condition": condition, name: like})
    return compute(single_step_program(Where, BOOL, values[0].dtype, values[0].dtype), (flags, *values), like, out)


@cache
def _clip_program(dtype: DType) -> Program:
    """Return the Program of `clip`, which compares in float32."""
    return Program.of([dtype] * 3, lambda *operands: cast(Clip(*[cast(each, FLOAT32) for each in operands]), dtype))


@keeps_kind
def clip(x: Array | float, low: Array | float, high: Array | float, *, out: Array = None) -> Array:
    """Limit each element to the range from `low` to `high`.

    An element is first raised to `low` and then lowered to `high`, so `high` wins if the bounds cross. A NaN in any of
    the three gives NaN.

    Args:
        x: A float16 or bfloat16 array.
        low, high: Arrays of the same dtype that broadcast with `x`, or numbers, which are first rounded to that dtype.
            For no bound, give `-math.inf` or `math.inf`.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.clip(np.float16([-2, 0.5, 3]), 0, 1).tolist()
        [0.0, 0.5, 1.0]
    """
    if low is None or high is None:
        raise TypeError("low and high must be numbers or arrays, got None; for no bound, give -math.inf or math.inf")
    if is_in_formula(x, low, high):
        return apply_in_formula("clip", out, x, low, high)
    tensors, like = read_operands("clip", x=x, low=low, high=high)
    return compute(_clip_program(tensors[0].dtype), tensors, like, out)
