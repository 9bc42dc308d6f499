"""Tests what fused formulas compute, against NumPy in float32."""

import gc
import itertools
import math
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from convert_inputs import GuardedRoom, every_code, float_mode
from interop import half
from interop.half._formula import Formula
from oracles.convert import assert_same_bits, cast
from oracles.formulas import (
    IN_HALF,
    OPERATORS,
    SPECIAL,
    clip,
    in_numpy,
    random_argument,
    random_case,
    random_formula,
    rearranged,
)
from support import HALVES, bits, numpy_dtype, on_threads

RNG = np.random.default_rng(0)
BFLOAT16 = numpy_dtype("bfloat16")


def normal(shape, dtype="bfloat16"):
    return RNG.standard_normal(shape).astype(numpy_dtype(dtype))


def check(formula, arguments, dtypes, context=""):
    results = half.fuse(partial(formula, IN_HALF), dtype=dtypes)(*arguments)
    for result, expected, dtype in zip(results, in_numpy(formula, arguments), dtypes, strict=True):
        assert_same_bits(result, cast(expected, dtype), context)


def adam(f, p, m, v, g, lr):
    m = f.constant(0.9) * m + f.constant(0.1) * g
    v = f.constant(0.999) * v + f.constant(0.001) * g * g
    return p - lr * m / (f.sqrt(v) + f.constant(1e-8)), m, v


def widening(formula):
    return lambda f, *arguments: formula(f, *map(f.real, arguments))


def test_random_formulas_match_numpy_bit_for_bit(isa):
    for seed in range(150):
        check(*random_case(seed), context=f"seed {seed}")


@pytest.mark.parametrize("dtypes", [["bfloat16"] * 2, ["bfloat16", "float16"], ["float16", "float32"], ["float32"] * 2])
def test_every_way_to_read_an_operand_in_place(dtypes, isa):
    """The interpreter has instructions for each, and others for a formula whose arrays are all bfloat16."""
    for operation in OPERATORS:

        def formula(f, a, b, k, rows, op=operation):
            return op(-a, b * k) + op(k * a, -b) + op(-a, rows) + f.fmin(a * k, b * k), op(k, -a) + op(a, -b) + a * rows

        a, b = (random_argument(RNG, (3, 777), dtype) for dtype in dtypes)
        arguments = a, b, 0.3, normal((3, 1), "float32")
        expected = in_numpy(widening(formula), arguments)
        half.fuse(partial(formula, IN_HALF))(*arguments, out=(b, a))
        for result, wanted in zip((b, a), expected, strict=True):
            assert_same_bits(result, cast(wanted, result.dtype.name), operation.__name__)


@pytest.mark.parametrize("width", [64, 65, 100, 128, 300, 513])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_short_rows_with_a_value_for_each(width, dtype, isa):
    """Several such rows run at once, and a float32 value is read where it lies."""
    formulas = [
        lambda f, x, w, each: ((x - each) * w / each,),
        lambda f, x, w, each: (x * each + f.fmax(w, 0.5) * f.abs(x),),
        lambda f, x, w, each: (f.fmin(x, each) + w * (each + 1),),
    ]
    for formula, rows, each_dtype in itertools.product(formulas, (3, 4, 11), ("float32", dtype)):
        x, w = normal((rows, width + 3), dtype)[::-1, 3:], normal(width, dtype)
        each = normal((rows, 2), each_dtype)[:, :1]
        (expected,) = in_numpy(widening(formula), (x, w, each))
        fused = half.fuse(partial(formula, IN_HALF))
        assert_same_bits(fused(x, w, each)[0], cast(expected, dtype), "new")
        fused(x, w, each, out=(x,))
        assert_same_bits(x, cast(expected, dtype), "in place")


@pytest.mark.parametrize("seed", range(4))
def test_the_largest_formulas(seed, isa):
    rng = np.random.default_rng(seed)
    arguments = [rearranged(rng, random_argument(rng, (7, 600), name)) for name in ["int16", "float8_e4m3fn"] * 4]
    check(random_formula(seed, 256, 4), arguments, ("float64", "int64", "float8_e8m0fnu", "bfloat16"))


