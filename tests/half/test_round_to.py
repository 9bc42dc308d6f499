"""Tests rounding inside a formula, by `round_to` and by a nested fused function with a dtype."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from interop import half
from oracles.convert import assert_same_bits
from oracles.formulas import NARROW_FLOATS, SPECIAL, rounding_inputs, to_nearest
from support import numpy_dtype

X = np.float32([1.001, -257, 2.5])


def as_stored(x, name):
    """Return the float32 values that `x` has once it is stored as `name`, with every NaN positive."""
    with np.errstate(all="ignore"):
        rounded = to_nearest(x, name).astype(np.float32)
    return np.where(np.isnan(rounded), np.float32("nan"), rounded)


@pytest.mark.parametrize("name", [*NARROW_FLOATS, "float32", "float64"])
def test_round_to_gives_the_value_of_a_cast(name, isa):
    anywhere = np.arange(0, 2**32, 400_009).astype(np.uint32).view(np.float32)
    x = np.r_[rounding_inputs([name] if name in NARROW_FLOATS else []), anywhere]
    assert_same_bits(half.fuse(lambda x: half.round_to(x, name))(x), as_stored(x, name))


def test_kahan_summation_keeps_small_updates():
    @half.fuse
    def add(total, carry, update):
        wanted = update + carry
        new_total = half.round_to(total + wanted, "bfloat16")
        return new_total, wanted - (new_total - total)

    state = np.ones(3, numpy_dtype("bfloat16")), np.zeros(3, numpy_dtype("bfloat16"))
    for _ in range(500):
        add(*state, 0.001, out=state)
    np.testing.assert_allclose(state[0].astype(np.float32), 1.5, atol=2**-7)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int8", "uint8", "int32", "uint64", "bool"])
def test_a_nested_function_rounds_to_its_dtype(name):
    x = np.r_[SPECIAL, X, np.float32([-0.25, 127.5, 1e10])]
    inner = half.fuse(lambda x: x, dtype=name)
    outer = half.fuse(lambda x, k: (inner(x), inner(k)), dtype=("float32", "float32"))
    for k in X:
        rounded, number = outer(x, float(k))
        assert_same_bits(rounded, as_stored(x, name))
        assert number == as_stored(np.array([k]), name)[0]


def test_a_nested_function_rounds_each_result_as_a_call_of_its_own_would():
    def three(x):
        return x / 3, x * 3, x > 0

    for dtype in ("bfloat16", ("float16", "bool", "int8")):
        inner = half.fuse(three, dtype=dtype)
        for result, alone in zip(half.fuse(lambda x: inner(x))(X), inner(X), strict=True):  # noqa: B023
            assert_array_equal(result, alone if alone.dtype == bool else alone.astype(np.float32), strict=True)


def inside_another(call_options=None, **options):
    inner = half.fuse(lambda x: x, **options)
    return lambda: half.fuse(lambda x: inner(x, **call_options or {}))(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: half.round_to(X, "bf16"), TypeError, r"half.fuse.*interop.convert\(x, 'bfloat16'\)"),
        (inside_another(dtype="bfloat16", rounding="stochastic"), TypeError, "stochastically.*outer one"),
        (inside_another({"seed": 1}, rounding="stochastic"), TypeError, "give seed= to the outer one"),
        (inside_another({"out": X}), TypeError, "give out= to the outer one"),
        (inside_another(dtype="complex64"), TypeError, "real"),
        (inside_another(dtype=("float16", "float16")), ValueError, "dtype has 2 entries"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_most_roundings_that_a_formula_can_hold():
    def formula(x):
        terms = [half.round_to(x, "float8_e4m3fnuz")]
        for index in range(127):
            terms.append(half.round_to(terms[-1], ("float16", "float8_e4m3fnuz")[index % 2]))
        return sum(terms)

    for x in (X[:1], X[[0, 2]]):
        assert_array_equal(half.fuse(formula)(x), 128 * as_stored(x, "float8_e4m3fnuz"))
