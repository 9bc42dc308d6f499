"""Encodes and decodes MX and NVFP4 in NumPy, rounding with ml_dtypes. The oracle for GGUF is the gguf package."""

import ml_dtypes
import numpy as np

from support import numpy_dtype

MX_ELEMENTS = {"mxfp4": "float4_e2m1fn", "mxfp8_e4m3": "float8_e4m3fn", "mxfp8_e5m2": "float8_e5m2"}
NVFP4 = ["nvfp4", "nvfp4_compressed_tensors"]
GGUF_WRITTEN = ["q8_0", "q4_0", "q4_1"]
GGUF_BLOCKS = {  # elements and bytes
    **{
        "q8_0": (32, 34),
        "q4_0": (32, 18),
        "q4_1": (32, 20),
        "q5_0": (32, 22),
        "q5_1": (32, 24),
        "gguf_mxfp4": (32, 17),
    },
    **{"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210)},
    **{"iq4_nl": (32, 18), "iq4_xs": (256, 136)},
}
SCALED = [*MX_ELEMENTS, *NVFP4, *GGUF_WRITTEN]
PLAIN = ["int4", "uint4", "float4_e2m1fn"]
ONE = np.float32(1)


def weights(shape, dtype="float32", seed=0):
    """Return normally distributed values in runs of very different sizes, with ties and zeros of both signs."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape, np.float32)
    x = np.where(rng.random(shape) < 0.3, np.rint(x * 4) / 4, x)
    sizes = np.exp2(rng.integers(-12, 8, -(-x.size // 32))).repeat(32)[: x.size].reshape(shape)
    return (x * sizes).astype(np.float32).astype(numpy_dtype(dtype))


def saturated(x, dtype):
    """Cast to a narrow float type, clamping to its largest finite value."""
    largest = float(ml_dtypes.finfo(numpy_dtype(dtype)).max)
    return x.clip(-largest, largest).astype(numpy_dtype(dtype))


def packed(codes):
    """Pack pairs of 4-bit codes along the last axis into bytes, the first of each pair in the low bits."""
    nibbles = codes.view(np.uint8) & 15
    return nibbles[..., ::2] + 16 * nibbles[..., 1::2]


def unpacked(data, dtype):
    """Split each byte into two 4-bit codes of `dtype`, low bits first."""
    return np.stack([data % 16, data // 16], -1).reshape(*data.shape[:-1], -1).view(numpy_dtype(dtype))


def peaks(x, side):
    """Return the largest magnitude in each block of `side` elements along the last axis."""
    return abs(x.reshape(*x.shape[:-1], -1, side)).max(-1)


def encode(x, format, rule="floor"):
    """Return the parts of `x` in an MX or NVFP4 format: the codes, the blocks' scales and any whole-array scale."""
    x = x.astype(np.float32)
    if format in MX_ELEMENTS:
        element = MX_ELEMENTS[format]
        largest = np.float32(ml_dtypes.finfo(numpy_dtype(element)).max)
        with np.errstate(divide="ignore"):
            if rule == "floor":
                powers = np.floor(np.log2(peaks(x, 32), dtype=np.float64)) - np.floor(np.log2(largest))
            else:
                powers = np.ceil(np.log2(peaks(x, 32) / largest, dtype=np.float64))
        powers = powers.clip(-127, 127)
        codes = saturated(x / np.exp2(powers).astype(np.float32).repeat(32, -1), element)
        return packed(codes) if format == "mxfp4" else codes, (powers + 127).astype(np.uint8)
    blocks = peaks(x, 16)
    if format == "nvfp4":
        whole = blocks.max() / np.float32(2688)
        scales = saturated(np.where(blocks == 0, ONE, blocks / (6 * whole)).clip(2**-9), "float8_e4m3fn")
    else:
        whole = ONE / blocks.max() * np.float32(2688)
        scales = saturated(whole * (blocks / 6), "float8_e4m3fn")
        scales[scales == 0] = 0.125
    return packed(saturated(x / _factors(scales, whole, format) + 0, "float4_e2m1fn")), scales, np.array(whole)


def _factors(scales, whole, format):
    """Return the float32 factor of each NVFP4 element, from its block's scale and that of the whole array."""
    return (np.multiply if format == "nvfp4" else np.divide)(scales.astype(np.float32), whole).repeat(16, -1)


def decode(parts, format):
    """Return the float32 values of the parts that `encode` makes."""
    codes = parts[0] if format.startswith("mxfp8") else unpacked(parts[0], "float4_e2m1fn")
    with np.errstate(all="ignore"):
        if format in NVFP4:
            return codes.astype(np.float32) * _factors(*parts[1:], format)
        return codes.astype(np.float32) * parts[1].view(ml_dtypes.float8_e8m0fnu).astype(np.float32).repeat(32, -1)


def assert_same(got, expected):
    """Assert that two arrays have the same bits, where any expected NaN must be the positive quiet one."""
    got, expected = np.asarray(got), np.array(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.itemsize > 1 and expected.dtype.kind not in "iu":
        expected[expected != expected] = np.nan
    np.testing.assert_array_equal(
        got.reshape(-1).view(f"u{got.itemsize}"), expected.reshape(-1).view(f"u{got.itemsize}")
    )


def assert_same_parts(got, expected):
    """Assert that a tuple of parts equals the expected ones, bit for bit."""
    assert isinstance(got, tuple)
    for part, wanted in zip(got, expected, strict=True):
        assert_same(part, wanted)
