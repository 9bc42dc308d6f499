"""Tests the reductions, softmax and top_k on random shapes, strides and values, against NumPy in float64."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop import half
from interop._cpu import runtime
from oracles.half import wide
from support import HALVES, bits, numpy_dtype

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FLOATS = pytest.mark.parametrize("name", [*HALVES, "float32"])


def draw_values(rng, size, name):
    """Ordinary values, or ties, a ramp, the ends of the format's range, or some of its special values among them."""
    limit = 15 if name == "float16" else 126
    x = rng.standard_normal(size)
    match rng.integers(8):
        case 0:
            x = np.rint(x)
        case 1:
            x = np.sort(x * 20)[:: rng.choice([-1, 1])]
        case 2:
            x = np.clip(x, -1.9, 1.9) * 2.0 ** rng.choice([limit, limit // 2 + 2, -limit // 2 - 8, -limit - 4])
        case 3:
            x[rng.integers(size, size=1 + size // 200)] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0])
        case 4:
            x = x * 30 + 1000
        case 5:
            x[rng.random(size) < 0.5] = -np.inf
    return x.astype(numpy_dtype(name))


def draw_array(rng, name, most):
    """An array of 1 to 4 axes, in any order, with steps, gaps, reversed and broadcast axes, and at any address."""
    weights = rng.uniform(0.1, 1, rng.integers(1, 5))
    shape = np.rint(math.exp(rng.uniform(2, math.log(most))) ** (weights / weights.sum())).astype(int)
    x = draw_values(rng, shape.prod(), name).reshape(shape)
    if rng.random() < 0.1:
        x = np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(shape)
    if rng.random() < 0.1 and name != "bfloat16":
        x = x.astype(x.dtype.newbyteorder())
    if rng.random() < 0.5:
        return x
    picks = [np.s_[:], np.s_[:], np.s_[::-1], np.s_[::2], np.s_[:-1]]
    x = x[tuple(picks[rng.integers(5 if extent > 1 else 4)] for extent in shape)].transpose(rng.permutation(x.ndim))
    return np.broadcast_to(x[..., :1], x.shape) if rng.random() < 0.1 else x


def draws(name, count, most=300_000, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        yield rng, draw_array(rng, name, most)


def ranks(x):
    """Integers that order as the values do, with -0 below +0."""
    codes = x.astype(np.float64).view(np.int64)
    return np.where(codes < 0, codes ^ (2**63 - 1), codes)


def assert_within(result, exact, bound):
    exact = np.asarray(exact)
    rounded = exact.astype(np.float32)
    assert (result.dtype, result.shape) == (np.float32, exact.shape)
    is_close = np.abs(result - exact) <= bound + 2.0**-24 * np.abs(exact) + 2.0**-149
    assert np.where(np.isfinite(exact), is_close, False)[(result != rounded) & ~np.isnan(exact)].all()
    assert_array_equal(np.isnan(result), np.isnan(exact))


def check_reductions(rng, x, axes=None):
    axes = axes or tuple(rng.permutation(x.ndim)[: 1 if rng.random() < 0.6 else rng.integers(x.ndim + 1)].tolist())
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    lines = wide(x).transpose(*kept, *sorted(axes)).reshape(*(x.shape[axis] for axis in kept), -1)
    assert_within(half.sum(x, axes), lines.sum(-1), 1e-6 * np.abs(lines).sum(-1))
    assert_within(half.mean(x, axes), lines.mean(-1), 1e-6 * np.abs(lines).mean(-1))
    assert_within(half.var(x, axes), lines.var(-1), 1e-6 * lines.var(-1))
    assert_within(half.norm(x, axes), np.linalg.norm(lines, axis=-1), 1e-6 * np.linalg.norm(lines, axis=-1))
    for end, alone in zip(half.minmax(x, axes), (half.min, half.max), strict=True):
        assert end.tobytes() == alone(x, axes).tobytes()
    for end, position, sign in zip(half.minmax(x, axes), (half.argmin, half.argmax), (-1, 1), strict=True):
        expected = np.where(np.isnan(lines), 2**63 - 1, sign * ranks(lines)).argmax(-1)
        assert_array_equal(position(x, axes), expected, strict=True)
        values = np.take_along_axis(lines, expected[..., None], -1)[..., 0]
        assert_array_equal(ranks(end), ranks(np.where(np.isnan(values), np.nan, values)))


def check_softmax(rng, x):
    axis, exact = int(rng.integers(x.ndim)), wide(x)
    exact = np.exp(exact - exact.max(axis, keepdims=True))
    exact /= exact.sum(axis, keepdims=True)
    out = None
    if rng.random() < 0.4:
        out = np.zeros(x.shape[::-1], x.dtype.newbyteorder("=")).T
        if rng.random() < 0.5:
            out[...], x = x, out
    result = half.softmax(x, axis, out=out)
    expected = interop.convert(np.where(np.isnan(exact), np.nan, exact), result.dtype)
    if x.itemsize == 2:
        assert np.abs(bits(result).astype(int) - bits(expected)).max() <= 1
    else:
        assert_within(result, exact, 1.9e-6 * np.maximum(exact, 2.0**-126))
    assert not result[exact == 0].any()


def check_top_k(rng, x):
    axis = int(rng.integers(x.ndim))
    k = round(x.shape[axis] ** rng.choice([0, 1, rng.random(), rng.random()]))
    expected = np.argsort(~np.where(np.isnan(wide(x)), 2**63 - 1, ranks(x)), axis, kind="stable").take(range(k), axis)
    values, indices = half.top_k(x, k, axis)
    assert_array_equal(indices, expected, strict=True)
    assert values.dtype == x.dtype.newbyteorder("=")
    exact = np.take_along_axis(wide(x), expected, axis)
    assert_array_equal(ranks(values), ranks(np.where(np.isnan(exact), np.nan, exact)))


def check_formula(rng, x):
    """Each reduction is compared with its plain call, which the other checks hold to NumPy."""
    first, second = (int(axis) for axis in rng.integers(x.ndim, size=2))
    weight = draw_values(rng, x.shape[-1], "float16")

    def formula(x, w):
        centered = x - half.max(x, first, keepdims=True) * 0.5
        return centered * (half.min(centered + w, second, keepdims=True) + 1) - half.max(w, -1, keepdims=True)

    single = x.astype(np.float32)
    centered = single - half.max(single, first, keepdims=True) * np.float32(0.5)
    expected = centered * (half.min(centered + weight, second, keepdims=True) + 1) - np.float32(half.max(weight))
    assert_array_equal(half.fuse(formula, dtype="float32")(x, weight), expected, strict=True)


CHECKS = [check_reductions, check_softmax, check_top_k, check_formula]


@FLOATS
@pytest.mark.parametrize("check", CHECKS)
def test_random_arrays(check, name):
    for rng, x in draws(name, 40, 100_000):
        check(rng, x)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("shape", [(600_000,), (200_000, 3), (3000, 200)])
def test_long_lines_that_threads_share(check, shape, set_threads):
    set_threads(3)
    rng = np.random.default_rng(len(shape))
    for name in ("bfloat16", "float32"):
        check(rng, draw_values(rng, math.prod(shape), name).reshape(shape))


@FLOATS
@pytest.mark.parametrize("shape", [(512, 2), (3, 1001, 3), (40_007, 5), (2, 700, 15)])
def test_the_channels_of_many_pixels(shape, name):
    rng = np.random.default_rng(shape)
    for _ in range(4):
        check_reductions(rng, draw_values(rng, math.prod(shape), name).reshape(shape), (len(shape) - 2,))


@FLOATS
def test_the_bits_are_the_same_on_every_instruction_set_and_thread_count(name, isa, set_threads):
    normalized = half.fuse(lambda x, k: x / half.var(x * 3, k, keepdims=True), dtype="float32")

    def results():
        for rng, x in draws(name, 25, 600_000, seed=1):
            axis = int(rng.integers(x.ndim))
            for function in (half.sum, half.var, half.norm, half.argmin, half.max, half.softmax, normalized):
                yield function(x, axis).tobytes()
            yield half.top_k(x, (x.shape[axis] + 9) // 10, axis)[1].tobytes()
            yield repr(half.dot(x.ravel(), x.ravel()[::-1]))

    set_threads(3)
    found = list(results())
    set_threads(1)
    runtime.set_instruction_set("scalar" if isa != "scalar" else runtime.instruction_sets()[0])
    assert found == list(results())


def test_float32_softmax_keeps_what_the_subtraction_rounds_away():
    x = np.float32([[1.2345678e-3, -80 - step / 7] for step in range(40)])
    exact = np.exp(wide(x[:, 1]) - wide(x[:, 0]))
    np.testing.assert_allclose(half.softmax(x)[:, 1], exact, rtol=5e-7)


def test_top_k_in_each_framework():
    import jax.numpy as jnp
    import torch

    x = torch.randn(7, 300, generator=torch.Generator().manual_seed(0))
    for ours, theirs in zip(half.top_k(x, 5), x.topk(5), strict=True):
        assert ours.equal(theirs)
    _, indices = half.top_k(jnp.array(x.numpy()), np.int8(2), 0)
    assert (indices.dtype, indices.tolist()) == (jnp.int32, x.topk(2, 0).indices.tolist())
    assert [each.layout for each in half.top_k(interop.view(x, layout="NC"), 1, "C")] == ["NC", "NC"]


def test_top_k_of_nothing():
    assert [each.shape for each in half.top_k(np.ones((3, 4), np.float16), 0)] == [(3, 0)] * 2
    assert [each.shape for each in half.top_k(np.ones((0, 4), np.float16), 2)] == [(0, 2)] * 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.ones((2, 3), "f4"), 3, 0), ValueError, r"k is 3, but must be from 0 to 2, the extent of axis 0"),
        ((np.ones(3, "f4"), -1), ValueError, "k is -1"),
        ((np.ones(3, "f4"), 2**70), ValueError, "from 0 to 3"),
        ((np.ones(3, "f4"), 1.0), TypeError, "k must be an integer, got float"),
        ((np.ones(3, "f4"), True), TypeError, "k must be an integer, got bool"),
        ((np.ones(3), 1), TypeError, r"x has dtype float64.*interop.convert\(x, 'float32'\)"),
        ((np.float32(1), 1), IndexError, "rank 0"),
    ],
)
def test_bad_calls_of_top_k(arguments, error, message):
    with pytest.raises(error, match=message):
        half.top_k(*arguments)


@pytest.mark.parametrize("axis", [0, 1])
def test_no_large_temporary(axis):
    x = np.ones((2000, 2000), np.float16)
    tracemalloc.start()
    half.softmax(x, axis, out=x), half.top_k(x, 3, axis)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 20


@FLOATS
def test_a_variance_in_a_formula_finds_the_mean_too(name):
    def formula(x, y, axis):
        spread = half.var(x, axis, keepdims=True, ddof=1) + half.var(x, axis, keepdims=True)
        return half.where(y > 0, half.mean(x, axis, keepdims=True), spread)

    fused, choice = half.fuse(formula, dtype="float32"), np.int8([1, 0])
    for rng, x in draws(name, 40, 100_000, seed=2):
        axis, exact = int(rng.integers(x.ndim)) - x.ndim, wide(x)
        means, spreads = fused(x, choice.reshape(2, *[1] * x.ndim), axis)
        assert_within(means, exact.mean(axis, keepdims=True), 1e-6 * np.abs(exact).mean(axis, keepdims=True))
        assert_array_equal(fused(x, np.int8([1]), axis), means)
        expected = half.var(x, axis, keepdims=True, ddof=1) + half.var(x, axis, keepdims=True)
        np.testing.assert_allclose(spreads, expected, rtol=2e-6, atol=1e-44)


@pytest.mark.parametrize("offset", [0, 30, 99, 101, 1e4, 1e7])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_variance_holds_its_bound_beside_any_mean(offset, axis):
    x = (np.random.default_rng(0).standard_normal((30, 500)) + offset).astype(np.float32)
    np.testing.assert_allclose(half.var(x, axis), wide(x).var(axis), rtol=1e-6)


@FLOATS
def test_the_squares_in_a_formula_have_the_range_of_float32(name):
    fused = half.fuse(lambda x, axis: half.mean(x * x, axis, keepdims=True), dtype="float32")
    for rng, x in draws(name, 60, 20_000, seed=3):
        axis = int(rng.integers(x.ndim))
        exact = wide(x.astype(np.float32) ** 2).mean(axis, keepdims=True)
        assert_within(fused(x, axis), exact, 1e-6 * exact)
    x = np.float32([[2e19, *[0] * 99], [1e19] * 100, [1e-23] * 100])
    assert_array_equal(fused(x, 1).ravel(), np.float32([np.inf, x[1, 0] ** 2, 0]))