def test_as_many_values_waiting_and_as_many_numbers_as_the_limit_allows(isa):
    def keeps_all(f, x):
        terms = [x]
        for index in range(127):
            terms.append(f.fma(terms[-1], f.constant(0.5 + index / 1000), f.constant(index)))
        return (sum(terms[-2::-1], terms[-1]),)

    def has_most_numbers(f, x):
        for index in range(256):
            x = f.fma(x, f.constant(0.5 + index / 1000), f.constant(index + 2))
        return (x,)

    def is_deepest(f, x):
        for _ in range(256):
            x = x**15 if f is IN_HALF else x  # 1, -1 and 0 are their own odd powers
        return (x,)

    check(keeps_all, [normal(1000, "float32")], ("float32",))
    check(has_most_numbers, [normal(1000, "float32")], ("float32",))
    check(is_deepest, [np.float32([1, -1, 0] * 100)], ("float32",))


def test_random_formulas_in_place_and_over_shifted_copies_of_their_arguments(isa):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        names = rng.choice(["bfloat16", "float16", "float32", "float8_e5m2"], 4)
        rooms = [rearranged(rng, random_argument(rng, (5, 401), name)) for name in names]
        arguments = [room[:, 1:] for room in rooms]
        formula = random_formula(seed, rng.integers(2, 20), 4)
        expected = in_numpy(formula, [argument.copy() for argument in arguments])
        outs = [
            (rooms[k][:, 1:], rooms[k][:, :-1], rooms[k][::-1, 1:])[rng.choice([0, 0, 1, 2])]
            for k in rng.permutation(4)
        ]
        results = half.fuse(partial(formula, IN_HALF))(*arguments, out=outs)
        for result, out, wanted in zip(results, outs, expected, strict=True):
            assert result is out
            assert_same_bits(out, cast(wanted, out.dtype.name), f"seed {seed}")


def test_two_arrays_can_swap():
    a, b = normal(1000), normal(1000)
    expected = 2 * a, 4 * b
    half.fuse(lambda a, b: (b, a))(a, b, out=(a, b))
    half.fuse(lambda a, b: (2 * b, 4 * a))(a, b, out=(a, b))
    assert_array_equal((a, b), expected)


@pytest.mark.parametrize("where", ["start", "end", "misaligned"])
def test_no_length_touches_memory_outside_the_arrays(where, isa):
    rooms, fused = [GuardedRoom(2) for _ in range(4)], half.fuse(lambda a, b: (a * b + 1, a - b))
    for count in [*range(1, 130), 255, 256, 257, 319, 320, 321, 1023]:
        a, b = rooms[0].hold(normal(count), where), rooms[1].hold(normal(count, "float32"), where)
        outs = rooms[2].hold(np.zeros(count, "float16"), where), rooms[3].hold(np.zeros(count, "float32"), where)
        fused(a, b, out=outs)
        assert_same_bits(outs[0], (a.astype("float32") * b + 1).astype("float16"))
        assert_same_bits(outs[1], a.astype("float32") - b)


def test_every_combination_of_special_values(isa):
    a, b, c = SPECIAL[:, None, None], SPECIAL[:, None], SPECIAL
    formulas = [
        lambda f, a, b, c: (a + b, a - b, a * b, a / b),
        lambda f, a, b, c: (f.fmin(a, b), f.fmax(a, b), f.fma(a, b, c), f.clip(a, b, c)),
        lambda f, a, b, c: (a < b, a <= b, a == b, a != b),
        lambda f, a, b, c: (f.sqrt(c), f.rsqrt(c), f.rint(c), f.where(a > b, -c, abs(c))),
        lambda f, a, b, c: (f.floor(c), f.ceil(c), f.isnan(c), f.isfinite(c)),
    ]
    for formula in formulas:
        check(formula, [a, b, c], ("float32",) * 4)


def test_threads_and_the_float_mode_change_nothing(set_threads):
    arguments = [normal((300, 1111), "float32") * np.float32(1e-38) for _ in range(4)] + [1e-41]
    fused = half.fuse(partial(adam, IN_HALF))
    expected = in_numpy(widening(adam), arguments)
    for threads, mode in ((1, "flush"), (3, "up"), (2, "toward zero")):
        set_threads(threads)
        with float_mode(mode):
            results = fused(*arguments), half.fuse(partial(adam, IN_HALF))(*arguments)
        for result, wanted in zip(results[0] + results[1], expected * 2, strict=True):
            assert_same_bits(result, wanted)


def test_one_function_serves_many_threads_at_once():
    fused, x = half.fuse(lambda x, k: x * k + 1), normal(50_000, "float32")
    results = on_threads(lambda k: [fused(x.reshape((1,) * rank + (-1,)), k) for rank in range(6)])
    for k, each in enumerate(results):
        assert all((result.ravel() == x * np.float32(k) + 1).all() for result in each)


