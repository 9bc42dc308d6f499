"""Tests `interop.testing`, which makes test data and compares results."""

import numpy as np
import pytest

from interop import npy
from interop.testing import compare_npy, generate_data, load_or_generate, ulp_distance
from support import DTYPES, FP8, HALVES, numpy_dtype


@pytest.fixture
def path(tmp_path):
    return tmp_path / "expected.npy"


def test_worked_data():
    assert generate_data((2, 3), np.uint8, max_random=9).tolist() == [[0] * 3] * 2
    assert generate_data((2, 3), np.uint8, rng=np.random.default_rng(0)).tolist() == [[94, 129, 193], [216, 206, 234]]
    assert generate_data((99, 99, 3), "uint8", (180, 256, 256), 0).max(axis=(0, 1)).tolist() == [179, 255, 255]
    assert generate_data(9999, "int8", rng=0).max() == 126
    assert generate_data(99, "uint64", 2**64, 0).max() > 2**63
    np.testing.assert_array_equal(generate_data(9, "float32", 4, 1), np.random.default_rng(1).random(9, "f4") * 4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_rank(dtype):
    for shape in ((), (0, 2), (500,)):
        for data in (generate_data(shape, dtype, rng=0), load_or_generate(None, shape, dtype)):
            assert (type(data), data.shape, data.dtype) == (np.ndarray, shape, numpy_dtype(dtype))
    assert len(set(data.tolist())) > 1
    assert generate_data(9, dtype, rng=1).tobytes() == generate_data(9, dtype, rng=1).tobytes()


@pytest.mark.parametrize("dtype", [*FP8, *HALVES])
def test_rounding_never_leaves_the_bounds(dtype):
    data = generate_data((20_000, 2), dtype, (1, 3.3), 0).astype(float)
    assert data.min() >= 0
    assert (data.max(axis=0) < (1, 3.3)).all()
    assert data[:, 1].max() > 1
    data = load_or_generate(None, 20_000, dtype, 0.3, 2).astype(float)
    assert 0.3 <= data.min() < data.max() < 2


@pytest.mark.parametrize(
    ("dtype", "bound"), [("uint8", 0), ("uint8", 257), ("uint8", (1, 2)), ("float16", 1e5), ("float32", 0), ("bool", 3)]
)
def test_bad_bounds(dtype, bound):
    with pytest.raises(ValueError, match="max_random"):
        generate_data((2, 3), dtype, bound, 0)


def test_generated_input_is_inclusive_and_repeats():
    data = load_or_generate("", 999, "uint8", 0, 16)
    assert set(data.tolist()) == set(range(17))
    assert (data == load_or_generate(None, 999, "uint8", 0, 16, seed=0)).all()
    assert (data != load_or_generate(None, 999, "uint8", 0, 16, seed=1)).any()
    with pytest.raises(ValueError, match="high 256"):
        load_or_generate(None, 9, "uint8", 0, 256)
    with pytest.raises(ValueError, match="no value"):
        load_or_generate(None, 9, "float16", 1.0001, 1.0002)


def test_loaded_input(path):
    with pytest.raises(FileNotFoundError):
        load_or_generate(path, 3, "float32")
    x = np.arange(24, dtype="f4").reshape(1, 2, 3, 4)
    np.save(path, np.asfortranarray(x))
    np.testing.assert_array_equal(load_or_generate(path, (2, 3, 4), "float16"), x[0].astype("f2"), strict=True)
    moved = load_or_generate(path, (1, 3, 4, 2), "float32", layout="NCHW->NHWC")
    np.testing.assert_array_equal(moved, x.transpose(0, 2, 3, 1))
    with pytest.raises(ValueError, match="holds float32"):
        load_or_generate(path, x.shape, "int32")
    with pytest.raises(ValueError, match="has shape"):
        load_or_generate(path, (4, 3, 2), "float32")


def test_worked_comparison(path):
    import torch

    np.save(path, np.float32([1, 2, 3, 4]))
    result = compare_npy(path, torch.tensor([1, 2.00005, 3, 5]))
    assert (result.matched, result.total, result.percent, bool(result)) == (3, 4, 75, False)
    assert str(result) == "3 of 4 elements match (75%)"
    assert compare_npy(path, np.float32([1, 2, 3, 5]), tolerance=1)
    for wrong in (np.ones(4), np.ones(3, "f4")):
        with pytest.raises(ValueError, match="is needed"):
            compare_npy(path, wrong)


@pytest.mark.parametrize("save", [np.save, npy.save])
def test_a_nan_is_no_match(path, save):
    import torch

    save(path, np.array([np.nan, 1, np.nan, np.inf, np.inf], numpy_dtype("bfloat16")))
    x = torch.tensor([1, np.nan, np.nan, np.inf, -np.inf]).bfloat16()
    assert (compare_npy(path, x).matched, compare_npy(path, x, equal_nan=True).matched) == (1, 2)


def test_integers_are_compared_exactly(path):
    np.save(path, np.array([2**62, -(2**63), 5]))
    x = np.array([2**62 + 1, 2**63 - 1, 5])
    assert (compare_npy(path, x).matched, compare_npy(path, x, tolerance=1).matched) == (1, 2)


@pytest.mark.parametrize("dtype", [*FP8, *HALVES])
def test_ulp_distance_is_the_difference_in_rank(dtype):
    size = numpy_dtype(dtype).itemsize
    values = np.arange(256**size, dtype=f"u{size}").view(numpy_dtype(dtype))
    with np.errstate(invalid="ignore"):
        values = values[~np.isnan(values.astype(float))]
    ranks = np.unique(values.astype(float), return_inverse=True)[1]
    order = np.random.default_rng(0).permutation(len(values))
    np.testing.assert_array_equal(ulp_distance(values, values[order]), abs(ranks - ranks[order]))


def test_ulp_distance_at_the_edges():
    import jax.numpy as jnp
    import torch

    a, b = [1, -0.0, np.nan, np.nan, -np.inf], [np.nextafter(1, 2), 5e-324, -np.nan, 1, np.inf]
    assert ulp_distance(np.array(a, ">f8"), np.array(b)).tolist() == [1, 1, 0, 2**63 - 1, 2**63 - 1]
    assert ulp_distance(np.int8(-128), np.int8([127, -128])).tolist() == [255, 0]
    assert ulp_distance(np.float32(1), np.float32(2)) == 2**23
    assert ulp_distance(torch.ones(1), jnp.full(1, 2.0)).dtype == torch.int64
    assert ulp_distance(jnp.ones(1), torch.tensor([np.nan])).tolist() == [2**31 - 1]
    with pytest.raises(TypeError, match="float16"):
        ulp_distance(np.float32(1), np.float16(1))
