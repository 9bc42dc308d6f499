"""float32 operands and reductions, softmax, and labels: what lets one result feed the next call."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import scipy.special
import torch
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
