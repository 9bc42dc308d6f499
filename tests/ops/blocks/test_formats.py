"""Tests the bytes and values of each block format, against the format's own tools or an oracle."""

import gfloat
import gfloat.formats
import gguf
import numpy as np
import pytest

from interop import blocks
from oracles import blocks as oracle
from oracles.blocks import (
    GGUF_BLOCKS,
    GGUF_WRITTEN,
    MX_ELEMENTS,
    NVFP4,
    PLAIN,
    SCALED,
    assert_same,
    assert_same_parts,
    weights,
)
from support import numpy_dtype

pytestmark = pytest.mark.usefixtures("isa")

WIDE = ["float32", "bfloat16", "float16"]


def gguf_type(format):
    return gguf.GGMLQuantizationType[format.removeprefix("gguf_").upper()]


def noise(*shape):
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize(
    ("format", "rule"),
    [*((name, "rceil") for name in MX_ELEMENTS), *((name, "floor") for name in [*MX_ELEMENTS, *NVFP4])],
)
def test_mx_and_nvfp4_both_ways(format, rule, dtype):
    x = weights((37, 992), dtype)
    parts = blocks.encode(x, format, rule=rule)
    assert_same_parts(parts, oracle.encode(x, format, rule))
    assert_same(blocks.decode(parts, format, dtype), oracle.decode(parts, format).astype(x.dtype))


@pytest.mark.parametrize("rule", ["floor", "rceil"])
@pytest.mark.parametrize("format", MX_ELEMENTS)
def test_mx_with_every_bfloat16_as_a_peak(format, rule):
    peaks = np.arange(0x7F80, dtype=np.uint16).view(numpy_dtype("bfloat16")).astype(np.float32)
    x = peaks[:, None] * np.linspace(-1, 0.9, 32, dtype=np.float32)
    assert_same_parts(blocks.encode(x, format, rule=rule), oracle.encode(x, format, rule))


@pytest.mark.parametrize("format", MX_ELEMENTS)
def test_mx_against_gfloat(format):
    info = getattr(gfloat.formats, f"format_info_{'mxfp4_e2m1' if format == 'mxfp4' else format}")
    x = weights((24, 32))
    expected = [gfloat.quantize_block(info, row.astype(np.float64), gfloat.compute_scale_amax) for row in x]
    assert_same(blocks.decode(blocks.encode(x, format), format), np.float32(expected))


@pytest.mark.parametrize("format", [*MX_ELEMENTS, *NVFP4])
def test_any_bytes_decode_with_every_scale(format):
    data, scales = (
        noise(256, {"mx": 64, "nv": 16}[format[:2]] // (1 + (format == "mxfp4"))),
        np.arange(512).astype(np.uint8).reshape(256, 2),
    )
    if format in NVFP4:
        parts = data, scales.view(numpy_dtype("float8_e4m3fn")), np.float32(0.37)
    else:
        parts = data if format == "mxfp4" else data.view(numpy_dtype(MX_ELEMENTS[format])), scales
    assert_same(blocks.decode(parts, format), oracle.decode(parts, format))


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("format", GGUF_WRITTEN)
def test_gguf_is_written_as_gguf_writes_it(format, dtype):
    x = weights((37, 992), dtype)
    x[0, :64] = 0
    assert_same_parts(blocks.encode(x, format), [gguf.quantize(x.astype(np.float32), gguf_type(format))])


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("format", GGUF_BLOCKS)
def test_any_gguf_bytes_are_read_as_gguf_reads_them(format, dtype):
    data = noise(67, 9 * GGUF_BLOCKS[format][1])
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, gguf_type(format)).astype(numpy_dtype(dtype))
    assert_same(blocks.decode((data,), format, dtype), expected)


@pytest.mark.parametrize(
    ("format", "rule", "starts"),
    [
        ("mxfp4", "floor", ["c782640000", "7f"]),
        ("mxfp4", "rceil", ["a68142", "80"]),
        ("mxfp8_e4m3", "floor", ["7ef264cd6e7a", "79"]),
        ("mxfp8_e5m2", "rceil", ["7bf56ee27379", "72"]),
        ("nvfp4", "floor", ["c78163000000000007", "7e74", "abaa2a3b"]),
        ("nvfp4_compressed_tensors", "floor", ["c78163000000000007", "7e74", "0100c043"]),
    ],
)
def test_bytes_that_torchao_modelopt_and_compressed_tensors_write(format, rule, starts):
    x = np.float32([7, -2.5, 0.75, -0.1, 1.75, 5, *[0] * 10, 3, *[0] * 15])
    parts = blocks.encode(x, format, rule=rule)
    assert [part.tobytes().hex()[: len(start)] for part, start in zip(parts, starts, strict=True)] == starts


