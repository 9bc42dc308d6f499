"""Tests `quantize`, `dequantize` and `quantization_scale`."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import interop
from convert_inputs import MODE_BITS, every_code, float_mode, random_values
from oracles.convert import assert_same_bits, cast
from support import FP8, numpy_dtype

INTEGER_CODES = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
BYTES = np.array([100, 120, 130, 140, 150, 160, 170, 180, 190, 200, 210, 220], np.uint8).reshape(3, 4)


@pytest.mark.parametrize(
    ("q", "scale", "expected"),
    [
        (BYTES, 0.1, [10, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22]),
        (BYTES.view(np.int8), 0.1, [10, 12, -12.6, -11.6, -10.6, -9.6, -8.6, -7.6, -6.6, -5.6, -4.6, -3.6]),
        (BYTES, (0.1, 0.2, 0.3, 0.4), [10, 24, 39, 56, 15, 32, 51, 72, 19, 40, 63, 88]),
        (BYTES.astype(np.int32), (0.1, 0.2, 0.3, 0.4), [10, 24, 39, 56, 15, 32, 51, 72, 19, 40, 63, 88]),
    ],
)
def test_worked_examples(q, scale, expected):
    np.testing.assert_allclose(interop.dequantize(q, scale, axis=1).ravel(), expected, rtol=1e-6)


def test_rounding_comes_before_the_zero_point():
    x = np.array([0.5, 1.5, 2.5, -1000, 1000, np.nan, np.inf], np.float32)
    assert interop.quantize(x, "uint8", 1, 3).tolist() == [3, 5, 5, 0, 255, 3, 255]


def draw_parameters(rng, shape, axis, codes):
    along = [extent if index == axis else 1 for index, extent in enumerate(shape)]
    scale = rng.choice([0.5, 0.1, -3, 1e-7, 2], along)
    zero = np.zeros(along, int) if codes in FP8 else rng.integers(np.iinfo(codes).min, np.iinfo(codes).max, along)
    return scale, zero, (scale.item(), zero.item()) if axis is None else (scale.ravel(), zero.ravel().tolist())


@pytest.mark.parametrize("codes", INTEGER_CODES + FP8)
@pytest.mark.parametrize("source", ["float32", "bfloat16", "float64", "int32"])
def test_quantize(source, codes, isa):
    rng, working = np.random.default_rng(0), "float32" if source in ("float32", "bfloat16") else "float64"
    x = random_values(rng, (71, 3, 5), source).T
    for axis in (None, 0, 1, 2):
        scale, zero, arguments = draw_parameters(rng, x.shape, axis, codes)
        with np.errstate(all="ignore"):
            quotient = cast(x, working) / cast(scale, working)
        if codes in FP8:
            expected = cast(np.where(np.isnan(quotient), np.nan, quotient), codes, saturate=True)
        else:
            expected = cast(np.where(np.isnan(quotient), 0, np.rint(quotient)).astype(np.float64) + zero, codes)
        for given in (x, x.copy(), x.astype(x.dtype.newbyteorder()) if source != "bfloat16" else x):
            assert_same_bits(interop.quantize(given, codes, *arguments, axis=axis), expected, axis)


@pytest.mark.parametrize("codes", INTEGER_CODES + FP8)
@pytest.mark.parametrize("result", ["float32", "bfloat16", "float64"])
def test_dequantize(result, codes, isa):
    rng = np.random.default_rng(1)
    q = np.resize(every_code(codes), (5, 3, 71)) if codes in FP8 else random_values(rng, (5, 3, 71), codes)
    for axis in (None, 0, 1, 2):
        scale, zero, arguments = draw_parameters(rng, q.shape, axis, codes)
        with np.errstate(all="ignore"):
            product = cast(cast(q, "float64") - zero, "float32") * cast(scale, "float32")
        expected = cast(np.where(np.isnan(product), np.nan, product), result)
        assert_same_bits(interop.dequantize(q, *arguments, axis=axis, dtype=result), expected, axis)


@pytest.mark.parametrize("codes", ["int8", "uint16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("source", ["float32", "bfloat16", "float64", "int8", "float8_e4m3fn"])
def test_quantization_scale(source, codes, set_threads):
    set_threads(3)
    x = cast(np.random.default_rng(2).normal(0, 40, (300, 1, 3, 170)), source, saturate=True)
    x[7] = 0
    largest = float((ml_dtypes.finfo if codes in FP8 else np.iinfo)(numpy_dtype(codes)).max)
    for axis in (None, 0, 1, 2, -1):
        others = tuple(index for index in range(4) if axis is None or index != axis % 4)
        peak = np.abs(x.astype(np.float64)).max(axis=others)
        expected = np.where(peak == 0, 1, peak / largest).astype(np.float32)
        assert_same_bits(interop.quantization_scale(x, codes, axis=axis), expected, axis)


def test_scale_of_unusual_arrays():
    assert interop.quantization_scale(np.zeros((2, 0)), "int8", axis=0).tolist() == [1, 1]
    assert interop.quantization_scale(np.zeros((2, 0)), "int8", axis=1).shape == (0,)
    assert interop.quantization_scale(np.float32(-254), "int8") == 2
    assert interop.quantization_scale(np.array([-254], ">f4"), "int8") == 2
    assert interop.quantization_scale(np.array([1e-45], np.float32), "int8") == 2.0**-149
    assert np.isnan(interop.quantization_scale(np.array([1, np.nan]), "int8"))


@pytest.mark.parametrize("mode", MODE_BITS)
def test_float_mode_changes_nothing(mode):
    x = np.array([[1e-39, -3e-40], [0.1, 0.7]], np.float32)

    def round_trip():
        scale = interop.quantization_scale(x, "int8", axis=0)
        return scale, interop.dequantize(interop.quantize(x, "int8", scale, axis=0), scale, axis=0)

    with float_mode(mode):
        got = round_trip()
    for result, expected in zip(got, round_trip(), strict=True):
        assert_same_bits(result, expected)


@pytest.mark.parametrize("make", [torch.tensor, jnp.asarray, interop.view])
def test_round_trip_stays_in_the_framework(make):
    values = np.array([[448, -224], [0.875, 0.4375]], np.float32)
    x = make(values)
    scale = interop.quantization_scale(x, "float8_e4m3fn", axis=0)
    q = interop.quantize(x, "float8_e4m3fn", scale, axis=0)
    back = interop.dequantize(q, scale, axis=0)
    assert type(scale) is type(q) is type(back) is type(interop.quantization_scale(x, "int8")) is type(x)
    assert back.tolist() == values.tolist()


def test_axis_defaults_to_the_channel():
    got = interop.quantize(interop.view(np.full((2, 2), 8.0), layout="CW"), "int8", [2, 4])
    assert (got.layout, got.tolist()) == ("CW", [[4, 4], [2, 2]])


def test_out_may_overlap_and_is_returned():
    x = np.arange(5000, dtype=np.float32)
    out = x.view(np.int32)[::-1]
    assert interop.quantize(x, "int32", 0.5, out=out) is out
    assert interop.dequantize(out, 0.5, out=x[::-1]).tolist() == list(range(5000))
    tensor = torch.zeros(3, 4)
    interop.dequantize(BYTES, 1, out=tensor)
    assert (tensor._version, tensor.tolist()) == (1, BYTES.tolist())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        *[({"scale": scale}, ValueError, "must be finite") for scale in (np.nan, np.inf, 1e60)],
        ({"scale": np.uint8([127] * 4), "axis": 1}, TypeError, "float8_e8m0fnu"),
        ({"scale": [1, 1, 1], "axis": 1}, ValueError, "scale has 3 entries"),
        ({"scale": [1, 1, 1]}, ValueError, "which axis"),
        *[({"zero_point": zero}, ValueError, "whole number") for zero in (0.5, 256, -1, np.nan)],
        ({"axis": 2}, ValueError, "axis 2"),
    ],
)
def test_bad_parameters_write_nothing(options, error, message):
    codes, values = np.zeros_like(BYTES), np.zeros(BYTES.shape, np.float32)
    with pytest.raises(error, match=message):
        interop.quantize(BYTES, "uint8", **{"scale": 1} | options, out=codes)
    with pytest.raises(error, match=message):
        interop.dequantize(BYTES, **{"scale": 1} | options, out=values)
    assert not codes.any()
    assert not values.any()


@pytest.mark.parametrize("zero", [0, -0.0, 1e-60])
def test_a_zero_scale_can_only_multiply(zero):
    scales = [1, 1, zero, 1]
    assert interop.dequantize(BYTES, scales, axis=1).tolist() == (BYTES * np.float32(scales)).tolist()
    with pytest.raises(ValueError, match="finite and not zero"):
        interop.quantize(BYTES, "uint8", scales, axis=1)


def test_the_exponents_of_an_mx_format_are_not_taken_for_numbers():
    codes, exponents = interop.blocks.encode(np.ones((2, 32), "f4"), "mxfp8_e4m3")
    with pytest.raises(TypeError, match="float8_e8m0fnu"):
        interop.dequantize(codes, exponents, block=(32,))
    assert (interop.dequantize(codes, interop.view(exponents).reinterpret("float8_e8m0fnu"), block=(32,)) == 1).all()


def test_unusable_dtypes():
    with pytest.raises(TypeError, match="dtype must be an 8- to 32-bit integer"):
        interop.quantize(BYTES, "bfloat16", 1)
    with pytest.raises(TypeError, match="dtype of q"):
        interop.dequantize(np.ones(2), 1)
    with pytest.raises(TypeError, match="real float"):
        interop.dequantize(BYTES, 1, dtype="int32")
    with pytest.raises(TypeError, match="must be real"):
        interop.quantization_scale(np.ones(2, complex), "int8")
    with pytest.raises(ValueError, match="zero_point must be 0"):
        interop.quantize(BYTES, "float8_e5m2", 1, 1)
