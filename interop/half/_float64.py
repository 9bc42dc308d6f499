"""The element-wise functions of `half` in float64. They fill the 16-bit tables, and serve a formula's numbers."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy
from numpy.typing import NDArray

from .._array.float_math import DefaultFloatMode, apply_libm

Doubles = NDArray[numpy.float64]
Float64Function = Callable[[Doubles], Any]


def _exp2(x: Doubles) -> Doubles:
    """Return `2**x`, exactly where `x` is whole.

    Such a result can lie halfway between two 16-bit values, where an error in libm's last place would change it.
    """
    whole = (x == numpy.rint(x)) & (abs(x) < 1000)
    return numpy.where(whole, numpy.ldexp(1.0, numpy.where(whole, x, 0).astype(numpy.int32)), numpy.exp2(x))


def _tgamma(x: Doubles) -> Doubles:
    """Return the gamma function, exactly at small whole numbers, where a result can be a tie in 16 bits."""
    result = apply_libm("tgamma", x)
    result[(result == 0) & (numpy.floor(x) % 2 == 1)] = -0.0  # Windows loses the sign of what underflows.
    for whole in range(1, 20):
        result[x == whole] = math.factorial(whole - 1)
    return result


def _gated(x: Doubles, gate: Doubles) -> Doubles:
    """Return `x * gate`, for a gate that rises from 0 to 1 and is 1/2 at 0, as those of `gelu` and `silu` do.

    For the tiniest `x`, the gate is exactly 1/2 in float64, and `x / 2` can lie halfway between two 16-bit values. The
    true product is just above that, so the result is moved up by one step to round the right way.
    """
    product = numpy.where(x == -numpy.inf, -0.0, x * gate)
    return numpy.where((gate == 0.5) & (x != 0), numpy.nextafter(product, numpy.inf), product)


def _sigmoid(x: Doubles) -> Any:
    return 1 / (1 + numpy.exp(-x))


def _logb(x: Doubles) -> Doubles:
    """Return the binary exponent. For a zero, an infinity or a NaN, `log2` gives what C's `logb` does."""
    return numpy.where(numpy.isfinite(x) & (x != 0), numpy.frexp(x)[1] - 1, numpy.log2(abs(x)))


# On 16-bit arrays, each of these is a table of its results. The last three give the results of `frexp` and `modf`.
TABULATED: dict[str, Float64Function] = {
    **{name: getattr(numpy, name) for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{name: getattr(numpy, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(numpy, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: partial(apply_libm, name) for name in ("erf", "erfc", "lgamma")},
    "exp2": _exp2,
    "tgamma": _tgamma,
    "rsqrt": lambda x: 1 / numpy.sqrt(x),
    "sigmoid": _sigmoid,
    "gelu": lambda x: _gated(x, apply_libm("erfc", -x / math.sqrt(2)) / 2),
    "silu": lambda x: _gated(x, _sigmoid(x)),
    "logb": _logb,
    "significand": lambda x: numpy.frexp(x)[0],
    "exponent": lambda x: numpy.where(numpy.isfinite(x), numpy.frexp(x)[1], 0),
    "fraction": lambda x: numpy.modf(x)[0],
}


def _fma(a: Doubles, b: Doubles, c: Doubles) -> Any:
    """Return `a * b + c`, rounded once, for arrays of one element."""
    estimate = a * b + c
    if estimate == 0 and c == 0:  # A Fraction would lose the sign.
        return estimate
    try:
        return numpy.array([float(Fraction(a.item()) * Fraction(b.item()) + Fraction(c.item()))])
    except (OverflowError, ValueError):  # An operand or the result is not finite.
        return estimate


def _remainder(a: Doubles, b: Doubles) -> Any:
    """Return C's `remainder`, for arrays of one element."""
    return numpy.array([math.remainder(a.item(), b.item()) if numpy.isfinite(a) and b != 0 else math.nan])


def _round(x: Doubles) -> Any:
    """Return the nearest whole numbers, with ties away from zero."""
    fraction, whole = numpy.modf(x)
    return whole + numpy.trunc(2 * fraction)


def _clip(x: Doubles, low: Doubles, high: Doubles) -> Any:
    return numpy.minimum(numpy.maximum(x, low), high)


_AS_IN_NUMPY = (
    *("add", "subtract", "multiply", "divide", "abs", "negative", "reciprocal", "sqrt", "fmin", "fmax", "fmod"),
    *("floor", "ceil", "trunc", "rint", "pow", "hypot", "atan2", "copysign", "isnan", "isinf", "isfinite", "signbit"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
)
# These functions take numbers alone in a formula. Each gets a float64 array of one element for each operand.
ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **TABULATED,
    **{name: getattr(numpy, name) for name in _AS_IN_NUMPY},
    "fma": _fma,
    "fdim": lambda a, b: numpy.where(a <= b, 0.0, a - b),
    "remainder": _remainder,
    "round": _round,
    "clip": _clip,
    "where": numpy.where,
}


def apply_to_numbers(function: str, operands: Sequence[Any]) -> Any:
    """Return a function of `half` on numbers, as a Python float or a bool.

    The bool is NumPy's, because `~` would turn Python's into -1 or -2.
    """
    with DefaultFloatMode(), numpy.errstate(all="ignore"):
        result = ON_NUMBERS[function](*[numpy.array([operand], numpy.float64) for operand in operands])[0]
    chooses_bools = function == "where" and all(isinstance(operand, bool | numpy.bool_) for operand in operands)
    return numpy.bool_(result) if chooses_bools or isinstance(result, numpy.bool_) else float(result)
