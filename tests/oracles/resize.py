"""Computes what a `Resize` must give, with the real Pillow and OpenCV."""

import platform

import numpy as np
from PIL import Image

METHODS = ["nearest", "box", "bilinear", "bicubic", "lanczos"]
STYLES = [*({"method": method} for method in METHODS), {"match": "opencv"}]
DTYPES = ["bool", "uint8", "uint16", ">u2", "float32", "int64", "complex64", ">c8", "complex128"]  # for "nearest"
OPENCV_IS_THE_REFERENCE = platform.machine().lower() in ("x86_64", "amd64")  # its builds for Arm give other bytes


def photo(*shape, seed=0):
    """Return uint8 noise with runs of black and white, at whose edges a filter overshoots."""
    return np.random.default_rng(seed).integers(-120, 376, shape).clip(0, 255).astype(np.uint8)


def labels(shape, dtype):
    """Return small random whole numbers of any dtype, like those of a segmentation mask."""
    numbers = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 120, (2, *shape))
    return (numbers[0] + 1j * numbers[1] if np.dtype(dtype).kind == "c" else numbers[0]).astype(dtype)


def resized(image, size, method="bilinear", match="pillow"):
    """Return an HW or HWC image resized to `size`. Each channel is resized alone, so that none is taken for alpha."""
    if image.ndim == 3:
        return np.stack([resized(plane, size, method, match) for plane in np.moveaxis(image, 2, 0)], 2)
    if match == "opencv":
        return (by_opencv if OPENCV_IS_THE_REFERENCE else by_opencvs_formula)(image, size)
    return np.asarray(Image.fromarray(np.ascontiguousarray(image)).resize(size[::-1], Image.Resampling[method.upper()]))


def by_opencv(plane, size):
    """Resize one channel with OpenCV's INTER_LINEAR."""
    import cv2

    return cv2.resize(np.ascontiguousarray(plane), size[::-1], interpolation=cv2.INTER_LINEAR)


def by_opencvs_formula(plane, size):
    """Resize one channel in NumPy, with the arithmetic that OpenCV's INTER_LINEAR uses on x86-64."""

    def taps(extent, outputs, is_across):
        places = np.float32((np.arange(outputs) + 0.5) * (1 / (outputs / extent)) - 0.5)
        low, fraction = np.floor(places).astype(int), places - np.floor(places)
        fraction[is_across & ((low < 0) | (low >= extent - 1))] = 0
        weights = np.rint(np.float32([1 - fraction, fraction]) * 2048).astype(int)
        return np.clip([low, low + 1], 0, extent - 1), weights

    (rows, down), (columns, across) = taps(len(plane), size[0], False), taps(plane.shape[1], size[1], True)
    lines = (plane[:, columns] * across).sum(1) >> 4
    return np.uint8(((lines[rows] * down[..., None] >> 16).sum(0) + 2) >> 2)


def nearest(image, size):
    """Resize an image of any dtype by taking the rows and the columns that Pillow picks."""
    rows, columns = (
        np.asarray(Image.fromarray(np.arange(extent, dtype=np.int32)[None]).resize((side, 1), Image.Resampling.NEAREST))
        for extent, side in zip(image.shape, size, strict=False)
    )
    return image[rows[0]][:, columns[0]]
