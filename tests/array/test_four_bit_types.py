"""Tests int4, uint4 and float4_e2m1fn as ordinary dtypes, and torch's pairs of float4 as opaque bytes."""

import pickle

import numpy as np
import pytest

import interop
from oracles.blocks import PLAIN, assert_same
from support import COMPLEX, DTYPES, FIXTURES, numpy_dtype

PAIRS = "float4_e2m1fn_x2"


def every_code(dtype):
    return np.arange(16, dtype=np.uint8).view(numpy_dtype(dtype))


def nearest_codes(x, dtype):
    """By distance to each value; of two that are as near, the even code."""
    values = every_code(dtype).astype(np.float64)
    order = np.array([*range(0, 16, 2), *range(1, 16, 2)], np.uint8)
    codes = order[abs(np.nan_to_num(x).clip(-20, 20)[:, None] - values[order]).argmin(1)]
    if dtype == "float4_e2m1fn":
        codes[np.signbit(x) & ~np.isnan(x)] |= 8
    return codes.view(numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", PLAIN)
def test_from_every_type(dtype, isa):
    quarters = np.arange(-80, 80) / 4
    numbers = np.r_[
        quarters, quarters + 2**-30, quarters - 2**-30, -0.0, 1e-300, np.nan, np.inf, -np.inf, 2**40, -(2**40), 256
    ]
    for source in [name for name in (*DTYPES, *PLAIN) if name not in COMPLEX]:
        x = interop.convert(numbers, source)
        with np.errstate(invalid="ignore"):
            expected = nearest_codes(x.astype(np.float32 if x.itemsize == 1 else np.float64).astype(np.float64), dtype)
        for saturate in (False, True):
            assert_same(interop.convert(x, dtype, saturate=saturate), expected)


@pytest.mark.parametrize("dtype", PLAIN)
def test_every_byte_to_every_type(dtype, isa):
    x = np.arange(256, dtype=np.uint8).view(numpy_dtype(dtype))
    assert_same(interop.convert(x, "float32"), x.astype(np.float32))
    for result in DTYPES:
        assert interop.convert(x, result).tobytes() == interop.convert(x.astype(np.float32), result).tobytes()


@pytest.mark.parametrize("dtype", PLAIN)
def test_pickles_and_npy_files_hold_them(dtype, tmp_path):
    x = every_code(dtype).reshape(2, 8)
    assert_same(interop.to_numpy(pickle.loads(pickle.dumps(interop.view(x)))), x)
    interop.npy.save(tmp_path / "x.npy", x)
    assert_same(interop.npy.load(tmp_path / "x.npy"), x)
    assert_same(interop.npy.load(FIXTURES / f"npy/{dtype}-0.1.npy"), x)


@pytest.mark.parametrize("dtype", PLAIN)
def test_jax_gets_and_gives_a_copy(dtype):
    import jax

    x = every_code(dtype)[:15].reshape(3, 5).T
    theirs = interop.to_jax(x)
    assert isinstance(theirs, jax.Array)
    assert_same(theirs, x)
    assert_same(interop.to_numpy(theirs), x)
    assert_same(interop.convert(jax.numpy.asarray(x.astype(np.float32)), dtype), x)
    assert not interop.explain(x, "jax").zero_copy
    for share in (lambda: interop.to_jax(x, copy=False), lambda: interop.view(theirs)):
        with pytest.raises(BufferError, match="packs two"):
            share()


@pytest.mark.parametrize("dtype", PLAIN)
def test_torch_cupy_and_dlpack_are_refused(dtype):
    import torch

    x = every_code(dtype)
    for call in (
        lambda: interop.to_torch(x),
        lambda: interop.convert(torch.ones(2), dtype),
        lambda: interop.explain(x, "cupy"),
    ):
        with pytest.raises(TypeError, match=r"blocks\.encode.*interop\.view"):
            call()
    with pytest.raises(BufferError, match="DLPack"):
        interop.view(x).__dlpack__(max_version=(1, 3))
    assert interop.convert(interop.view(torch.ones(2)), dtype).tolist() == [1, 1]


def test_the_other_functions_take_them():
    report = interop.cast_report(np.array([0.2, 6.9, 7, -9]), "float4_e2m1fn")
    assert (report.overflow, report.underflow) == (2, 1)
    assert interop.cast_report(np.array([7, 8, -8, -9]), "int4").overflow == 2
    with pytest.raises(OverflowError):
        interop.to(np.array([16]), "numpy", dtype={"int64": "uint4"})
    assert interop.to(every_code("float4_e2m1fn"), "numpy", dtype="float16").dtype.name == "float4_e2m1fn"
    assert set(interop.testing.generate_data(500, "int4", 8, rng=0).tolist()) == set(range(8))
    assert set(interop.testing.generate_data(500, "float4_e2m1fn", 2, rng=0).tolist()) == {0, 0.5, 1, 1.5}
    codes = every_code("float4_e2m1fn")
    assert interop.testing.ulp_distance(codes[1:2], codes[10:11]).tolist() == [3]


def test_pairs_are_moved_as_bytes():
    import torch

    bytes_ = torch.arange(12, dtype=torch.uint8).reshape(3, 4)
    pairs = bytes_.view(torch.float4_e2m1fn_x2)
    tensor = interop.view(pairs)
    assert (tensor.dtype, tensor.shape, tensor.data_ptr) == (PAIRS, (3, 4), pairs.data_ptr())
    assert PAIRS in str(tensor)
    turned = tensor.T
    for moved in (
        interop.convert(pairs.T),
        interop.to_torch(turned),
        torch.from_dlpack(turned),
        interop.to_torch(pickle.loads(pickle.dumps(turned))),
    ):
        assert moved.dtype == pairs.dtype
        assert torch.equal(moved.view(torch.uint8), bytes_.T)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: interop.convert(x, "float32"),
        lambda x: interop.convert(np.ones(2), x.dtype),
        lambda x: interop.convert(x, scale=2),
        lambda x: interop.convert(x, saturate=True, subtract=1),
        lambda x: interop.dequantize(x, 1.0),
        lambda x: interop.quantize(np.ones(2), x.dtype, 1.0),
        lambda x: interop.cast_report(x, "float32"),
        lambda x: interop.blocks.encode(x, "mxfp4"),
        lambda x: interop.npy.save("never.npy", x),
        lambda x: interop.stack([x, np.ones(32)]),
        lambda x: interop.to(x, "arrow"),
        lambda x: interop.half.add(x, x),
        lambda x: interop.half.sum(x),
        interop.to_numpy,
        interop.to_jax,
        interop.Tensor.tolist,
    ],
)
def test_pairs_have_no_values(call):
    with pytest.raises(TypeError, match=r'reinterpret\("uint8"\)'):
        call(interop.empty(32, PAIRS))
