"""The tests and comparisons, whose results are bool. With a NaN, every comparison but `not_equal` is false."""

from .._array.kinds import keeps_kind
from .._array.types import Array
from ._plans import elementwise


@keeps_kind
@elementwise
def isnan(x: Array, *, out: Array = None) -> Array:
    """Test whether each element is a NaN.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.isnan(np.float16([1, np.inf, np.nan])).tolist()
        [False, False, True]
    """


@keeps_kind
@elementwise
def isinf(x: Array, *, out: Array = None) -> Array:
    """Test whether each element is an infinity of either sign.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.isinf(np.float16([1, -np.inf, np.nan])).tolist()
        [False, True, False]
    """


@keeps_kind
@elementwise
def isfinite(x: Array, *, out: Array = None) -> Array:
    """Test whether each element is finite, which is neither an infinity nor a NaN.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.isfinite(np.float16([1, np.inf, np.nan])).tolist()
        [True, False, False]
    """


@keeps_kind
@elementwise
def isnormal(x: Array, *, out: Array = None) -> Array:
    """Test whether each element is a normal number: finite, and neither zero nor subnormal.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.isnormal(np.float16([1, 0, 1e-6, np.inf])).tolist()
        [True, False, False, False]
    """


@keeps_kind
@elementwise
def signbit(x: Array, *, out: Array = None) -> Array:
    """Test whether each element has its sign bit set, as negative numbers, -0 and some NaNs do.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.signbit(np.float16([-1, -0.0, 0])).tolist()
        [True, True, False]
    """


@keeps_kind
@elementwise
def is_zero(x: Array, eps: float = 1e-5, *, out: Array = None) -> Array:
    """Test whether each element is close to zero, which is whether `abs(x) <= eps`.

    Args:
        x: A float16 or bfloat16 array.
        eps: The tolerance, which is zero or positive. It is rounded to float32, and not to the dtype of `x`.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.is_zero(np.float16([0, -1e-6, 0.01])).tolist()
        [True, True, False]
    """


@keeps_kind
@elementwise
def equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a == b` for each element. It is false where either is NaN, and -0 equals +0.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.equal(np.float16([1, 2, 3]), 2).tolist()
        [False, True, False]
    """


@keeps_kind
@elementwise
def not_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a != b` for each element. It is true where either is NaN, and -0 equals +0.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.not_equal(np.float16([1, 2, 3]), 2).tolist()
        [True, False, True]
    """


@keeps_kind
@elementwise
def less(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a < b` for each element. It is false where either is NaN.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.less(np.float16([1, 2, 3]), 2).tolist()
        [True, False, False]
    """


@keeps_kind
@elementwise
def less_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a <= b` for each element. It is false where either is NaN.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.less_equal(np.float16([1, 2, 3]), 2).tolist()
        [True, True, False]
    """


@keeps_kind
@elementwise
def greater(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a > b` for each element. It is false where either is NaN.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.greater(np.float16([1, 2, 3]), 2).tolist()
        [False, False, True]
    """


@keeps_kind
@elementwise
def greater_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a >= b` for each element. It is false where either is NaN.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.greater_equal(np.float16([1, 2, 3]), 2).tolist()
        [False, True, True]
    """
