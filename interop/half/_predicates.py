"""The tests and comparisons, whose results are bool. With a NaN, every comparison but `not_equal` is false."""

import numbers
import struct
from functools import cache, lru_cache

from .._array.dtype import DType, describe_dtype
from .._array.types import Array
from .._cpu.pipeline import Pipeline
from .._ops.elementwise import compute
from .._ops.operands import cast_tensor, number_tensor
from ._operands import BOOL, FLOAT32, binary, on_bits, read_half, unary


def _magnitude_within(low: int, high: int) -> Pipeline:
    """The bounds are bit patterns without a sign."""
    return Pipeline().kernel("magnitude_within", within=struct.pack("qq", low, high))


@cache
def _classifying(name: str, dtype: DType) -> Pipeline:
    form = describe_dtype(dtype)
    smallest_normal, infinity = 1 << form.mantissa_bits, form.largest_code + 1
    classes = {
        "isnan": (infinity + 1, 0x7FFF),
        "isinf": (infinity, infinity),
        "isfinite": (0, form.largest_code),
        "isnormal": (smallest_normal, form.largest_code),
    }
    return _magnitude_within(*classes[name])


@lru_cache(maxsize=64)
def _at_most(eps: float, dtype: DType) -> Pipeline:
    """Magnitudes order as their bits do, so no comparison here depends on the thread's floating-point mode."""
    limit = number_tensor(abs(eps), FLOAT32)
    nearest = cast_tensor(limit, dtype)
    rounded_up = cast_tensor(nearest, FLOAT32).reinterpret("int32").tolist() > limit.reinterpret("int32").tolist()
    return _magnitude_within(0, nearest.reinterpret("int16").tolist() - rounded_up)


def isnan(x: Array, *, out: Array = None) -> Array:
    """Whether each element is a NaN."""
    return unary(_classifying, "isnan", x, out, BOOL)


def isinf(x: Array, *, out: Array = None) -> Array:
    """Whether each element is infinite."""
    return unary(_classifying, "isinf", x, out, BOOL)


def isfinite(x: Array, *, out: Array = None) -> Array:
    """Whether each element is neither infinite nor a NaN."""
    return unary(_classifying, "isfinite", x, out, BOOL)


def isnormal(x: Array, *, out: Array = None) -> Array:
    """Whether each element is finite, and neither zero nor subnormal."""
    return unary(_classifying, "isnormal", x, out, BOOL)


def signbit(x: Array, *, out: Array = None) -> Array:
    """Whether each element has its sign bit set, as -0 and some NaNs do."""
    return unary(on_bits, "signbit", x, out, BOOL)


def is_zero(x: Array, eps: float = 1e-5, *, out: Array = None) -> Array:
    """`abs(x) <= eps`, with `eps` rounded to float32."""
    tensor = read_half(x, "x")
    if not isinstance(eps, numbers.Real):
        raise TypeError(f"eps must be a number, got {type(eps).__name__}")
    if not float(eps) >= 0:
        raise ValueError(f"eps must be zero or positive, got {eps}")
    return compute(_at_most(float(eps), tensor.dtype), (tensor,), BOOL, x, out)


def equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a == b`, under which the two zeros are equal."""
    return binary(on_bits, "equal", a, b, out, BOOL)


def not_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a != b`, which is true for a NaN."""
    return binary(on_bits, "not_equal", a, b, out, BOOL)


def less(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a < b`."""
    return binary(on_bits, "less", a, b, out, BOOL)


def less_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a <= b`."""
    return binary(on_bits, "less_equal", a, b, out, BOOL)


def greater(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a > b`."""
    return binary(on_bits, "greater", a, b, out, BOOL)


def greater_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """`a >= b`."""
    return binary(on_bits, "greater_equal", a, b, out, BOOL)
