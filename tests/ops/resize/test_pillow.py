"""Tests that Pillow's images are read in place, and resized as Pillow resizes each mode."""

import gc
import io
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

import interop
from interop import Resize, profiling
from oracles.resize import photo

IN_PLACE = ["L", "P", "I", "F", "I;16", "I;16L", "I;16N", "LA", "La", "PA"]
IN_PLACE += ["RGB", "YCbCr", "HSV", "RGBA", "RGBa", "RGBX", "CMYK"]
MODES = [*IN_PLACE, "1", "LAB", "I;16B"]


def image_of(mode, height=37, width=50):
    if mode in ("I", "F"):
        return Image.fromarray((photo(height, width).astype(np.int32) * 999 - 7000).astype(f"{mode.lower()}4"))
    return Image.frombytes(mode, (width, height), photo(height, width, 4).tobytes())


@pytest.mark.parametrize("mode", MODES)
def test_the_pixels_are_numpys(mode):
    image = image_of(mode)
    expected = np.asarray(image)
    for got in (interop.convert(image, to="numpy"), interop.to_numpy(image)):
        assert (got.dtype, got.flags.writeable) == (expected.dtype.newbyteorder("="), True)
        assert_array_equal(got, expected)
        got[...] = 0
    assert_array_equal(image, expected)


@pytest.mark.parametrize("mode", IN_PLACE)
def test_a_view_is_the_images_own_memory_and_outlives_it(mode):
    image = image_of(mode)
    view = interop.view(image)
    image.paste(image.crop((0, 0, 9, 9)), (20, 20))
    expected = np.asarray(image)
    image.close()
    del image
    gc.collect()
    others = [Image.new(mode, (50, 37)) for _ in range(8)]
    assert view.readonly
    assert_array_equal(view, expected)
    assert not any(interop.may_share_memory(view, other) for other in others)


@pytest.mark.parametrize("mode", ["1", "LAB", "I;16B"])
def test_a_view_of_any_other_mode_is_a_snapshot(mode):
    image = image_of(mode)
    view, expected = interop.view(image), np.asarray(image)
    image.paste(image.crop((0, 0, 9, 9)), (20, 20))
    assert view.readonly
    assert_array_equal(view, expected)


@pytest.mark.parametrize("mode", MODES)
def test_a_pillow_result_keeps_the_mode_and_the_palette(mode):
    image = image_of(mode)
    image.info["transparency"] = 3
    if mode in ("P", "PA"):
        image.putpalette(photo(1, 256, 4).tobytes(), "RGBA")
    resized = interop.convert(image, resize=Resize((20, 31), method="nearest"), to="pillow")
    for got, expected in [
        (resized, image.resize((31, 20), Image.Resampling.NEAREST)),
        (interop.convert(image, to="pillow"), image),
        (interop.to(image, "pillow", copy=True), image),
    ]:
        assert got is not expected
        assert (got.mode, got.size, got.info, got.tobytes()) == (mode, expected.size, image.info, expected.tobytes())
        assert got.getpalette("RGBA") == expected.getpalette("RGBA")


def test_a_pillow_result_of_other_channels_has_the_mode_of_its_array():
    image = image_of("YCbCr")
    for options, mode in [
        ({"channels": (0, 1, 2), "layout": "HWC->CHW"}, "YCbCr"),
        ({"channels": (4, 2), "axis": 0}, "YCbCr"),
        ({"channels": (2, 1, 0), "axis": 2}, "RGB"),
        ({"channels": (0,), "axis": 2}, "L"),
    ]:
        assert interop.convert(image, to="pillow", **options).mode == mode
    assert interop.convert(image_of("P"), "int32", to="pillow").mode == "I"


@pytest.mark.parametrize(("format", "mode"), [("GIF", "L"), ("GIF", "RGB"), ("TIFF", "RGBA"), ("PNG", "RGB")])
@pytest.mark.parametrize("resize", [None, (4, 4)])
def test_each_frame_of_an_animation(format, mode, resize):
    frames, file = [Image.new(mode, (8, 6), colour) for colour in ("red", "lime", "blue")], io.BytesIO()
    frames[0].save(file, format, save_all=True, append_images=frames[1:])
    batch = interop.stack(ImageSequence.Iterator(Image.open(file)), resize=resize, to="numpy")
    expected = [frame.convert("RGB" if format == "GIF" else mode).resize(resize or (8, 6)) for frame in frames]
    assert_array_equal(batch, expected)
    with pytest.raises(ValueError, match="one animated image"):
        interop.stack(list(ImageSequence.Iterator(Image.open(file))), resize=resize)


def test_a_hand_over_is_one_copy():
    with profiling.record() as profile:
        interop.to_torch(image_of("RGB"))
    assert [copy.nbytes for copy in profile.copies] == [37 * 50 * 3]


def test_images_whose_rows_are_not_one_block(tmp_path):
    stored = photo(6, 8)
    Image.fromarray(stored[:, :5].copy()).save(tmp_path / "upside down and padded.bmp")
    with Image.open(tmp_path / "upside down and padded.bmp") as mapped:
        assert_array_equal(interop.view(mapped), stored[:, :5])
    assert_array_equal(interop.view(Image.frombuffer("L", (5, 6), stored, "raw", "L", 8, -1)), stored[::-1, :5])
    large = photo(2100, 2100, 3)
    assert_array_equal(interop.view(Image.fromarray(large)), large)
    assert interop.view(Image.new("RGB", (0, 3))).shape == (3, 0, 3)


