"""`pow` has several routes, by its exponent and its neighbours. Each is within one unit, and all give the same bits."""

import numpy as np
import pytest

from interop import half
from oracles.half import every_value, nearest_codes, wide
from support import bits

EXPONENTS = [2, 0.5, -1, 3, 4, -0.5, -2, 1, 0, 5, -3, 1.75, -0.125, 40, 1000, 1.7, -2.2, 1 / 3]


@pytest.mark.parametrize("exponent", EXPONENTS)
def test_every_base_to_one_exponent(exponent, dtype, isa):
    x = every_value(dtype)
    with np.errstate(all="ignore"):
        bases = np.where(np.isnan(wide(x)), np.nan, wide(x))
        exact = np.power(bases, np.full(x.shape, np.float32(exponent), np.float64))
    result, expected = bits(half.pow(x, exponent)), nearest_codes(exact, dtype)
    assert np.abs(result.astype(int) - expected).max() <= 1
    is_representable = wide(expected.view(x.dtype)) == exact
    np.testing.assert_array_equal(result[is_representable], expected[is_representable])

    order = np.random.default_rng(0).permutation(x.size)  # This puts a negative base in every step.
    np.testing.assert_array_equal(bits(half.pow(x[order], exponent)), result[order])
    if float(x.dtype.type(exponent)) == exponent:
        mixed = np.resize(np.array([exponent, 2.5], x.dtype), 2 * x.size)
        np.testing.assert_array_equal(bits(half.pow(x.repeat(2), mixed)[::2]), result)
