"""Reads and makes Pillow's images.

Operations and views read the pixels in place where Pillow allows it. Handing an image to a framework, or making one
from an array, always copies them. Pillow keeps an image of over 16 MB in several blocks, which no strides describe, so
such an image is read through one small strip.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy
import PIL.Image
import PIL.ImageMode

from ..._array.dtype import DType
from ..._array.tensor import Tensor, empty
from ..._plan.work import casting, run_into
from ..devices import backend_of
from ..handover import to_numpy
from ..interface import CopyNeeded, Reading, Target
from ..reading import read_array
from ..views import arrow_values, wrap_memory
from .for_tensor import ProtocolReader

_DTYPES_WITH_MODES = ("uint8", "bool", "uint16", "int32", "float32")

STRIP_PIXELS = 512 * 1024  # Such a strip stays in the cache, and is still worth sharing among threads.
_STRIP_MULTIPLE = 64  # The resizing kernels take this many rows at once.

# Earlier versions export an image over foreign memory, or one with padded rows, with a wrong address or length.
_EXPORTS_SAFELY = int(PIL.__version__.partition(".")[0]) >= 13


class _PixelFormat(NamedTuple):
    """How Pillow keeps the pixels of one mode in memory."""

    dtype: str
    pixel_bytes: int
    channels: int | None = None  # None if the array has no axis for them
    channel_stride: int = 1  # in bytes


# The types in Pillow's Arrow export do not give these formats: they call I;16 signed, and give four channels to any
# pixel that has several. The modes missing here (1, LAB and I;16B) are not kept as the values that NumPy shows.
_PIXEL_FORMATS = {
    **dict.fromkeys(("L", "P"), _PixelFormat("uint8", pixel_bytes=1)),
    **dict.fromkeys(("I;16", "I;16L", "I;16N"), _PixelFormat("uint16", pixel_bytes=2)),
    "I": _PixelFormat("int32", pixel_bytes=4),
    "F": _PixelFormat("float32", pixel_bytes=4),
    **dict.fromkeys(("LA", "La", "PA"), _PixelFormat("uint8", pixel_bytes=4, channels=2, channel_stride=3)),
    **dict.fromkeys(("RGB", "YCbCr", "HSV"), _PixelFormat("uint8", pixel_bytes=4, channels=3)),
    **dict.fromkeys(("RGBA", "RGBa", "RGBX", "CMYK"), _PixelFormat("uint8", pixel_bytes=4, channels=4)),
}


def _pixels_in_place(image: Any) -> Tensor | None:
    """Return a read-only view of a loaded image's pixels, or None if Pillow has none to give."""
    width, height = image.size
    pixel_format = _PIXEL_FORMATS.get(image.mode)
    if not (_EXPORTS_SAFELY and pixel_format and width and height):
        return None
    try:
        _, capsule = image.__arrow_c_array__()
    except ValueError:  # Its rows are not one block of memory, as in any image of over 16 MB.
        return None
    dtype, pixel_bytes, channels, channel_stride = pixel_format
    address, count = arrow_values(capsule)
    if count != height * width * (pixel_bytes if channels else 1):
        return None
    shape: tuple[int, ...] = (height, width)
    strides: tuple[int, ...] = (width * pixel_bytes, pixel_bytes)
    if channels:
        shape += (channels,)
        strides += (channel_stride,)
    return wrap_memory(Tensor, address, shape, strides, dtype, readonly=True, device=-1, owner=capsule)


