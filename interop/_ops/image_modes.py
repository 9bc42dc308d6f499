"""Resizes a Pillow image as Pillow resizes its mode. Most modes need nothing, since their channels are independent."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import PIL.Image

from .._array.tensor import Tensor, empty
from .._exchange.frameworks.for_pillow import STRIP_PIXELS, strips_of
from .._exchange.reading import read_array
from .._plan.resizing import find_geometry
from .resizing_options import METHODS, Resize, ResizeLike, as_resize

_INDEPENDENT_BYTES = ("L", "La", "RGB", "RGBX", "RGBa", "CMYK", "YCbCr", "HSV")  # resized just as an array is
_INDICES = ("1", "P")  # their values cannot be blended
_PREMULTIPLIED = {"LA": "La", "RGBA": "RGBa"}  # each mode with alpha, and the mode in which it is resized
_SIXTEEN_BITS = ("I;16", "I;16L", "I;16B", "I;16N")  # even "nearest" has other arithmetic for these in Pillow
_LEFT_TO_PILLOW = (*_SIXTEEN_BITS, "I", "F", "LAB")  # wider than a byte, or signed
_PILLOW_FILTERS = {method: PIL.Image.Resampling[method.upper()] for method in METHODS}
_WIDEST_RADIUS = 3  # of a filter, in the larger of the source's pixels and the result's


def prepare_image(
    image: PIL.Image.Image, pixels: Tensor, resize: ResizeLike, convert: Callable[..., Any]
) -> tuple[Tensor, Resize]:
    """Do the part of `resize` that depends on the mode of `image`, or on how Pillow stores it.

    `pixels` is what its Reader's `describe` gave. Return an array and the Resize that remains to be applied to it.
    `convert` is `interop.convert`, which is passed in because its module imports this one.
    """
    resize, mode = as_resize(resize), image.mode
    if not pixels.size:
        return pixels, resize
    if mode in _INDICES and resize.method != "nearest":
        resize = _by_nearest(resize.size, resize.crop, resize.letterbox)
    is_nearest, is_opencv = resize.method == "nearest", resize.match == "opencv"
    is_like_array = (
        mode in _INDEPENDENT_BYTES
        or (is_nearest and mode not in _SIXTEEN_BITS)
        or (is_opencv and mode in _PREMULTIPLIED)  # OpenCV knows nothing of alpha.
    )
    if is_like_array and any(pixels.strides):  # A stand-in has none.
        return pixels, resize
    if not is_like_array and (is_opencv or (mode not in _PREMULTIPLIED and mode not in _LEFT_TO_PILLOW)):
        raise TypeError(
            f"an image of mode {mode!r} cannot be resized by {resize.method!r} with match={resize.match!r}; "
            "give Resize(..., method='nearest'), or convert the image first, as with .convert('RGB')"
        )

    source_width, source_height = image.size
    geometry = find_geometry(resize, source_height, source_width)
    (height, width), (top, left) = geometry["resized"], geometry["corner"]
    result_height, result_width = geometry["result"]
    crop = max(-top, 0), max(-left, 0), min(height, result_height), min(width, result_width)
    # OpenCV's passes cannot be taken apart, and Pillow would make all the pixels that a crop drops.
    if is_opencv or (is_like_array and is_nearest and height * width > source_height * source_width):
        return read_array(image, "the image"), resize
    if (height, width) == (source_height, source_width):  # Pillow then leaves even translucent colours as they are.
        resized = read_array(image.crop((crop[1], crop[0], crop[1] + crop[3], crop[0] + crop[2])), "the image")
    elif is_nearest or mode in _LEFT_TO_PILLOW:
        resized = read_array(image.resize((width, height), _PILLOW_FILTERS[resize.method]), "the image")
        if resize.crop is not None:
            resized = resized[crop[0] : crop[0] + crop[2], crop[1] : crop[1] + crop[3]]
    else:
        working_mode, cropping = (
            _PREMULTIPLIED.get(mode, mode),
            Resize((height, width), crop=crop, method=resize.method),
        )
        if source_height * source_width <= STRIP_PIXELS:
            resized = convert(image.convert(working_mode), resize=cropping)
        else:
            resized = _resize_in_strips(image, working_mode, cropping, int(geometry["is_vertical_first"]), convert)
        if working_mode != mode:
            restored = PIL.Image.frombytes(working_mode, (crop[3], crop[2]), resized.as_bytes()).convert(mode)
            resized = read_array(restored, "the resized image")
    return resized, _by_nearest((result_height, result_width), None, resize.letterbox)  # This only adds margins.


@lru_cache(256)
def _by_nearest(size: Any, crop: Any, letterbox: Any) -> Resize:
    """Return the Resize by "nearest" with these options, which have been checked."""
    return Resize(size, crop=crop, letterbox=letterbox, method="nearest")


def _resize_in_strips(image: Any, mode: str, cropping: Any, axis: int, convert: Callable[..., Tensor]) -> Tensor:
    """Resize an image in `mode` by `cropping`, which has both sizes and a crop with a corner.

    Pillow's second pass, which runs along `axis`, reads only the bytes that the first has made. So the first can take
    the image strip by strip.
    """
    resized, corner, kept = cropping.size, cropping.crop[:2], cropping.crop[2:]

    @lru_cache
    def one_pass(along: int, other_extent: int) -> Resize:
        size, start, extents = [other_extent] * 2, [0, 0], [other_extent] * 2
        size[along], start[along], extents[along] = resized[along], corner[along], kept[along]
        return Resize(size, crop=(*start, *extents), method=cropping.method)

    extent = image.size[1 - axis]
    step = extent / resized[axis]
    reach = _WIDEST_RADIUS * max(step, 1) + 1
    wanted = range(extent)[max(int(corner[axis] * step - reach), 0) : int((corner[axis] + kept[axis]) * step + reach)]
    bands = PIL.Image.getmodebands(mode)
    between = empty((*((kept[0], extent) if axis else (extent, kept[1])), *[bands] * (bands > 1)), "uint8")
    for index, strip in strips_of(image, axis, wanted, mode):
        convert(strip, resize=one_pass(1 - axis, strip.shape[axis]), out=between[index])
    return convert(between, resize=one_pass(axis, kept[1 - axis]))
