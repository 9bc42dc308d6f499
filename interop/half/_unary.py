"""The element-wise functions of one argument. The cheap ones are computed, and the others are looked up in tables."""

# mypy: disable-error-code="empty-body"

from .._array.kinds import keeps_kind
from .._array.types import Array
from ._plans import elementwise


@keeps_kind
@elementwise
def exp(x: Array, *, out: Array = None) -> Array:
    """Compute e to the power of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.exp(np.float16([0, 1])).tolist()
        [1.0, 2.71875]
    """


@keeps_kind
@elementwise
def exp2(x: Array, *, out: Array = None) -> Array:
    """Compute 2 to the power of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.exp2(np.float16([-1, 0, 3])).tolist()
        [0.5, 1.0, 8.0]
    """


@keeps_kind
@elementwise
def expm1(x: Array, *, out: Array = None) -> Array:
    """Compute `exp(x) - 1` for each element, correctly rounded. It stays accurate where `x` is near 0.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.expm1(np.float16([0, 1])).tolist()
        [0.0, 1.71875]
    """


@keeps_kind
@elementwise
def log(x: Array, *, out: Array = None) -> Array:
    """Compute the natural logarithm of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.log(np.float16([1, 0, -1])).tolist()
        [0.0, -inf, nan]
    """


@keeps_kind
@elementwise
def log2(x: Array, *, out: Array = None) -> Array:
    """Compute the base-2 logarithm of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.log2(np.float16([0.5, 1, 8])).tolist()
        [-1.0, 0.0, 3.0]
    """


@keeps_kind
@elementwise
def log10(x: Array, *, out: Array = None) -> Array:
    """Compute the base-10 logarithm of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.log10(np.float16([1, 10, 1000])).tolist()
        [0.0, 1.0, 3.0]
    """


@keeps_kind
@elementwise
def log1p(x: Array, *, out: Array = None) -> Array:
    """Compute `log(1 + x)` for each element, correctly rounded. It stays accurate where `x` is near 0.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.log1p(np.float16([0, -1])).tolist()
        [0.0, -inf]
    """


@keeps_kind
@elementwise
def sqrt(x: Array, *, out: Array = None) -> Array:
    """Compute the square root of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.sqrt(np.float16([0.25, 9, -1])).tolist()
        [0.5, 3.0, nan]
    """


@keeps_kind
@elementwise
def rsqrt(x: Array, *, out: Array = None) -> Array:
    """Compute `1 / sqrt(x)` for each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.rsqrt(np.float16([0.25, 16])).tolist()
        [2.0, 0.25]
    """


@keeps_kind
@elementwise
def cbrt(x: Array, *, out: Array = None) -> Array:
    """Compute the cube root of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.cbrt(np.float16([-8, 27])).tolist()
        [-2.0, 3.0]
    """


@keeps_kind
@elementwise
def reciprocal(x: Array, *, out: Array = None) -> Array:
    """Compute `1 / x` for each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.reciprocal(np.float16([4, -0.5, 0])).tolist()
        [0.25, -2.0, inf]
    """


@keeps_kind
@elementwise
def sin(x: Array, *, out: Array = None) -> Array:
    """Compute the sine of each element, an angle in radians, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.sin(np.float16([0, np.pi / 2])).tolist()
        [0.0, 1.0]
    """


@keeps_kind
@elementwise
def cos(x: Array, *, out: Array = None) -> Array:
    """Compute the cosine of each element, an angle in radians, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.cos(np.float16([0, np.pi])).tolist()
        [1.0, -1.0]
    """


@keeps_kind
@elementwise
def tan(x: Array, *, out: Array = None) -> Array:
    """Compute the tangent of each element, an angle in radians, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.tan(np.float16([0, 1])).tolist()
        [0.0, 1.5576171875]
    """


@keeps_kind
@elementwise
def asin(x: Array, *, out: Array = None) -> Array:
    """Compute the inverse sine of each element, in radians, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.asin(np.float16([0, 1, 2])).tolist()
        [0.0, 1.5703125, nan]
    """