def test_powers_are_repeated_squaring():
    x = normal(300, "float32")
    square, cube = x * x, x * x * x
    expected = {0: x * 0 + 1, 1: x, 2.0: square, 3: cube, 4: square * square, 7: cube * cube * x, -2: 1 / square}
    for exponent, wanted in expected.items():
        assert_same_bits(half.fuse(lambda x: x**exponent)(x), wanted)  # noqa: B023


def test_each_result_has_the_shape_of_what_it_reads():
    a, b, unused = normal((3, 1)), normal(5), normal(7)
    fused = half.fuse(lambda a, b, unused, k: (a + b, b * 2, k / 4, 1.5))
    assert [result.shape for result in fused(a, b, unused, 1)] == [(3, 5), (5,), (), ()]
    expected, total = (a.astype("float32") + b).astype(BFLOAT16), np.empty((3, 5), BFLOAT16)
    doubled = 2 * b
    assert [float(x) for x in fused(a, b, unused, 1, out=(total, b, None, None))[2:]] == [0.25, 1.5]
    assert_array_equal(total, expected)
    assert_array_equal(b, doubled)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 63 + (5,), (2,) * 12])
def test_any_rank_and_no_elements(shape):
    x = np.asarray(normal(shape, "float32")).T
    assert_same_bits(half.fuse(lambda x: x * 3)(x), np.asarray(x * 3))


def test_foreign_byte_order():
    a, b = normal(500, "float32"), RNG.integers(-99, 99, 500, np.int16)
    assert_same_bits(half.fuse(lambda a, b: a * b)(a.astype(">f4"), b.astype(">i2")), a * b)


# Reductions


def reference(statistic, x, axis, **options):
    return getattr(np, statistic)(x.astype(np.float64), axis, keepdims=True, **options)


@pytest.mark.parametrize("statistic", ["sum", "mean", "var", "min", "max"])
@pytest.mark.parametrize("axis", [-1, 0, 1, (0, 2), None, ()])
def test_reductions_keep_their_bounds(statistic, axis, isa):
    rng = np.random.default_rng(1)
    x, y = rearranged(rng, normal((6, 33, 700))), normal((33, 1), "float32")
    reduce = getattr(half, statistic)
    fused = half.fuse(
        lambda y, x: (reduce(x * y + 1, axis, keepdims=True), reduce(x, axis, keepdims=True)), dtype="f32"
    )
    for result, terms in zip(fused(y, x), (x.astype("float32") * y + 1, x), strict=True):
        expected = reference(statistic, terms, axis)
        bound = {"var": expected, "min": 0, "max": 0}.get(statistic, reference(statistic, abs(terms), axis))
        assert result.shape == expected.shape
        assert (abs(result - expected) <= 1.1e-6 * bound).all()


def layer_norm(f, x, weight):
    centred = x - f.mean(x, -1, keepdims=True)
    return centred / f.sqrt(f.var(centred, -1, keepdims=True, ddof=1) + 1e-5) * weight


def softmax(f, x, weight):
    powers = f.exp(x * weight - f.max(x * weight, -1, keepdims=True))
    return powers / f.sum(powers, -1, keepdims=True)


def both_ways(f, x, weight):
    return (x - f.mean(x, 0, keepdims=True)) * f.mean(weight * weight, -1, keepdims=True) - f.min(x, -1, keepdims=True)


@pytest.mark.parametrize("formula", [layer_norm, softmax, both_ways])
@pytest.mark.parametrize("shape", [(50, 1000), (3, 70, 5), (70_001, 3)])
def test_formulas_around_reductions_in_place(formula, shape, set_threads):
    x, weight = normal(shape, "float32"), normal(shape[-1], "float32")
    expected = formula(np, x.astype(np.float64), weight.astype(np.float64))
    set_threads(1)
    alone = half.fuse(partial(formula, half))(x, weight)
    set_threads(3)
    half.fuse(partial(formula, half))(x, weight, out=x)
    np.testing.assert_allclose(x, expected, rtol=1e-4, atol=1e-4)
    assert_same_bits(x, alone)


def test_a_reduction_can_be_a_result_beside_one_that_is_written_in_place():
    x = normal((40, 100), "float32")
    means = half.mean(x, -1, keepdims=True)
    expected = x - means
    fused = half.fuse(lambda x: (x - half.mean(x, -1, keepdims=True), half.mean(x, -1, keepdims=True)))
    assert_same_bits(fused(x, out=(x, None))[1], means)
    assert_same_bits(x, expected)


def test_sums_do_not_stall_and_count_flags():
    x = np.ones((2, 1_000_000), np.float16)
    fused = half.fuse(lambda x: (half.sum(x * x, 1, keepdims=True), half.sum(x > 0, keepdims=True)), dtype="float32")
    assert [result.tolist() for result in fused(x)] == [[[1e6], [1e6]], [[2e6]]]


