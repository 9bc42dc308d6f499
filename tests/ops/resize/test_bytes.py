"""Tests that resized bytes equal Pillow's or OpenCV's, whatever the sizes, channels and strides."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import interop
from interop import Resize
from oracles.resize import OPENCV_IS_THE_REFERENCE, STYLES, by_opencv, by_opencvs_formula, photo, resized

any_style = pytest.mark.parametrize("style", STYLES, ids=lambda style: next(iter(style.values())))


@any_style
def test_random_sizes(style, isa):
    rng = np.random.default_rng(0)
    for seed in range(120):
        height, width, *size = np.exp(rng.uniform(0, 5.8, 4)).astype(int).tolist()
        image = photo(height, width, rng.choice([1, 2, 3, 3, 4, 5]), seed=seed)
        got = interop.convert(image, layout="HWC->HWC", resize=Resize(size, **style))
        assert_array_equal(got, resized(image, size, **style), f"{image.shape} to {size}", strict=True)


@any_style
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((1080, 1920, 3), (360, 640)),
        ((500, 333, 3), (224, 224)),  # down first
        ((3000, 40, 3), (7, 90)),
        ((2500, 2100), (1, 2)),
        ((3, 70000), (2, 3)),  # past a thread's own scratch
        ((1, 1, 3), (300, 900)),
        ((5, 1), (2, 9001)),
        ((200, 300, 4), (200, 77)),
        ((200, 300, 4), (77, 300)),
        ((256, 128, 3), (128, 64)),
        ((20, 30, 21), (33, 17)),
    ],
)
def test_large_and_extreme_sizes(shape, size, style, set_threads):
    image = photo(*shape)
    expected = resized(image, size, **style)
    for threads in (1, 7):
        set_threads(threads)
        assert_array_equal(interop.convert(image, resize=Resize(size, **style)), expected)


def test_a_pillow_image_in_colour():
    image = Image.fromarray(photo(90, 120, 3))
    assert_array_equal(interop.convert(image, resize=(40, 50)), image.resize((50, 40), Image.Resampling.BILINEAR))


VIEWS = {
    "planar": lambda x: x.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "column-major": np.asfortranarray,
    "turned": lambda x: x.transpose(1, 0, 2),
    "mirrored": lambda x: x[:, ::-1],
    "upside down": lambda x: x[::-1],
    "BGR of BGRA": lambda x: x[..., 2::-1],
    "one channel": lambda x: x[..., 3:],
    "every third": lambda x: x[1::3, 2::3],
    "broadcast": lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
}


@any_style
@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(view, style, isa):
    image = VIEWS[view](photo(150, 131, 4))
    for size in ((70, 61), (20, 140)):
        expected, resize = resized(image, size, **style), Resize(size, **style)
        assert_array_equal(interop.convert(image, resize=resize), expected)
        out = np.empty((image.shape[2], *size), np.uint8)[:, ::-1]
        assert_array_equal(
            interop.convert(image, layout="HWC->CHW", resize=resize, out=out), expected.transpose(2, 0, 1)
        )


@any_style
def test_a_crop_is_part_of_the_whole_resize(style):
    image = photo(375, 503, 3)
    whole = resized(image, (256, 343), **style)
    for crop, kept in [
        (224, whole[16:240, 60:284]),
        ((1, 342), whole[128:129, :342]),
        ((250, 3, 6, 40), whole[250:, 3:43]),
    ]:
        assert_array_equal(interop.convert(image, resize=Resize(256, crop=crop, **style)), kept)
    assert_array_equal(interop.convert(image, resize=Resize(375, crop=(2, 5, 7, 9), **style)), image[2:9, 5:14])


@any_style
@pytest.mark.parametrize(
    ("shape", "size", "corner"),
    [((108, 192), (36, 64), (15, 0)), ((100, 31), (67, 21), (0, 21)), ((67, 10), (67, 10), (0, 27))],
)
def test_letterbox(shape, size, corner, style):
    image, resize = photo(*shape, 3), Resize((67, 64), letterbox=(114, 0, 255), **style)
    assert resize.geometry(*shape) == (*size, *corner)
    expected = np.full((67, 64, 3), (114, 0, 255), np.uint8)
    expected[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]] = resized(image, size, **style)
    assert_array_equal(interop.convert(image, resize=resize), expected)


@pytest.mark.unsanitized
def test_there_is_no_full_size_temporary_and_the_tables_are_bounded():
    image, out = photo(2000, 2000, 3), np.empty((3, 1900, 1900), np.float16)
    tracemalloc.start()
    interop.convert(image, layout="HWC->CHW", scale=0.5, resize=(1900, 1900), out=out)
    peak = tracemalloc.get_traced_memory()[1]
    for width in range(30_000, 30_100):
        interop.convert(image[:1, :9, 0], resize=(1, width))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert peak < 200_000
    assert kept < 17 << 20


@pytest.mark.skipif(not OPENCV_IS_THE_REFERENCE, reason="OpenCV has other arithmetic here")
def test_the_formula_that_stands_in_for_opencv_gives_its_bytes():
    for height, width, *size in np.random.default_rng(0).integers(1, 90, (200, 4)).tolist():
        plane = photo(height, width)
        assert_array_equal(by_opencvs_formula(plane, size), by_opencv(plane, size))
