"""Tests the shape arithmetic of `interop.shapes` against NumPy and torch."""

import itertools
from functools import partial as call

import numpy as np
import pytest

from interop import shapes

VOLUME, KERNEL = (1, 8, 16, 16, 3), (3, 3, 3, 3, 4)

EXAMPLES = [
    (call(shapes.volume, (2, 3, 4)), 24),
    (call(shapes.volume, (2, 3, 4), 1, 3), 12),
    (call(shapes.volume, (2, 3, 4), 1, 1), 1),
    (call(shapes.volume, (-1, 3, 4), 1), 12),
    (call(shapes.volume, (2, 3, 4, 5), 1, 3), 12),
    (call(shapes.volume, (2, 3, 4), 3), 1),
    (call(shapes.volume, ()), 1),
    (call(shapes.volume, (2**31 - 1, 0)), 0),
    (call(shapes.volume, np.int32([46341, 46341])), 2147488281),
    (call(shapes.normalize_axis, -1, 4), 3),
    (call(shapes.normalize_axis, -4, 4), 0),
    (call(shapes.from_layout, "NHWC", N=1, C=3, H=4, W=5), (1, 4, 5, 3)),
    (call(shapes.from_layout, "NCHW", N=1, C=3, H=4, W=5), (1, 3, 4, 5)),
    (call(shapes.from_layout, "NDHWC", N=1, C=3, D=2, H=4, W=5), (1, 2, 4, 5, 3)),
    (call(shapes.reduce_rank, (1, 1, 1), 2), (1, 1)),
    (call(shapes.reduce_rank, (1, 2, 1), 1), (2, 1)),
    (call(shapes.reduce_rank, (1, 1, 1), 4), (1, 1, 1)),
    (call(shapes.reduce_rank, (1, 1), 0), ()),
    (call(shapes.expand_to_rank, (3, 4), 4), (1, 1, 3, 4)),
    (call(shapes.expand_to_rank, (2, 3, 4), 2), (2, 3, 4)),
    (call(shapes.squeeze, (1, 2, 1, 3, 0)), (2, 3, 0)),
    (call(shapes.squeeze, (1, 1)), ()),
    (call(shapes.batch_to_space, (4, 1, 2, 3), 2), (1, 1, 4, 6)),
    (call(shapes.batch_to_space, (6, 2, 2, 5), (2, 3)), (1, 2, 4, 15)),
    (call(shapes.batch_to_space, (8, 2, 3, 5), (2, 2), ((2, 1), (1, 1))), (2, 2, 3, 8)),
    (call(shapes.batch_to_space, (6, 2, 5, 7), (2, 3), layout="NHWC"), (1, 4, 15, 7)),
    (call(shapes.space_to_batch, (1, 1, 2, 2), (2, 2)), (4, 1, 1, 1)),
    (call(shapes.space_to_batch, (5, 15, 8, 6), 2), (20, 15, 4, 3)),
    (call(shapes.space_to_batch, (1, 1, 3, 5), 2, ((0, 1), (0, 1))), (4, 1, 2, 3)),
    (call(shapes.space_to_batch, (1, 2, 4, 7), (2, 3), (0, 1), layout="NHWC"), (6, 1, 2, 7)),
    (call(shapes.depth_to_space, (4, 4, 4, 3), 2), (4, 1, 8, 6)),
    (call(shapes.depth_to_space, (8, 16, 1, 1), 4), (8, 1, 4, 4)),
    (call(shapes.depth_to_space, (4, 4, 3, 4), 2, layout="NHWC"), (4, 8, 6, 1)),
    (call(shapes.space_to_depth, (2, 1, 12, 10), 2), (2, 4, 6, 5)),
    (call(shapes.space_to_depth, (2, 4, 12, 3), 3), (2, 36, 4, 1)),
    (call(shapes.col2im, (4, 30, 12), 6, 5), (4, 12, 6, 5)),
    (call(shapes.col2im, (4, 1, 30, 12), 6, 5, group_axis=True), (4, 12, 6, 5)),
    (call(shapes.col2im, (4, 2, 12, 10), 4, 3, 2), (4, 20, 4, 3)),
    (call(shapes.conv3d, VOLUME, KERNEL), (1, 6, 14, 14, 4)),
    (call(shapes.conv3d, VOLUME, KERNEL, dilation=2), (1, 4, 12, 12, 4)),
    (call(shapes.conv3d, VOLUME, KERNEL, 2, 1), (1, 4, 8, 8, 4)),
    (call(shapes.conv3d, VOLUME, KERNEL, 2, 1, ceil_mode=True), (1, 5, 9, 9, 4)),
    (call(shapes.conv3d, (1, 2**24 + 2, 1, 1, 1), (1,) * 5), (1, 2**24 + 2, 1, 1, 1)),
    (call(shapes.indirect_buffer, (1, 103, 91, 3), (8, 1, 3, 3), 4, 1, 1), (1, 2389, 12)),
    (call(shapes.indirect_buffer, (2, 103, 91, 3), (8, 6, 5, 3), 7, 2, 2), (2, 336, 210)),
    (call(shapes.indirect_buffer, (1, 2, 2, 3), (8, 5, 5, 3), 1), (1, 1, 25)),
    (call(shapes.interleaved, (5, 3)), (2, 12)),
    (call(shapes.interleaved, (10, 3), 2), (2, 24)),
    (call(shapes.interleaved, (2, 3, 5, 7), as_3d=True), (2, 4, 28)),
    (call(shapes.permute, (3, 5, 7, 7), (0, 2, 3, 1)), (3, 7, 7, 5)),
    (call(shapes.permute, (2, 37, 13, 27), (0, 3, 1, 2)), (2, 27, 37, 13)),
    (call(shapes.permute, (2, 37, 13, 27), (3, 2, 0, 1)), (27, 13, 2, 37)),
    (call(shapes.roi_align, (1, 3, 128, 250), (4, 5), 7), (4, 3, 7, 7)),
    (call(shapes.roi_align, (1, 128, 250, 3), (4, 5), (7, 6), layout="NHWC"), (4, 7, 6, 3)),
    (call(shapes.tile, (10, 10), (2, 1)), (20, 10)),
    (call(shapes.tile, (2, 3), (3,)), (2, 9)),
    (call(shapes.tile, (3,), (2, 2)), (2, 6)),
    (call(shapes.box_locations, 100, 21), 400),
    (call(shapes.box_locations, 100, 21, share_location=False), 8400),
]

