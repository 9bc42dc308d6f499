"""Tests stochastic rounding in `convert`, `stack` and fused formulas."""

import hashlib
import os

import numpy as np
import pytest
from scipy import stats

import interop
from convert_inputs import every_code, float_mode, random_bits
from interop import half
from oracles.convert import assert_same_bits
from oracles.formulas import NARROW_FLOATS, SPECIAL, neighbour_for, rearranged, to_nearest
from support import bits, needs_posix, numpy_dtype

RNG = np.random.default_rng(0)


def rounded(x, dtype="bfloat16", seed=1, **options):
    return interop.convert(x, dtype, rounding="stochastic", seed=seed, **options)


def expected(x, dtype="bfloat16", seed=1, stream=0, saturate=False):
    return to_nearest(neighbour_for(np.asarray(x, np.float32), dtype, seed, stream), dtype, saturate)


def hard_values(dtype):
    """Every value of the type with its float32 neighbours, and random values of every size."""
    with np.errstate(all="ignore"):
        own = bits(every_code(dtype).astype(np.float32))
    sizes = np.float32(RNG.normal(size=20_000) * 2.0 ** RNG.integers(-28, 18, 20_000))
    return np.r_[np.r_[own - 1, own, own + 1].view(np.float32), random_bits(RNG, 20_000, "float32"), sizes, SPECIAL]


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
@pytest.mark.parametrize("saturate", [False, True])
def test_every_target_follows_the_definition(dtype, saturate, isa):
    x = hard_values(dtype)
    assert_same_bits(rounded(x, dtype, saturate=saturate), expected(x, dtype, saturate=saturate))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_what_needs_no_choice_is_as_under_nearest(dtype):
    with np.errstate(all="ignore"):
        own = every_code(dtype).astype(np.float32)
    largest = own[np.isfinite(own)].max()
    beyond = np.float32(np.minimum(np.linspace(1, 1.6, 5000) * float(largest), np.finfo(np.float32).max))
    x = np.r_[own, beyond, -beyond, np.float32([np.inf, -np.inf, np.nan, -np.nan])]
    assert_same_bits(rounded(x, dtype), interop.convert(x, dtype))


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float8_e4m3fn", "uint8", "int16"])
def test_narrow_sources(source):
    x = every_code(source)
    with np.errstate(all="ignore"):
        assert_same_bits(rounded(x, "float8_e5m2"), expected(x, "float8_e5m2"))


def test_one_seeds_result_is_frozen():
    """People rely on these bits, so they must be the same in every release."""
    x = np.float32(1 + np.arange(4096) / 4096 / 128)
    assert (
        "".join(str(code & 1) for code in bits(rounded(x, seed=2026))[2000:2048])
        == "100110100101011000110101001010101010011101000000"
    )
    digests = {
        dtype: hashlib.sha256(rounded(np.float32(np.arange(-5000, 5000) / 997), dtype, 2026).tobytes()).hexdigest()[:16]
        for dtype in ("bfloat16", "float16", "float8_e4m3fn", "float4_e2m1fn")
    }
    assert digests == {
        "bfloat16": "edfd19674d145631",
        "float16": "9b684a9af2651c0a",
        "float8_e4m3fn": "b1c1a4b9b6dc8e8c",
        "float4_e2m1fn": "cb790554f39b0d2a",
    }


@pytest.mark.parametrize(("dtype", "value"), [("bfloat16", 1.001), ("float16", -3e-8), ("float8_e4m3fn", 100.3)])
def test_the_mean_is_the_value_across_elements_and_across_seeds(dtype, value):
    many = rounded(np.full(1 << 20, value, np.float32), dtype).astype(np.float64)
    repeated = np.float64([rounded(np.float32([value]), dtype, seed)[0] for seed in range(5000)])
    for sample in (many, repeated):
        assert len(np.unique(sample)) == 2
        assert abs(sample.mean() - np.float32(value)) < 4 * sample.std() / np.sqrt(sample.size)


def test_neighbours_seeds_and_results_are_unrelated():
    count = 1 << 18
    halfway = np.full(count + 4096, 1 + 2.0**-8, np.float32)

    def signs(x):
        return 2.0 * (bits(x) & 1) - 1

    first = signs(rounded(halfway, seed=0))
    pair = half.fuse(lambda x: (x, x), dtype="bfloat16", rounding="stochastic")(halfway, seed=0)
    others = [signs(rounded(halfway, seed=seed)) for seed in (1, 2, 3, 2**32, 2**63)] + [signs(pair[1])]
    shifted = [first[lag:] for lag in (1, 2, 3, 4, 16, 32, 256, 1024, 4096)]
    scores = [first[:count] @ other[lag : lag + count] / np.sqrt(count) for other in others for lag in range(4)]
    scores += [first[:count] @ other[:count] / np.sqrt(count) for other in shifted]
    assert max(map(abs, scores)) < 4
    patterns = np.bincount(np.packbits(first > 0), minlength=256)
    assert 0.001 < stats.chisquare(patterns).pvalue < 0.999


