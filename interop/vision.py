"""Helpers for object detection and resizing: non-maximum suppression, clipping, anchors and ratios.

A box is `(xmin, ymin, xmax, ymax)`. The functions take host arrays of any framework, or lists of numbers, and give
what float64 arithmetic would.
"""

import math
from functools import lru_cache
from typing import Literal, SupportsIndex

import numpy

from ._array.arguments import as_integer, as_number
from ._array.dtype import DType
from ._array.tensor import Tensor
from ._array.types import Array
from ._cpu.boxes import clamp_points, is_ready, suppress
from ._ops.operands import copy_tensor, number_tensor
from ._ops.via_numpy import index_dtype, read_real, result_like, widened
from ._plan.route import FLOAT32, FLOAT64, fits_float32

__all__ = ["clamp_to_border", "clip_boxes", "grid_anchors", "nms", "resize_ratio"]


def nms(
    boxes: Array,
    scores: Array,
    *,
    iou_threshold: float,
    score_threshold: float = 0,
    max_detections: SupportsIndex = 100,
    per_class: bool = False,
    detections_per_class: SupportsIndex = 100,
) -> tuple[Array, Array, Array]:
    """Keep the best of each group of overlapping boxes, by non-maximum suppression.

    Args:
        boxes: An array of shape (B, 4), in which each row is `(xmin, ymin, xmax, ymax)`.
        scores: An array of shape (B,), or (B, classes) with no column for the background.
        iou_threshold: A box is dropped if its intersection over union with a better box that is kept exceeds this. It
            is from 0 to 1.
        score_threshold: The lowest score that makes a box a candidate, from 0 to 1. A NaN score never does.
        max_detections: The most detections to return.
        per_class: Whether each class is suppressed by itself, so that a box may appear more than once. Otherwise each
            box competes once, with its best class.
        detections_per_class: With `per_class`, the most detections that one class keeps.

    Returns:
        `(indices, classes, scores)`, with one entry for each detection, as arrays of the same framework as `boxes`. The
        best comes first, and a tie goes to the lower index.

    Example:
        >>> boxes = np.float32([(0, 0, 10, 10), (1, 1, 10, 10), (20, 20, 30, 30)])
        >>> indices, classes, scores = interop.vision.nms(boxes, np.float32([0.5, 0.75, 0.25]), iou_threshold=0.5)
        >>> indices.tolist(), scores.tolist()
        ([1, 2], [0.75, 0.25])
    """
    corners, given = _read_boxes(boxes, "boxes"), read_real(scores, "scores")
    if given.ndim not in (1, 2) or len(given) != len(corners):
        raise ValueError(f"scores has shape {given.shape}, but must be ({len(corners)},) or ({len(corners)}, classes)")
    overlap = as_number(iou_threshold, "iou_threshold", least=0, most=1)
    lowest = as_number(score_threshold, "score_threshold", least=0, most=1)
    # A float32 score of 0.7 must reach 0.7.
    lowest = _rounded(lowest, given.dtype) if given.dtype._kind == "float" and lowest else math.ceil(lowest)
    limit = as_integer(max_detections, "max_detections", least=1)
    class_limit = as_integer(detections_per_class, "detections_per_class", least=1)

    table = _as_floats(given if given.ndim == 2 else given[:, None], in_any_order=True)
    limit = min(limit, table.size)
    class_limit = min(limit, class_limit if per_class else limit, len(corners))
    corners = copy_tensor(corners, FLOAT64)
    indices, classes, best = suppress(corners, table, lowest, overlap, limit, class_limit, per_class)
    integer = index_dtype(boxes)
    return (
        result_like(indices, integer, boxes),
        result_like(classes, integer, boxes),
        result_like(best, given.dtype, boxes),
    )


def clip_boxes(boxes: Array, width: float = 1, height: float = 1) -> Array:
    """Clip boxes to an image, so that each x lies in [0, width] and each y in [0, height].

    Args:
        boxes: An array of shape (..., 4), whose last axis is `(xmin, ymin, xmax, ymax)`.
        width, height: The image's size. The defaults are for normalised boxes.

    Returns:
        A new array of the same framework, shape and dtype as `boxes`.

    Example:
        >>> interop.vision.clip_boxes(np.float32([(-5, 10, 700, 500)]), 640, 480).tolist()
        [[0.0, 10.0, 640.0, 480.0]]
    """
    tensor = read_real(boxes, "boxes")
    if tensor.shape[-1:] != (4,):
        raise ValueError(f"boxes has shape {tensor.shape}, but its last axis must hold xmin, ymin, xmax and ymax")
    return _clamp(tensor, 0, as_number(width, "width", least=0), as_number(height, "height", least=0), boxes)


def clamp_to_border(points: Array, width: SupportsIndex, height: SupportsIndex, border: float = 1) -> Array:
    """Clamp sampling points so that each lies at most `border` outside the pixels of an image.

    Each x ends up in [-border, width - 1 + border], and each y likewise.

    Args:
        points: An array whose last axis is x, y, x, y, and so on.
        width, height: The image's size in pixels.
        border: How far outside the outermost pixels a point may lie.

    Returns:
        A new array of the same framework, shape and dtype as `points`.

    Example:
        >>> interop.vision.clamp_to_border(np.float32([(-5, 3), (20, 20)]), width=10, height=8).tolist()
        [[-1.0, 3.0], [10.0, 8.0]]
    """
    tensor, margin = read_real(points, "points"), as_number(border, "border", least=0)
    if not tensor.ndim or tensor.shape[-1] % 2:
        raise ValueError(f"points has shape {tensor.shape}, but its last axis must hold pairs of x and y")
    last_x, last_y = as_integer(width, "width", least=1) - 1, as_integer(height, "height", least=1) - 1
    return _clamp(tensor, -margin, last_x + margin, last_y + margin, points)