REFUSALS = [
    (call(shapes.volume, (2, 3, 4), 2, 1), "start 2 and stop 1"),
    (call(shapes.volume, (2, 3, 4), -1), "start -1"),
    (call(shapes.volume, (-1, 3, 4)), "unknown"),
    (call(shapes.volume, (-2, -2)), "shape"),
    (call(shapes.normalize_axis, 4, 4), "axis 4"),
    (call(shapes.expand_dims, (2, 3, 4), 4), "axis 4"),
    (call(shapes.expand_dims, (2, 3, 4), -5), "axis -5"),
    (call(shapes.expand_to_rank, (2,), 65), "limit"),
    (call(shapes.from_layout, "NCHW", N=1, C=3, D=2, H=4, W=5), "one extent for each"),
    (call(shapes.from_layout, "NCHW", N=1), "one extent for each"),
    (call(shapes.permute, (2, 3), (0, 0)), "once"),
    (call(shapes.permute, (2, 3), (0, 2)), "out of range"),
    (call(shapes.tile, (2, 3), -1), "reps"),
    (call(shapes.batch_to_space, (5, 1, 2, 3), 2), "multiple"),
    (call(shapes.batch_to_space, (4, 1, 2, 3), 0), "block"),
    (call(shapes.batch_to_space, (4, 1, 2, 3), 2, 2), "leave nothing"),
    (call(shapes.batch_to_space, (4, 1, 2, 3), 2, (0, 0, 0, 0)), "crops"),
    (call(shapes.space_to_batch, (1, 1, 3, 4), 2), "padded H"),
    (call(shapes.depth_to_space, (1, 6, 2, 2), 2), "multiple"),
    (call(shapes.depth_to_space, (1, 4, 2, 2), 1), "block"),
    (call(shapes.depth_to_space, (4, 2, 2), 2), "N, C, H, W"),
    (call(shapes.depth_to_space, (4, 2, 2), 2, layout="CHW"), "layout"),
    (call(shapes.space_to_depth, (1, 1, 4, 3), 2), "W is 3"),
    (call(shapes.col2im, (4, 31, 12), 6, 5), "30"),
    (call(shapes.col2im, (4, 30, 12), 6, 5, 0), "groups"),
    (call(shapes.col2im, (4, 2, 30, 12), 6, 5, group_axis=True), "1, 30"),
    (call(shapes.conv3d, VOLUME, (9, 3, 3, 3, 4)), "spans 9"),
    (call(shapes.conv3d, VOLUME, (3, 3, 3, 2, 4)), "channels"),
    (call(shapes.conv3d, VOLUME, KERNEL, (1, 1)), "stride"),
    (call(shapes.indirect_buffer, (1, 9, 9, 3), (8, 1, 3, 3), 9), "m0"),
    (call(shapes.interleaved, (5, 3), 0), "multiplier"),
    (call(shapes.interleaved, (5, 3), as_3d=True), "3 axes"),
    (call(shapes.roi_align, (1, 3, 8, 8), (4, 4), 7), "regions"),
]


