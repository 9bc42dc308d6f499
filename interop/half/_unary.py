"""The functions of one argument."""

from .._array.kinds import keeps_kind
from .._array.types import Array
from .._ops.elementwise import compute_pair
from .._plan import steps
from ._operands import applying, read_half, unary
from ._tables import exponent_table, look_up, looking_up, looking_up_exponents, table


@keeps_kind
def exp(x: Array, *, out: Array = None) -> Array:
    """e to the power `x`, correctly rounded."""
    return look_up("exp", x, out)


@keeps_kind
def exp2(x: Array, *, out: Array = None) -> Array:
    """2 to the power `x`, correctly rounded."""
    return look_up("exp2", x, out)


@keeps_kind
def expm1(x: Array, *, out: Array = None) -> Array:
    """`exp(x) - 1`, correctly rounded."""
    return look_up("expm1", x, out)


@keeps_kind
def log(x: Array, *, out: Array = None) -> Array:
    """The natural logarithm, correctly rounded."""
    return look_up("log", x, out)


@keeps_kind
def log2(x: Array, *, out: Array = None) -> Array:
    """The base-2 logarithm, correctly rounded."""
    return look_up("log2", x, out)


@keeps_kind
def log10(x: Array, *, out: Array = None) -> Array:
    """The base-10 logarithm, correctly rounded."""
    return look_up("log10", x, out)


@keeps_kind
def log1p(x: Array, *, out: Array = None) -> Array:
    """`log(1 + x)`, correctly rounded."""
    return look_up("log1p", x, out)


@keeps_kind
def sqrt(x: Array, *, out: Array = None) -> Array:
    """The square root, correctly rounded."""
    return unary(steps.Sqrt, x, out)


@keeps_kind
def rsqrt(x: Array, *, out: Array = None) -> Array:
    """`1 / sqrt(x)`, correctly rounded."""
    return look_up("rsqrt", x, out)


@keeps_kind
def cbrt(x: Array, *, out: Array = None) -> Array:
    """The cube root, correctly rounded."""
    return look_up("cbrt", x, out)


@keeps_kind
def reciprocal(x: Array, *, out: Array = None) -> Array:
    """`1 / x`, correctly rounded."""
    return unary(steps.Reciprocal, x, out)


@keeps_kind
def sin(x: Array, *, out: Array = None) -> Array:
    """The sine of an angle in radians, correctly rounded."""
    return look_up("sin", x, out)


@keeps_kind
def cos(x: Array, *, out: Array = None) -> Array:
    """The cosine of an angle in radians, correctly rounded."""
    return look_up("cos", x, out)


@keeps_kind
def tan(x: Array, *, out: Array = None) -> Array:
    """The tangent of an angle in radians, correctly rounded."""
    return look_up("tan", x, out)


@keeps_kind
def asin(x: Array, *, out: Array = None) -> Array:
    """The inverse sine, in radians, correctly rounded."""
    return look_up("asin", x, out)


@keeps_kind
def acos(x: Array, *, out: Array = None) -> Array:
    """The inverse cosine, in radians, correctly rounded."""
    return look_up("acos", x, out)


@keeps_kind
def atan(x: Array, *, out: Array = None) -> Array:
    """The inverse tangent, in radians, correctly rounded."""
    return look_up("atan", x, out)


@keeps_kind
def sinh(x: Array, *, out: Array = None) -> Array:
    """The hyperbolic sine, correctly rounded."""
    return look_up("sinh", x, out)


@keeps_kind
def cosh(x: Array, *, out: Array = None) -> Array:
    """The hyperbolic cosine, correctly rounded."""
    return look_up("cosh", x, out)


@keeps_kind
def tanh(x: Array, *, out: Array = None) -> Array:
    """The hyperbolic tangent, correctly rounded."""
    return look_up("tanh", x, out)


