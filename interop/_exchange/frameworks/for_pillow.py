"""Pillow's images. Operations and views read their pixels in place; a hand-over, in or out, always copies them."""

from functools import partial
from typing import Any

import numpy
import PIL.Image

from ..._array.dtype import DType
from ..._array.tensor import Tensor
from ..devices import backend_of
from ..handover import to_numpy
from ..reader import CopyNeeded, Reading
from ..reading import read_array
from ..target import Target
from ..views import arrow_values, wrap_memory
from .for_tensor import Protocols

_MODES = ("uint8", "bool", "uint16", "int32", "float32")

# Earlier versions export an image over foreign memory, or one with padded rows, with a wrong address or length.
_EXPORTS_SAFELY = int(PIL.__version__.partition(".")[0]) >= 13

# How Pillow keeps each mode: the dtype, the bytes of a pixel, and the channels and the bytes between them. The export's
# own types do not say: they call I;16 signed, and give any pixel of several channels four. The modes that are missing
# here (1, LAB and I;16B) are not kept as the values that NumPy shows.
_STORAGE: dict[str, tuple[str, int, tuple[int, ...], tuple[int, ...]]] = {
    **dict.fromkeys(("L", "P"), ("uint8", 1, (), ())),
    **dict.fromkeys(("I;16", "I;16L", "I;16N"), ("uint16", 2, (), ())),
    "I": ("int32", 4, (), ()),
    "F": ("float32", 4, (), ()),
    **dict.fromkeys(("LA", "La", "PA"), ("uint8", 4, (2,), (3,))),
    **dict.fromkeys(("RGB", "YCbCr", "HSV"), ("uint8", 4, (3,), (1,))),
    **dict.fromkeys(("RGBA", "RGBa", "RGBX", "CMYK"), ("uint8", 4, (4,), (1,))),
}


def _pixels_in_place(image: Any) -> Tensor | None:
    """Return a read-only view of the pixels, or None if Pillow has none to give."""
    image.load()  # which may change the mode and the size, and whose errors are the caller's to see
    width, height = image.size
    if not (_EXPORTS_SAFELY and image.mode in _STORAGE and width and height):
        return None
    try:
        _, capsule = image.__arrow_c_array__()
    except ValueError:  # its rows are not one block of memory, as in any image of over 16 MB
        return None
    dtype, pixel_bytes, channels, channel_step = _STORAGE[image.mode]
    address, count = arrow_values(capsule)
    if count != height * width * (pixel_bytes if channels else 1):
        return None
    shape, strides = (height, width, *channels), (width * pixel_bytes, pixel_bytes, *channel_step)
    return wrap_memory(Tensor, address, shape, strides, dtype, readonly=True, device=-1, owner=capsule)


def _snapshot(image: Any) -> Any:
    """Return a copy of the pixels. Pillow gives 255 for a set bit, which JAX would not take for True."""
    pixels = numpy.asarray(image)
    return pixels.view(numpy.uint8) != 0 if image.mode == "1" else pixels


def _own_pixels(image: Any) -> Any:
    pixels = _pixels_in_place(image)
    if pixels is None:
        return numpy.require(_snapshot(image), requirements="W")
    return backend_of(pixels, None).cast(pixels, pixels.dtype)


def _as_image_axes(tensor: Tensor) -> Tensor:
    if tensor.layout is not None and {"H", "W"} <= set(tensor.layout):
        tensor = tensor.to_layout("HWC")
    return tensor[..., 0] if tensor.shape[2:] == (1,) else tensor


class PillowReader(Protocols):
    def claims(self, cls: type) -> bool:
        return issubclass(cls, PIL.Image.Image)

    def is_native(self, x: Any, name: str) -> bool:
        return True

    def image_mode(self, x: Any) -> str:
        return str(x.mode)

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if how.hands_over:
            raise CopyNeeded("Pillow lends its pixels only for reading", partial(_own_pixels, x))
        in_place = _pixels_in_place(x)
        if in_place is not None:
            return in_place
        pixels = _snapshot(x)
        pixels.flags.writeable = False
        return read_array(pixels, name)


class PillowTarget(Target):
    def check_dtype(self, dtype: DType, name: str) -> int:
        if dtype.name not in _MODES:
            raise TypeError(f"Pillow has no mode for {dtype}, the dtype of {name}; convert to {', '.join(_MODES)}")
        return 0

    def own_copy(self, tensor: Tensor, name: str) -> str:
        shape = _as_image_axes(tensor).shape
        if len(shape) != 2 and not (shape[2:] in ((2,), (3,), (4,)) and tensor.dtype == "uint8"):
            raise ValueError(
                f"{name} is {tensor.dtype} of shape {tensor.shape}, but an image is (height, width), "
                "or uint8 (height, width, channels) with up to 4 channels"
            )
        return "Pillow keeps pixels in memory of its own"

    def wrap(self, tensor: Tensor) -> Any:
        image = PIL.Image.fromarray(to_numpy(_as_image_axes(tensor)))
        return image.copy() if image.readonly else image


TARGET = PillowTarget("Pillow", refuses=["on a GPU"])
READER = PillowReader(TARGET)
