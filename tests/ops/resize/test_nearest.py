"""Tests the "nearest" method on any dtype, as it is used for masks and depth maps."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop import Resize
from oracles.resize import DTYPES, labels, nearest


@pytest.mark.parametrize("dtype", DTYPES)
def test_pillows_choice_of_pixels_in_any_layout(dtype):
    rng = np.random.default_rng(0)
    for trial in range(60):
        height, width, *size = rng.integers(1, (150, 400, 150, 400) if trial % 7 else [12] * 4).tolist()
        image = labels((height, width, (1, 3, 2, 17)[trial % 4] if trial % 3 else 1), dtype)
        source = np.ascontiguousarray(image.transpose(2, 0, 1)).transpose(1, 2, 0) if trial % 5 == 1 else image
        source = source[:: rng.choice((1, -1)), :: rng.choice((1, -1, 2))]
        expected, resize = nearest(source, size), Resize(size, method="nearest")
        assert_array_equal(interop.convert(source, layout="HWC->HWC", resize=resize), expected)
        assert_array_equal(interop.convert(source, layout="HWC->CHW", resize=resize), expected.transpose(2, 0, 1))


@pytest.mark.parametrize("size", [(300, 5000), (150, 1500), (290, 700), (7, 9)])
def test_every_bit_of_a_large_image_is_kept(size):
    bits = np.random.default_rng(0).integers(0, 2**16, (300, 3000), np.uint16)
    got = interop.convert(bits.view(np.float16), resize=Resize(size, method="nearest"))
    assert_array_equal(got.view(np.uint16), nearest(bits, size))


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "bool"])
def test_the_other_options_apply_to_the_picked_pixels(dtype):
    image, fill = labels((30, 50, 3), dtype), (5, 6, 7)
    expected = np.full((40, 40, 3), fill, dtype)
    expected[8:32] = nearest(image, (24, 40))
    options = {"layout": "HWC->CHW", "channels": (2, 0, 1), "subtract": (1, 2, 3), "scale": 0.5}
    resize = Resize(40, letterbox=fill, method="nearest")
    assert_array_equal(interop.convert(image, resize=resize), expected)
    assert_array_equal(
        interop.convert(image, "complex64", resize=resize, **options), interop.convert(expected, "complex64", **options)
    )


def test_masks_are_cropped_and_stacked_with_an_ignored_margin():
    masks = [labels((30, 60), "int64"), labels((50, 25), "int64")]
    expected = np.full((2, 20, 20), -100)
    expected[0, 5:15], expected[1, :, 5:15] = nearest(masks[0], (10, 20)), nearest(masks[1], (20, 10))
    assert_array_equal(interop.stack(masks, resize=Resize(20, letterbox=-100, method="nearest")), expected)
    cropped = interop.convert(masks[0], resize=Resize((20, 40), crop=(3, 4, 10, 11), method="nearest"))
    assert_array_equal(cropped, nearest(masks[0], (20, 40))[3:13, 4:15])


@pytest.mark.parametrize(("dtype", "fill"), [("uint8", -1), ("uint8", 256), ("bool", 2), ("float16", 2049)])
def test_a_fill_that_the_dtype_cannot_hold_is_refused(dtype, fill):
    with pytest.raises(ValueError, match=f"{dtype} cannot hold it"):
        interop.convert(labels((3, 6), dtype), resize=Resize(4, letterbox=fill, method="nearest"))


def test_members_must_share_a_dtype_or_be_given_one():
    masks, resize = [labels((3, 6), "int64"), labels((4, 6), "uint8")], Resize((2, 2), method="nearest")
    with pytest.raises(ValueError, match=r"arrays\[1\] has dtype uint8"):
        interop.stack(masks, resize=resize)
    assert_array_equal(interop.stack(masks, "int32", resize=resize), [nearest(mask, (2, 2)) for mask in masks])
