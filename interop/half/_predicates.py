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
from ._operands import FLOAT32, read_half, run_binary, run_unary, single_step_program
from ._symbols import apply_in_formula, is_in_formula, refuse_in_formula

_LARGEST_MAGNITUDE = 0x7FFF  # every bit but the sign, which is a NaN


@cache
def _classify_program(name: str, dtype: DType) -> Program:
    """Return the Program of the test called `name`, which checks that an element's bits, less the sign, are in a range.

    Read as integers, those bits put the classes in this order:

        0 | subnormals | smallest normal ... largest finite | infinity | NaNs ... 0x7FFF
    """
    facts = describe_dtype(dtype)
    smallest_normal = 1 << facts.mantissa_bits
    largest_finite = facts.largest_code
    infinity = largest_finite + 1
    lowest, highest = {
        "isnan": (infinity + 1, _LARGEST_MAGNITUDE),
        "isinf": (infinity, infinity),
        "isfinite": (0, largest_finite),
        "isnormal": (smallest_normal, largest_finite),
    }[name]
    return Program.of([dtype], lambda x: steps.MagnitudeWithin(x, lowest, highest))


def _classify(name: str, x: Array, out: Array) -> Array:
    """Run the test called `name` on a 16-bit array, or as a part of the running formula."""
    if is_in_formula(x):
        return apply_in_formula(name, out, x)
    tensor = read_half(x, "x", name)
    return compute(_classify_program(name, tensor.dtype), (tensor,), x, out)


@lru_cache(maxsize=64)
def _round_down(eps: float, dtype: DType) -> Tensor:
    """Return the largest value of `dtype` that is not above the float32 nearest to `eps`.

    Magnitudes order as their bits do, so this compares integers, which no floating-point mode can affect.
    """
    limit = number_tensor(abs(eps), FLOAT32)
    nearest = cast_tensor(limit, dtype)
    bits = nearest.reinterpret("int16").tolist()
    if cast_tensor(nearest, FLOAT32).reinterpret("int32").tolist() > limit.reinterpret("int32").tolist():
        bits -= 1  # the cast rounded up, so take the value below
    return number_tensor(bits, as_dtype("int16")).reinterpret(dtype)


@keeps_kind
def isnan(x: Array, *, out: Array = None) -> Array:
    """Test whether each element is a NaN.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.isnan(np.float16([1, np.inf, np.nan])).tolist()
        [False, False, True]
    """
    return _classify("isnan", x, out)


@keeps_kind
def isinf(x: Array, *, out: Array = None) -> Array:
    """Test whether each element is an infinity of either sign.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.isinf(np.float16([1, -np.inf, np.nan])).tolist()
        [False, True, False]
    """
    return _classify("isinf", x, out)


@keeps_kind
def isfinite(x: Array, *, out: Array = None) -> Array:
    """Test whether each element is finite, which is neither an infinity nor a NaN.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.isfinite(np.float16([1, np.inf, np.nan])).tolist()
        [True, False, False]
    """
    return _classify("isfinite", x, out)


@keeps_kind
def isnormal(x: Array, *, out: Array = None) -> Array:
    """Test whether each element is a normal number: finite, and neither zero nor subnormal.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.isnormal(np.float16([1, 0, 1e-6, np.inf])).tolist()
        [True, False, False, False]
    """
    return _classify("isnormal", x, out)


@keeps_kind
def signbit(x: Array, *, out: Array = None) -> Array:
    """Test whether each element has its sign bit set, as negative numbers, -0 and some NaNs do.

    Args:
        x: A float16 or bfloat16 array.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.signbit(np.float16([-1, -0.0, 0])).tolist()
        [True, True, False]
    """
    return run_unary("signbit", steps.SignBit, x, out)


@keeps_kind
def is_zero(x: Array, eps: float = 1e-5, *, out: Array = None) -> Array:
    """Test whether each element is close to zero, which is whether `abs(x) <= eps`.

    Args:
        x: A float16 or bfloat16 array.
        eps: The tolerance, which is zero or positive. It is rounded to float32, and not to the dtype of `x`.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array of the same framework and shape as `x`, or `out` if it is given.

    Example:
        >>> half.is_zero(np.float16([0, -1e-6, 0.01])).tolist()
        [True, True, False]
    """
    refuse_in_formula("is_zero", x, eps)
    tensor = read_half(x, "x", "is_zero")
    if not isinstance(eps, numbers.Real):
        raise TypeError(f"eps must be a number, got {type(eps).__name__}")
    if not float(eps) >= 0:
        raise ValueError(f"eps must be zero or positive, got {eps}")
    bound = _round_down(float(eps), tensor.dtype)
    return compute(single_step_program(steps.MagnitudeAtMost, tensor.dtype, tensor.dtype), (tensor, bound), x, out)


@keeps_kind
def equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a == b` for each element. It is false where either is NaN, and -0 equals +0.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.equal(np.float16([1, 2, 3]), 2).tolist()
        [False, True, False]
    """
    return run_binary("equal", steps.Equal, a, b, out)


@keeps_kind
def not_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a != b` for each element. It is true where either is NaN, and -0 equals +0.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.not_equal(np.float16([1, 2, 3]), 2).tolist()
        [True, False, True]
    """
    return run_binary("not_equal", steps.NotEqual, a, b, out)


@keeps_kind
def less(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a < b` for each element. It is false where either is NaN.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.less(np.float16([1, 2, 3]), 2).tolist()
        [True, False, False]
    """
    return run_binary("less", steps.Less, a, b, out)


@keeps_kind
def less_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a <= b` for each element. It is false where either is NaN.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.less_equal(np.float16([1, 2, 3]), 2).tolist()
        [True, True, False]
    """
    return run_binary("less_equal", steps.LessEqual, a, b, out)


@keeps_kind
def greater(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a > b` for each element. It is false where either is NaN.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.greater(np.float16([1, 2, 3]), 2).tolist()
        [False, False, True]
    """
    return run_binary("greater", steps.Greater, a, b, out)


@keeps_kind
def greater_equal(a: Array | float, b: Array | float, *, out: Array = None) -> Array:
    """Test whether `a >= b` for each element. It is false where either is NaN.

    Args:
        a, b: Arrays that broadcast together, both float16 or both bfloat16. One may be a number instead, which is first
            rounded to the other's dtype.
        out: An array of the result's shape and dtype to write to.

    Returns:
        A new bool array in the framework of the first array, or `out` if it is given.

    Example:
        >>> half.greater_equal(np.float16([1, 2, 3]), 2).tolist()
        [False, True, True]
    """
    return run_binary("greater_equal", steps.GreaterEqual, a, b, out)
