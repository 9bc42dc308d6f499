"""Letterbox photographs of different sizes for a detector, as ultralytics does, and map its boxes back to them.

The photographs ship with scikit-image, whose `skimage.data` credits each one.
"""

import numpy as np
import skimage.data

import interop

RESIZE = interop.Resize((640, 640), letterbox=114, match="opencv")
MARKER = (255, 0, 255)


def detect(image):
    """Stand in for a detector: return the box (xmin, ymin, xmax, ymax) around the marker's colour in a CHW image."""
    rows, columns = (abs(image - np.reshape(MARKER, (3, 1, 1)) / 255) < 0.1).all(axis=0).nonzero()
    return np.float32([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])


def in_the_photograph(boxes, height, width):
    """Convert boxes from the letterboxed image's coordinates to those of a photograph of this height and width."""
    resized_height, resized_width, top, left = RESIZE.geometry(height, width)
    moved = (boxes - [left, top] * 2) * ([width / resized_width, height / resized_height] * 2)
    return interop.vision.clip_boxes(moved, width, height)


# Paint a rectangle on each photograph for the detector to find.
photos = [skimage.data.chelsea(), skimage.data.hubble_deep_field(), np.rot90(skimage.data.rocket())]
marks = [(40, 30, 200, 120), (700, 500, 990, 860), (10, 400, 60, 640)]
for photo, (xmin, ymin, xmax, ymax) in zip(photos, marks, strict=True):
    photo[ymin:ymax, xmin:xmax] = MARKER

batch = interop.stack(photos, "float32", layout="HWC->CHW", scale=1 / 255, resize=RESIZE)
for photo, image, mark in zip(photos, batch, marks, strict=True):
    (found,) = detect(image)
    (box,) = in_the_photograph(found[None], *photo.shape[:2])
    print(f"{photo.shape}: found at {found.tolist()}, which is {box.round().tolist()}; drawn at {mark}")
    assert abs(box - mark).max() < 2
