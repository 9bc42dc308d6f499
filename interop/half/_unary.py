"""The functions of one argument."""

from .._array.types import Array
from .._ops.elementwise import compute
from ._operands import INT32, arithmetic, deliver_pair, on_bits, read_half, unary
from ._tables import exponent_table, table


def exp(x: Array, *, out: Array = None) -> Array:
    """e to the power `x`, correctly rounded."""
    return unary(table, "exp", x, out)


def exp2(x: Array, *, out: Array = None) -> Array:
    """2 to the power `x`, correctly rounded."""
    return unary(table, "exp2", x, out)


def expm1(x: Array, *, out: Array = None) -> Array:
    """`exp(x) - 1`, correctly rounded."""
    return unary(table, "expm1", x, out)


def log(x: Array, *, out: Array = None) -> Array:
    """The natural logarithm, correctly rounded."""
    return unary(table, "log", x, out)


def log2(x: Array, *, out: Array = None) -> Array:
    """The base-2 logarithm, correctly rounded."""
    return unary(table, "log2", x, out)


def log10(x: Array, *, out: Array = None) -> Array:
    """The base-10 logarithm, correctly rounded."""
    return unary(table, "log10", x, out)


def log1p(x: Array, *, out: Array = None) -> Array:
    """`log(1 + x)`, correctly rounded."""
    return unary(table, "log1p", x, out)


def sqrt(x: Array, *, out: Array = None) -> Array:
    """The square root, correctly rounded."""
    return unary(arithmetic, "sqrt", x, out)


def rsqrt(x: Array, *, out: Array = None) -> Array:
    """`1 / sqrt(x)`, correctly rounded."""
    return unary(table, "rsqrt", x, out)


def cbrt(x: Array, *, out: Array = None) -> Array:
    """The cube root, correctly rounded."""
    return unary(table, "cbrt", x, out)


def reciprocal(x: Array, *, out: Array = None) -> Array:
    """`1 / x`, correctly rounded."""
    return unary(arithmetic, "reciprocal", x, out)


def sin(x: Array, *, out: Array = None) -> Array:
    """The sine of an angle in radians, correctly rounded."""
    return unary(table, "sin", x, out)


def cos(x: Array, *, out: Array = None) -> Array:
    """The cosine of an angle in radians, correctly rounded."""
    return unary(table, "cos", x, out)


def tan(x: Array, *, out: Array = None) -> Array:
    """The tangent of an angle in radians, correctly rounded."""
    return unary(table, "tan", x, out)


def asin(x: Array, *, out: Array = None) -> Array:
    """The inverse sine, in radians, correctly rounded."""
    return unary(table, "asin", x, out)


def acos(x: Array, *, out: Array = None) -> Array:
    """The inverse cosine, in radians, correctly rounded."""
    return unary(table, "acos", x, out)


def atan(x: Array, *, out: Array = None) -> Array:
    """The inverse tangent, in radians, correctly rounded."""
    return unary(table, "atan", x, out)


def sinh(x: Array, *, out: Array = None) -> Array:
    """The hyperbolic sine, correctly rounded."""
    return unary(table, "sinh", x, out)


def cosh(x: Array, *, out: Array = None) -> Array:
    """The hyperbolic cosine, correctly rounded."""
    return unary(table, "cosh", x, out)


def tanh(x: Array, *, out: Array = None) -> Array:
    """The hyperbolic tangent, correctly rounded."""
    return unary(table, "tanh", x, out)


def asinh(x: Array, *, out: Array = None) -> Array:
    """The inverse hyperbolic sine, correctly rounded."""
    return unary(table, "asinh", x, out)


def acosh(x: Array, *, out: Array = None) -> Array:
    """The inverse hyperbolic cosine, correctly rounded."""
    return unary(table, "acosh", x, out)


def atanh(x: Array, *, out: Array = None) -> Array:
    """The inverse hyperbolic tangent, correctly rounded."""
    return unary(table, "atanh", x, out)


def erf(x: Array, *, out: Array = None) -> Array:
    """The error function, correctly rounded."""
    return unary(table, "erf", x, out)


def erfc(x: Array, *, out: Array = None) -> Array:
    """`1 - erf(x)`, correctly rounded."""
    return unary(table, "erfc", x, out)


def lgamma(x: Array, *, out: Array = None) -> Array:
    """The logarithm of the magnitude of the gamma function, correctly rounded."""
    return unary(table, "lgamma", x, out)


def tgamma(x: Array, *, out: Array = None) -> Array:
    """The gamma function, correctly rounded."""
    return unary(table, "tgamma", x, out)


def sigmoid(x: Array, *, out: Array = None) -> Array:
    """`1 / (1 + exp(-x))`, correctly rounded."""
    return unary(table, "sigmoid", x, out)


def gelu(x: Array, *, out: Array = None) -> Array:
    """`x` times the normal distribution function of `x` (not the tanh approximation), correctly rounded."""
    return unary(table, "gelu", x, out)


def silu(x: Array, *, out: Array = None) -> Array:
    """`x * sigmoid(x)`, correctly rounded."""
    return unary(table, "silu", x, out)


def abs(x: Array, *, out: Array = None) -> Array:
    """`x` with its sign bit cleared."""
    return unary(on_bits, "abs", x, out)


def negative(x: Array, *, out: Array = None) -> Array:
    """`x` with its sign bit flipped."""
    return unary(on_bits, "negative", x, out)


def ceil(x: Array, *, out: Array = None) -> Array:
    """The nearest whole number that is not below `x`."""
    return unary(arithmetic, "ceil", x, out)


def floor(x: Array, *, out: Array = None) -> Array:
    """The nearest whole number that is not above `x`."""
    return unary(arithmetic, "floor", x, out)


def trunc(x: Array, *, out: Array = None) -> Array:
    """`x` without its fraction."""
    return unary(arithmetic, "trunc", x, out)


def round(x: Array, *, out: Array = None) -> Array:
    """The nearest whole number, with ties away from zero as in C; `rint` sends them to even."""
    return unary(arithmetic, "round", x, out)


def rint(x: Array, *, out: Array = None) -> Array:
    """The nearest whole number, with ties to even."""
    return unary(arithmetic, "rint", x, out)


def logb(x: Array, *, out: Array = None) -> Array:
    """The exponent of `x` as a float: `floor(log2(abs(x)))`."""
    return unary(table, "logb", x, out)


def frexp(x: Array, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """A significand of magnitude in [0.5, 1) and an int32 exponent, such that `x == significand * 2**exponent`."""
    tensor = read_half(x, "x")
    significand = compute(table("significand", tensor.dtype), (tensor,), tensor.dtype, x, None)
    return deliver_pair((significand, compute(exponent_table(tensor.dtype), (tensor,), INT32, x, None)), out)


def modf(x: Array, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """The fraction and the whole part of `x`, both with its sign."""
    tensor = read_half(x, "x")
    fraction = compute(table("fraction", tensor.dtype), (tensor,), tensor.dtype, x, None)
    return deliver_pair((fraction, compute(arithmetic("trunc", tensor.dtype), (tensor,), tensor.dtype, x, None)), out)