@keeps_kind
@elementwise
def acos(x: Array, *, out: Array = None) -> Array:
    """Compute the inverse cosine of each element, in radians, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.acos(np.float16([1, -1, 2])).tolist()
        [0.0, 3.140625, nan]
    """


@keeps_kind
@elementwise
def atan(x: Array, *, out: Array = None) -> Array:
    """Compute the inverse tangent of each element, in radians, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.atan(np.float16([0, 1])).tolist()
        [0.0, 0.78515625]
    """


@keeps_kind
@elementwise
def sinh(x: Array, *, out: Array = None) -> Array:
    """Compute the hyperbolic sine of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.sinh(np.float16([0, 2])).tolist()
        [0.0, 3.626953125]
    """


@keeps_kind
@elementwise
def cosh(x: Array, *, out: Array = None) -> Array:
    """Compute the hyperbolic cosine of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.cosh(np.float16([0, 1])).tolist()
        [1.0, 1.54296875]
    """


@keeps_kind
@elementwise
def tanh(x: Array, *, out: Array = None) -> Array:
    """Compute the hyperbolic tangent of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.tanh(np.float16([-10, 0, 10])).tolist()
        [-1.0, 0.0, 1.0]
    """


@keeps_kind
@elementwise
def asinh(x: Array, *, out: Array = None) -> Array:
    """Compute the inverse hyperbolic sine of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.asinh(np.float16([0, 1])).tolist()
        [0.0, 0.88134765625]
    """


@keeps_kind
@elementwise
def acosh(x: Array, *, out: Array = None) -> Array:
    """Compute the inverse hyperbolic cosine of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.acosh(np.float16([1, 0])).tolist()
        [0.0, nan]
    """


@keeps_kind
@elementwise
def atanh(x: Array, *, out: Array = None) -> Array:
    """Compute the inverse hyperbolic tangent of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.atanh(np.float16([-1, 0, 1])).tolist()
        [-inf, 0.0, inf]
    """


@keeps_kind
@elementwise
def erf(x: Array, *, out: Array = None) -> Array:
    """Compute the error function of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.erf(np.float16([-4, 0, 4])).tolist()
        [-1.0, 0.0, 1.0]
    """


@keeps_kind
@elementwise
def erfc(x: Array, *, out: Array = None) -> Array:
    """Compute the complementary error function, `1 - erf(x)`, of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.erfc(np.float16([-4, 0, 10])).tolist()
        [2.0, 1.0, 0.0]
    """


@keeps_kind
@elementwise
def lgamma(x: Array, *, out: Array = None) -> Array:
    """Compute the natural logarithm of the gamma function's magnitude at each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.lgamma(np.float16([0, 1, 2])).tolist()
        [inf, 0.0, 0.0]
    """


@keeps_kind
@elementwise
def tgamma(x: Array, *, out: Array = None) -> Array:
    """Compute the gamma function of each element, correctly rounded. For a whole `x` above 0 it is `(x - 1)!`.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.tgamma(np.float16([1, 4, 6])).tolist()
        [1.0, 6.0, 120.0]
    """


@keeps_kind
@elementwise
def sigmoid(x: Array, *, out: Array = None) -> Array:
    """Compute the logistic function, `1 / (1 + exp(-x))`, of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.sigmoid(np.float16([-20, 0, 20])).tolist()
        [0.0, 0.5, 1.0]
    """


@keeps_kind
@elementwise
def gelu(x: Array, *, out: Array = None) -> Array:
    """Compute the GELU activation of each element, correctly rounded.

    This is the exact form, `x * (1 + erf(x / sqrt(2))) / 2`, and not the approximation by tanh.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.gelu(np.float16([-10, 0, 10])).tolist()
        [-0.0, 0.0, 10.0]
    """


