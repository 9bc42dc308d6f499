"""What a `Resize` should give, from the real Pillow and OpenCV."""

import cv2
import numpy as np
from PIL import Image

METHODS = ["nearest", "box", "bilinear", "bicubic", "lanczos"]
STYLES = [*({"method": method} for method in METHODS), {"match": "opencv"}]


def photo(*shape, seed=0):
    """Noise with runs of black and white, at whose edges a filter overshoots."""
    return np.random.default_rng(seed).integers(-120, 376, shape).clip(0, 255).astype(np.uint8)


def resized(image, size, method="bilinear", match="pillow"):
    """Of an HW or HWC image. Each channel goes alone, so that none is taken for alpha."""
    if image.ndim == 3:
        return np.stack([resized(plane, size, method, match) for plane in np.moveaxis(image, 2, 0)], 2)
    if match == "opencv":
        return cv2.resize(np.ascontiguousarray(image), size[::-1], interpolation=cv2.INTER_LINEAR)
    return np.asarray(Image.fromarray(np.ascontiguousarray(image)).resize(size[::-1], Image.Resampling[method.upper()]))
