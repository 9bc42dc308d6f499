"""The element-wise functions of two and three arguments, whose operands broadcast.

In `add`, `subtract`, `multiply`, `divide`, `fma` and `pow`, a Python number counts as float32. In the other functions
it is first rounded to the dtype of the arrays.
"""

# mypy: disable-error-code="empty-body"

from .._array.kinds import keeps_kind
from .._array.types import Array
from ._plans import elementwise


@keeps_kind
@elementwise
def add(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute `a + b` for each element, correctly rounded.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a float32 array instead, or a
            number, which counts as float32.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.add(np.float16([1, 2]), 0.5).tolist()
        [1.5, 2.5]
    """


@keeps_kind
@elementwise
def subtract(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute `a - b` for each element, correctly rounded.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a float32 array instead, or a
            number, which counts as float32.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.subtract(np.float16([1, 2]), 0.5).tolist()
        [0.5, 1.5]
    """


@keeps_kind
@elementwise
def multiply(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute `a * b` for each element, correctly rounded.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a float32 array instead, or a
            number, which counts as float32.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.multiply(np.float16([1.5, -2]), 4).tolist()
        [6.0, -8.0]
    """


@keeps_kind
@elementwise
def divide(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute `a / b` for each element, correctly rounded.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a float32 array instead, or a
            number, which counts as float32.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.divide(np.float16([3, 1]), np.float16([2, 0])).tolist()
        [1.5, inf]
    """


@keeps_kind
@elementwise
def fdim(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute the positive difference, which is `a - b` where `a > b` and 0 where `a <= b`, correctly rounded.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.fdim(np.float16([5, 1]), 3).tolist()
        [2.0, 0.0]
    """


@keeps_kind
@elementwise
def fmod(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute the exact remainder of `a / b`, with the quotient rounded toward zero.

    The result has the sign of `a`, as in C. That of Python's `%` has the sign of `b`.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.fmod(np.float16([5, -5]), 3).tolist()
        [2.0, -2.0]
    """


@keeps_kind
@elementwise
def remainder(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute the exact remainder of `a / b`, with the quotient rounded to the nearest whole number.

    This is C's `remainder`, whose magnitude is at most half that of `b`. It is not `%` or `numpy.remainder`.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.remainder(np.float16([4, 5]), 3).tolist()
        [1.0, -1.0]
    """


@keeps_kind
@elementwise
def pow(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute `a` to the power `b` for each element, within one unit in the last place.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which counts
            as float32.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.pow(np.float16([2, -3]), 3).tolist()
        [8.0, -27.0]
    """


@keeps_kind
@elementwise
def hypot(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute `sqrt(a * a + b * b)` for each element, within one unit in the last place. The squares cannot overflow.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.hypot(np.float16([3, 300]), np.float16([4, 400])).tolist()
        [5.0, 500.0]
    """


@keeps_kind
@elementwise
def atan2(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Compute the angle, in radians, of each point whose y is `a` and whose x is `b`.

    The angle is from -pi to pi, and is right to within one unit in the last place.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.atan2(np.float16([0, -0.0]), 1).tolist()
        [0.0, -0.0]
    """


@keeps_kind
@elementwise
def fmin(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Take the smaller of `a` and `b` for each element. A tie gives `a`, and where one is NaN the other is taken.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.fmin(np.float16([1, 5, np.nan]), 3).tolist()
        [1.0, 3.0, 3.0]
    """


@keeps_kind
@elementwise
def fmax(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Take the larger of `a` and `b` for each element. A tie gives `a`, and where one is NaN the other is taken.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.fmax(np.float16([1, 5, np.nan]), 3).tolist()
        [3.0, 5.0, 3.0]
    """


@keeps_kind
@elementwise
def copysign(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Combine the magnitude of each element of `a` with the sign bit of `b`.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.copysign(np.float16([1, -2]), np.float16([-5, 5])).tolist()
        [-1.0, 2.0]
    """


@keeps_kind
@elementwise
def nextafter(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Step each element of `a` to the next value of its dtype in the direction of `b`. Where they are equal, give `b`.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.nextafter(np.float16([2048, 2048]), np.float16([np.inf, 0])).tolist()
        [2050.0, 2047.0]
    """


@keeps_kind
@elementwise
def fma(a: Array | float, b: Array | float, c: Array | float, *, out: Array = None) -> Array:
    """Compute `a * b + c` for each element, rounding only once.

    Args:
        a, b, c: Arrays that broadcast together, all float16 or all bfloat16. Up to two may be numbers instead, which
            count as float32.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the 16-bit dtype, in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.fma(np.float16([1, 2]), 3, 0.5).tolist()
        [3.5, 6.5]
    """


@elementwise
def remquo(a: Array | float, b: Array | float, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """Compute the exact remainder of `a / b`, and the low bits of the quotient, as C's `remquo` does.

    The quotient is rounded to the nearest whole number `n`, and the remainder is `a - n * b`.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: A tuple of two arrays to write to, with the shapes and dtypes of the results.

    Returns:
        The remainders, in the 16-bit dtype, and an int32 array with the sign and the three lowest bits of each `n`.
        They are new arrays in the framework of the first array, or `out` if it is given.

    Example:
        >>> remainders, quotients = half.remquo(np.float16([5, -7]), 3)
        >>> remainders.tolist(), quotients.tolist()
        ([-1.0, -1.0], [2, -2])
    """


@keeps_kind
@elementwise
def ldexp(x: Array, exponent: Array | int, *, out: Array = None) -> Array:
    """Compute `x * 2**exponent` for each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        exponent: An integer, or an array of integers that broadcasts with `x`.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.ldexp(np.float16([1, 0.75]), 4).tolist()
        [16.0, 12.0]
    """
