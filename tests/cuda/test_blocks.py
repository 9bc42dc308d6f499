"""Tests that 4-bit types, block scales, block formats and checkpoints give the CPU's bits on a GPU."""

import json

import numpy as np
import pytest

import interop
from interop import blocks
from interop_cuda import CudaBuffer, to_cuda_buffer
from oracles.blocks import GGUF_BLOCKS, PLAIN, SCALED, assert_same, weights


def assert_same_on_device(got, expected):
    assert isinstance(got, CudaBuffer)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.to_host().tobytes() == expected.tobytes()


def awkward(dtype):
    x = weights((16, 96))
    x[0], x[1, 3], x[2, 40], x[3, :32], x[4, :2], x[5, :32] = (
        0,
        np.nan,
        -np.inf,
        -0.0,
        (900, -900),
        x[5, :32] * 2.0**-125,
    )
    return interop.convert(x, dtype)


@pytest.mark.parametrize(("format", "rule"), [*((name, "floor") for name in (*SCALED, *PLAIN)), ("mxfp4", "rceil")])
def test_both_ways(format, rule):
    x = awkward("bfloat16")
    parts, expected = blocks.encode(to_cuda_buffer(x), format, rule=rule), blocks.encode(x, format, rule=rule)
    for part, wanted in zip(parts, expected, strict=True):
        assert_same_on_device(part, wanted)
    assert_same_on_device(blocks.decode(parts, format, "bfloat16"), blocks.decode(expected, format, "bfloat16"))


@pytest.mark.parametrize("format", ["nvfp4", "nvfp4_compressed_tensors", "mxfp4"])
def test_4_bit_floats_over_the_whole_range_of_float32(format):
    rng = np.random.default_rng(0)
    for top in (-140, -120, -60, 0, 45, 100, 127):
        exponents = rng.integers(np.linspace(top - 2, -152, 64).clip(max=top - 2)[:, None], top, (64, 64))
        x = np.ldexp(rng.choice([-1.75, -1.5, -1.25, -1, -0.0, 1, 1.25, 1.3], (64, 64)), exponents).astype(np.float32)
        for part, wanted in zip(blocks.encode(to_cuda_buffer(x), format), blocks.encode(x, format), strict=True):
            assert_same_on_device(part, wanted)


@pytest.mark.parametrize("scales", [np.float32(1e-30), np.float32([1e-3, 1, 1e30])], ids=["one", "for each expert"])
def test_given_global_scales(scales):
    x = weights((3, 4, 64))
    parts, expected = (blocks.encode(each, "nvfp4", global_scale=scales) for each in (to_cuda_buffer(x), x))
    for part, wanted in zip(parts, expected, strict=True):
        assert_same_on_device(part, wanted)
    assert_same_on_device(blocks.decode(parts, "nvfp4"), blocks.decode(expected, "nvfp4"))


@pytest.mark.parametrize("format", GGUF_BLOCKS)
def test_any_gguf_bytes(format):
    data = np.random.default_rng(0).integers(0, 256, (17, 2 * GGUF_BLOCKS[format][1]), np.uint8)
    assert_same_on_device(blocks.decode([to_cuda_buffer(data)], format), blocks.decode([data], format))


@pytest.mark.usefixtures("_any_schedule")
@pytest.mark.parametrize(
    ("format", "dtype", "rows"), [("nvfp4", "float16", 64), ("q4_1", "float32", 64), ("int4", "float32", 6)]
)
def test_any_strides(format, dtype, rows):
    x = interop.convert(awkward(dtype).T)
    parts, expected = blocks.encode(to_cuda_buffer(x)[:rows, ::-1].T, format), blocks.encode(x[:rows, ::-1].T, format)
    assert_same_on_device(parts[0], expected[0])
    out = to_cuda_buffer(x)[rows:0:-1].T
    scattered = [to_cuda_buffer(part.T).T for part in expected[:2]]
    assert blocks.decode([*scattered, *expected[2:]], format, dtype, out=out) is out
    assert_same_on_device(out, blocks.decode(expected, format, dtype))


def test_parts_must_share_a_device():
    data, scales = blocks.encode(weights(64), "mxfp4")
    with pytest.raises(ValueError, match="data is on cuda:0 and the scales on cpu"):
        blocks.decode((to_cuda_buffer(data), scales), "mxfp4")


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.usefixtures("_many_kernels")
@pytest.mark.parametrize("dtype", PLAIN)
def test_four_bit_casts(dtype):
    numbers = np.r_[np.arange(-80, 80) / 4, -0.0, np.nan, -np.nan, np.inf, -np.inf, 0.25 + 2**-40]
    codes = np.arange(256, dtype=np.uint8).view(interop.DType(dtype).numpy)
    for other in ("float32", "float64", "bfloat16", "int64", "uint8", "bool", "int4"):
        for x, result in ((interop.convert(numbers, other), dtype), (codes, other)):
            assert_same_on_device(interop.convert(to_cuda_buffer(x), result), interop.convert(x, result))
    assert_same_on_device(blocks.encode(to_cuda_buffer(codes), dtype)[0], blocks.encode(codes, dtype)[0])


@pytest.mark.usefixtures("_many_kernels")
@pytest.mark.parametrize("dtype", ["int4", "float8_e4m3fn", "float4_e2m1fn"])
def test_block_scales(dtype):
    x, block = weights((20, 70), "bfloat16"), (8, 32)

    def work(x):
        if dtype == "int4":
            parameters = interop.quantization_parameters(x, dtype, block=block)
        else:
            parameters = (interop.quantization_scale(x, dtype, block=block),)
        q = interop.quantize(x, dtype, *parameters, block=block)
        return *parameters, q, interop.dequantize(q, *parameters, block=block)

    for got, expected in zip(work(to_cuda_buffer(x)), work(x), strict=True):
        assert_same_on_device(got, expected)


def test_a_sharded_checkpoint_from_and_to_a_device(tmp_path):
    x = weights((700, 1024))
    pairs = to_cuda_buffer(np.uint8([1, 2, 3])).reinterpret("float4_e2m1fn_x2")
    interop.safetensors.save(tmp_path / "1", {"x": to_cuda_buffer(x).T})
    interop.safetensors.save(tmp_path / "2", {"pairs": pairs})
    (tmp_path / "index.json").write_text(json.dumps({"weight_map": {"x": "1", "pairs": "2"}}))
    stored = interop.safetensors.load(tmp_path / "index.json")
    model = interop.to(stored, "tensor", device="cuda", dtype={"float32": "bfloat16"})
    assert_same(model["x"].to_host(), interop.convert(x.T, "bfloat16"))
    assert model["pairs"].reinterpret("uint8").to_host().tolist() == [1, 2, 3]