@keeps_kind
def asinh(x: Array, *, out: Array = None) -> Array:
    """The inverse hyperbolic sine, correctly rounded."""
    return look_up("asinh", x, out)


@keeps_kind
def acosh(x: Array, *, out: Array = None) -> Array:
    """The inverse hyperbolic cosine, correctly rounded."""
    return look_up("acosh", x, out)


@keeps_kind
def atanh(x: Array, *, out: Array = None) -> Array:
    """The inverse hyperbolic tangent, correctly rounded."""
    return look_up("atanh", x, out)


@keeps_kind
def erf(x: Array, *, out: Array = None) -> Array:
    """The error function, correctly rounded."""
    return look_up("erf", x, out)


@keeps_kind
def erfc(x: Array, *, out: Array = None) -> Array:
    """`1 - erf(x)`, correctly rounded."""
    return look_up("erfc", x, out)


@keeps_kind
def lgamma(x: Array, *, out: Array = None) -> Array:
    """The logarithm of the magnitude of the gamma function, correctly rounded."""
    return look_up("lgamma", x, out)


@keeps_kind
def tgamma(x: Array, *, out: Array = None) -> Array:
    """The gamma function, correctly rounded."""
    return look_up("tgamma", x, out)


@keeps_kind
def sigmoid(x: Array, *, out: Array = None) -> Array:
    """`1 / (1 + exp(-x))`, correctly rounded."""
    return look_up("sigmoid", x, out)


@keeps_kind
def gelu(x: Array, *, out: Array = None) -> Array:
    """`x` times the normal distribution function of `x` (not the tanh approximation), correctly rounded."""
    return look_up("gelu", x, out)


@keeps_kind
def silu(x: Array, *, out: Array = None) -> Array:
    """`x * sigmoid(x)`, correctly rounded."""
    return look_up("silu", x, out)


@keeps_kind
def abs(x: Array, *, out: Array = None) -> Array:
    """`x` with its sign bit cleared."""
    return unary(steps.Abs, x, out)


@keeps_kind
def negative(x: Array, *, out: Array = None) -> Array:
    """`x` with its sign bit flipped."""
    return unary(steps.Negative, x, out)


@keeps_kind
def ceil(x: Array, *, out: Array = None) -> Array:
    """The nearest whole number that is not below `x`."""
    return unary(steps.Ceil, x, out)


@keeps_kind
def floor(x: Array, *, out: Array = None) -> Array:
    """The nearest whole number that is not above `x`."""
    return unary(steps.Floor, x, out)


@keeps_kind
def trunc(x: Array, *, out: Array = None) -> Array:
    """`x` without its fraction."""
    return unary(steps.Trunc, x, out)


@keeps_kind
def round(x: Array, *, out: Array = None) -> Array:
    """The nearest whole number, with ties away from zero as in C; `rint` sends them to even."""
    return unary(steps.Round, x, out)


@keeps_kind
def rint(x: Array, *, out: Array = None) -> Array:
    """The nearest whole number, with ties to even."""
    return unary(steps.Rint, x, out)


@keeps_kind
def logb(x: Array, *, out: Array = None) -> Array:
    """The exponent of `x` as a float: `floor(log2(abs(x)))`."""
    return look_up("logb", x, out)


def frexp(x: Array, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """A significand of magnitude in [0.5, 1) and an int32 exponent, such that `x == significand * 2**exponent`."""
    tensor = read_half(x, "x")
    programs = looking_up(tensor.dtype), looking_up_exponents(tensor.dtype)
    return compute_pair(programs, (tensor,), x, out, (table("significand", tensor.dtype), exponent_table(tensor.dtype)))


def modf(x: Array, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """The fraction and the whole part of `x`, both with its sign."""
    tensor = read_half(x, "x")
    programs = looking_up(tensor.dtype), applying(steps.Trunc, tensor.dtype)
    return compute_pair(programs, (tensor,), x, out, (table("fraction", tensor.dtype), None))
