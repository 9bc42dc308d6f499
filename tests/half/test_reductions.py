"""Tests the 16-bit reductions: their error bounds, special values, and the same bits on any number of threads."""

import itertools
import math

import numpy as np
import pytest

import interop
from convert_inputs import GuardedRoom
from interop import half
from interop._cpu import runtime
from oracles.half import wide
from support import bits, numpy_dtype

BFLOAT16 = numpy_dtype("bfloat16")
FLOAT32_ROUNDING = 2.0**-24


def random(shape, dtype, seed=0):
    return np.asarray(1 + 3 * np.random.default_rng(seed).standard_normal(shape)).astype(numpy_dtype(dtype))


def forms(dtype):
    """Arrays with long, short and odd axes in several orders, each with every set of axes."""
    arrays = [random(shape, dtype) for shape in [(), (1,), (70_001, 3), (5, 1, 40_000), (37, 70, 66), (3, 2, 5, 4)]]
    arrays += [arrays[2].T, arrays[4].transpose(1, 2, 0), arrays[4][::-1, 3:, ::2], arrays[5][..., ::-1]]
    arrays.append(np.broadcast_to(arrays[4][:, :1], (37, 90, 66)))
    for x in arrays:
        for count in range(x.ndim + 1):
            for axes in itertools.combinations(range(x.ndim), count):
                yield x, axes


def assert_close(result, exact, magnitudes):
    assert result.dtype == np.float32
    assert result.shape == np.shape(exact)
    assert (np.abs(result - exact) <= 1e-6 * magnitudes + FLOAT32_ROUNDING * np.abs(exact)).all()


@pytest.mark.unsanitized
def test_sums_hold_their_bound_on_every_set_of_axes(dtype, isa):
    for x, axes in forms(dtype):
        exact = wide(x)
        assert_close(half.sum(x, axes), exact.sum(axes), np.abs(exact).sum(axes))
        assert_close(half.mean(x, axes), exact.mean(axes), np.abs(exact).mean(axes))
        for result, expected in (
            (half.var(x, axes), exact.var(axes)),
            (half.std(x, axes, keepdims=True), exact.std(axes, keepdims=True)),
            (half.norm(x, axes), np.sqrt((exact**2).sum(axes))),
        ):
            assert_close(result, expected, expected)


def test_short_lines_hold_the_bound_with_the_same_bits_on_every_instruction_set(dtype, isa):
    arrays = [np.abs(random((19, length), dtype, length)) for length in (*range(1, 330, 7), 32, 64, 256, 287, 288)]

    def results():
        return [f(x, 1) for x in arrays for f in (half.sum, half.var, half.norm)]

    found = results()
    exact = [f(wide(x), axis=1) for x in arrays for f in (np.sum, np.var, np.linalg.norm)]
    runtime.set_instruction_set("scalar")
    for result, portable, expected in zip(found, results(), exact, strict=True):
        assert_close(result, expected, expected)
        assert result.tobytes() == portable.tobytes()


def test_short_lines_that_end_at_a_guard_page(dtype, isa):
    room = GuardedRoom()
    for lines, length in itertools.product((32, 33, 36, 64, 67, 1000), (2, 3, 5, 9, 17, 31)):
        x = room.hold(random((lines, length), dtype, length), "end")
        np.testing.assert_array_equal(wide(half.max(x, 1)), wide(x).max(1))


def test_extremes_and_their_first_places_on_every_set_of_axes(dtype, isa):
    for x, axes in forms(dtype):
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        lines = wide(x).transpose(*kept, *axes).reshape(*(x.shape[axis] for axis in kept), -1)
        lowest, highest = half.minmax(x, axes)
        np.testing.assert_array_equal(lowest, lines.min(-1).astype(x.dtype), strict=True)
        np.testing.assert_array_equal(highest, lines.max(-1).astype(x.dtype), strict=True)
        np.testing.assert_array_equal(half.argmin(x, axes), lines.argmin(-1), strict=True)
        np.testing.assert_array_equal(half.argmax(x, axes), lines.argmax(-1), strict=True)


