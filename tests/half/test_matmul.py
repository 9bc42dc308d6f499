"""Tests `half.matmul`: its rounding, strides, memory use and errors."""

import tracemalloc

import numpy as np
import pytest

from interop import half
from oracles.half import assert_codes, nearest_codes, wide
from support import bits, numpy_dtype


def whole_numbers(shape, dtype, seed=0):
    """float32 sums these exactly in any order, so the result does not depend on the BLAS."""
    return np.random.default_rng(seed).integers(-9, 10, shape, dtype=np.int8).astype(numpy_dtype(dtype))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 700), (700, 3)),
        ((700,), (700, 3)),
        ((5, 700), (700,)),
        ((700,), (700,)),
        ((2, 1, 5, 70), (3, 70, 4)),
        ((70,), (3, 70, 4)),
        ((0, 4), (4, 3)),
        ((2, 0), (0, 3)),
        ((1300, 9), (9, 1700)),
        ((3, 500_000), (500_000, 2)),
        ((3000, 1100), (1100,)),
        ((37, 17_001), (17_001, 4)),
        ((6, 50, 70), (70, 33)),
        ((7, 1, 300, 200), (5, 200, 150)),
    ],
)
@pytest.mark.unsanitized
def test_the_product_is_rounded_once(left, right, dtype, isa):
    a, b = whole_numbers(left, dtype), whole_numbers(right, dtype, 1)
    exact = np.asarray(wide(a) @ wide(b))
    np.testing.assert_array_equal(wide(half.matmul(a, b)), wide(nearest_codes(exact, dtype).view(a.dtype)), strict=True)
    np.testing.assert_array_equal(half.matmul(a, b, dtype="float32"), exact.astype(np.float32), strict=True)


def test_strides_frameworks_and_an_out_that_is_an_operand():
    import torch

    a = whole_numbers((1100, 1100), "float16")
    expected = (wide(a.T) @ wide(a[::-1])).astype(np.float16)
    assert half.matmul(torch.from_numpy(a).T, a[::-1]).equal(torch.from_numpy(expected))
    assert half.matmul(a.T, a[::-1], out=a) is a
    np.testing.assert_array_equal(a, expected)


def test_batches_with_any_strides_shared_among_threads(dtype, isa, set_threads):
    set_threads(3)
    rng = np.random.default_rng(1)

    def operand(batch, rows, columns):
        shape = [*(extent if rng.integers(3) else 1 for extent in batch[rng.integers(2) :]), rows, columns]
        order = rng.permutation(len(shape)) if rng.integers(2) else np.arange(len(shape))
        return whole_numbers([shape[axis] for axis in order], dtype, rng.integers(99)).transpose(np.argsort(order))

    for _ in range(60):
        batch, (rows, depth, columns) = rng.integers(1, 5, 2), rng.choice([1, 1, 3, 20, 70, 210], 3)
        a, b = operand(batch, rows, depth), operand(batch, depth, columns)
        np.testing.assert_array_equal(half.matmul(a, b, dtype="float32"), wide(a) @ wide(b))


def test_an_infinity_reaches_only_its_own_row_and_column(dtype, isa):
    for rows, depth, columns in [(3, 37, 21), (50, 37, 5), (50, 5, 70)]:
        for order in "CF":
            a, b = np.ones((rows, depth), numpy_dtype(dtype)), np.ones((depth, columns), numpy_dtype(dtype), order)
            a[-1, -1] = b[-1, -1] = np.inf
            expected = np.full((rows, columns), float(depth))
            expected[-1] = expected[:, -1] = np.inf
            np.testing.assert_array_equal(wide(half.matmul(a, b)), expected)