@pytest.mark.parametrize("shape", [(), (1,), (100_003,), (501, 3), (7, 130, 65), (2,) * 11])
def test_strides_threads_and_the_float_mode_change_nothing(shape, isa, set_threads):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.normal(size=shape), np.float32)
    wanted = expected(x)
    for trial in range(12):
        set_threads(1 + trial % 3)
        source, out = rearranged(rng, x), rearranged(rng, np.zeros(shape, wanted.dtype))
        assert_same_bits(rounded(source, out=out), wanted, f"trial {trial}")
    tiny = x * np.float32(1e-39)
    with float_mode("flush"):
        result = rounded(tiny)
    assert_same_bits(result, expected(tiny))


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "NHWC->NCHW"},
        {"axis": 3, "channels": (2, 0, 1), "subtract": [1, 2, 3]},
        {"layout": "NHWC->NCHW", "resize": (150, 200)},
        {"resize": interop.Resize((90, 90), letterbox=114)},
    ],
    ids=str,
)
def test_the_position_is_that_in_the_result_whatever_the_other_options(options):
    photos = RNG.integers(0, 256, (2, 70, 110, 3), np.uint8)
    wide = interop.convert(photos, "float32", scale=1 / 255, **options)
    assert_same_bits(rounded(photos, scale=1 / 255, **options), expected(wide))


@pytest.mark.parametrize("widths", [(50, 50, 50), (50, 20, 33)])
def test_a_stack_is_rounded_as_one_array(widths):
    members = [np.float32(RNG.normal(size=(9, width))) for width in widths]
    batch = interop.stack(members, "bfloat16", pad=0, rounding="stochastic", seed=1)
    assert_same_bits(batch, expected(interop.stack(members, pad=0)))


def test_each_result_of_a_formula_has_its_own_bits(isa):
    x, dtypes = np.float32(RNG.normal(size=(37, 91))), ("bfloat16", "float32", "float16", "float8_e4m3fn")
    results = half.fuse(lambda x: (x * 3,) * 4, dtype=dtypes, rounding="stochastic")(x.T.copy().T, seed=5)
    for stream, (result, dtype) in enumerate(zip(results, dtypes, strict=True)):
        assert_same_bits(result, x * 3 if dtype == "float32" else expected(x * 3, dtype, 5, stream))


def test_a_formula_that_runs_in_slabs_counts_positions_in_the_whole():
    x = np.float32(RNG.normal(size=(3, 50_000, 2)))
    fused = half.fuse(lambda x: x - half.max(x, -1, keepdims=True), dtype="bfloat16", rounding="stochastic")
    assert_same_bits(fused(x, seed=1), expected(x - x.max(-1, keepdims=True)))


def test_without_a_seed_every_call_differs():
    x = np.full(1000, 1.003, np.float32)
    fused = half.fuse(lambda x: x, dtype="bfloat16", rounding="stochastic")
    assert len({each.tobytes() for each in (rounded(x, seed=None), rounded(x, seed=None), fused(x), fused(x))}) == 4


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_draws_other_seeds():
    x, (reading, writing) = np.full(1000, 1.003, np.float32), os.pipe()
    rounded(x, seed=None)
    if (child := os.fork()) == 0:
        os.write(writing, rounded(x, seed=None).tobytes())
        os._exit(0)
    os.waitpid(child, 0)
    theirs = os.read(reading, 2000)
    for descriptor in (reading, writing):
        os.close(descriptor)
    assert len(theirs) == 2000
    assert theirs != rounded(x, seed=None).tobytes()


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("float64", {}, TypeError, "x is float64.*float32 first"),
        ("int32", {}, TypeError, "float32 or narrower"),
        ("float32", {"dtype": "int8"}, TypeError, "float of 4 to 16 bits, got int8"),
        ("float16", {"dtype": "float32"}, TypeError, "float of 4 to 16 bits"),
        ("float32", {"seed": -1}, ValueError, "from 0 to 2"),
        ("float32", {"seed": 2**64}, ValueError, "from 0 to 2"),
        ("float32", {"seed": 1.5}, TypeError, "seed must be an integer"),
        ("float32", {"rounding": "nearest", "seed": 1}, ValueError, "rounding='stochastic'"),
        ("float32", {"rounding": None}, ValueError, "'nearest' or 'stochastic'"),
    ],
)
def test_refusals(source, options, error, message):
    with pytest.raises(error, match=message):
        interop.convert(np.ones(3, numpy_dtype(source)), **{"dtype": "bfloat16", "rounding": "stochastic", **options})
