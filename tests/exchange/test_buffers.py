"""Tests `from_buffer`, and input that offers the buffer protocol, the array interface or `__array__`."""

import array
import ctypes
import mmap

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import interop
from exchange.handmade import offering


@pytest.mark.parametrize("offset", range(4))
def test_a_bfloat16_checkpoint_at_any_offset(offset):
    weights = np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3)
    tensor = interop.from_buffer(bytes(offset) + weights.tobytes() + b"rest", "bfloat16", (2, 3), offset=offset)
    assert tensor.readonly
    assert tensor.tolist() == interop.to_torch(tensor).tolist() == interop.to_jax(tensor).tolist() == weights.tolist()


def test_from_buffer_up_to_the_edges():
    blob = bytes(range(8))
    assert interop.from_buffer(blob, "uint8", offset=5).tolist() == [5, 6, 7]
    assert interop.from_buffer(blob, "uint8", 2, strides=-7, offset=7).tolist() == [7, 0]
    assert interop.from_buffer(blob, "int64", offset=8).shape == interop.from_buffer(b"", "int64").shape == (0,)
    assert interop.from_buffer(blob, "int64", ()).tolist() == int.from_bytes(blob, "little")
    assert interop.from_buffer(np.ones((2, 2), ml_dtypes.bfloat16).T, "uint16").tolist() == [0x3F80] * 4


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"shape": 5}, ValueError, "needs bytes 0 to 10"),
        ({"shape": 4, "offset": 1}, ValueError, "needs bytes 1 to 9"),
        ({"shape": (), "offset": 7}, ValueError, "needs bytes"),
        ({"shape": 2, "strides": -2, "offset": 1}, ValueError, "needs bytes -1"),
        ({"shape": 2, "strides": 7}, ValueError, "needs bytes"),
        ({"offset": 1}, ValueError, "whole number"),
        ({"offset": -2}, ValueError, "outside"),
        ({"offset": 2**64}, ValueError, "outside"),
        ({"offset": 2.0}, TypeError, "offset"),
        ({"shape": -1}, ValueError, "negative"),
        ({"shape": (2**32, 2**32)}, OverflowError, "overflows"),
        ({"shape": 5, "strides": 2**62}, OverflowError, "overflow"),
        ({"shape": (2, 2), "strides": (2,)}, ValueError, "differ in length"),
        ({"strides": (2,)}, ValueError, "need a shape"),
        ({"layout": "HW"}, ValueError, "rank 1"),
    ],
)
def test_from_buffer_checks_bounds(options, error, match):
    with pytest.raises(error, match=match):
        interop.from_buffer(bytes(8), "int16", **options)


def test_from_buffer_refuses_gaps_and_object_pointers():
    with pytest.raises(ValueError, match="contiguous"):
        interop.from_buffer(memoryview(bytes(8))[::2], "uint8")
    for objects in (np.zeros(2, object), np.zeros(2, "i8,O"), (ctypes.py_object * 2)()):
        with pytest.raises(TypeError, match="Python objects"):
            interop.from_buffer(objects, "uint8")
    assert interop.from_buffer(memoryview(np.zeros(2, [("O", "u1")])), "uint8").shape == (2,)
    with pytest.raises(TypeError, match="buffer must be"):
        interop.from_buffer("text", "uint8")


@pytest.mark.parametrize("read", [interop.view, lambda buffer: interop.from_buffer(buffer, "uint8")])
def test_a_buffer_cannot_vanish_under_a_view(read):
    growing, mapped = bytearray(8), mmap.mmap(-1, 8)
    for buffer, change in ((growing, growing.clear), (mapped, mapped.close)):
        part = read(buffer)[1:]
        with pytest.raises(BufferError):
            change()
        del part
        change()


def test_standard_library_buffers():
    for code in "bBhHiIlLqQfd":
        tensor = interop.view(array.array(code, [1, 2]))
        assert (tensor.dtype, tensor.tolist(), tensor.readonly) == (np.dtype(code), [1, 2], False)
    assert interop.view(((ctypes.c_int16 * 2) * 1)((1, 2))).tolist() == [[1, 2]]
    assert interop.view(ctypes.c_double(1.5)).tolist() == 1.5
    assert interop.to_numpy((ctypes.c_int32.__ctype_be__ * 1)(7)).tolist() == [7]
    with pytest.raises(TypeError, match="from_buffer"):
        interop.view(memoryview(np.zeros(2, "u1,f4")))


def test_protocols_are_tried_in_order():
    first, second, third = np.array([1]), np.array([2]), np.array([3])
    protocols = {
        "__dlpack__": staticmethod(first.__dlpack__),
        "__array_interface__": second.__array_interface__,
        "__array__": lambda self: third,
    }
    for expected, name in enumerate(list(protocols), 1):
        assert interop.view(offering(**protocols)).tolist() == [expected]
        del protocols[name]


def test_another_protocol_takes_over_where_dlpack_refuses():
    field = np.ones(3, "u1,f4")["f1"]
    x = offering(__dlpack__=staticmethod(field.__dlpack__), __array_interface__=field.__array_interface__)
    assert interop.view(x).strides == (5,)


def test_an_array_method_that_must_copy():
    def build(self, dtype=None, copy=None):
        return np.array([1, 2], dtype, copy=copy)

    x = offering(__array__=build)
    with pytest.raises(BufferError, match="__array__"):
        interop.view(x)
    assert not interop.explain(x, "torch").zero_copy
    assert interop.to_torch(x).tolist() == interop.contiguous(x).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"typestr": "<V2"}, TypeError),
        ({"typestr": "<f1"}, TypeError),
        ({"typestr": "|O8"}, TypeError),
        ({"mask": np.ones(2, bool)}, TypeError),
        ({"data": (0, False)}, ValueError),
        ({"data": (-1, False)}, ValueError),
        ({"data": b"abc"}, ValueError),
        ({"shape": (-1,)}, ValueError),
        ({"strides": (2**62,)}, OverflowError),
    ],
)
def test_bad_interfaces(change, error):
    with pytest.raises(error):
        interop.view(offering(__array_interface__={"shape": (2,), "typestr": "<i2", "data": b"abcd"} | change))


def test_an_interface_may_give_its_address_as_any_integer():
    values = np.arange(2)
    interface = values.__array_interface__ | {"data": (np.uint64(values.ctypes.data), True)}
    tensor = interop.view(offering(__array_interface__=interface))
    assert (tensor.tolist(), tensor.readonly) == ([0, 1], True)


def test_masked_arrays_are_refused():
    masked = np.ma.array([1, 2], mask=[0, 1])
    for x in (masked, offering(__array__=lambda self: masked)):
        for function in (interop.view, interop.to_numpy, interop.to_torch, interop.split):
            with pytest.raises(TypeError, match="masked"):
                function(x)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I", "F", "I;16", "I;16B"])
def test_pillow(mode):
    image = Image.new(mode, (3, 2))
    image.putpixel((2, 0), (9, 8, 7) if mode.startswith("RGB") else 255)
    expected = np.asarray(image)
    assert interop.to_numpy(image).tolist() == interop.to_torch(image).tolist() == expected.tolist()
    assert interop.convert(image, "float32").tolist() == expected.astype("f4").tolist()


def test_a_memoryview_can_be_released_under_its_view():
    with memoryview(bytearray(b"ab")) as memory:
        tensor = interop.view(memory)
    assert tensor.tolist() == [97, 98]