def test_a_file_is_decoded_when_it_is_read_and_its_damage_is_reported():
    file = io.BytesIO()
    image_of("RGB").save(file, "PNG")
    assert_array_equal(interop.view(Image.open(file)), image_of("RGB"))
    with pytest.raises(OSError, match="truncated"):
        interop.view(Image.open(io.BytesIO(file.getvalue()[:2000])))
    with pytest.raises(OSError, match=r"arrays\[1\], an image of mode 'RGB' and size \(50, 37\)"):
        interop.stack([image_of("RGB"), Image.open(io.BytesIO(file.getvalue()[:2000]))])


@pytest.mark.parametrize("method", ["nearest", "bilinear", "lanczos"])
@pytest.mark.parametrize("mode", MODES)
def test_each_mode_is_resized_as_pillow_does(mode, method):
    image = image_of(mode)
    if mode == "PA" and method != "nearest":
        with pytest.raises(TypeError, match="mode 'PA'"):
            interop.convert(image, resize=Resize(9, method=method))
        return

    def by_pillow(height, width):
        return np.asarray(image.resize((width, height), Image.Resampling[method.upper()]))

    for size in ((20, 31), (60, 70), (9, 49), (37, 50)):
        assert_array_equal(interop.convert(image, resize=Resize(size, method=method)), by_pillow(*size))
        cropped = interop.convert(image, resize=Resize(size, crop=(1, 2, 7, 8), method=method))
        assert_array_equal(cropped, by_pillow(*size)[1:8, 2:10])
    boxed = interop.stack([image, image], resize=Resize(25, letterbox=1, method=method), to="numpy")
    assert_array_equal(boxed[1, 3:21], by_pillow(18, 25))
    assert (boxed[:, :3] == 1).all()
    assert (boxed[:, 21:] == 1).all()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "L", "P", "F", "I;16"])
def test_an_image_that_pillow_keeps_in_several_blocks(mode):
    block_size = Image.core.get_block_size()
    Image.core.set_block_size(540 * 1024)  # This stands in for the 16 MB that a photo of 4 megapixels exceeds.
    try:
        image = image_of(mode, 1000, 601).copy()
    finally:
        Image.core.set_block_size(block_size)
    with pytest.raises(ValueError, match="contiguous"):
        image.__arrow_c_array__()
    assert_array_equal(interop.view(image), image)
    assert_array_equal(interop.to_numpy(image), image)
    for size, method in [
        ((90, 70), "bilinear"),
        ((40, 590), "lanczos"),
        ((1000, 601), "bicubic"),
        ((99, 80), "nearest"),
    ]:
        expected = np.asarray(image.resize(size[::-1], Image.Resampling[method.upper()]))
        assert_array_equal(interop.convert(image, resize=Resize(size, method=method)), expected)
        cropped = interop.stack([image] * 2, resize=Resize(size, crop=(21, 32, 7, 8), method=method))
        assert_array_equal(cropped, [expected[21:28, 32:40]] * 2)
    if mode == "RGB":
        for resize in (Resize(64, letterbox=9), Resize(64, match="opencv"), Resize(9999, crop=5, method="nearest")):
            options = {"dtype": "float32", "resize": resize, "subtract": (1, 2, 3)}
            assert_array_equal(interop.convert(image, **options), interop.convert(np.asarray(image), **options))


@pytest.mark.unsanitized
def test_a_large_photo_is_not_copied_whole():
    image = Image.new("RGB", (2200, 2000), "teal")
    tracemalloc.start()
    results = [interop.convert(image, resize=(30, 33)), interop.stack([image], resize=(30, 33))[0]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(results, [image.resize((33, 30))] * 2)
    assert peak < 2_000_000


def test_matching_opencv():
    resize = Resize((20, 31), match="opencv")
    rgba, palette = image_of("RGBA"), image_of("P")
    assert_array_equal(interop.convert(rgba, resize=resize), interop.convert(np.asarray(rgba), resize=resize))
    assert_array_equal(interop.convert(palette, resize=resize), palette.resize((31, 20)))
    with pytest.raises(TypeError, match="mode 'I;16'"):
        interop.convert(image_of("I;16"), resize=resize)


def test_an_array_beside_an_image_keeps_its_own_rules():
    image, resize = image_of("RGBA"), Resize(20, crop=16)
    members = [image, photo(16, 16, 4), image]
    assert_array_equal(interop.stack(members, resize=resize), [interop.convert(x, resize=resize) for x in members])


@pytest.mark.parametrize("options", [{}, {"resize": (8, 8), "layout": "HWC->CHW", "channels": (0, 1, 2)}])
@pytest.mark.parametrize("mode", ["CMYK", "L", "YCbCr"])
def test_a_member_of_another_mode_is_named(mode, options):
    images = [image_of("RGB")] * 32
    images[17] = image_of(mode, 30, 40)
    with pytest.raises(ValueError, match=rf"""arrays\[17\].*'{mode}', size \(40, 30\).*\.convert\("RGB"\)"""):
        interop.stack(images, **options)


def test_an_error_names_the_member_and_shows_none_of_its_pixels():
    members = [photo(9, 9, 3)] * 17 + [np.full((30, 40), 199, np.uint8)]
    for options in ({}, {"layout": "HWC->CHW"}, {"resize": (8, 8)}):
        with pytest.raises(ValueError, match=r"arrays\[17\] is uint8 of shape \(30, 40\)") as caught:
            interop.stack(members, **options)
        assert "199" not in f"{caught.value} {getattr(caught.value, '__notes__', '')}"