def grid_anchors(anchors: Array, height: float, width: float, spatial_scale: float) -> Array:
    """Repeat a set of anchor boxes at each cell of a feature map.

    Args:
        anchors: The boxes for the cell at the origin, as an array of shape (A, 4).
        height, width: The size of the feature map, in cells.
        spatial_scale: The cells for each pixel of the image, such as 1 / 16.

    Returns:
        An array of shape (height * width * A, 4), whose row `(y * width + x) * A + a` is anchor `a` moved by
        `(x, y) / spatial_scale`. It has the framework and dtype of `anchors`, but integer anchors give float32.

    Example:
        >>> interop.vision.grid_anchors(np.float32([(0, 0, 8, 8)]), 1, 2, 1 / 16).tolist()
        [[0.0, 0.0, 8.0, 8.0], [16.0, 0.0, 24.0, 8.0]]
    """
    base = _read_boxes(anchors, "anchors")
    rows, columns = int(as_number(height, "height", least=0)), int(as_number(width, "width", least=0))
    scale = as_number(spatial_scale, "spatial_scale")
    if scale <= 0:
        raise ValueError(f"spatial_scale must be positive, such as 1 / 16, got {scale}")
    y, x = numpy.indices((rows, columns)).reshape(2, rows * columns, 1) / scale
    moved = widened(base) + numpy.stack([x, y, x, y], axis=-1)
    dtype = base.dtype if base.dtype._kind == "float" else "float32"
    return result_like(moved.reshape(-1, 4), dtype, anchors)


def resize_ratio(
    input_size: SupportsIndex,
    output_size: SupportsIndex,
    align_corners: bool = False,
    *,
    sampling: Literal["top_left", "center"] = "top_left",
) -> float:
    """Return how many input pixels there are to each output pixel, along one axis of a resize.

    Args:
        input_size, output_size: The extent of the axis before and after the resize.
        align_corners: Whether the first and the last pixels of the input and the output coincide.
        sampling: Which point of a pixel gives its position, "top_left" or "center". Corners can be aligned only with
            "top_left".

    Returns:
        `input_size / output_size`; or `(input_size - 1) / (output_size - 1)` with aligned corners and an output of more
        than one pixel.

    Example:
        >>> interop.vision.resize_ratio(9, 3), interop.vision.resize_ratio(9, 3, align_corners=True)
        (3.0, 4.0)
    """
    before, after = as_integer(input_size, "input_size", least=1), as_integer(output_size, "output_size", least=1)
    if sampling not in ("top_left", "center"):
        raise ValueError(f"sampling must be 'top_left' or 'center', got {sampling!r}")
    if align_corners and sampling == "center":
        raise ValueError("align_corners needs sampling='top_left', got 'center'")
    return (before - 1) / (after - 1) if align_corners and after > 1 else before / after


def _read_boxes(boxes: Array, name: str) -> Tensor:
    """Return the argument called `name` as a Tensor, after checking that its shape is (count, 4)."""
    tensor = read_real(boxes, name)
    if tensor.shape[1:] != (4,):
        raise ValueError(f"{name} has shape {tensor.shape}, but must be (count, 4): xmin, ymin, xmax and ymax")
    return tensor


def _clamp(tensor: Tensor, low: float, right: float, bottom: float, like: Array) -> Array:
    """Return pairs of x and y, clamped to [low, right] and [low, bottom], in the framework of `like`."""
    dtype = tensor.dtype
    bounds = _round_towards_zero(low, dtype), _round_towards_zero(right, dtype), _round_towards_zero(bottom, dtype)
    return result_like(clamp_points(_as_floats(tensor, in_any_order=False), *bounds), dtype, like)


def _as_floats(tensor: Tensor, *, in_any_order: bool) -> Tensor:
    """Return `tensor`, or a copy of it, as float32 or float64 that the compiled loops can read."""
    if is_ready(tensor, in_any_order):
        return tensor
    dtype = FLOAT32 if fits_float32(tensor.dtype) else FLOAT64
    if in_any_order and abs(tensor.strides[0]) < abs(tensor.strides[1]):
        return copy_tensor(tensor.T, dtype).T
    return copy_tensor(tensor, dtype)


@lru_cache
def _rounded(number: float, dtype: DType) -> float:
    """Return the nearest value of `dtype`."""
    return float(copy_tensor(number_tensor(number, dtype), FLOAT64))


@lru_cache
def _round_towards_zero(bound: float, dtype: DType) -> float:
    """Round `bound` towards zero to a value of `dtype`, so that rounding a result cannot carry it past the bound."""
    if dtype._kind != "float" or not bound:
        return float(math.trunc(bound))
    size = min(abs(bound), dtype._largest)
    exponent = max(math.frexp(size)[1] - 1, 1 - dtype._bias)  # Subnormals share the smallest normal exponent.
    spacing = 2.0 ** (exponent - dtype._mantissa_bits)
    return math.copysign(size - size % spacing, bound)
