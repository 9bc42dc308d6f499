"""Tests the 16-bit functions of two and three arguments against exact arithmetic."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest

from interop import half
from oracles.half import INFINITY, QUIET_NAN, assert_codes, is_doubtful, nearest_code, nearest_codes, wide
from support import bits, numpy_dtype

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def special_codes(dtype):
    infinity = INFINITY[dtype]
    smallest_normal = infinity & -infinity
    ordinary = bits(np.array([0.5, 1, 1.5, 2, 2.5, 3, 5, 7, 100, 2047], numpy_dtype(dtype))).tolist()
    edges = [0, 1, 2, 3, smallest_normal - 1, smallest_normal, infinity - 2, infinity - 1, infinity]
    codes = np.array([*ordinary, *edges, infinity + 1, QUIET_NAN[dtype], 0x7FFF], np.uint16)
    return np.concatenate([codes, codes | 0x8000])


@cache
def operands(dtype, arity=2, count=100_000):
    """Every combination of special values, then random bits, then values of like size, then small whole numbers."""
    rng = np.random.default_rng(5)
    grid = np.array(np.meshgrid(*[special_codes(dtype)] * arity)).reshape(arity, -1)
    anything = rng.integers(0, 2**16, (arity, count), dtype=np.uint16)
    alike = bits((4 * rng.standard_normal((arity, count))).astype(numpy_dtype(dtype)))
    whole = bits(rng.integers(-40, 40, (arity, count // 10)).astype(numpy_dtype(dtype)))
    return tuple(np.concatenate([grid, anything, alike, whole], axis=1).view(numpy_dtype(dtype)))


def remainder(a, b):
    return np.array([math.nan if math.isinf(x) or y == 0 else math.remainder(x, y) for x, y in zip(a, b, strict=True)])


# float64 has more than twice the bits of either format, so rounding its result again is correct.
CORRECTLY_ROUNDED = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "fdim": lambda a, b: np.where(a <= b, 0.0, a - b),
    "fmod": np.fmod,
    "remainder": remainder,
    "fmin": lambda a, b: np.where(np.isnan(a) | (b < a), b, a),
    "fmax": lambda a, b: np.where(np.isnan(a) | (b > a), b, a),
}


@pytest.mark.parametrize("name", CORRECTLY_ROUNDED)
@pytest.mark.unsanitized
def test_correctly_rounded(name, dtype, isa):
    a, b = operands(dtype)
    assert_codes(getattr(half, name)(a, b), nearest_codes(CORRECTLY_ROUNDED[name](wide(a), wide(b)), dtype), a, b)


@pytest.mark.parametrize("name", ["pow", "hypot", "atan2"])
def test_within_one_unit_in_the_last_place(name, dtype, isa):
    a, b = operands(dtype)
    # C defines pow(1, NaN) and hypot(inf, NaN) only for quiet NaNs; ours treat all NaNs alike.
    x, y = (np.where(np.isnan(wide(v)), np.nan, wide(v)) for v in (a, b))
    exact = getattr(np, name)(x, y)
    result, expected = bits(getattr(half, name)(a, b)), nearest_codes(exact, dtype)
    assert np.abs(result.astype(int) - expected).max() <= 1
    representable = np.isnan(exact) | (wide(expected.view(a.dtype)) == exact)
    assert_codes(result[representable], expected[representable], a[representable], b[representable])


@pytest.mark.parametrize("name", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])
def test_comparisons(name, dtype, isa):
    a, b = operands(dtype)
    result = getattr(half, name)(a, b)
    assert result.dtype == bool
    np.testing.assert_array_equal(bits(result), getattr(np, name)(wide(a), wide(b)))


def test_copysign(dtype, isa):
    a, b = operands(dtype)
    assert_codes(half.copysign(a, b), bits(a) & 0x7FFF | bits(b) & 0x8000, a, b)


def test_nextafter(dtype, isa):
    a, b = operands(dtype)
    positive = wide(np.arange(1, INFINITY[dtype] + 1, dtype=np.uint16).view(a.dtype))
    line, x, y = np.concatenate([-positive[::-1], [0], positive]), wide(a), wide(b)
    neighbour = line.take(np.searchsorted(line, x) + np.where(y > x, 1, -1), mode="clip")
    expected = np.where(x == y, y, np.where(neighbour == 0, np.copysign(0, x), neighbour))
    assert_codes(
        half.nextafter(a, b), nearest_codes(np.where(np.isnan(x) | np.isnan(y), np.nan, expected), dtype), a, b
    )


def test_remquo(dtype, isa):
    a, b = operands(dtype, count=10_000)
    rest, quotient = half.remquo(a, b)
    whole = [
        round(Fraction(x) / Fraction(y)) if math.isfinite(x) and math.isfinite(y) and y else 0
        for x, y in zip(wide(a), wide(b), strict=True)
    ]
    assert_codes(rest, nearest_codes(remainder(wide(a), wide(b)), dtype), a, b)
    np.testing.assert_array_equal(quotient, np.int32([n % 8 if n > 0 else -(-n % 8) for n in whole]), strict=True)


@cache
def correct_fma(dtype):
    a, b, c = (wide(x) for x in operands(dtype, 3))
    estimates = a * b + c
    codes = nearest_codes(estimates, dtype)
    for k in np.flatnonzero(is_doubtful(estimates, dtype)):
        codes[k] = nearest_code(Fraction(a[k]) * Fraction(b[k]) + Fraction(c[k]), dtype)
    assert dtype == "float16" or (codes != nearest_codes(estimates, dtype)).any(), "no case needs more than float64"
    return codes


def test_fma_rounds_once(dtype, isa):
    assert_codes(half.fma(*operands(dtype, 3)), correct_fma(dtype), *operands(dtype, 3))


@pytest.mark.parametrize("exponent_type", ["int16", "int64"])
def test_ldexp(exponent_type, dtype, isa):
    x = operands(dtype)[0]
    exponents = np.random.default_rng(0).integers(-300, 300, len(x)) // np.resize([1, 10], len(x))
    assert_codes(half.ldexp(x, exponents.astype(exponent_type)), nearest_codes(np.ldexp(wide(x), exponents), dtype), x)
    assert_codes(half.ldexp(x, 2**70), nearest_codes(np.ldexp(wide(x), 600), dtype), x)
    assert_codes(half.ldexp(x, np.int64(-(2**40))), nearest_codes(np.ldexp(wide(x), -600), dtype), x)


def test_worked_examples():
    a, b = np.float16([5, 7, 5, -5, -4]), np.float16([2, 2, 3, 3, 2])
    assert_codes(half.remainder(a, b), bits(np.float16([1, -1, -1, 1, -0.0])))
    assert_codes(half.fmod(a, b), bits(np.float16([1, 1, 2, -2, -0.0])))
    assert_codes(half.nextafter(np.float16([1, 0, 65504]), np.float16([2, -1, np.inf])), [0x3C01, 0x8001, 0x7C00])
    assert half.fma(np.float16(3), 683, 2**-24) == 2050
    assert half.fma(np.array(3, numpy_dtype("bfloat16")), 87, 2**-100) == 262
    assert (half.round(np.float16(2.5)), half.rint(np.float16(2.5))) == (3, 2)
    assert half.frexp(np.float16(8)) == (0.5, 4)
    assert half.modf(np.float16(-2.5)) == (-0.5, -2)
