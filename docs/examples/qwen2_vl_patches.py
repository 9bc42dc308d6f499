"""Build the input of Qwen2-VL with one resize and one change of layout.

That model takes an image as a list of patches of 14 x 14 pixels. The patches are ordered in blocks of 2 x 2, and each
is repeated as two video frames. The values are those of transformers' Qwen2VLImageProcessorPil, to within 1e-6.
"""

import numpy as np
from PIL import Image

import interop
from interop import Resize

CLIP_MEAN = 255 * np.float32([0.48145466, 0.4578275, 0.40821073])
CLIP_STD = 255 * np.float32([0.26862954, 0.26130258, 0.27577711])


def qwen2_vl_size(height, width, least=56 * 56, most=28 * 28 * 1280):
    """Return the nearest size in multiples of 28, shrunk or enlarged to between `least` and `most` pixels."""
    sides = np.array([height, width])
    blocks = np.round(sides / 28)
    if blocks.prod() * 28**2 > most:
        blocks = np.floor(sides / np.sqrt(height * width / most) / 28).clip(1)
    elif blocks.prod() * 28**2 < least:
        blocks = np.ceil(sides * np.sqrt(least / (height * width)) / 28)
    return 28 * int(blocks[0]), 28 * int(blocks[1])


def qwen2_vl_patches(image):
    """Return the processor's `pixel_values` and `image_grid_thw` for one image."""
    height, width = qwen2_vl_size(image.height, image.width)
    pixels = interop.convert(image.convert("RGB"), resize=Resize((height, width), method="bicubic"))
    # Split the height into blocks (Y), the 2 patches of a block (A) and the 14 rows of a patch (H), and likewise the
    # width into X, B and W. Then add the two frames (T).
    cut = (height // 28, 2, 14, width // 28, 2, 14, 3)
    frames = pixels.reshape(cut).broadcast_to((2, *cut))
    patches = interop.convert(frames, "float32", layout="TYAHXBWC->YXABCTHW", subtract=CLIP_MEAN, scale=1 / CLIP_STD)
    return patches.reshape((-1, 3 * 2 * 14 * 14)), (1, height // 14, width // 14)


pixel_values, grid = qwen2_vl_patches(Image.new("RGB", (500, 375), "teal"))
print(f"pixel_values has the shape {pixel_values.shape}, and image_grid_thw is {grid}")
assert (pixel_values.shape, grid) == ((936, 1176), (1, 26, 36))
