"""The functions of two and three arguments. Operands broadcast, and a Python number is first rounded to their dtype.

One operand of the four basic operations may be a float32 array.
"""

from functools import cache

from .._array.dtype import DType, describe_dtype
from .._array.kinds import keeps_kind
from .._array.types import Array
from .._exchange.reading import read_array
from .._ops.elementwise import compute, compute_pair
from .._ops.operands import number_tensor
from .._plan.program import Program
from ._operands import FLOAT32, FLOAT64, INT32, applying, binary, leading_operand, read_half, read_operands


@cache
def _mixing(name: str, a: DType, b: DType) -> Program:
    """A product is exact in float64, and a quotient near enough. A sum may not be, so it is rounded to odd."""
    wide, op = (FLOAT32, f"{name}_to_odd") if name in ("add", "subtract") else (FLOAT64, name)
    return Program.of(a, b).cast(wide, slot=1).cast(wide).then(op).cast(b if a is FLOAT32 else a)


def _basic(name: str, a: Array | float, b: Array | float, out: Array) -> Array:
    (first, second), like = read_operands(a=a, b=b, may_be_float32=True)
    if first.dtype is second.dtype:
        return compute(applying(name, first.dtype, 2), (first, second), like, out)
    return compute(_mixing(name, first.dtype, second.dtype), (first, second), like, out)


@keeps_kind
def add(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a + b`, correctly rounded."""
    return _basic("add", a, b, out)


@keeps_kind
def subtract(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - b`, correctly rounded."""
    return _basic("subtract", a, b, out)


@keeps_kind
def multiply(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a * b`, correctly rounded."""
    return _basic("multiply", a, b, out)


@keeps_kind
def divide(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a / b`, correctly rounded."""
    return _basic("divide", a, b, out)


@keeps_kind
def fdim(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - b` if that is positive, and otherwise 0, correctly rounded."""
    return binary("fdim", a, b, out)


@keeps_kind
def fmod(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - n * b`, exactly, where `n` is `a / b` without its fraction. It has the sign of `a`."""
    return binary("fmod", a, b, out)


@keeps_kind
def remainder(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - n * b`, exactly, where `n` is the whole number nearest `a / b`. This is C's, not `%`: (5, 3) gives -1."""
    return binary("remainder", a, b, out)


@keeps_kind
def pow(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a` to the power `b`, within one unit in the last place."""
    return binary("pow", a, b, out)


@keeps_kind
def hypot(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`sqrt(a * a + b * b)` without overflow on the way, within one unit in the last place."""
    return binary("hypot", a, b, out)


@keeps_kind
def atan2(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The angle, in radians, of the point whose y is `a` and whose x is `b`, within one unit in the last place."""
    return binary("atan2", a, b, out)


@keeps_kind
def fmin(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The smaller operand: `a` on a tie, and the other one where one is NaN."""
    return binary("fmin", a, b, out)


@keeps_kind
def fmax(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The larger operand: `a` on a tie, and the other one where one is NaN."""
    return binary("fmax", a, b, out)


@keeps_kind
def copysign(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a` with the sign bit of `b`."""
    return binary("copysign", a, b, out)


@keeps_kind
def nextafter(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The value next to `a` in the direction of `b`, or `b` where they are equal."""
    return binary("nextafter", a, b, out)


@keeps_kind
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


@keeps_kind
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