def test_reductions_of_nothing():
    x = np.zeros((2, 0), np.float16)
    total, mean = half.fuse(lambda x: (half.sum(x, 1, keepdims=True), half.mean(x, 1, keepdims=True)))(x)
    assert (total.tolist(), np.isnan(mean).tolist()) == ([[0], [0]], [[True], [True]])
    assert half.fuse(lambda x: x - half.mean(x, 1, keepdims=True))(x).shape == (2, 0)
    with pytest.raises(ValueError, match="empty"):
        half.fuse(lambda x: half.max(x, 1, keepdims=True))(x)


@pytest.mark.unsanitized
@pytest.mark.parametrize("shape", [(4000, 2000), (4_000_000, 2), (2, 4_000_000)])
def test_a_formula_with_reductions_makes_no_large_temporary(shape):
    x, axis = np.ones(shape, BFLOAT16), int(np.argmin(shape))
    fused = half.fuse(lambda x: (x - half.mean(x * x, axis, keepdims=True)) + half.var(x + 1, axis, keepdims=True))
    tracemalloc.start()
    fused(x, out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert not x.any()


# The caches


@pytest.mark.slow
@pytest.mark.unsanitized
def test_new_formulas_without_end_take_no_more_memory():
    x = normal(10)

    def allocated_after(seeds):
        for seed in seeds:
            half.fuse(partial(random_formula(seed, 12, 1), IN_HALF))(x, x)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    start, middle, end = (allocated_after(range(*seeds)) for seeds in [(0, 150), (150, 500), (500, 850)])
    tracemalloc.stop()
    # A leak would show in both spans. One of them may see a table of the interpreter's own double in size.
    assert min(middle - start, end - middle) < start / 4


@pytest.mark.unsanitized
def test_a_function_whose_steps_keep_changing_keeps_a_bounded_number_of_formulas():
    def formulas_alive():
        return sum(type(each) is Formula for each in gc.get_objects())

    fused, x = half.fuse(lambda x, a, b: x**a + x**b), np.float32([2])
    before = formulas_alive()
    for a, b in itertools.product(range(-7, 7), repeat=2):
        assert fused(x, a, b) == np.float32(2.0**a + 2.0**b)
    assert 0 < formulas_alive() - before <= 128


def test_a_new_number_gives_a_new_result():
    fused, x = half.fuse(lambda x, k: x * k + 0.5 * half.where(k > 1, x, k)), np.float32([2])
    for k in (0.25, 0, 1, 0.5, -0.0, np.float32(3), np.int64(4), 2**60, math.inf):
        assert fused(x, k) == 2 * np.float32(k) + np.float32(0.5 * (2 if k > 1 else k))


# where and clip on arrays


def test_where_keeps_every_bit(dtype, isa):
    import torch

    a = every_code(dtype)
    b, condition = a[::-1], RNG.integers(0, 3, a.size, np.uint8).view(bool)
    assert_array_equal(bits(half.where(condition, a, b)), np.where(condition.view(np.uint8), bits(a), bits(b)))
    assert_array_equal(bits(half.where(True, a, 0)), bits(a))
    masked = half.where(torch.tensor([[True], [False]]), -math.inf, interop.to_torch(a[0x3C00:0x3C02]))
    assert masked.tolist() == [[-math.inf] * 2, a[0x3C00:0x3C02].tolist()]


def test_clip(dtype, isa):
    x = every_code(dtype)
    for low, high in [(0, 6), (-0.1, math.inf), (3, 1), (x[::-1], 1), (math.nan, 1), (0, RNG.permutation(x))]:
        with np.errstate(all="ignore"):
            expected = clip(*(np.asarray(each).astype(x.dtype).astype(np.float32) for each in (x, low, high)))
        assert_same_bits(half.clip(x, low, high), cast(np.where(np.isnan(expected), np.nan, expected), dtype))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: half.where(x, x, x), "condition has dtype float16, but must be bool"),
        (lambda x: half.where(x > 0, 1, 0), "a and b are all Python numbers"),
        (lambda x: half.where(x > 0, x, x.astype(BFLOAT16)), "share one dtype"),
        (lambda x: half.clip(x, 0, None), "math.inf"),
        (lambda x: half.clip(x.astype("float32"), 0, 1), "half.fuse"),
    ],
)
def test_where_and_clip_refuse(call, message):
    with pytest.raises(TypeError, match=message):
        call(np.ones(3, HALVES[0]))
