"""Tests `block=` and `quantization_parameters`, against ONNX's reference implementation and NumPy."""

import ml_dtypes
import numpy as np
import pytest

import interop
from oracles.blocks import assert_same, saturated, weights
from support import numpy_dtype


def run_onnx(op, *inputs, outputs=1, **attributes):
    from onnx import TensorProto, helper, numpy_helper
    from onnx.reference import ReferenceEvaluator

    names, results = [f"in{k}" for k in range(len(inputs))], [f"out{k}" for k in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [],
        [helper.make_tensor_value_info(name, TensorProto.UNDEFINED, None) for name in results],
        [numpy_helper.from_array(array, name) for array, name in zip(inputs, names, strict=True)],
    )
    return ReferenceEvaluator(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])).run(None, {})


def spread(scales, block, shape):
    for axis, side in enumerate(block, -len(block)):
        scales = scales.repeat(min(side, shape[axis]), axis)
    return scales[tuple(map(slice, shape))]


def over_blocks(function, x, block):
    for axis, side in enumerate(block, -len(block)):
        x = function.reduceat(x, range(0, x.shape[axis], side), axis)
    return x


@pytest.mark.parametrize(("axis", "block"), [(1, (32,)), (0, (4, 1))])
@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8", "float4_e2m1fn", "float8_e4m3fn"])
def test_against_onnx(dtype, axis, block, isa):
    x = weights((10, 75))
    if "float" in dtype:
        scale = interop.quantization_scale(x, dtype, block=block)
        zero = np.zeros(scale.shape, numpy_dtype(dtype))
    else:
        scale, zero = interop.quantization_parameters(x, dtype, block=block)
    attributes = {"axis": axis, "block_size": max(block)}
    q = interop.quantize(x, dtype, scale, zero, block=block)
    (expected,) = run_onnx("QuantizeLinear", x, scale, zero, **attributes)
    assert q.dtype == expected.dtype
    np.testing.assert_array_equal(q.astype(np.float32), expected.astype(np.float32))
    (expected,) = run_onnx("DequantizeLinear", q, scale, zero, **attributes)
    np.testing.assert_array_equal(interop.dequantize(q, scale, zero, block=block), expected)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "float4_e2m1fn"])
def test_packing_is_onnxs(dtype):
    from onnx import numpy_helper

    q = interop.convert(weights((6, 5)) * 9, dtype)
    stored = numpy_helper.from_array(q)
    assert interop.blocks.encode(q.ravel(), dtype)[0].tobytes() == stored.raw_data
    assert_same(interop.blocks.decode([stored.raw_data], dtype, dtype).reshape(6, 5), q)


@pytest.mark.parametrize("shift", [0, 1000, -1000])
def test_parameters_against_onnx(shift):
    x = weights((7, 33)) + np.float32(shift)
    q, *expected = run_onnx("DynamicQuantizeLinear", x, outputs=3)
    scale, zero = interop.quantization_parameters(x, "uint8")
    assert_same(scale, expected[0])
    assert_same(zero, expected[1])
    assert_same(interop.quantize(x, "uint8", scale, zero), q)


def test_parameters_along_an_axis():
    x = np.float32([[0, 0], [-1, 2], [3, 15], [-30, -1], [np.nan, 1]])
    scale, zero = interop.quantization_parameters(x, "int4", axis=0)
    assert_same(scale, np.float32([1, 0.2, 1, 2, np.nan]))
    assert zero.tolist() == [-8, -3, -8, 7, 0]


@pytest.mark.parametrize("source", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize(
    ("shape", "block"),
    [
        ((576, 300), (128, 128)),
        ((192, 256), (128, 128)),
        ((3, 5, 70), (2, 16)),
        ((9, 4), (2**70, 1)),
        ((70000, 6), (4,)),
        ((4, 9, 200), (3, 4, 64)),
    ],
)
def test_fp8_in_blocks_with_ragged_edges(shape, block, source, isa):
    x = weights(shape, source)
    wide, sides = x.astype(np.float32), [min(side, 2**20) for side in block]
    peaks = over_blocks(np.maximum, abs(wide), sides)
    scale = interop.quantization_scale(x, "float8_e4m3fn", block=block)
    assert_same(scale, np.where(peaks == 0, 1, peaks / 448))
    q = interop.quantize(np.asfortranarray(x) if shape[0] == 4 else x, "float8_e4m3fn", scale, block=block)
    assert_same(q, saturated(wide / spread(scale, sides, shape), "float8_e4m3fn"))
    expected = (q.astype(np.float32) * spread(scale, sides, shape)).astype(x.dtype)
    assert interop.dequantize(q, scale, block=block, dtype=source, out=x) is x
    assert_same(x, expected)


def test_empty_arrays_rank_64_and_plain_numbers():
    assert interop.quantization_scale(np.ones((0, 5)), "int8", block=(2, 2)).shape == (0, 3)
    x = np.arange(6.0).reshape((1,) * 62 + (2, 3))
    scale = interop.quantization_scale(x, "int4", block=(1,) * 63 + (2,))
    assert interop.quantize(x, "int4", scale, block=(1, 2)).ravel().tolist() == [0, 7, 7, 5, 7, 7]
    assert interop.quantize(np.arange(4.0), "uint4", [1, 0.5], 1, block=2).tolist() == [1, 2, 5, 7]
    powers = np.array([2, 0.25], ml_dtypes.float8_e8m0fnu)
    assert interop.dequantize(np.int8([1, 2, 4]), powers, block=(2,)).tolist() == [2, 4, 1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scale": np.ones((1, 2)), "block": (128, 128)}, ValueError, r"\(1, 2\).*need \(2, 2\)"),
        ({"scale": np.ones((2, 2))}, ValueError, "does not broadcast"),
        ({"scale": 1, "zero_point": np.ones(2), "block": (128, 128)}, ValueError, "zero_point has shape"),
        ({"scale": np.zeros((2, 2)), "block": (128, 128)}, ValueError, "finite and not zero"),
        ({"scale": 1, "block": (2,), "axis": 0}, ValueError, "exclude each other"),
        ({"scale": 1, "block": (0, 2)}, ValueError, "at least 1"),
        ({"scale": 1, "block": (2, 2, 2)}, ValueError, "from 1 to 2 entries"),
        ({"scale": 1, "block": (1.5,)}, TypeError, "integer"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        interop.quantize(np.ones((192, 256)), "int8", **options)


def test_a_float_type_has_no_zero_point():
    with pytest.raises(TypeError, match="give an integer type"):
        interop.quantization_parameters(np.ones(2), "float8_e4m3fn")
