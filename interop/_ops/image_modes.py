"""Resizes a Pillow image as Pillow resizes its mode. Most modes need nothing, since their channels are independent."""

from collections.abc import Callable
from typing import Any

import PIL.Image

from .._array.tensor import Tensor
from .._exchange.reading import read_array
from .resizing_options import Resize, ResizeLike, as_resize

_INDEPENDENT_BYTES = ("L", "La", "RGB", "RGBX", "RGBa", "CMYK", "YCbCr", "HSV")  # resized just as an array is
_INDICES = ("1", "P")  # their values cannot be blended
_PREMULTIPLIED = {"LA": "La", "RGBA": "RGBa"}  # each mode with alpha, and the mode in which it is resized
_SIXTEEN_BITS = ("I;16", "I;16L", "I;16B", "I;16N")  # even "nearest" has other arithmetic for these in Pillow
_LEFT_TO_PILLOW = (*_SIXTEEN_BITS, "I", "F", "LAB")  # wider than a byte, or signed


def prepare_image(
    image: PIL.Image.Image, pixels: Tensor, resize: ResizeLike, convert: Callable[..., Any]
) -> tuple[Tensor, Resize]:
    """Do the part of `resize` that depends on the mode of `image`, whose array is `pixels`.

    Return an array and the Resize that remains to be applied to it. `convert` is `interop.convert`, which is passed in
    because its module imports this one.
    """
    resize, mode = as_resize(resize), image.mode
    if mode in _INDEPENDENT_BYTES or (resize.method == "nearest" and mode not in _SIXTEEN_BITS) or not pixels.size:
        return pixels, resize
    if mode in _INDICES:
        return pixels, Resize(resize.size, crop=resize.crop, letterbox=resize.letterbox, method="nearest")
    if mode in _PREMULTIPLIED and resize.match == "opencv":  # OpenCV knows nothing of alpha.
        return pixels, resize
    if resize.match == "opencv" or (mode not in _PREMULTIPLIED and mode not in _LEFT_TO_PILLOW):
        raise TypeError(
            f"an image of mode {mode!r} cannot be resized by {resize.method!r} with match={resize.match!r}; "
            "give Resize(..., method='nearest'), or convert the image first, as with .convert('RGB')"
        )

    geometry = resize._full_geometry(image.height, image.width)
    height, width = geometry.resized_height, geometry.resized_width
    result_size = geometry.result_height, geometry.result_width
    if resize.crop is None:
        top, left = 0, 0
        kept_height, kept_width = height, width
    else:
        top, left = -geometry.top, -geometry.left
        kept_height, kept_width = result_size
    kept = slice(top, top + kept_height), slice(left, left + kept_width)

    if (width, height) == image.size:  # Pillow then leaves even translucent colours as they are
        resized = pixels[kept]
    elif mode in _PREMULTIPLIED:
        working_mode = _PREMULTIPLIED[mode]
        cropping = Resize((height, width), crop=(top, left, kept_height, kept_width), method=resize.method)
        premultiplied = convert(image.convert(working_mode), resize=cropping)
        restored = PIL.Image.frombytes(working_mode, (kept_width, kept_height), premultiplied.as_bytes()).convert(mode)
        resized = read_array(restored, "the resized image")
    else:
        whole = image.resize((width, height), PIL.Image.Resampling[resize.method.upper()])
        resized = read_array(whole, "the image")[kept]
    return resized, Resize(result_size, letterbox=resize.letterbox, method="nearest")  # This only adds margins.
