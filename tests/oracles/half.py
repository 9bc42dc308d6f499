"""Computes correctly rounded float16 and bfloat16 results, by comparison with the midpoints between their values."""

from bisect import bisect_left
from fractions import Fraction
from functools import cache

import mpmath
import numpy as np
from scipy import special

from support import bits, numpy_dtype

INFINITY = {"float16": 0x7C00, "bfloat16": 0x7F80}
QUIET_NAN = {"float16": 0x7E00, "bfloat16": 0x7FC0}


def every_value(dtype):
    """Return all 65,536 values of a 16-bit dtype, in the order of their bits."""
    return np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype))


def wide(x):
    """Return an array as float64, with no warning for signalling NaNs."""
    with np.errstate(invalid="ignore"):
        return np.asarray(x).astype(np.float64)


@cache
def midpoints(dtype):
    """Return the midpoints: entry k lies between the values of codes k and k + 1. Infinity is the next power of two."""
    values = wide(every_value(dtype)[: INFINITY[dtype] + 1])
    values[-1] = 2 * values[-2] - values[-3]
    return (values[:-1] + values[1:]) / 2


def nearest_codes(values, dtype):
    """Return the bits of the value nearest to each float64, ties to even. A NaN gives the positive quiet NaN."""
    below, above = (np.searchsorted(midpoints(dtype), np.abs(values), side) for side in ("left", "right"))
    codes = np.where(below % 2 == 0, below, above) | np.signbit(values) * 0x8000
    return np.where(np.isnan(values), QUIET_NAN[dtype], codes).astype(np.uint16)


def nearest_code(value, dtype):
    """Return the bits of the value nearest to one non-zero Fraction or mpmath number, ties to even."""
    exact = Fraction if isinstance(value, Fraction) else mpmath.mpf
    code = bisect_left(midpoints(dtype), abs(value), key=lambda point: exact(float(point)))
    if code < INFINITY[dtype] and code % 2 and exact(float(midpoints(dtype)[code])) == abs(value):
        code += 1
    return code | (0x8000 if value < 0 else 0)


def is_doubtful(values, dtype):
    """Return where a relative error of a billionth in the float64 value could change how it rounds."""
    return nearest_codes(values * (1 - 1e-9), dtype) != nearest_codes(values * (1 + 1e-9), dtype)


def _gated(gate):
    """Return the function `x * gate(x)`, with its limit of -0.0 at negative infinity."""
    return lambda x: np.where(x == -np.inf, -0.0, x * gate(x))


_ELEMENTARY = "exp expm1 log log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"

# Each function in float64, and exactly.
FUNCTIONS = {
    **{name: (getattr(np, name), getattr(mpmath, name)) for name in _ELEMENTARY.split()},
    "exp2": (np.exp2, lambda x: mpmath.power(2, x)),
    "log2": (np.log2, lambda x: mpmath.log(x, 2)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
    "cbrt": (np.cbrt, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x))),
    "reciprocal": (np.reciprocal, lambda x: 1 / x),
    "erf": (special.erf, mpmath.erf),
    "erfc": (special.erfc, mpmath.erfc),
    "lgamma": (lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)), lambda x: mpmath.loggamma(x).real),
    "tgamma": (lambda x: np.where((x < 0) & (x == np.floor(x)), np.nan, special.gamma(x)), mpmath.gamma),
    "sigmoid": (special.expit, lambda x: 1 / (1 + mpmath.exp(-x))),
    "gelu": (_gated(special.ndtr), lambda x: x * mpmath.ncdf(x)),
    "silu": (_gated(special.expit), lambda x: x / (1 + mpmath.exp(-x))),
}


def correct_codes(name, dtype, always_exact=False):
    """Return the bits of a function's correctly rounded result for every input.

    mpmath decides the doubtful results, or with `always_exact` all that are finite and not zero. The library may use
    the same float64 function, so mpmath also decides a sample of the others.
    """
    estimate, exact = FUNCTIONS[name]
    inputs = wide(every_value(dtype))
    with np.errstate(all="ignore"):
        estimates = estimate(inputs)
        ask = np.isfinite(inputs) & np.isfinite(estimates) & (estimates != 0)
        if not always_exact:
            ask &= is_doubtful(estimates, dtype) | (np.arange(2**16) % 251 == 0)
    codes = nearest_codes(estimates, dtype)
    with mpmath.workprec(200):
        for index in np.flatnonzero(ask):
            codes[index] = nearest_code(exact(mpmath.mpf(inputs[index])), dtype)
    return codes


def assert_codes(result, expected, *inputs):
    """Assert that `result` has the `expected` bits, and show the inputs of the first few elements that do not."""
    wrong = np.flatnonzero(bits(result).ravel() != np.ravel(expected))[:5]
    assert not len(wrong), [
        ([hex(bits(x).ravel()[k]) for x in inputs], hex(bits(result).ravel()[k]), hex(np.ravel(expected)[k]))
        for k in wrong
    ]
