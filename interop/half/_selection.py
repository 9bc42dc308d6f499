"""`where` and `clip`, which choose one of their operands for each element."""

from .._array.kinds import keeps_kind
from .._array.types import Array
from ._plans import elementwise


@keeps_kind
@elementwise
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


@keeps_kind
@elementwise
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
