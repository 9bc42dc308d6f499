"""Tests the `Resize` class, and `resize=` together with the other options of `convert` and `stack`."""

import enum
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop import Resize
from oracles.resize import photo, resized
from support import FIXTURES, run_python

MEAN, SCALE = (123.7, 116.3, 103.5), (0.017, 0.018, 0.019)
BOXED = Resize((40, 44), letterbox=(1, 2, 3, 4), method="bicubic")


@pytest.mark.parametrize("resize", [Resize(30, crop=28), BOXED, Resize(57, crop=28)], ids=repr)
@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "bfloat16", "layout": "HWC->CHW", "channels": (2, 1, 0), "subtract": MEAN, "scale": SCALE},
        {"dtype": "float64", "layout": "HWC->NWCH", "channels": (3, 0, 0), "scale": SCALE},
        {"dtype": "float8_e4m3fn", "axis": 2, "channels": (0, 1, 3) * 7, "scale": 3, "saturate": True},
        {"dtype": "complex64", "layout": "HWC->HW", "channels": [1], "subtract": 1},
        {"dtype": "int8"},
    ],
)
def test_the_other_options_apply_to_the_resized_bytes(resize, options):
    image = photo(57, 90, 4)
    expected = interop.convert(interop.convert(image, resize=resize), **options)
    got = interop.convert(image, resize=resize, **options)
    assert (got.shape, got.tobytes()) == (expected.shape, expected.tobytes())


def test_a_coefficient_broadcasts_to_the_resized_image():
    image, means = photo(57, 90, 4), np.random.default_rng(0).random((140, 144, 4)).astype(">f4")
    resize = Resize((140, 144), letterbox=9)
    assert_array_equal(
        interop.convert(image, "float32", subtract=means, resize=resize), interop.convert(image, resize=resize) - means
    )


def test_the_axes_come_from_labels_or_the_rank():
    import torch

    batch = photo(5, 30, 40, 3)
    expected = np.stack([resized(image, (11, 50)) for image in batch])
    assert_array_equal(interop.convert(batch, resize=(11, 50)), expected)
    assert_array_equal(interop.convert(batch[0, ..., 0], resize=[11, 50]), expected[0, ..., 0])
    assert_array_equal(interop.convert(batch, resize=(11, 50), channels=(2, 1, 0)), expected[..., ::-1])
    labelled = interop.convert(interop.view(batch.T[None], layout="FCWHN"), resize=(11, 50))
    assert labelled.layout == "FCWHN"
    assert_array_equal(labelled, expected.T[None])
    planes = interop.convert(torch.from_numpy(batch).permute(0, 3, 1, 2), layout="NCHW->NHWC", resize=(11, 50))
    assert torch.equal(planes, torch.from_numpy(expected))
    assert_array_equal(interop.convert(batch[0], layout="HWC->CW", resize=(1, 9)), resized(batch[0], (1, 9))[0].T)
    assert interop.convert(batch[:0], resize=(2, 3)).shape == (0, 2, 3, 3)


def test_out_may_overlap_the_source():
    image = photo(200, 200, 3)
    expected = resized(image[:100, :100], (200, 200))
    assert_array_equal(interop.convert(image[:100, :100], resize=(200, 200), out=image), expected)


@pytest.mark.parametrize("resize", [Resize(32, crop=30), Resize(48, letterbox=114, match="opencv"), (32, 45)], ids=repr)
def test_stack_takes_members_of_any_size(resize):
    photos = [photo(height, width, 3) for height, width in [(32, 45), (300, 200), (32, 45), (9, 8), (150, 700)]]
    options = {"layout": "HWC->CHW", "subtract": MEAN, "scale": SCALE, "resize": resize}
    for members in (photos, [photos[1]] * 3, photos[:3:2]):
        expected = np.stack([interop.convert(member, "float16", **options) for member in members])
        assert_array_equal(interop.stack(members, "float16", **options), expected)