@keeps_kind
@elementwise
def silu(x: Array, *, out: Array = None) -> Array:
    """Compute the SiLU activation, `x * sigmoid(x)`, of each element, correctly rounded.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.silu(np.float16([-30, 0, 30])).tolist()
        [-0.0, 0.0, 30.0]
    """


@keeps_kind
@elementwise
def abs(x: Array, *, out: Array = None) -> Array:
    """Compute the absolute value of each element, by clearing its sign bit.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.abs(np.float16([-2, -0.0, 3])).tolist()
        [2.0, 0.0, 3.0]
    """


@keeps_kind
@elementwise
def negative(x: Array, *, out: Array = None) -> Array:
    """Negate each element, by flipping its sign bit.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.negative(np.float16([-2, 0, 3])).tolist()
        [2.0, -0.0, -3.0]
    """


@keeps_kind
@elementwise
def ceil(x: Array, *, out: Array = None) -> Array:
    """Round each element up to a whole number.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.ceil(np.float16([-1.5, 0.25, 2])).tolist()
        [-1.0, 1.0, 2.0]
    """


@keeps_kind
@elementwise
def floor(x: Array, *, out: Array = None) -> Array:
    """Round each element down to a whole number.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.floor(np.float16([-1.5, 0.25, 2])).tolist()
        [-2.0, 0.0, 2.0]
    """


@keeps_kind
@elementwise
def trunc(x: Array, *, out: Array = None) -> Array:
    """Round each element toward zero, which drops its fraction.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.trunc(np.float16([-1.75, 1.75])).tolist()
        [-1.0, 1.0]
    """


@keeps_kind
@elementwise
def round(x: Array, *, out: Array = None) -> Array:
    """Round each element to the nearest whole number, with ties away from zero as in C.

    NumPy's and Python's `round` send ties to the even number. For that, use `rint`.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.round(np.float16([-2.5, 1.25, 2.5])).tolist()
        [-3.0, 1.0, 3.0]
    """


@keeps_kind
@elementwise
def rint(x: Array, *, out: Array = None) -> Array:
    """Round each element to the nearest whole number, with ties to the even one.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.rint(np.float16([0.5, 1.5, 2.5])).tolist()
        [0.0, 2.0, 2.0]
    """


@keeps_kind
@elementwise
def logb(x: Array, *, out: Array = None) -> Array:
    """Extract the binary exponent of each element, `floor(log2(abs(x)))`, as a float.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework, shape and dtype as `x`, or `out` if it is given.

    Example:
        >>> half.logb(np.float16([0.25, -10, 0])).tolist()
        [-2.0, 3.0, -inf]
    """


@elementwise
def frexp(x: Array, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """Split each element into a significand and an exponent, such that `x == significand * 2**exponent`.

    The significand's magnitude is at least 0.5 and below 1. For a zero, an infinity or a NaN, the exponent is 0.

    Args:
        x: A float16 or bfloat16 array.
        out: A tuple of two arrays to write to, with the shapes and dtypes of the results.

    Returns:
        The significands, in the dtype of `x`, and the exponents, as int32. They are new arrays of the same framework
        and shape as `x`, or `out` if it is given.

    Example:
        >>> significands, exponents = half.frexp(np.float16([8, -0.75]))
        >>> significands.tolist(), exponents.tolist()
        ([0.5, -0.75], [4, 0])
    """


@elementwise
def modf(x: Array, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """Split each element into its fraction and its whole part, both of which keep its sign.

    Args:
        x: A float16 or bfloat16 array.
        out: A tuple of two arrays to write to, with the shapes and dtypes of the results.

    Returns:
        The fractions and the whole parts. They are new arrays of the same framework, shape and dtype as `x`, or `out`
        if it is given.

    Example:
        >>> fractions, wholes = half.modf(np.float16([2.5, -1.25]))
        >>> fractions.tolist(), wholes.tolist()
        ([0.5, -0.25], [2.0, -1.0])
    """