@pytest.mark.parametrize("format", SCALED)
def test_zeros_decode_to_zeros(format):
    parts = blocks.encode(np.zeros((3, 64), np.float32), format)
    assert not blocks.decode(parts, format).any()
    assert parts[2:] in ((), (1,))


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("format", SCALED)
def test_a_block_that_is_not_finite_becomes_nan_and_harms_no_other(format, bad):
    side, clean = 16 if format in NVFP4 else 32, weights((5, 128))
    clean[3, side : 2 * side] = 0
    x = clean.copy()
    x[3, side + 1 : side + 3] = 1e30, bad
    parts = blocks.encode(x, format)
    expected = blocks.decode(blocks.encode(clean, format), format)
    expected[3, side : 2 * side] = np.nan
    assert_same(blocks.decode(parts, format), expected)
    block = parts[0].view(np.uint8).reshape(5, 128 // side, -1)[3, 1]
    assert not block[2 if format in GGUF_WRITTEN else 0 :].any()


@pytest.mark.parametrize("size", [2.0**-149, 2.0**-140, 2.0**-126, 3e38])
@pytest.mark.parametrize("format", [*MX_ELEMENTS, *NVFP4])
def test_the_ends_of_float32_stay_finite(format, size):
    x = np.float32([size, 0, -size, 0] * 8)
    values = blocks.decode(blocks.encode(x, format), format)
    assert (abs(values - x) <= abs(x)).all()


@pytest.mark.parametrize("width", [2, 30, 96])
@pytest.mark.parametrize("format", PLAIN)
def test_plain_packing(format, width):
    data = noise(41, width // 2)
    codes = oracle.unpacked(data, format)
    for dtype in (format, "float32", "bfloat16"):
        assert_same_parts(blocks.encode(codes.astype(np.float32).astype(numpy_dtype(dtype)), format), [data])
        assert_same(blocks.decode([data], format, dtype), codes.astype(np.float32).astype(numpy_dtype(dtype)))


@pytest.mark.parametrize("format", PLAIN)
def test_packing_reads_a_high_nibble_as_ml_dtypes_does(format):
    x = np.arange(256, dtype=np.uint8).view(numpy_dtype(format))
    assert_same(blocks.decode(blocks.encode(x, format), format), x.astype(np.float32))


def test_plain_packing_rounds_and_saturates():
    (data,) = blocks.encode(np.array([2.5, -100, np.nan, 7.7]), "int4")
    assert blocks.decode([data], "int4", "int8").tolist() == [2, -8, 0, 7]


@pytest.mark.parametrize("format", NVFP4)
@pytest.mark.parametrize("shape", [(3,), (3, 1, 1), (3, 5)], ids=str)
def test_a_global_scale_for_each_expert_is_as_if_they_came_one_by_one(format, shape):
    x = weights((3, 5, 64))
    leading = shape[: 1 + (shape == (3, 5))]
    singles = [blocks.encode(x[index], format) for index in np.ndindex(leading)]
    data, scales, whole = (np.stack(parts) for parts in zip(*singles, strict=True))
    parts = data.reshape(3, 5, 32), scales.reshape(3, 5, 4), whole.reshape(shape)
    expected = np.stack([blocks.decode(single, format) for single in singles]).reshape(x.shape)
    assert_same(blocks.decode(parts, format), expected)
    assert_same_parts(blocks.encode(x, format, global_scale=parts[2]), (*parts[:2], whole.reshape(leading)))


@pytest.mark.parametrize(("format", "scale"), [("nvfp4", 2.0**-10), ("nvfp4_compressed_tensors", 2.0**10)])
def test_a_given_global_scale_is_used_and_what_exceeds_it_saturates(format, scale):
    x = np.float32([[0.375, -0.125] * 8, [1e30, -1e30] * 8])
    parts = blocks.encode(x, format, global_scale=scale)
    assert parts[2] == scale
    assert blocks.decode(parts, format)[:, :2].tolist() == [[0.375, -0.125], [2688 / 1024, -2688 / 1024]]


@pytest.mark.parametrize(
    ("format", "scale", "message"),
    [("mxfp4", 1.0, "is for NVFP4"), ("nvfp4", 0.0, "above zero"), ("nvfp4", np.ones(2, "f4"), "one number")],
)
def test_a_bad_global_scale(format, scale, message):
    with pytest.raises(ValueError, match=message):
        blocks.encode(weights((3, 32)), format, global_scale=scale)


@pytest.mark.parametrize("format", ["q4_k", "iq4_xs", "gguf_mxfp4"])
def test_a_type_as_the_gguf_package_spells_it(format):
    data = noise(2, GGUF_BLOCKS[format][1])
    assert_same(blocks.decode([data], gguf_type(format)), blocks.decode([data], format.upper()))
    with pytest.raises(ValueError, match="pass 'gguf_mxfp4'"):
        blocks.decode([data], "MXFP4")