def _snapshot(image: Any) -> Any:
    """Return Pillow's own copy of the pixels, in native byte order."""
    pixels = numpy.asarray(image)
    if image.mode == "1":  # Pillow gives 255 for a set bit, which JAX would not take for True
        return pixels.view(numpy.uint8) != 0
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def strips_of(image: Any, axis: int, wanted: range, mode: str) -> Iterator[tuple[tuple[slice, ...], Tensor]]:
    """Yield the `wanted` rows of an image, or along axis 1 its columns, in strips that are converted to `mode`.

    Each comes after its index in the image's array, and is overwritten by the next.
    """
    size = list(image.size)
    count = max(STRIP_PIXELS // size[axis], 1)
    size[1 - axis] = count = min(count - count % _STRIP_MULTIPLE or count, len(wanted))
    strip = PIL.Image.new(image.mode, (size[0], size[1]), None)
    for start in wanted[::count]:
        strip.paste(image, (-start, 0) if axis else (0, -start))
        converted = strip if mode == image.mode else strip.convert(mode)
        pixels = _pixels_in_place(converted)
        if pixels is None:
            pixels = read_array(_snapshot(converted), "a strip of the image")
        before, stop = (slice(None),) * axis, min(start + count, wanted.stop)
        yield (*before, slice(start, stop)), pixels[(*before, slice(stop - start))]


def _stand_in(image: Any) -> Tensor | None:
    """Return a Tensor without strides in the form of an image's array, if the image is worth reading in strips."""
    (width, height), pixel_format = image.size, _PIXEL_FORMATS.get(image.mode)
    if width * height <= STRIP_PIXELS or pixel_format is None:
        return None
    dtype, _, channels, _ = pixel_format
    return empty((), dtype).broadcast_to((height, width, channels) if channels else (height, width))


def _copy(image: Any) -> Any:
    """Return a NumPy array of the pixels of an image that has none to lend. It may be read-only."""
    form = _stand_in(image) if _EXPORTS_SAFELY else None
    if form is None:
        return _snapshot(image)
    pixels = empty(form.shape, form.dtype)
    for index, strip in strips_of(image, 0, range(image.height), image.mode):
        run_into(backend_of(strip, None), casting(strip.dtype, strip.dtype, False), pixels[index], (strip,), None, True)
    return to_numpy(pixels)


def _writable_copy(image: Any) -> Any:
    """Return a writable copy of the pixels, which nothing else holds."""
    pixels = _pixels_in_place(image)
    if pixels is None:
        return numpy.require(_copy(image), requirements="W")
    return backend_of(pixels, None).cast(pixels, pixels.dtype)


def _read_only_copy(image: Any, name: str) -> Tensor:
    """Return a copy of the pixels, which stands for a view."""
    pixels = _copy(image)
    pixels.flags.writeable = False
    return read_array(pixels, name)


def _load(image: Any, name: str) -> None:
    """Have Pillow decode an image, which may change its mode and its size."""
    try:
        image.load()
    except Exception as error:
        error.add_note(f"interop was loading {name}, an image of mode {image.mode!r} and size {image.size}")
        raise


def _as_image_axes(tensor: Tensor) -> Tensor:
    """Return a view in the shape that Pillow takes: channels last, and no axis for a single channel."""
    if tensor.layout is not None and {"H", "W"} <= set(tensor.layout):
        tensor = tensor.to_layout("HWC")
    return tensor[..., 0] if tensor.shape[2:] == (1,) else tensor


class PillowReader(ProtocolReader):
    """Reads an image as (height, width), or as (height, width, channels)."""

    def claims(self, cls: type) -> bool:
        return issubclass(cls, PIL.Image.Image)

    def is_native(self, x: Any, name: str) -> bool:
        return True

    def image_mode(self, x: Any) -> str:
        return str(x.mode)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        _load(x, name)
        if how.for_export:
            raise CopyNeeded("Pillow lends its pixels only for reading", partial(_writable_copy, x))
        in_place = _pixels_in_place(x)
        return _read_only_copy(x, name) if in_place is None else in_place

    def describe(self, x: Any, name: str) -> Tensor:
        """Read an image that is to be resized. In place of copying a large one, return a stand-in with no strides."""
        _load(x, name)
        pixels = _pixels_in_place(x)
        if pixels is None:
            pixels = _stand_in(x)
        return _read_only_copy(x, name) if pixels is None else pixels


class PillowTarget(Target):
    """Makes images, which are always copies. Without an image to follow, the dtype and shape give the mode."""

    def check_dtype(self, dtype: DType, name: str) -> int:
        if dtype.name not in _DTYPES_WITH_MODES:
            choices = ", ".join(_DTYPES_WITH_MODES)
            raise TypeError(f"Pillow has no mode for {dtype}, the dtype of {name}; convert to {choices}")
        return 0

    def copy_reason(self, tensor: Tensor, name: str) -> str:
        shape = _as_image_axes(tensor).shape
        if len(shape) != 2 and not (shape[2:] in ((2,), (3,), (4,)) and tensor.dtype == "uint8"):
            raise ValueError(
                f"{name} is {tensor.dtype} of shape {tensor.shape}, but an image is (height, width), "
                "or uint8 (height, width, channels) with up to 4 channels"
            )
        return "Pillow keeps pixels in memory of its own"

    def wrap(self, tensor: Tensor) -> Any:
        image = PIL.Image.fromarray(to_numpy(_as_image_axes(tensor)))
        return image if image.mode == "RGB" else image.copy()  # Pillow must pad RGB, but may share any other pixels.

    def wrap_like(self, tensor: Tensor, like: Any) -> Any:
        """Make an image with the mode, palette and `info` of `like`, if `tensor` has the pixels of that mode."""
        pixels, mode = to_numpy(_as_image_axes(tensor)), PIL.ImageMode.getmode(like.mode)
        channels = pixels.shape[2] if pixels.ndim == 3 else 1
        if channels != len(mode.bands) or pixels.dtype != numpy.dtype(mode.typestr).newbyteorder("="):
            return self.wrap(tensor)
        if like.mode == "1":  # This mode's raw form is packed into bits.
            image = self.wrap(tensor)
        else:
            stored = numpy.ascontiguousarray(pixels, mode.typestr)
            image = PIL.Image.frombytes(like.mode, (pixels.shape[1], pixels.shape[0]), stored)
        if like.mode in ("P", "PA") and like.palette is not None:
            image.putpalette(like.getpalette(like.palette.mode), like.palette.mode)
        image.info = like.info.copy()  # It holds the transparent colour and the colour profile.
        return image


TARGET = PillowTarget("Pillow", refuses=["on a GPU"])
READER = PillowReader(TARGET)
