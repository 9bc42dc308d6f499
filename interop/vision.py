"""Boxes, anchors and sampling for detection and resizing. A box is (xmin, ymin, xmax, ymax)."""

import math
from typing import Literal, SupportsIndex

import numpy

from ._array.arguments import as_integer, as_number
from ._array.dtype import DType, describe_dtype
from ._array.tensor import Tensor
from ._array.types import Array
from ._exchange.devices import backend_of
from ._exchange.views import view
from ._ops.operands import number_tensor
from ._toolkit.via_numpy import NDArray, index_dtype, read_real, result_like, widened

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
    """Non-maximum suppression of `boxes`, shape (B, 4), with `scores` of shape (B,) or (B, classes).

    Returns `(indices, classes, scores)`, best first. A candidate needs a score of at least `score_threshold`, and is
    dropped if its IoU with a better survivor exceeds `iou_threshold`. Each box competes once, with its best class;
    with `per_class`, each class is suppressed by itself and keeps at most `detections_per_class`.
    """
    corners, given = widened(_read_boxes(boxes, "boxes")), read_real(scores, "scores")
    if given.ndim not in (1, 2) or len(given) != len(corners):
        raise ValueError(f"scores has shape {given.shape}, but must be ({len(corners)},) or ({len(corners)}, classes)")
    overlap = as_number(iou_threshold, "iou_threshold", least=0, most=1)
    lowest = as_number(score_threshold, "score_threshold", least=0, most=1)
    if describe_dtype(given.dtype).kind == "float" and lowest:  # so that a float32 score of 0.7 reaches 0.7
        lowest = number_tensor(lowest, given.dtype).tolist()
    limit = as_integer(max_detections, "max_detections", least=1)
    class_limit = as_integer(detections_per_class, "detections_per_class", least=1)

    table = widened(given if given.ndim == 2 else given[:, None])
    table[~(table >= lowest)] = -numpy.inf  # NaNs too
    indices = classes = numpy.empty(0, numpy.int64)
    if table.size and per_class:
        indices, classes = numpy.divmod(_suppress(corners, table, overlap, limit, class_limit), table.shape[1])
    elif table.size:
        indices = _suppress(corners, table.max(axis=1, keepdims=True), overlap, limit, limit)
        classes = table[indices].argmax(axis=1)
    integer = index_dtype(boxes)
    return (
        result_like(indices, integer, boxes),
        result_like(classes, integer, boxes),
        result_like(table[indices, classes], given.dtype, boxes),
    )


def clip_boxes(boxes: Array, width: float = 1, height: float = 1) -> Array:
    """`boxes`, shape (..., 4), with each x in [0, width] and each y in [0, height]; by default, normalised boxes."""
    tensor = read_real(boxes, "boxes")
    if tensor.shape[-1:] != (4,):
        raise ValueError(f"boxes has shape {tensor.shape}, but its last axis must hold xmin, ymin, xmax and ymax")
    return _clamp(tensor, 0, as_number(width, "width", least=0), as_number(height, "height", least=0), boxes)


def clamp_to_border(points: Array, width: SupportsIndex, height: SupportsIndex, border: float = 1) -> Array:
    """`points`, whose last axis is x, y, x, y, ..., each at most `border` outside the pixels of an image."""
    tensor, margin = read_real(points, "points"), as_number(border, "border", least=0)
    if not tensor.ndim or tensor.shape[-1] % 2:
        raise ValueError(f"points has shape {tensor.shape}, but its last axis must hold pairs of x and y")
    last_x, last_y = as_integer(width, "width", least=1) - 1, as_integer(height, "height", least=1) - 1
    return _clamp(tensor, -margin, last_x + margin, last_y + margin, points)


def grid_anchors(anchors: Array, height: float, width: float, spatial_scale: float) -> Array:
    """The A `anchors`, shape (A, 4), at each cell of a feature map, as (height * width * A, 4).

    Row `(y * width + x) * A + a` is anchor `a` moved by `(x, y) / spatial_scale`. Integer anchors give float32.
    """
    base = _read_boxes(anchors, "anchors")
    rows, columns = int(as_number(height, "height", least=0)), int(as_number(width, "width", least=0))
    scale = as_number(spatial_scale, "spatial_scale")
    if scale <= 0:
        raise ValueError(f"spatial_scale must be positive, such as 1 / 16, got {scale}")
    y, x = numpy.indices((rows, columns)).reshape(2, rows * columns, 1) / scale
    moved = widened(base) + numpy.stack([x, y, x, y], axis=-1)
    return result_like(
        moved.reshape(-1, 4), base.dtype if describe_dtype(base.dtype).kind == "float" else "float32", anchors
    )


def resize_ratio(
    input_size: SupportsIndex,
    output_size: SupportsIndex,
    align_corners: bool = False,
    *,
    sampling: Literal["top_left", "center"] = "top_left",
) -> float:
    """The input pixels for each output pixel of a resize. Corners can be aligned only with "top_left" sampling."""
    before, after = as_integer(input_size, "input_size", least=1), as_integer(output_size, "output_size", least=1)
    if sampling not in ("top_left", "center"):
        raise ValueError(f"sampling must be 'top_left' or 'center', got {sampling!r}")
    if align_corners and sampling == "center":
        raise ValueError("align_corners needs sampling='top_left', got 'center'")
    return (before - 1) / (after - 1) if align_corners and after > 1 else before / after


def _read_boxes(boxes: Array, name: str) -> Tensor:
    tensor = read_real(boxes, name)
    if tensor.shape[1:] != (4,):
        raise ValueError(f"{name} has shape {tensor.shape}, but must be (count, 4): xmin, ymin, xmax and ymax")
    return tensor


def _clamp(tensor: Tensor, low: float, right: float, bottom: float, like: Array) -> Array:
    low, right, bottom = (_inside(bound, tensor.dtype) for bound in (low, right, bottom))
    highs = numpy.tile([right, bottom], tensor.shape[-1] // 2)
    return result_like(widened(tensor).clip(low, highs), tensor.dtype, like)


def _inside(bound: float, dtype: DType) -> float:
    """The value of `dtype` nearest to `bound` on the side of zero, so that rounding cannot carry a result past it."""
    facts = describe_dtype(dtype)
    if facts.kind != "float" or not bound:
        return float(math.trunc(bound))
    size = min(abs(bound), facts.largest)
    spacing = 2.0 ** (max(math.frexp(size)[1] - 1, 1 - facts.bias) - facts.mantissa_bits)
    return math.copysign(size - size % spacing, bound)


def _suppress(boxes: NDArray, scores: NDArray, overlap: float, limit: int, class_limit: int) -> NDArray:
    dense = view(numpy.ascontiguousarray(boxes)), view(numpy.ascontiguousarray(scores))
    limits = min(limit, scores.size), min(limit, class_limit, len(boxes))
    survivors: NDArray = backend_of(dense[0], None).suppress_boxes(*dense, overlap, *limits)
    return survivors