def test_any_sizes_and_strides(dtype, isa):
    rng = np.random.default_rng(0)

    def matrix(rows, columns):
        a = whole_numbers((2 * rows, 2 * columns), dtype, rng.integers(99))
        a = np.asfortranarray(a) if rng.integers(2) else a
        down, across = rng.choice([1, 1, 1, -1, 2], 2)
        return a[::down, ::across][:rows, :columns]

    for _ in range(150):
        rows, depth, columns = rng.choice([1, 2, 3, 4, 5, 11, 13, 31, 33, 64, 65, 259, 1030], 3, replace=False)
        a, b = matrix(rows, depth), matrix(depth, columns)
        out = np.empty((rows, columns), np.float32, order=rng.choice(["C", "F"]))
        np.testing.assert_array_equal(half.matmul(a, b, out=out), wide(a) @ wide(b))
        framed = np.zeros((rows, columns + 1), a.dtype)
        assert_codes(half.matmul(a, b, out=framed[:, :-1]), nearest_codes(wide(a) @ wide(b), dtype))
        assert not bits(framed[:, -1]).any()


@pytest.mark.parametrize(("small", "large"), [(-133, 100), (-70, -70), (-64, -64), (-56, -56)])
def test_subnormals_are_not_flushed(small, large, isa):
    a, b = np.full((40, 2100), 2.0**small), np.full((2100, 40), 2.0**large)
    a[:, 7:], b[7:] = 0, 1
    for left, right in ((a, b), (b.T, a.T)):
        product = half.matmul(*(x.astype(numpy_dtype("bfloat16"), order="C") for x in (left, right)), dtype="float32")
        assert (product == 7 * 2.0 ** (small + large)).all()


@pytest.mark.parametrize("row", [0, 13, 99])
@pytest.mark.parametrize("place", [0, 1099])
def test_one_tiny_row_among_ordinary_ones(row, place, isa):
    a, b = whole_numbers((100, 1100), "bfloat16"), whole_numbers((1100, 70), "bfloat16", 1)
    a[row] = 0
    a[row, place] = 2.0**-133
    assert_codes(half.matmul(a, b), nearest_codes(wide(a) @ wide(b), "bfloat16"))


def test_foreign_byte_order(isa):
    a = whole_numbers((5, 40), "float16")
    np.testing.assert_array_equal(half.matmul(a.astype(">f2"), a.T), a @ a.T)


def test_a_nan_is_the_positive_one(isa):
    assert_codes(half.matmul(np.float16([[np.inf]]), np.float16([[0]])), [0x7E00])


def test_extra_memory_is_bounded():
    a, b = np.ones((20_000, 1500), np.float16), np.ones((1500, 16), np.float16)
    tracemalloc.start()
    product = half.matmul(a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (product == 1500).all()
    assert product.nbytes <= peak < product.nbytes + 24 * 2**20


def test_errors_write_nothing():
    a, out = np.ones((2, 3), np.float16), np.zeros((2, 2), np.float16)
    with pytest.raises(ValueError, match="do not match the rows"):
        half.matmul(a, a, out=out)
    with pytest.raises(ValueError, match="at least one axis"):
        half.matmul(a, np.float16(1), out=out)
    with pytest.raises(ValueError, match="batch axes"):
        half.matmul(np.stack([a] * 2), np.stack([a.T] * 3), out=out)
    with pytest.raises(TypeError, match="float16 or float32, got float64"):
        half.matmul(a, a.T, dtype="float64")
    with pytest.raises(ValueError, match="out has dtype float16"):
        half.matmul(a, a.T, dtype="float32", out=out)
    with pytest.raises(TypeError, match="share one dtype"):
        half.matmul(a, a.T.astype(numpy_dtype("bfloat16")), out=out)
    assert not bits(out).any()


def test_rank_64():
    a, b = whole_numbers((2, 1, 3, 4), "float16"), whole_numbers((5, 4, 2), "float16")
    got = half.matmul(a[(None,) * 60], b)
    assert got.shape == (1,) * 60 + (2, 5, 3, 2)
    np.testing.assert_array_equal(got[(0,) * 60], a @ b)
