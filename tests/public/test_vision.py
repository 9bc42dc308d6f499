"""Tests the helpers for boxes and object detection in `interop.vision`."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import interop
from interop import vision
from support import needs_posix, run_python


def detections():
    """Six boxes around three objects, and their scores for two classes."""
    x = np.array([0.4, 0.4, 0.4, 10.4, 10.4, 100.4]) + np.array([1, -1, 0, 0, 1, 0]) / 11 * 1.1
    boxes = np.stack([x - 0.55, np.full(6, -0.15), x + 0.55, np.full(6, 0.95)], axis=1)
    scores = [(0.7, 0.68), (0.6, 0.5), (0.9, 0.83), (0.91, 0.97), (0.5, 0.4), (0.31, 0.22)]
    return np.float32(boxes), np.float32(scores)


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor, jnp.asarray])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ([3, 2, 5], [1, 0, 0], [0.97, 0.9, 0.31])),
        ({"per_class": True, "detections_per_class": 1}, ([3, 3], [1, 0], [0.97, 0.91])),
    ],
)
def test_worked_detection(kind, options, expected):
    boxes, scores = map(kind, detections())
    results = vision.nms(boxes, scores, iou_threshold=0.5, max_detections=3, **options)
    for result, values in zip(results, expected, strict=True):
        assert type(result) is type(boxes)
        assert result.tolist() == pytest.approx(values)


def test_thresholds_at_their_edges():
    boxes, scores = np.array([(0, 0, 2, 2), (1, 1, 3, 3)]), np.float32([0.9, 0.7])
    assert vision.nms(boxes, scores, iou_threshold=1 / 7, score_threshold=0.7)[0].tolist() == [0, 1]
    assert vision.nms(boxes, scores, iou_threshold=0.142)[0].tolist() == [0]
    assert vision.nms(boxes, scores, iou_threshold=1, score_threshold=0.71)[0].tolist() == [0]


def test_boxes_without_area_overlap_nothing_and_nan_scores_never_win():
    boxes = [(0, 0, 4, 4), (1, 1, 1, 1), (1, 1, 1, 1), (3, 3, 1, 1), (9, 9, 10, 10)]
    scores = [(np.nan, 0.9), (0.5, 0), (0.5, 0), (0.5, 0), (np.nan, np.nan)]
    indices, classes, _ = vision.nms(boxes, scores, iou_threshold=0)
    assert (indices.tolist(), classes.tolist()) == ([0, 1, 2, 3], [1, 0, 0, 0])


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0), (2, 3)])
def test_no_candidates(shape, per_class):
    found = vision.nms(np.ones((shape[0], 4)), np.full(shape, -1, "f2"), iou_threshold=0.5, per_class=per_class)
    assert [(each.shape, each.dtype) for each in found] == [((0,), "int64"), ((0,), "int64"), ((0,), "float16")]


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_counting_pixels(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 12, (60, 2))
    boxes, scores = np.hstack([corners, corners + rng.integers(1, 8, (60, 2))]), rng.random((60, 3))
    pixels = [{(x, y) for x in range(x0, x1) for y in range(y0, y1)} for x0, y0, x1, y1 in boxes]
    kept = []
    for score, box, label in sorted(((score, *place) for place, score in np.ndenumerate(scores)), reverse=True):
        rivals = [pixels[other] for other, other_label, _ in kept if other_label == label]
        overlaps = [len(pixels[box] & rival) / len(pixels[box] | rival) for rival in rivals]
        if score >= 0.2 and len(rivals) < 15 and max(overlaps, default=0) <= 0.25:
            kept.append((box, label, score))
    options = {"iou_threshold": 0.25, "score_threshold": 0.2, "max_detections": 40, "detections_per_class": 15}
    assert list(zip(*vision.nms(boxes, scores, per_class=True, **options), strict=True)) == kept[:40]


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", ">f4"])
def test_the_candidates_of_a_detector_in_any_layout(dtype, per_class):
    """Nothing overlaps by more than 1, so the result is all the candidates in order. Many of the scores are tied."""
    scores = (np.random.default_rng(0).random((7, 501)) ** 40).round(1).astype(dtype)
    for table in (scores.T, scores.T.copy(), scores.T[::-2, 1:]):
        is_candidate = table >= table.dtype.type(0.3)
        if not per_class:
            is_candidate &= np.arange(table.shape[1]) == table.argmax(1)[:, None]
        order = np.argsort(-table[is_candidate], kind="stable")
        expected = [each[order].tolist() for each in (*np.nonzero(is_candidate), table[is_candidate])]
        options = {"iou_threshold": 1, "score_threshold": 0.3, "max_detections": 10**30, "per_class": per_class}
        assert [each.tolist() for each in vision.nms(np.ones((len(table), 4)), table, **options)] == expected


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int16", "int64", ">f8"])
def test_clipping_agrees_with_numpy(dtype):
    boxes = np.random.default_rng(0).uniform(-200, 900, (3, 37, 4)).astype(dtype)
    if boxes.dtype.kind == "f":
        boxes[0, 0] = np.nan, np.inf, -np.inf, np.nan
    for given in (boxes, boxes[:, ::-3], np.asfortranarray(boxes), boxes[:0]):
        np.testing.assert_array_equal(vision.clip_boxes(given, 640, 480), given.clip(0, [640, 480, 640, 480]))


def test_clip_boxes():
    assert vision.clip_boxes(np.array([-0.1, 0.2, 1.3, 0.9])).tolist() == [0, 0.2, 1, 0.9]
    clipped = vision.clip_boxes(torch.tensor([[-3, 5, 700, 700]], dtype=torch.bfloat16), 640, 480)
    assert (clipped.tolist(), clipped.dtype) == ([[0, 5, 640, 480]], torch.bfloat16)


def test_clamp_to_border():
    assert vision.clamp_to_border(np.float32([-5, 0.5, 9, 9]), 4, 3).tolist() == [-1, 0.5, 4, 3]
    assert vision.clamp_to_border([(9, 9), (-1, 1)], 4, 3, border=0).tolist() == [[3, 2], [0, 1]]


def test_grid_anchors():
    anchors = vision.grid_anchors(np.array([(0, 0, 10, 10)]), 2.9, 2, 1 / 16)
    assert anchors.dtype == np.float32
    assert anchors.tolist() == [[0, 0, 10, 10], [16, 0, 26, 10], [0, 16, 10, 26], [16, 16, 26, 26]]
    several = vision.grid_anchors(np.array([(0.0, 0, 1, 1), (-1, -1, 2, 2)]), 2, 3, 0.5)
    assert several[(1 * 3 + 2) * 2 + 1].tolist() == [3, 1, 6, 4]
    assert vision.grid_anchors(several, 0, 3, 1).shape == (0, 4)


def test_resize_ratio():
    assert (vision.resize_ratio(4, 7, True), vision.resize_ratio(4, 7), vision.resize_ratio(4, 1, True)) == (
        0.5, 4 / 7, 4,
    )  # fmt: skip
    ramp = torch.nn.functional.interpolate(torch.arange(5.0)[None, None], 11, mode="linear", align_corners=True)
    assert ramp[0, 0, 1].item() == pytest.approx(vision.resize_ratio(5, 11, align_corners=True))


BOXES, SCORES = detections()


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda: vision.nms(BOXES[:, :3], SCORES, iou_threshold=0.5), "boxes has shape"),
        (lambda: vision.nms(BOXES, SCORES[1:], iou_threshold=0.5), "scores has shape"),
        (lambda: vision.nms(BOXES, SCORES, iou_threshold=np.nan), "iou_threshold"),
        (lambda: vision.nms(BOXES, SCORES, iou_threshold=0.5, score_threshold=1.1), "score_threshold"),
        (lambda: vision.nms(BOXES, SCORES, iou_threshold=0.5, max_detections=0), "max_detections"),
        (lambda: vision.clip_boxes(SCORES), "boxes has shape"),
        (lambda: vision.clamp_to_border(np.ones(3), 4, 3), "pairs"),
        (lambda: vision.grid_anchors(BOXES, 2, 2, 0), "spatial_scale"),
        (lambda: vision.resize_ratio(4, 0), "output_size"),
        (lambda: vision.resize_ratio(4, 7, True, sampling="center"), "top_left"),
    ],
)
def test_refusals(compute, message):
    with pytest.raises(ValueError, match=message):
        compute()


def test_a_bound_that_the_dtype_lacks_gives_the_nearest_value_inside():
    far = np.array([-5000, 5000, 5000, -5000])
    assert vision.clip_boxes(interop.convert(far, "bfloat16"), 1023, 511).tolist() == [0, 510, 1020, 0]
    assert vision.clamp_to_border(far.astype(np.float16), 3839, 3839).tolist() == [-1, 3838, 3838, -1]
    assert vision.clip_boxes(far, 9.7, 9.7).tolist() == [0, 9, 9, 0]


@needs_posix
def test_ctrl_c_interrupts_a_long_suppression():
    """All the boxes are kept, so the whole call would compare 5e11 pairs and outlast the timeout."""
    code = """
        import signal, numpy as np
        from interop import vision
        left = 2.0 * np.arange(1_000_000)
        boxes, scores = np.c_[left, 0 * left, left + 1, 0 * left + 1], np.ones(len(left))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            vision.nms(boxes, scores, iou_threshold=0.5, max_detections=len(left))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_python(code, timeout=60) == "interrupted\n"
