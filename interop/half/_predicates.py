"""The tests and comparisons, whose results are bool. With a NaN, every comparison but `not_equal` is false."""

import numbers
from functools import cache, lru_cache

from .._array.dtype import DType, as_dtype, describe_dtype
from .._array.kinds import keeps_kind
from .._array.tensor import Tensor
from .._array.types import Array
from .._ops.elementwise import compute
from .._ops.operands import cast_tensor, number_tensor
from .._plan import steps
from .._plan.program import Program
from ._operands import FLOAT32, applying, binary, read_half, unary
from ._symbols import TESTS_ON_SYMBOLS, Symbol, trace_call


@cache
def _classifying(name: str, dtype: DType) -> Program:
    """The bounds are bit patterns without a sign."""
    form = describe_dtype(dtype)
    smallest_normal, infinity = 1 << form.mantissa_bits, form.largest_code + 1
    classes = {
        "isnan": (infinity + 1, 0x7FFF),
        "isinf": (infinity, infinity),
        "isfinite": (0, form.largest_code),
        "isnormal": (smallest_normal, form.largest_code),
    }
    return Program.of([dtype], lambda x: steps.MagnitudeWithin(x, *classes[name]))


def _classify(name: str, x: Array, out: Array) -> Array:
    if type(x) is Symbol and name in TESTS_ON_SYMBOLS:
        return trace_call(TESTS_ON_SYMBOLS[name], out, x)
    tensor = read_half(x, "x")
    return compute(_classifying(name, tensor.dtype), (tensor,), x, out)


@lru_cache(maxsize=64)
def _at_most(eps: float, dtype: DType) -> Tensor:
    """Magnitudes order as their bits do, so no comparison here depends on the thread's floating-point mode."""
    limit = number_tensor(abs(eps), FLOAT32)
    nearest = cast_tensor(limit, dtype)
    rounded_up = cast_tensor(nearest, FLOAT32).reinterpret("int32").tolist() > limit.reinterpret("int32").tolist()
    return number_tensor(nearest.reinterpret("int16").tolist() - rounded_up, as_dtype("int16")).reinterpret(dtype)


@keeps_kind
def isnan(x: Array, *, out: Array = None) -> Array:
    """Whether each element is a NaN."""
    return _classify("isnan", x, out)


@keeps_kind
def isinf(x: Array, *, out: Array = None) -> Array:
    """Whether each element is infinite."""
    return _classify("isinf", x, out)


@keeps_kind
def isfinite(x: Array, *, out: Array = None) -> Array:
    """Whether each element is neither infinite nor a NaN."""
    return _classify("isfinite", x, out)


@keeps_kind
def isnormal(x: Array, *, out: Array = None) -> Array:
    """Whether each element is finite, and neither zero nor subnormal."""
    return _classify("isnormal", x, out)


@keeps_kind
def signbit(x: Array, *, out: Array = None) -> Array:
    """Whether each element has its sign bit set, as -0 and some NaNs do."""
    return unary(steps.SignBit, x, out)


@keeps_kind
def is_zero(x: Array, eps: float = 1e-5, *, out: Array = None) -> Array:
    """`abs(x) <= eps`, with `eps` rounded to float32."""
    tensor = read_half(x, "x")
    if not isinstance(eps, numbers.Real):
        raise TypeError(f"eps must be a number, got {type(eps).__name__}")
    if not float(eps) >= 0:
        raise ValueError(f"eps must be zero or positive, got {eps}")
    bound = _at_most(float(eps), tensor.dtype)
    return compute(applying(steps.MagnitudeAtMost, tensor.dtype, tensor.dtype), (tensor, bound), x, out)


@keeps_kind
def equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a == b`, under which the two zeros are equal."""
    return binary(steps.Equal, a, b, out)


@keeps_kind
def not_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a != b`, which is true for a NaN."""
    return binary(steps.NotEqual, a, b, out)


@keeps_kind
def less(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a < b`."""
    return binary(steps.Less, a, b, out)


@keeps_kind
def less_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a <= b`."""
    return binary(steps.LessEqual, a, b, out)


@keeps_kind
def greater(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a > b`."""
    return binary(steps.Greater, a, b, out)


@keeps_kind
def greater_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a >= b`."""
    return binary(steps.GreaterEqual, a, b, out)
