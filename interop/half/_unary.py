"""The element-wise functions of one argument. The cheap ones are computed, and the others are looked up in tables."""

from .._array.kinds import keeps_kind
from .._array.types import Array
from .._ops.elementwise import compute_pair
from .._plan import steps
from ._operands import read_half, run_unary, single_step_program
from ._symbols import refuse_in_formula
from ._tables import exponent_lookup_program, exponent_table, look_up, lookup_program, table


@keeps_kind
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
    return look_up("exp", x, out)


@keeps_kind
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
    return look_up("exp2", x, out)


@keeps_kind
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
    return look_up("expm1", x, out)


@keeps_kind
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
    return look_up("log", x, out)


@keeps_kind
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
    return look_up("log2", x, out)


@keeps_kind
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
    return look_up("log10", x, out)


@keeps_kind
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
    return look_up("log1p", x, out)


@keeps_kind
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
    return run_unary("sqrt", steps.Sqrt, x, out)


@keeps_kind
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
    return look_up("rsqrt", x, out)


@keeps_kind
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
    return look_up("cbrt", x, out)


@keeps_kind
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
    return run_unary("reciprocal", steps.Reciprocal, x, out)


@keeps_kind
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
    return look_up("sin", x, out)


@keeps_kind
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
    return look_up("cos", x, out)


@keeps_kind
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
    return look_up("tan", x, out)


@keeps_kind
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
    return look_up("asin", x, out)


@keeps_kind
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
    return look_up("acos", x, out)


@keeps_kind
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
    return look_up("atan", x, out)


@keeps_kind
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
    return look_up("sinh", x, out)


@keeps_kind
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
    return look_up("cosh", x, out)


@keeps_kind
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
    return look_up("tanh", x, out)


@keeps_kind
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
    return look_up("asinh", x, out)


@keeps_kind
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
    return look_up("acosh", x, out)


@keeps_kind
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
    return look_up("atanh", x, out)


@keeps_kind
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
    return look_up("erf", x, out)


@keeps_kind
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
    return look_up("erfc", x, out)


@keeps_kind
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
    return look_up("lgamma", x, out)


@keeps_kind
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
    return look_up("tgamma", x, out)


@keeps_kind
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
    return look_up("sigmoid", x, out)


@keeps_kind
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
    return look_up("gelu", x, out)


@keeps_kind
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
    return look_up("silu", x, out)


@keeps_kind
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
    return run_unary("abs", steps.Abs, x, out)


@keeps_kind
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
    return run_unary("negative", steps.Negative, x, out)


@keeps_kind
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
    return run_unary("ceil", steps.Ceil, x, out)


@keeps_kind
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
    return run_unary("floor", steps.Floor, x, out)


@keeps_kind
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
    return run_unary("trunc", steps.Trunc, x, out)


@keeps_kind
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
    return run_unary("round", steps.Round, x, out)


@keeps_kind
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
    return run_unary("rint", steps.Rint, x, out)


@keeps_kind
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
    return look_up("logb", x, out)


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
    refuse_in_formula("frexp", x)
    tensor = read_half(x, "x", "frexp")
    programs = lookup_program(tensor.dtype), exponent_lookup_program(tensor.dtype)
    tables = table("significand", tensor.dtype), exponent_table(tensor.dtype)
    return compute_pair(programs, (tensor,), x, out, tables)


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
    refuse_in_formula("modf", x)
    tensor = read_half(x, "x", "modf")
    programs = lookup_program(tensor.dtype), single_step_program(steps.Trunc, tensor.dtype)
    return compute_pair(programs, (tensor,), x, out, (table("fraction", tensor.dtype), None))
