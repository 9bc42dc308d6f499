"""Tests the error of the elementary functions in formulas, against SciPy and NumPy in float64.

`PYTHONPATH=tests python tests/half/test_fuse_functions.py` prints each one's largest error over every float32.
"""

import numpy as np
import pytest
from scipy import special

from interop import half

REFERENCES = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "erf": special.erf,
    "gelu": lambda x: np.where(x == -np.inf, -0.0, x * special.ndtr(x)),
    "silu": lambda x: np.where(x == -np.inf, -0.0, x * special.expit(x)),
}
FUSED = {name: half.fuse(getattr(half, name)) for name in REFERENCES}
SMALLEST_NORMAL = 2.0**-126


def largest_error(name, x):
    """In units in the last place of the exact result. For gelu, a unit is at least a quarter of 1e-7."""
    results = FUSED[name](x)
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
        assert (np.isnan(results) == np.isnan(exact)).all()
        units = (np.maximum(abs(exact), SMALLEST_NORMAL).view(np.uint64) >> 52 << 52).view(np.float64) * 2.0**-23
        errors = abs(results - exact) / (np.maximum(units, 0.25e-7) if name == "gelu" else units)
    return errors.max(initial=0, where=(results != rounded) & ~np.isnan(exact))


def sweep(name):
    starts = range(0, 2**32, 2**16)
    return max(largest_error(name, (np.arange(2**16, dtype=np.uint32) + start).view(np.float32)) for start in starts)


@pytest.mark.parametrize("name", REFERENCES)
def test_a_sample_is_within_four_units_and_the_same_on_every_instruction_set(name, isa, samples, first_results):
    assert largest_error(name, samples) <= 4
    results = FUSED[name](samples).tobytes()
    assert first_results.setdefault(name, results) == results


@pytest.fixture(scope="module")
def first_results():
    return {}


@pytest.fixture(scope="module")
def samples():
    rng = np.random.default_rng(0)
    spread = np.arange(0, 2**32, 20_011).astype(np.uint32).view(np.float32)
    return np.r_[spread, np.float32(rng.normal(0, 3, 100_000)), np.float32(rng.uniform(-110, 110, 100_000))]


@pytest.mark.parametrize("name", REFERENCES)
def test_zeros_infinities_and_nan(name, isa):
    x = np.float32([0, -0.0, np.inf, -np.inf, -np.nan, -200, 200])
    with np.errstate(all="ignore"):
        expected = REFERENCES[name](x.astype(np.float64)).astype(np.float32)
    assert FUSED[name](x).tobytes() == np.where(np.isnan(expected), np.float32("nan"), expected).tobytes()


def test_gelu_keeps_three_digits_far_into_its_tail():
    x = np.linspace(-13, -3, 10_000, dtype=np.float32)
    np.testing.assert_allclose(FUSED["gelu"](x), REFERENCES["gelu"](x.astype(np.float64)), rtol=2e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", REFERENCES)
def test_every_float32_is_within_four_units(name):
    assert sweep(name) <= 4


if __name__ == "__main__":
    for name in REFERENCES:
        print(f"{name:8} {sweep(name):.2f}", flush=True)