def name_of(value):
    return value.func.__name__ if isinstance(value, call) else None


@pytest.mark.parametrize(("compute", "expected"), EXAMPLES, ids=name_of)
def test_worked_examples(compute, expected):
    assert compute() == expected


@pytest.mark.parametrize(("compute", "message"), REFUSALS, ids=name_of)
def test_refusals(compute, message):
    with pytest.raises(ValueError, match=message):
        compute()


def test_sizes_are_integers_that_fit_int64():
    with pytest.raises(OverflowError):
        shapes.volume((2**32, 2**31))
    with pytest.raises(OverflowError):
        shapes.tile((2**32,), 2**31)
    with pytest.raises(TypeError, match="shape"):
        shapes.volume((2.0, 3))


def test_agrees_with_numpy():
    x = np.empty((2, 3, 4))
    for axis in range(-4, 4):
        assert shapes.expand_dims(x.shape, axis) == np.expand_dims(x, axis).shape
    for axes in itertools.permutations((0, 1, -1)):
        assert shapes.permute(x.shape, axes) == x.transpose(axes).shape
    for reps in (2, (), (0, 2), (1, 2, 3, 4, 5)):
        assert shapes.tile(x.shape, reps) == np.tile(x, reps).shape
    assert shapes.squeeze((1, 2, 1, 0)) == np.empty((1, 2, 1, 0)).squeeze().shape


def test_agrees_with_torch():
    import torch
    import torch.nn.functional as F

    x = torch.zeros(2, 36, 6, 12)
    for block in (2, 3):
        assert shapes.depth_to_space(x.shape, block) == F.pixel_shuffle(x, block).shape
        assert shapes.space_to_depth(x.shape, block) == F.pixel_unshuffle(x, block).shape
    source, weights = torch.zeros(2, 3, 7, 8, 9), torch.zeros(4, 3, 1, 2, 3)
    for stride, padding, dilation in itertools.product((1, (1, 2, 3)), (0, (2, 1, 0)), (1, (3, 2, 2))):
        expected = F.conv3d(source, weights, None, stride, padding, dilation).permute(0, 2, 3, 4, 1).shape
        assert shapes.conv3d((2, 7, 8, 9, 3), (1, 2, 3, 3, 4), stride, padding, dilation) == expected
    patches = F.unfold(x, (2, 3), padding=1, stride=2)
    assert shapes.indirect_buffer((2, 6, 12, 36), (1, 2, 3, 36), 1, 2, 1) == (2, patches.shape[2], 6)
