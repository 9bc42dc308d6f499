"""The functions of two and three arguments. Operands broadcast, and a Python number is first rounded to their dtype."""

from functools import cache

from .._array.dtype import DType, describe_dtype
from .._array.types import Array
from .._exchange.reading import read_array
from .._ops.elementwise import compute, compute_pair
from .._ops.operands import number_tensor
from .._plan.program import Program
from ._operands import INT32, applying, binary, leading_operand, read_half, read_operands


def add(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a + b`, correctly rounded."""
    return binary("add", a, b, out)


def subtract(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - b`, correctly rounded."""
    return binary("subtract", a, b, out)


def multiply(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a * b`, correctly rounded."""
    return binary("multiply", a, b, out)


def divide(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a / b`, correctly rounded."""
    return binary("divide", a, b, out)


def fdim(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - b` if that is positive, and otherwise 0, correctly rounded."""
    return binary("fdim", a, b, out)


def fmod(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - n * b`, exactly, where `n` is `a / b` without its fraction. It has the sign of `a`."""
    return binary("fmod", a, b, out)


def remainder(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - n * b`, exactly, where `n` is the whole number nearest `a / b`. This is C's, not `%`: (5, 3) gives -1."""
    return binary("remainder", a, b, out)


def pow(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a` to the power `b`, within one unit in the last place."""
    return binary("pow", a, b, out)


def hypot(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`sqrt(a * a + b * b)` without overflow on the way, within one unit in the last place."""
    return binary("hypot", a, b, out)


def atan2(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The angle, in radians, of the point whose y is `a` and whose x is `b`, within one unit in the last place."""
    return binary("atan2", a, b, out)


def fmin(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The smaller operand: `a` on a tie, and the other one where one is NaN."""
    return binary("fmin", a, b, out)


def fmax(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The larger operand: `a` on a tie, and the other one where one is NaN."""
    return binary("fmax", a, b, out)


def copysign(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a` with the sign bit of `b`."""
    return binary("copysign", a, b, out)


def nextafter(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The value next to `a` in the direction of `b`, or `b` where they are equal."""
    return binary("nextafter", a, b, out)


def fma(a: Array | float, b: Array | float, c: Array | float, *, out: Array = None) -> Array:
    """`a * b + c`, rounded once."""
    tensors, like = read_operands(a=a, b=b, c=c)
    return compute(applying("fma", tensors[0].dtype, 3), tensors, like, out)


def remquo(a: Array | float, b: Array | float, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """`remainder(a, b)`, and an int32 with the sign and the three lowest bits of its quotient `n`."""
    tensors, like = read_operands(a=a, b=b)
    dtype = tensors[0].dtype
    programs = applying("remainder", dtype, 2), applying("quotient_bits", dtype, 2, INT32)
    return compute_pair(programs, tensors, like, out)


@cache
def _scaling(dtype: DType, exponent: DType) -> Program:
    return Program.of(dtype, exponent).cast(INT32, slot=1).then("ldexp")


def ldexp(x: Array, exponent: Array | int, *, out: Array = None) -> Array:
    """`x * 2**exponent`, rounded once. `exponent` is an integer or an array of them."""
    tensor = read_half(x, "x")
    if isinstance(exponent, float):
        raise TypeError(f"exponent must be an integer, got {exponent!r}; pow takes other exponents")
    powers = number_tensor(exponent, INT32) if isinstance(exponent, int) else read_array(exponent, "exponent")
    if describe_dtype(powers.dtype).kind not in ("int", "uint"):
        raise TypeError(f"exponent has dtype {powers.dtype}, but must hold integers; pow takes other exponents")
    like = x if leading_operand({"x": tensor, "exponent": powers}) == "x" else exponent
    return compute(_scaling(tensor.dtype, powers.dtype), (tensor, powers), like, out)