def test_stack_pads_what_does_not_end_up_alike():
    photos = [photo(20, 40), photo(60, 30)]
    with pytest.raises(ValueError, match=r"arrays\[1\] gives shape \(20, 10\)"):
        interop.stack(photos, resize=Resize(10))
    expected = np.full((2, 20, 20), 7, np.uint8)
    expected[0, :10], expected[1, :, :10] = resized(photos[0], (10, 20)), resized(photos[1], (20, 10))
    assert_array_equal(interop.stack(photos, resize=Resize(10), pad=7), expected)


@pytest.mark.parametrize(
    ("resize", "size", "geometry"),
    [
        (Resize(256), (375, 500), (256, 341, 0, 0)),
        (Resize(256, crop=224), (500, 375), (341, 256, -58, -16)),
        (Resize((343, 10), crop=(224, 9)), (5, 5), (343, 10, -60, 0)),
        (Resize(8, crop=(1, 2, 3, 4)), (5, 5), (8, 8, -1, -2)),
        (Resize(640, letterbox=0), (1080, 1920), (360, 640, 140, 0)),
        (Resize((64, 65), letterbox=114), (1, 1000), (1, 65, 31, 0)),
    ],
)
def test_geometry(resize, size, geometry):
    assert resize.geometry(*size) == geometry


def test_a_resize_is_a_value():
    same = Resize(np.array([40, 44]), letterbox=[1, 2, 3, 4], method="bicubic")
    assert {BOXED, same, pickle.loads(pickle.dumps(BOXED)), eval(repr(BOXED))} == {BOXED}
    assert Resize(5) != Resize((5, 5))
    assert (same.size, same.crop, same.letterbox, same.method, same.match) == (
        (40, 44),
        None,
        (1, 2, 3, 4),
        "bicubic",
        "pillow",
    )
    with pytest.raises(AttributeError):
        same.size = 3
    assert b"_ops" not in pickle.dumps(BOXED)
    assert pickle.loads((FIXTURES / "pickles/resize-0.1.pickle").read_bytes()) == BOXED


