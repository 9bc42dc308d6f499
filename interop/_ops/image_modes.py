"""Resizing a Pillow image as Pillow resizes its mode. Most modes need nothing, since their channels are independent."""

from collections.abc import Callable
from typing import Any

import PIL.Image

from .._array.tensor import Tensor
from .._exchange.reading import read_array
from .resizing_options import Resize, ResizeLike, as_resize

_INDEPENDENT_BYTES = ("L", "La", "RGB", "RGBX", "RGBa", "CMYK", "YCbCr", "HSV")
_INDICES = ("1", "P")
_PREMULTIPLIED = {"LA": "La", "RGBA": "RGBa"}
_SIXTEEN_BITS = ("I;16", "I;16L", "I;16B", "I;16N")  # even "nearest" has other arithmetic for these in Pillow
_LEFT_TO_PILLOW = (*_SIXTEEN_BITS, "I", "F", "LAB")  # wider than a byte, or signed


def prepare_image(
    image: PIL.Image.Image, pixels: Tensor, resize: ResizeLike, convert: Callable[..., Any]
) -> tuple[Tensor, Resize]:
    """Return pixels, and a Resize of them as an array, that give what `resize` should for `image` and its `pixels`."""
    resize, mode = as_resize(resize), image.mode
    if mode in _INDEPENDENT_BYTES or (resize.method == "nearest" and mode not in _SIXTEEN_BITS) or not pixels.size:
        return pixels, resize
    if mode in _INDICES:
        return pixels, Resize(resize.size, crop=resize.crop, letterbox=resize.letterbox, method="nearest")
    if mode in _PREMULTIPLIED and resize.match == "opencv":  # which knows nothing of alpha
        return pixels, resize
    if resize.match == "opencv" or (mode not in _PREMULTIPLIED and mode not in _LEFT_TO_PILLOW):
        raise TypeError(
            f"an image of mode {mode!r} cannot be resized by {resize.method!r} with match={resize.match!r}; "
            "give Resize(..., method='nearest'), or convert the image first, as with .convert('RGB')"
        )

    height, width, top, left, *room = resize._place(image.height, image.width)
    kept = (0, 0, height, width) if resize.crop is None else (-top, -left, *room)
    if (width, height) == image.size:  # Pillow then leaves even translucent colours as they are
        resized = pixels[kept[0] : kept[0] + kept[2], kept[1] : kept[1] + kept[3]]
    elif mode in _PREMULTIPLIED:
        weighted = convert(
            image.convert(_PREMULTIPLIED[mode]), resize=Resize((height, width), crop=kept, method=resize.method)
        )
        done = PIL.Image.frombytes(_PREMULTIPLIED[mode], (kept[3], kept[2]), weighted.as_bytes()).convert(mode)
        resized = read_array(done, "the resized image")
    else:
        whole = read_array(image.resize((width, height), PIL.Image.Resampling[resize.method.upper()]), "the image")
        resized = whole[kept[0] : kept[0] + kept[2], kept[1] : kept[1] + kept[3]]
    return resized, Resize(room, letterbox=resize.letterbox, method="nearest")  # which only adds any margins
