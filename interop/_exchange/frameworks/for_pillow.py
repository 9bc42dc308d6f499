"""Pillow's images, whose pixels are always copied on the way in and out."""

from functools import partial
from typing import Any

import numpy
import PIL.Image

from ..._array.dtype import DType
from ..._array.tensor import Tensor
from ..handover import to_numpy
from ..reader import CopyNeeded, Reading
from ..reading import read_array
from ..target import Target
from .for_tensor import Protocols

_MODES = ("uint8", "bool", "uint16", "int32", "float32")


def _pixels(image: Any) -> Any:
    """Pillow gives 255 for a set bit, which JAX would not take for True."""
    pixels = numpy.asarray(image)
    return pixels.view(numpy.uint8) != 0 if image.mode == "1" else pixels


def _own_pixels(image: Any) -> Any:
    return numpy.require(_pixels(image), requirements="W")


def _as_image_axes(tensor: Tensor) -> Tensor:
    if tensor.layout is not None and {"H", "W"} <= set(tensor.layout):
        tensor = tensor.to_layout("HWC")
    return tensor[..., 0] if tensor.shape[2:] == (1,) else tensor


class PillowReader(Protocols):
    def claims(self, cls: type) -> bool:
        return issubclass(cls, PIL.Image.Image)

    def is_native(self, x: Any, name: str) -> bool:
        return True

    def read(self, x: Any, name: str, how: Reading) -> Tensor:
        if how.hands_over:
            raise CopyNeeded("Pillow hands out only copies of its pixels", partial(_own_pixels, x))
        pixels = _pixels(x)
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
