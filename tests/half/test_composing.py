"""Tests what lets one result feed the next call: float32 operands and reductions, softmax, and axis labels."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import interop
from interop import half, profiling
from support import HALVES, bits, numpy_dtype

RNG = np.random.default_rng(0)
OPERATORS = {
    "add": Fraction.__add__,
    "subtract": Fraction.__sub__,
    "multiply": Fraction.__mul__,
    "divide": Fraction.__truediv__,
}


def nearest(exact, name):
    """By a search among all the finite values, with infinity as the next one up."""
    values = np.arange(0x7C01 if name == "float16" else 0x7F81, dtype=np.uint16).view(numpy_dtype(name)).astype(float)
    values[-1] = 2 * values[-2] - values[-3]
    codes = []
    for number in exact:
        above = min(int(np.searchsorted(values, float(abs(number)))), len(values) - 1)
        near = range(max(above - 1, 0), min(above + 2, len(values)))
        codes.append(
            min(near, key=lambda code: (abs(Fraction(values[code]) - abs(number)), code % 2)) | (number < 0) << 15
        )
    return np.array(codes, np.uint16)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("dtype", HALVES)
def test_a_float32_operand_gives_the_exact_result_rounded_once(name, dtype, isa):
    powers = RNG.integers(-23, 10, 600) if dtype == "float16" else RNG.integers(-130, 60, 600)
    narrow = (RNG.choice([-1, 1], 600) * RNG.uniform(1, 2, 600) * 2.0**powers).astype(numpy_dtype(dtype))
    ties = (2 * RNG.integers(128, 256, 300) + 1) if dtype == "bfloat16" else (2 * RNG.integers(1024, 2048, 300) + 1)
    wide = np.r_[ties * 2.0 ** RNG.integers(-12, 3, 300), RNG.standard_normal(300)].astype(np.float32)
    for a, b in ((narrow, wide), (wide, narrow)):
        exact = [OPERATORS[name](Fraction(float(x)), Fraction(float(y))) for x, y in zip(a, b, strict=True)]
        assert_array_equal(bits(getattr(half, name)(a, b)), nearest(exact, dtype))


def test_a_reduction_feeds_arithmetic():
    import torch

    x = torch.randn(8, 64).bfloat16()
    centred = half.subtract(x, half.mean(x, 1, keepdims=True))
    assert centred.dtype == torch.bfloat16
    assert abs(half.mean(half.mean(centred, 1))) < 0.01
    for refused in (
        lambda: half.add(x.float(), x.float()),
        lambda: half.add(x.float(), 1),
        lambda: half.fmod(x, x.float()),
    ):
        with pytest.raises(TypeError, match="float16 or bfloat16"):
            refused()


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "norm", "argmin", "argmax"])
def test_reductions_take_float32(name, axis):
    x = (RNG.standard_normal((300, 70)) * 1e15 + 3e15).astype(np.float32)
    expected = getattr(np.linalg if name == "norm" else np, name)(x.astype(float), axis=axis)
    assert_allclose(getattr(half, name)(x, axis), expected, rtol=1e-6)


def test_dot_takes_float32_beyond_its_range():
    x = np.full(100, 1e30, np.float32)
    assert half.dot(x, x) == pytest.approx(100 * float(x[0]) ** 2)
    assert half.dot(np.ones(100, np.float16), x) == pytest.approx(100 * float(x[0]))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("shape", "axis"), [((5000,), 0), ((40, 300), 1), ((40, 300), 0), ((3, 4, 5), 1), ((70_000, 2), -1)]
)
@pytest.mark.parametrize("spread", [1, 30])
def test_softmax_is_within_one_ulp(dtype, shape, axis, spread, isa):
    x = (RNG.standard_normal(shape) * spread + 1000 * (spread > 1)).astype(numpy_dtype(dtype))
    expected = interop.convert(scipy.special.softmax(x.astype(float), axis), dtype)
    assert np.abs(bits(half.softmax(x, axis)).astype(int) - bits(expected)).max() <= 1


def test_softmax_of_special_values_and_in_place():
    x = np.array([[0, -np.inf, 0], [np.nan, 0, 0], [np.inf, 0, 0], [-np.inf] * 3, [65504, -65504, 0]], np.float16)
    assert half.softmax(x, out=x) is x
    assert_array_equal(bits(x), bits(np.array([[0.5, 0, 0.5], *[[np.nan] * 3] * 3, [1, 0, 0]], np.float16)))
    assert half.softmax(x[:0]).shape == (0, 3)


def test_labels_are_kept_and_checked():
    x = interop.view(np.ones((3, 3, 3), np.float16), layout="HWC")
    assert half.subtract(1.0, x).layout == half.softmax(x, "C").layout == "HWC"
    with pytest.raises(ValueError, match="layout CHW"):
        half.exp(x, out=interop.empty(x.shape, "float16", layout="CHW"))
    with pytest.raises(ValueError, match="layout CHW"):
        interop.quantize(x, "int8", 1, out=interop.empty(x.shape, "int8", layout="CHW"))


def test_the_profiler_lists_no_internal_steps():
    x = np.ones((8, 8), np.float16)
    with profiling.record() as recording:
        half.matmul(x, x), half.var(x, 0), half.softmax(x), half.tabulate(np.sin, "float16")(x)
        interop.vision.clip_boxes(x[:, :4])
    assert not recording.copies


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [
        (lambda x: half.sum(x, 1), lambda x: x.astype("f4").sum(1)),
        (lambda x: half.argmax(x.reshape(2, -1, 2), 2), lambda x: x.reshape(2, -1, 2).argmax(2)),
        (lambda x: interop.quantization_scale(x, "int8", axis=0), lambda x: (x.max(1).astype("f8") / 127).astype("f4")),
    ],
)
def test_many_short_rows_need_little_memory_beyond_the_result(reduce, expected):
    x = RNG.integers(1, 99, (2_000_000, 2)).astype(np.float16)
    tracemalloc.start()
    result = reduce(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.nbytes < 5 << 20
    assert np.array_equal(result, expected(x))


def near_ties(dtype, count):
    """Operands whose results often lie on or beside a tie of `dtype`, in its subnormal range too."""
    low, high = (-24, 6) if dtype == "float16" else (-133, 30)
    narrow = (RNG.choice([-1, 1], count) * RNG.uniform(1, 2, count) * 2.0 ** RNG.integers(low, high, count)).astype(
        numpy_dtype(dtype)
    )
    codes = RNG.integers(1, 0x5000, count).astype(np.uint16)
    ties = (codes.view(numpy_dtype(dtype)).astype(float) + (codes + 1).view(numpy_dtype(dtype)).astype(float)) / 2
    return narrow, ties


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", HALVES)
def test_a_product_or_quotient_that_float32_rounds_onto_a_tie(dtype, isa):
    narrow, ties = near_ties(dtype, 500)
    x = narrow.astype(float)
    for name, wide, is_first in [
        ("multiply", ties / x, False),
        ("divide", x / ties, False),
        ("divide", x * ties, True),
    ]:
        wide = np.float32(wide)
        usable = np.isfinite(wide) & (wide != 0)
        a, b = (wide[usable], narrow[usable]) if is_first else (narrow[usable], wide[usable])
        exact = [OPERATORS[name](Fraction(float(x)), Fraction(float(y))) for x, y in zip(a, b, strict=True)]
        assert_array_equal(bits(getattr(half, name)(a, b)), nearest(exact, dtype))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("numbers", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)])
def test_numbers_in_fma_count_as_float32(numbers, dtype, isa):
    tie = 1 + (2.0**-11 if dtype == "float16" else 2.0**-8)
    tiny = np.abs(near_ties(dtype, 150)[0])
    for values in ([0.999, -1.7, 0.3], [tie, tie, tie], [tie, 1 + 2.0**-23, tie]):
        operands = [values[place] if place in numbers else RNG.permutation(tiny) for place in range(3)]
        columns = [np.broadcast_to(np.float32(operand), tiny.shape).tolist() for operand in operands]
        exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in zip(*columns, strict=True)]
        assert_array_equal(bits(half.fma(*operands)), nearest(exact, dtype))


@pytest.mark.parametrize("number", [float, np.float32, lambda value: pytest.importorskip("torch").tensor(float(value))])
def test_a_number_counts_as_float32(number, isa):
    import torch

    def of(value, dtype=torch.float16):
        return torch.full((70,), value, dtype=dtype)

    for result, expected in [
        (half.multiply(of(0.001), number(65536)), of(65.5625)),
        (half.divide(of(1000), number(65536)), of(1000 / 65536)),
        (half.add(of(-65504), number(65536)), of(32)),
        (half.fma(of(1, torch.bfloat16), number(0.999), -1), of(-0.001, torch.bfloat16)),
        (half.pow(of(-1), number(2049)), of(-1)),
        (half.pow(number(0.999), of(1000, torch.bfloat16)), of(0.999**1000, torch.bfloat16)),
        (half.subtract(number(2049), of(2048)), of(1)),
    ]:
        assert torch.equal(result, expected)


def test_a_float32_result_gets_advice_that_works():
    import torch

    x = torch.ones(2, 4, dtype=torch.float16)
    with pytest.raises(TypeError, match=r"interop.convert\(x, 'float16'\).*half.fuse"):
        half.rsqrt(half.mean(x, 1, keepdims=True))
    assert torch.equal(half.fuse(lambda x: x * half.rsqrt(half.mean(x, 1, keepdims=True)))(x), x)
    with pytest.raises(TypeError, match="b has dtype float32"):
        half.fma(x, x.float(), x)
