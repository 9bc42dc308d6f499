"""Resizing. torch's uint8 filters are within 1 of Pillow's bytes, and OpenCV's are other bytes altogether."""

from functools import partial

import cv2
import cykooz_resizer as rust
import numpy as np
import torch
from PIL import Image

import interop
from benchmarks.cases import add, random
from interop import Resize

MEAN, SCALE = np.float32([124, 116, 104]), 1 / np.float32([58, 57, 57])


def in_torch(image, size, method):
    pixels = torch.from_numpy(image)[None].permute(0, 3, 1, 2)
    return torch.nn.functional.interpolate(pixels, size, mode=method, antialias=True)[0]


def to_a_batch(method, from_pillow=False):
    photos, resize = [random((375, 490 + k, 3), "uint8", k) for k in range(32)], Resize(256, crop=224, method=method)
    images, places = list(map(Image.fromarray, photos)), [resize.geometry(*photo.shape[:2]) for photo in photos]
    mean, scale = (torch.from_numpy(values).view(3, 1, 1) for values in (MEAN, SCALE))

    def with_pillow():
        kept = [
            image.resize((width, height), Image.Resampling[method.upper()]).crop((-left, -top, 224 - left, 224 - top))
            for image, (height, width, top, left) in zip(images, places, strict=True)
        ]
        return np.ascontiguousarray(((np.stack(kept) - MEAN) * SCALE).transpose(0, 3, 1, 2))

    def with_torch():
        kept = [
            in_torch(photo, (height, width), method)[:, -top : 224 - top, -left : 224 - left]
            for photo, (height, width, top, left) in zip(photos, places, strict=True)
        ]
        return torch.stack(kept).float().sub_(mean).mul_(scale)

    return {
        "interop": lambda: interop.stack(
            images if from_pillow else photos, "float32", layout="HWC->CHW", subtract=MEAN, scale=SCALE, resize=resize
        ),
        "Pillow": with_pillow,
        "torch": with_torch,
        "expected": with_pillow,
    }


def in_fast_image_resize(pixels, size):
    """Return a call that resizes into an existing image, which is the only way that this library offers."""
    height, width, _ = pixels.shape
    source = rust.ImageData(width, height, rust.PixelType.U8x3, pixels.tobytes())
    result = rust.ImageData(*size[::-1], rust.PixelType.U8x3)
    options = rust.ResizeOptions(
        resize_alg=rust.ResizeAlg.convolution(rust.FilterType.bilinear),
        thread_pool=rust.ResizerThreadPool(interop.get_num_threads()),
    )
    return partial(rust.Resizer().resize, source, result, options)


def one_image(shape, size, match):
    pixels, resize = random(shape, "uint8"), Resize(size, match=match)
    image = Image.fromarray(pixels)
    calls = {
        "interop": lambda: interop.convert(pixels, resize=resize),
        "Pillow": lambda: image.resize(size[::-1], Image.Resampling.BILINEAR),
        "torch": lambda: in_torch(pixels, size, "bilinear"),
        "OpenCV": lambda: cv2.resize(pixels, size[::-1]),
        "fast_image_resize": in_fast_image_resize(pixels, size),
    }
    return calls | {"expected": calls["Pillow" if match == "pillow" else "OpenCV"]}


def a_mask():
    mask, resize = random((1024, 2048), "uint16"), Resize((512, 1024), method="nearest")
    return {
        "interop": lambda: interop.convert(mask, resize=resize),
        "OpenCV": lambda: cv2.resize(mask, (1024, 512), interpolation=cv2.INTER_NEAREST_EXACT),
    }


def to_a_detector():
    frame, resize = random((1080, 1920, 3), "uint8"), Resize(640, letterbox=114, match="opencv")
    height, width, top, left = resize.geometry(*frame.shape[:2])

    def with_opencv():
        boxed = cv2.copyMakeBorder(
            cv2.resize(frame, (width, height)), top, top, left, left, cv2.BORDER_CONSTANT, value=[114] * 3
        )
        return cv2.dnn.blobFromImage(boxed, 1 / 255, swapRB=True)[0]

    options = {"layout": "HWC->CHW", "channels": (2, 1, 0), "scale": 1 / 255, "resize": resize}
    return {"interop": lambda: interop.convert(frame, "float32", **options), "OpenCV": with_opencv}


for method in ("bilinear", "bicubic"):
    add("Resizing", f"32 photos to a float32 batch, {method}", "Pillow torch", to_a_batch, method)
add("Resizing", "32 Pillow images to a float32 batch, bilinear", "Pillow", to_a_batch, "bilinear", True)
for name, shape, size in [
    ("1080p to 360p", (1080, 1920, 3), (360, 640)),
    ("12 megapixels to 600 x 800", (3000, 4000, 3), (600, 800)),
    ("32 x 32 to 224 x 224", (32, 32, 3), (224, 224)),
]:
    add("Resizing", name, "Pillow torch fast_image_resize", one_image, shape, size, "pillow")
add("Resizing", "1080p to 360p, as OpenCV", "OpenCV", one_image, (1080, 1920, 3), (360, 640), "opencv")
add("Resizing", "12 megapixels to 224 x 224, as OpenCV", "OpenCV", one_image, (3000, 4000, 3), (224, 224), "opencv")
add("Resizing", "1080p to a detector's input", "OpenCV", to_a_detector)
add("Resizing", "A 16-bit mask to half its size, nearest", "OpenCV", a_mask)