IMAGE = photo(20, 30, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Resize(0), ValueError, "size must be at least 1"),
        (lambda: Resize((4, -1)), ValueError, "size must be at least 1"),
        (lambda: Resize(2.5), TypeError, "size must be an integer"),
        (lambda: Resize((1, 2, 3)), ValueError, "one number or 2"),
        (lambda: Resize(5, crop=0), ValueError, "at least 1"),
        (lambda: Resize((5, 5), crop=6), ValueError, "does not fit"),
        (lambda: Resize(5, crop=2, letterbox=0), ValueError, "exclude each other"),
        (lambda: Resize(5, letterbox=256), ValueError, "0 to 255"),
        (lambda: Resize(5, letterbox=True), TypeError, "not a switch"),
        (lambda: Resize((2**70, 8), letterbox=0), ValueError, "a side of over"),
        (lambda: interop.stack([IMAGE, IMAGE / 255], resize=(4, 4)), TypeError, "needs uint8"),
        (lambda: Resize(5, method="area"), ValueError, "method must be"),
        (lambda: Resize(5, method="bicubic", match="opencv"), ValueError, "must be 'bilinear'"),
        (lambda: Resize(5, match="torch"), ValueError, "match must be"),
        (lambda: Resize(5).geometry(0, 4), ValueError, "height must be at least 1"),
        (lambda: interop.convert(IMAGE, resize=224), TypeError, r"Resize\(n\)"),
        (lambda: interop.convert(IMAGE / 255, resize=(4, 4)), TypeError, "uint8.*float64"),
        (lambda: interop.convert(IMAGE[:0], resize=(4, 4)), ValueError, "empty image"),
        (lambda: interop.convert(IMAGE[0, 0], resize=(4, 4)), ValueError, "an H and a W"),
        (lambda: interop.convert(IMAGE, layout="NWC->NCW", resize=(4, 4)), ValueError, "an H and a W"),
        (
            lambda: interop.convert(IMAGE, resize=Resize(10, crop=(0, 6, 10, 10))),
            ValueError,
            r"does not fit.*\(10, 15\)",
        ),
        (lambda: interop.convert(IMAGE, resize=BOXED), ValueError, "4 values, but x has 3 channels"),
        (lambda: interop.convert(IMAGE, resize=(4, 4), axis=0, channels=[0]), ValueError, "along H or W"),
        (lambda: interop.convert(IMAGE, resize=Resize(2**20)), ValueError, "a side of over"),
        (lambda: Resize((1, 20_000_000), method="lanczos"), ValueError, "a side of over"),
        (lambda: interop.convert(np.zeros((1, 2**20 + 1), np.uint8), resize=(1, 1)), ValueError, "a side of over"),
        (lambda: interop.convert(photo(3, 37, 50), resize=(4, 4)), ValueError, "'CHW->CHW' or .*'HWC->HWC'"),
        (lambda: interop.convert(photo(2, 1, 37, 5), resize=(4, 4)), ValueError, "'NCHW->NCHW'"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_shape_that_looks_channels_first_follows_its_layout():
    image = photo(3, 37, 50)
    assert interop.convert(image, layout="CHW->CHW", resize=(8, 9)).shape == (3, 8, 9)
    assert interop.convert(image, layout="HWC->HWC", resize=(8, 9)).shape == (8, 9, 50)
    assert interop.convert(photo(3, 37, 4), resize=(8, 9)).shape == (8, 9, 4)


@pytest.mark.parametrize("resize", [None, (9, 11), Resize((40, 30), letterbox=7)], ids=repr)
@pytest.mark.parametrize("layout", ["HW->CHW", "HW->HWC"])
def test_channels_are_picked_along_an_axis_that_the_layout_adds(resize, layout):
    grey = photo(20, 30)
    options = {"layout": layout, "channels": (0, 0, 0), "subtract": MEAN, "scale": SCALE, "resize": resize}
    expected = (interop.convert(grey, resize=resize)[..., None] - np.float32(MEAN)) * np.float32(SCALE)
    expected = expected if layout == "HW->HWC" else expected.transpose(2, 0, 1)
    assert_array_equal(interop.convert(grey, "float32", **options), expected)
    assert_array_equal(interop.stack([grey, grey.copy()], "float32", **options), [expected] * 2)


def test_a_coefficient_keeps_the_rank_of_a_grey_image():
    grey = photo(20, 30)
    got = interop.convert(interop.view(grey, layout="HW"), "float32", layout="CHW", channels=(0, 0), subtract=grey[:1])
    assert_array_equal(got, [np.float32(grey) - grey[:1]] * 2)
    with pytest.raises(ValueError, match="out of range"):
        interop.convert(grey, layout="HW->CHW", channels=(0, 1))


@pytest.mark.parametrize("method", ["bilinear", "lanczos"])
@pytest.mark.parametrize(
    ("shape", "size"),
    [((2, 90_000, 3), (1, 2)), ((2, 90_000, 3), (5, 3)), ((90_000, 2, 3), (3, 5)), ((60_000, 3), (2, 1))],
)
def test_a_sliver(shape, size, method):
    image = photo(*shape)[::-1]
    assert_array_equal(interop.convert(image, resize=Resize(size, method=method)), resized(image, size, method))


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("shape", [(1, 2**20, 3), (2**20, 1, 3)])
def test_a_slivers_scratch_is_a_few_times_its_size(shape):
    script = f"""
import re, numpy, interop
def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
image = numpy.ones({shape}, numpy.uint8)
interop.convert(image[:9, :9], resize=(1, 1))
before = peak()
interop.convert(image, resize=(1, 1))
assert 1024 * (peak() - before) < 5 * image.nbytes, peak() - before
"""
    run_python(script)


def test_a_member_of_a_string_enum_counts_as_its_value():
    Match = enum.Enum("Match", {"CV": "opencv"}, type=str)
    assert Resize(5, match=Match.CV) == Resize(5, match="opencv")


def test_a_resize_in_a_nest_passes_through_unchanged():
    assert interop.to({"resize": BOXED, "x": np.ones(2)}, "tensor")["resize"] is BOXED
