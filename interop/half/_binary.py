"""The functions of two and three arguments, whose operands broadcast.

In the four basic operations, `fma` and `pow`, a number counts as float32. Elsewhere it is rounded to the others' dtype.
"""

from functools import cache

from .._array.dtype import DType, describe_dtype
from .._array.kinds import keeps_kind
from .._array.types import Array
from .._exchange.reading import read_array
from .._ops.elementwise import compute, compute_pair
from .._ops.operands import number_tensor
from .._plan.program import Program
from ._operands import (
    FLOAT32,
    INT32,
    applying,
    binary,
    check_devices,
    leading_operand,
    read_half,
    read_mixed_operands,
    read_operands,
)

# By function and by which of its operands are float32: the step, and the order in which that takes the operands.
_WIDE_STEPS: dict[tuple[str, tuple[bool, ...]], tuple[str, tuple[int, ...]]] = {
    ("add", (False, True)): ("add_wide", (0, 1)),
    ("add", (True, False)): ("add_wide", (1, 0)),
    ("subtract", (False, True)): ("subtract_wide", (0, 1)),
    ("subtract", (True, False)): ("subtract_from_wide", (1, 0)),
    ("multiply", (False, True)): ("multiply_wide", (0, 1)),
    ("multiply", (True, False)): ("multiply_wide", (1, 0)),
    ("divide", (False, True)): ("divide_by_wide", (0, 1)),
    ("divide", (True, False)): ("divide_into_wide", (1, 0)),
    ("pow", (False, True)): ("pow_wide_exponent", (0, 1)),
    ("pow", (True, False)): ("pow_wide_base", (1, 0)),
    ("fma", (False, True, False)): ("fma_wide_factor", (0, 1, 2)),
    ("fma", (True, False, False)): ("fma_wide_factor", (1, 0, 2)),
    ("fma", (False, False, True)): ("fma_wide_addend", (0, 1, 2)),
    ("fma", (False, True, True)): ("fma_wide_both", (0, 1, 2)),
    ("fma", (True, False, True)): ("fma_wide_both", (1, 0, 2)),
    ("fma", (True, True, False)): ("add_wide_product", (2, 0, 1)),
}


@cache
def _mixing(name: str, *dtypes: DType) -> tuple[Program, tuple[int, ...] | None]:
    """Return the function's Program for these operands, and their order if that is not the one given."""
    step, order = _WIDE_STEPS.get((name, tuple(dtype is FLOAT32 for dtype in dtypes)), (name, range(len(dtypes))))
    program = Program.of(*[dtypes[index] for index in order]).then(step)
    return program, None if order[0] == 0 else tuple(order)


def _mixed(name: str, out: Array, **operands: Array | float) -> Array:
    """Run a function in which numbers count as float32."""
    tensors, like = read_mixed_operands(takes_float32_arrays=name not in ("fma", "pow"), **operands)
    check_devices(name, tensors)
    program, order = _mixing(name, *[tensor.dtype for tensor in tensors])
    if order is not None:
        first, tensors = tensors[0], tuple([tensors[index] for index in order])
        if first.layout is not None and first.ndim == tensors[0].ndim:  # the result has the first operand's labels
            tensors = (tensors[0].with_layout(first.layout), *tensors[1:])
    return compute(program, tensors, like, out)


@keeps_kind
def add(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a + b`, correctly rounded. One operand may be a float32 array, or a number, which counts as float32."""
    return _mixed("add", out, a=a, b=b)


@keeps_kind
def subtract(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a - b`, correctly rounded. One operand may be a float32 array, or a number, which counts as float32."""
    return _mixed("subtract", out, a=a, b=b)


@keeps_kind
def multiply(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a * b`, correctly rounded. One operand may be a float32 array, or a number, which counts as float32."""
    return _mixed("multiply", out, a=a, b=b)


@keeps_kind
def divide(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a / b`, correctly rounded. One operand may be a float32 array, or a number, which counts as float32."""
    return _mixed("divide", out, a=a, b=b)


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
    """`a` to the power `b`, within one unit in the last place. A number counts as float32."""
    return _mixed("pow", out, a=a, b=b)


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
    """`a * b + c`, rounded once. A number counts as float32."""
    return _mixed("fma", out, a=a, b=b, c=c)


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