def test_sums_have_the_same_bits_on_every_instruction_set_and_thread_count(dtype, isa, set_threads):
    x = (wide(random((900, 1100), dtype)) * wide(random((900, 1100), dtype, 1)) ** 3).astype(numpy_dtype(dtype))

    def results():
        arrays = [f(v, axis) for f in (half.sum, half.var, half.norm) for v in (x, x.T[::2]) for axis in (0, 1)]
        return (
            [a.tobytes() for a in arrays],
            half.sum(x),
            half.var(x),
            half.norm(x.T),
            half.dot(x[0], x[: 1100 // 2, :2].ravel()),
        )

    set_threads(7)
    found = results()
    set_threads(1)
    runtime.set_instruction_set("scalar")
    assert found == results()


@pytest.mark.unsanitized
def test_a_hundred_million_elements(dtype):
    pattern = np.abs(random(10_000, dtype))
    x = np.tile(pattern, (10_000, 1))
    exact = wide(pattern)
    assert half.sum(x) == pytest.approx(1e4 * exact.sum(), rel=1e-6)
    assert half.var(x) == pytest.approx(exact.var(), rel=1e-6)
    assert half.dot(x.ravel(), x.ravel()) == pytest.approx(1e4 * exact @ exact, rel=1e-6)
    np.testing.assert_allclose(half.sum(x, 0), 1e4 * exact, rtol=1e-6)
    np.testing.assert_allclose(half.sum(x, 1), exact.sum(), rtol=1e-6)
    np.testing.assert_allclose(half.sum(x.reshape(-1, 2), 0), 1e4 * exact.reshape(-1, 2).sum(0), rtol=1e-6)


def test_sums_do_not_stall(isa):
    assert half.sum(np.ones(1000, BFLOAT16)) == 1000
    assert half.sum(np.ones((4000, 2), np.float16), 0).tolist() == [4000, 4000]
    # Each small term is just under half of float32's last place beside the first, which is the worst case.
    x = np.full(100_000, 2.0**-24 * 0.99, BFLOAT16)
    x[:32] = 1
    assert half.sum(x) == pytest.approx(wide(x).sum(), rel=1e-6)


@pytest.mark.parametrize("value", [1e20, 1e-25, 3e38, 1e-40])
@pytest.mark.parametrize("count", [1, 2, 1000])
def test_bfloat16_neither_overflows_nor_underflows_on_the_way(value, count, isa):
    x = np.full(count, value, BFLOAT16)
    exact = float(x[0])
    assert half.norm(x) == pytest.approx(exact * math.sqrt(count), rel=1e-6, abs=0)
    assert half.dot(x, x) == pytest.approx(exact * exact * count, rel=1e-6, abs=0)
    assert half.dot(x, np.broadcast_to(x[0], count)) == pytest.approx(exact * exact * count, rel=1e-6, abs=0)
    assert half.sum(x) == pytest.approx(exact * count, rel=1e-6, abs=0)
    assert half.mean(np.stack([x] * 70), 0).tolist() == [exact] * count
    assert half.std(np.concatenate([x, -x])) == pytest.approx(exact, rel=1e-6, abs=0)


def test_variance_is_not_lost_beside_a_large_mean():
    x = np.float16([60000, 60032] * 5000)
    assert (half.var(x), half.var(x[::2])) == (256, 0)
    assert half.var(x[:2], ddof=1) == 512


@pytest.mark.parametrize("place", [0, 77, 199_999])
@pytest.mark.parametrize("nan", [0x7FFF, 0xFFC1])
def test_a_nan_propagates(place, nan, dtype, isa):
    x = random(200_000, dtype)
    bits(x)[[place, -1]] = nan
    for function in (half.sum, half.mean, half.var, half.std, half.norm, half.min, half.max):
        assert math.isnan(function(x))
        assert not np.signbit(function(x))
        for grid, axis in ((x.reshape(2, -1), 0), (x.reshape(-1, 100), 1)):
            result = wide(function(grid, axis))
            np.testing.assert_array_equal(np.isnan(result), np.isnan(wide(grid)).any(axis))
            assert not np.signbit(result[np.isnan(result)]).any()
    assert half.argmin(x) == half.argmax(x) == place


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_extremes_put_negative_zero_first_and_keep_infinities(name, isa):
    zeros = np.array([0.0, -0.0, 0.0], numpy_dtype(name))
    assert np.signbit(half.minmax(zeros)).tolist() == [True, False]
    assert half.minmax(np.array([np.inf], zeros.dtype)) == (math.inf, math.inf)
    x = random((300, 500), name)
    assert half.minmax(x) == (wide(x).min(), wide(x).max())
    np.testing.assert_array_equal(half.max(x, 0), x.max(0), strict=True)
    np.testing.assert_array_equal(half.min(x, -1), x.min(-1), strict=True)


def test_forms_of_the_result():
    import jax.numpy as jnp
    import torch

    x = np.arange(6, dtype=np.float16).reshape(2, 3)
    assert [type(f(x)) for f in (half.sum, half.std, half.min, half.argmax)] == [float, float, float, int]
    assert half.sum(x, keepdims=True).tolist() == [[15]]
    assert half.sum(torch.from_numpy(x), 0).equal(torch.tensor([3.0, 5, 7]))
    assert half.argmax(torch.from_numpy(x), 1).dtype == torch.int64
    assert half.argmax(jnp.array(x), 1).dtype == jnp.int32
    columns = half.mean(interop.view(x, layout="HW"), "H")
    assert (columns.layout, columns.tolist()) == ("W", [1.5, 2.5, 3.5])
    assert half.sum(x.reshape((1,) * 62 + x.shape), -1).ravel().tolist() == [3, 12]


def test_empty_input():
    x = np.empty((0, 3), np.float16)
    assert (half.sum(x), half.norm(x), half.dot(x[:, 0], x[:, 0])) == (0, 0, 0)
    assert half.sum(x, 0).tolist() == [0, 0, 0]
    assert half.sum(x, 1).shape == half.var(x, 1).shape == (0,)
    assert math.isnan(half.mean(x))
    assert np.isnan(half.var(x, 0)).all()
    for function in (half.min, half.max, half.minmax, half.argmin, half.argmax):
        with pytest.raises(ValueError, match="x is empty"):
            function(x)


def test_errors():
    x = np.ones((2, 3), np.float16)
    with pytest.raises(ValueError, match="axis 2 is out of range"):
        half.sum(x, 2)
    with pytest.raises(ValueError, match="names an axis twice"):
        half.sum(x, (1, -1))
    with pytest.raises(TypeError, match="x has dtype float64"):
        half.sum(x.astype("f8"))
    with pytest.raises(TypeError, match="x has dtype int32"):
        half.max(x.astype("i4"))
    with pytest.raises(ValueError, match="vectors of one length"):
        half.dot(x, x)
    with pytest.raises(TypeError, match="share one dtype"):
        half.dot(x[0], x[0].astype(BFLOAT16))


@pytest.mark.parametrize("reduce", [half.sum, half.mean, half.var, half.norm])
@pytest.mark.parametrize("axis", [(), 0, (1, 63)])
def test_empty_results_of_high_rank(reduce, axis):
    x = np.empty((2,) + (0,) * 63, np.float16)
    assert reduce(x, axis).shape == x.sum(axis).shape


def test_axes_may_be_a_range_but_not_an_array():
    x = np.ones((2, 3, 4), np.float16)
    assert half.sum(x, range(1, 3)).tolist() == [12, 12]
    with pytest.raises(TypeError, match="axis must be an integer or an axis label, got ndarray"):
        half.sum(x, np.array([1, 2]))
