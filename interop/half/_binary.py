"""The functions of two and three arguments, whose operands broadcast.

In the four basic operations, `fma` and `pow`, a number counts as float32. Elsewhere it is rounded to the others' dtype.
"""

from collections.abc import Callable
from functools import cache

from .._array.dtype import DType, describe_dtype
from .._array.kinds import keeps_kind
from .._array.types import Array
from .._exchange.reading import read_array
from .._ops.elementwise import compute, compute_pair
from .._ops.operands import number_tensor
from .._plan import steps
from .._plan.program import Program
from ._operands import (
    INT32,
    applying,
    binary,
    leader_of,
    read_half,
    read_mixed_operands,
    read_operands,
)
from ._symbols import STEPS_ON_SYMBOLS, has_symbols, trace_call


def _mixed(step: Callable[..., steps.Step], out: Array, **operands: Array | float) -> Array:
    """Run a function in which numbers count as float32."""
    if has_symbols(operands.values()) and step in STEPS_ON_SYMBOLS:
        return trace_call(step, out, *operands.values())
    tensors, like = read_mixed_operands(takes_float32_arrays=step not in (steps.Fma, steps.Pow), **operands)
    return compute(applying(step, *[tensor.dtype for tensor in tensors]), tensors, like, out)


@keeps_kind
def add(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a + b`, correctly rounded. One operand may be a float32 array, or a number, which counts as float32."""
    return _mixed(steps.Add, out, a=a, b=b)


@keeps_kind
def subtract(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - b`, correctly rounded. One operand may be a float32 array, or a number, which counts as float32."""
    return _mixed(steps.Subtract, out, a=a, b=b)


@keeps_kind
def multiply(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a * b`, correctly rounded. One operand may be a float32 array, or a number, which counts as float32."""
    return _mixed(steps.Multiply, out, a=a, b=b)


@keeps_kind
def divide(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a / b`, correctly rounded. One operand may be a float32 array, or a number, which counts as float32."""
    return _mixed(steps.Divide, out, a=a, b=b)


@keeps_kind
def fdim(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - b` if that is positive, and otherwise 0, correctly rounded."""
    return binary(steps.Fdim, a, b, out)


@keeps_kind
def fmod(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - n * b`, exactly, where `n` is `a / b` without its fraction. It has the sign of `a`."""
    return binary(steps.Fmod, a, b, out)


@keeps_kind
def remainder(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - n * b`, exactly, where `n` is the whole number nearest `a / b`. This is C's, not `%`: (5, 3) gives -1."""
    return binary(steps.Remainder, a, b, out)


@keeps_kind
def pow(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a` to the power `b`, within one unit in the last place. A number counts as float32."""
    return _mixed(steps.Pow, out, a=a, b=b)


@keeps_kind
def hypot(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`sqrt(a * a + b * b)` without overflow on the way, within one unit in the last place."""
    return binary(steps.Hypot, a, b, out)


@keeps_kind
def atan2(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The angle, in radians, of the point whose y is `a` and whose x is `b`, within one unit in the last place."""
    return binary(steps.Atan2, a, b, out)


@keeps_kind
def fmin(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The smaller operand: `a` on a tie, and the other one where one is NaN."""
    return binary(steps.Fmin, a, b, out)


@keeps_kind
def fmax(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The larger operand: `a` on a tie, and the other one where one is NaN."""
    return binary(steps.Fmax, a, b, out)


@keeps_kind
def copysign(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a` with the sign bit of `b`."""
    return binary(steps.CopySign, a, b, out)


@keeps_kind
def nextafter(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """The value next to `a` in the direction of `b`, or `b` where they are equal."""
    return binary(steps.NextAfter, a, b, out)


@keeps_kind
def fma(a: Array | float, b: Array | float, c: Array | float, *, out: Array = None) -> Array:
    """`a * b + c`, rounded once. A number counts as float32."""
    return _mixed(steps.Fma, out, a=a, b=b, c=c)


def remquo(a: Array | float, b: Array | float, *, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
    """`remainder(a, b)`, and an int32 with the sign and the three lowest bits of its quotient `n`."""
    tensors, like = read_operands(a=a, b=b)
    dtype = tensors[0].dtype
    programs = applying(steps.Remainder, dtype, dtype), applying(steps.QuotientBits, dtype, dtype)
    return compute_pair(programs, tensors, like, out)


@cache
def _scaling(dtype: DType, exponent: DType) -> Program:
    return Program.of((dtype, exponent), lambda x, power: steps.Ldexp(x, steps.cast(power, INT32)))


@keeps_kind
def ldexp(x: Array, exponent: Array | int, *, out: Array = None) -> Array:
    """`x * 2**exponent`, rounded once. `exponent` is an integer or an array of them."""
    tensor = read_half(x, "x")
    if isinstance(exponent, float):
        raise TypeError(f"exponent must be an integer, got {exponent!r}; pow takes other exponents")
    powers = number_tensor(exponent, INT32) if isinstance(exponent, int) else read_array(exponent, "exponent")
    if describe_dtype(powers.dtype).kind not in ("int", "uint"):
        raise TypeError(f"exponent has dtype {powers.dtype}, but must hold integers; pow takes other exponents")
    like = leader_of({"x": tensor, "exponent": powers}, {"x": x, "exponent": exponent})
    return compute(_scaling(tensor.dtype, powers.dtype), (tensor, powers), like, out)
