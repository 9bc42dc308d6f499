"""Tests what every element-wise function shares: broadcasting, strides, frameworks, `out` and errors."""

import numpy as np
import pytest

import interop
from interop import half
from oracles.half import assert_codes, nearest_codes, wide
from support import bits, numpy_dtype


def random(shape, dtype, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(numpy_dtype(dtype))


def test_any_strides_broadcast(dtype, isa):
    rng = np.random.default_rng(1)

    def operand(shape):
        shape = [extent if rng.random() < 0.7 else 1 for extent in shape[rng.integers(2) :]]
        order, steps = rng.permutation(len(shape)), rng.choice([1, 1, -1, 2], len(shape))
        x = random([2 * shape[axis] for axis in order], dtype, rng.integers(99)).transpose(np.argsort(order))
        return x[(*(slice(None, None, step) for step in steps), ...)][(*map(slice, shape), ...)]

    for _ in range(300):
        shape = rng.choice([0, 1, 2, 3, 7, 33, 70], rng.integers(4), p=[0.02, *[0.98 / 6] * 6]).tolist()
        a, b = operand(shape), operand(shape)
        expected = nearest_codes(wide(a) - wide(b), dtype)
        np.testing.assert_array_equal(bits(half.subtract(a, b)), expected, strict=True)
        np.testing.assert_array_equal(half.less(a, b), wide(a) < wide(b), strict=True)
        np.testing.assert_array_equal(bits(half.exp(a)), nearest_codes(np.exp(wide(a)), dtype), strict=True)


def test_every_length_and_thread_count_gives_the_same_bits(dtype, isa, set_threads):
    a, b = random(700_001, dtype), random(700_001, dtype, 1)
    for function in (half.add, half.pow, half.greater, lambda a, b: half.tanh(a), lambda a, b: half.fma(a, b, a)):
        set_threads(1)
        expected = bits(function(a, b))
        set_threads(5)
        for length in (*range(70), len(a)):
            assert_codes(function(a[:length], b[:length]), expected[:length])


def test_a_python_number_is_rounded_once_to_float32_or_else_to_the_dtype():
    x = np.zeros(1, numpy_dtype("bfloat16"))
    assert (bits(half.add(x, 1 + 2**-8 + 2**-23)), bits(half.add(x, 1 + 2**-8 + 2**-30))) == (0x3F81, 0x3F80)
    assert bits(half.fmax(x, 1 + 2**-8 + 2**-30)) == 0x3F81
    assert bits(half.add(2**60 + 2**52 + 2**36 + 1, x)) == bits(half.fmax(2**60 + 2**52 + 1, x)) == 0x5D81
    assert bits(half.subtract(x, 10**400)) == 0xFF80
    assert half.equal(np.float16([0.1]), 0.1)
    assert half.divide(3, np.float16([2])) == 1.5


def test_numbers_that_python_calls_equal_are_kept_apart(dtype):
    one = np.ones(1, numpy_dtype(dtype))
    assert [bits(half.multiply(one, zero)) for zero in (0.0, -0.0, 0, 0.0)] == [0, 0x8000, 0, 0]
    assert half.ldexp(one, 2) == 4
    with pytest.raises(TypeError, match="integer"):
        half.ldexp(one, 2.0)


def test_results_are_of_the_first_arrays_kind(dtype):
    import jax
    import jax.numpy as jnp
    import torch

    x = random(5, dtype)
    tensor, array, view = interop.to_torch(x), jnp.array(x), interop.view(x, layout="C")
    for operand, kind in ((x, np.ndarray), (tensor, torch.Tensor), (array, jax.Array), (view, interop.Tensor)):
        for result in (half.add(operand, tensor), half.multiply(2, operand), half.fma(1, operand, x)):
            assert isinstance(result, kind)
            assert_codes(interop.to_numpy(result), nearest_codes(2 * wide(x), dtype))
        assert all(isinstance(result, kind) for result in (half.isnan(operand), *half.frexp(operand)))
    assert half.exp(view).layout == "C"


def test_arrow_foreign_byte_order_misaligned_and_lazily_negated_input():
    import pyarrow as pa
    import torch

    x = random(100, "float16")
    misaligned = interop.from_buffer(b"\0" + x.tobytes(), "float16", offset=1)
    for form in (pa.chunked_array([x[:9], x[9:]]), x.astype(">f2"), misaligned, torch.from_numpy(-x)._neg_view()):
        assert_codes(interop.to_numpy(half.add(form, form)), bits(x + x))
        assert half.sum(form) == half.sum(x)
        assert half.argmax(form) == x.argmax()


@pytest.mark.parametrize("place", [slice(0, 200), slice(1, 201), slice(199, None, -1), slice(0, 400, 2)])
def test_out_may_overlap_the_inputs(place, dtype):
    memory = random(400, dtype)
    x, out = memory[:200], memory[place]
    expected = nearest_codes(wide(x) * wide(x[:1]), dtype)
    assert half.multiply(x, x[:1], out=out) is out
    assert_codes(out, expected)
    expected = nearest_codes(np.sin(wide(x)), dtype)
    assert_codes(half.sin(x, out=out), expected)


def test_both_results_go_into_a_tuple_out():
    import torch

    x, wholes = np.float16([2.5, -1.25]), torch.zeros(2, dtype=torch.float16)
    version = wholes._version
    first, second = half.modf(x, out=(x, wholes))
    assert first is x
    assert second is wholes
    assert (x.tolist(), wholes.tolist()) == ([0.5, -0.25], [2, -1])
    assert wholes._version > version


ONES = np.ones(3, np.float16)
BRAIN = ONES.astype(numpy_dtype("bfloat16"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda out: half.add(ONES, BRAIN, out=out), TypeError, "a is float16 and b is bfloat16.*interop.convert"),
        (lambda out: half.exp(np.ones(3, "f4"), out=out), TypeError, "x has dtype float32.*interop.convert"),
        (lambda out: half.add(ONES, np.ones(3, int), out=out), TypeError, "b has dtype int64"),
        (lambda out: half.add(ONES, ONES[:2], out=out), ValueError, r"\(3,\) and \(2,\) do not broadcast.*reshape"),
        (lambda out: half.add(1, 2, out=out), TypeError, "all Python numbers"),
        (lambda out: half.add(ONES, [1, 2, 3], out=out), TypeError, "b must be an array"),
        (lambda out: half.add(ONES, 1j, out=out), TypeError, "b must be an array"),
        (lambda out: half.exp(ONES[:2], out=out), ValueError, "out has shape"),
        (lambda out: half.isnan(ONES, out=out), ValueError, "out has dtype float16"),
        (lambda out: half.exp(ONES, out=np.broadcast_to(out, 3)), ValueError, "read-only"),
        (lambda out: half.frexp(ONES, out=(out, out.copy())), ValueError, "result has dtype int32"),
        (lambda out: half.modf(ONES, out=(out, out)), ValueError, "overlap"),
        (lambda out: half.modf(ONES, out=out), TypeError, "tuple of two"),
        (lambda out: half.ldexp(ONES, 0.5, out=out), TypeError, "exponent must be an integer"),
        (lambda out: half.ldexp(ONES, ONES, out=out), TypeError, "must hold integers"),
        (lambda out: half.is_zero(ONES, -1), ValueError, "eps must be zero or positive"),
        (
            lambda out: half.exp(pytest.importorskip("torch").ones(3).half().requires_grad_(), out=out),
            BufferError,
            "detach",
        ),
    ],
)
def test_a_refused_call_says_why_and_writes_nothing(call, error, message):
    out = np.full(3, 7, np.float16)
    with pytest.raises(error, match=message):
        call(out)
    assert (out == 7).all()


def test_a_pair_of_results_may_interleave():
    both = np.zeros((2, 2), np.float16)
    half.modf(np.float16([1.5, -2.25]), out=(both[:, 0], both[:, 1]))
    assert both.tolist() == [[0.5, 1], [-0.25, -2]]
