"""Works out the shapes of operations' results, without any array.

Shapes are tuples of integers, outermost axis first, as in NumPy. A size that does not fit in int64 is an OverflowError.
"""

import math
from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

from ._array.arguments import as_integer, as_integers
from ._array.axes import Layout, find_axis
from ._array.types import LayoutLike, ShapeLike

__all__ = [
    "batch_to_space",
    "box_locations",
    "col2im",
    "conv3d",
    "depth_to_space",
    "expand_dims",
    "expand_to_rank",
    "from_layout",
    "indirect_buffer",
    "interleaved",
    "normalize_axis",
    "permute",
    "reduce_rank",
    "roi_align",
    "space_to_batch",
    "space_to_depth",
    "squeeze",
    "tile",
    "volume",
]

_Shape: TypeAlias = tuple[int, ...]
_Margins: TypeAlias = SupportsIndex | Sequence[ShapeLike]

_MAX_RANK = 64
_MAX_SIZE = 2**63 - 1


def volume(shape: ShapeLike, start: SupportsIndex = 0, stop: SupportsIndex | None = None) -> int:
    """Return the number of elements in a shape, or in a range of its axes.

    Args:
        shape: The extents. Those outside the range may be -1, for unknown.
        start, stop: The range, `start <= axis < stop`, which by default is every axis. Neither counts from the end.

    Returns:
        The product of the extents in the range, which is 1 if the range is empty.

    Example:
        >>> interop.shapes.volume((2, 3, 4)), interop.shapes.volume((-1, 3, 4), start=1)
        (24, 12)
    """
    extents = _shape_with_unknowns(shape)
    first = as_integer(start, "start")
    last = len(extents) if stop is None else as_integer(stop, "stop")
    if not 0 <= first <= last <= len(extents):
        raise ValueError(f"start {first} and stop {last} must satisfy 0 <= start <= stop <= {len(extents)}, the rank")
    if -1 in extents[first:last]:
        raise ValueError(f"shape {extents} has an unknown extent between axes {first} and {last}")
    return _within_int64(math.prod(extents[first:last]))[0]


def normalize_axis(axis: SupportsIndex, rank: SupportsIndex) -> int:
    """Return an axis as an index from 0.

    Args:
        axis: An index, which counts from the end if it is negative. It must be in range.
        rank: The number of axes.

    Example:
        >>> interop.shapes.normalize_axis(-1, 4)
        3
    """
    return find_axis(as_integer(axis, "axis"), None, _rank(rank), "axis")


def expand_dims(shape: ShapeLike, axis: SupportsIndex) -> _Shape:
    """Return a shape with a new axis of extent 1.

    Args:
        shape: The extents, any of which may be -1, for unknown.
        axis: The index of the new axis in the result, which may count from the end.

    Example:
        >>> interop.shapes.expand_dims((3, 4), -1)
        (3, 4, 1)
    """
    extents = _shape_with_unknowns(shape)
    place = normalize_axis(axis, len(extents) + 1)
    return (*extents[:place], 1, *extents[place:])


def expand_to_rank(shape: ShapeLike, rank: SupportsIndex) -> _Shape:
    """Return a shape with 1s added in front, until it has a given rank.

    Args:
        shape: The extents, any of which may be -1, for unknown.
        rank: The rank to reach. A shape that is longer already is unchanged.

    Example:
        >>> interop.shapes.expand_to_rank((3, 4), 4)
        (1, 1, 3, 4)
    """
    extents = _shape_with_unknowns(shape)
    return (1,) * (_rank(rank) - len(extents)) + extents


def reduce_rank(shape: ShapeLike, rank: SupportsIndex) -> _Shape:
    """Return a shape with leading 1s removed, until it has a given rank or starts with another extent.

    Args:
        shape: The extents.
        rank: The rank at which to stop.

    Example:
        >>> interop.shapes.reduce_rank((1, 1, 3, 4), 3), interop.shapes.reduce_rank((1, 1, 3, 4), 1)
        ((1, 3, 4), (3, 4))
    """
    extents, wanted = _shape(shape), _rank(rank)
    while len(extents) > wanted and extents[0] == 1:
        extents = extents[1:]
    return extents


def squeeze(shape: ShapeLike) -> _Shape:
    """Return a shape without any of its axes of extent 1.

    Args:
        shape: The extents.

    Example:
        >>> interop.shapes.squeeze((1, 3, 1, 4))
        (3, 4)
    """
    return tuple(extent for extent in _shape(shape) if extent != 1)


def from_layout(layout: LayoutLike, **extents: SupportsIndex) -> _Shape:
    """Return a shape from extents that are given by label.

    Args:
        layout: The labels of the axes, in order, such as "NHWC".
        extents: One keyword argument for each label, and no others.

    Example:
        >>> interop.shapes.from_layout("NHWC", N=1, C=3, H=4, W=5)
        (1, 4, 5, 3)
    """
    labels = Layout(layout)
    if set(labels) != set(extents):
        raise ValueError(f"layout {str(labels)!r} needs one extent for each of its labels, got {sorted(extents)}")
    return _within_int64(*(as_integer(extents[label], label, least=0) for label in labels))


def permute(shape: ShapeLike, axes: ShapeLike) -> _Shape:
    """Return the shape that `numpy.transpose` gives.

    Args:
        shape: The extents, any of which may be -1, for unknown.
        axes: The new order, which names each axis once. Axis `j` of the result is axis `axes[j]` of `shape`.

    Example:
        >>> interop.shapes.permute((8, 32, 48, 3), (0, 3, 1, 2))
        (8, 3, 32, 48)
    """
    extents, given = _shape_with_unknowns(shape), as_integers(axes, "axes")
    order = [normalize_axis(axis, len(extents)) for axis in given]
    if sorted(order) != list(range(len(extents))):
        raise ValueError(f"axes {given} must name each of the {len(extents)} axes once")
    return tuple(extents[axis] for axis in order)


def tile(shape: ShapeLike, reps: ShapeLike) -> _Shape:
    """Return the shape that `numpy.tile` gives.

    Args:
        shape: The extents.
        reps: How often each axis is repeated. The shorter of `shape` and `reps` gets 1s in front.

    Example:
        >>> interop.shapes.tile((2, 3), (4, 1, 2))
        (4, 2, 6)
    """
    extents, repeats = _shape(shape), _shape(reps, "reps")
    pairs = zip(expand_to_rank(extents, len(repeats)), expand_to_rank(repeats, len(extents)), strict=True)
    return _within_int64(*(extent * count for extent, count in pairs))


def depth_to_space(shape: ShapeLike, block: SupportsIndex, *, layout: LayoutLike = "NCHW") -> _Shape:
    """Return the shape of a batch of images after channels are moved into square blocks of pixels.

    Args:
        shape: The extents N, C, H and W, in the order of `layout`. C must be a multiple of `block ** 2`.
        block: The side of a block, which is at least 2.
        layout: Any order of N, C, H and W, for both the input and the result.

    Returns:
        `(N, C / block ** 2, H * block, W * block)`, in the order of `layout`.

    Example:
        >>> interop.shapes.depth_to_space((1, 12, 4, 5), 2)
        (1, 3, 8, 10)
    """
    n, c, h, w = _nchw_extents(shape, layout)
    side = as_integer(block, "block", least=2)
    return from_layout(layout, N=n, C=_divide_exactly(c, side**2, "C", "the square of block"), H=h * side, W=w * side)


def space_to_depth(shape: ShapeLike, block: SupportsIndex, *, layout: LayoutLike = "NCHW") -> _Shape:
    """Return the shape of a batch of images after square blocks of pixels are moved into channels.

    This operator is also known as reorg.

    Args:
        shape: The extents N, C, H and W, in the order of `layout`. H and W must be multiples of `block`.
        block: The side of a block.
        layout: Any order of N, C, H and W, for both the input and the result.

    Returns:
        `(N, C * block ** 2, H / block, W / block)`, in the order of `layout`.

    Example:
        >>> interop.shapes.space_to_depth((1, 3, 8, 10), 2)
        (1, 12, 4, 5)
    """
    n, c, h, w = _nchw_extents(shape, layout)
    side = as_integer(block, "block", least=1)
    return from_layout(
        layout, N=n, C=c * side**2, H=_divide_exactly(h, side, "H", "block"), W=_divide_exactly(w, side, "W", "block")
    )


def batch_to_space(shape: ShapeLike, block: ShapeLike, crops: _Margins = 0, *, layout: LayoutLike = "NCHW") -> _Shape:
    """Return the shape of a batch after images are interleaved into blocks of pixels, and the result is cropped.

    Args:
        shape: The extents N, C, H and W, in the order of `layout`. N must be a multiple of a block's area.
        block: A block's `(rows, columns)`, or one number for both.
        crops: The pixels to remove, as `((top, bottom), (left, right))`. One number may stand for a pair, or for all.
        layout: Any order of N, C, H and W, for both the input and the result.

    Returns:
        `(N / (rows * columns), C, H * rows - top - bottom, W * columns - left - right)`, in the order of `layout`.

    Example:
        >>> interop.shapes.batch_to_space((8, 2, 3, 5), 2, crops=((2, 1), (1, 1)))
        (2, 2, 3, 8)
    """
    n, c, h, w = _nchw_extents(shape, layout)
    rows, columns = _per_axis(block, 2, "block")
    cut_rows, cut_columns = _total_margins(crops, 2, "crops")
    height, width = h * rows - cut_rows, w * columns - cut_columns
    if min(height, width) <= 0:
        raise ValueError(f"crops {crops} leave nothing of the {h * rows} rows and {w * columns} columns")
    return from_layout(layout, N=_divide_exactly(n, rows * columns, "N", "the area of block"), C=c, H=height, W=width)


def space_to_batch(shape: ShapeLike, block: ShapeLike, padding: _Margins = 0, *, layout: LayoutLike = "NCHW") -> _Shape:
    """Return the shape of a batch after it is padded, and each pixel of a block is moved to an image of its own.

    Args:
        shape: The extents N, C, H and W, in the order of `layout`. Blocks must fill the padded H and W.
        block: A block's `(rows, columns)`, or one number for both.
        padding: The pixels to add, as `((top, bottom), (left, right))`. One number may stand for a pair, or for all.
        layout: Any order of N, C, H and W, for both the input and the result.

    Returns:
        `(N * rows * columns, C, padded H / rows, padded W / columns)`, in the order of `layout`.

    Example:
        >>> interop.shapes.space_to_batch((2, 2, 3, 8), 2, padding=((2, 1), (1, 1)))
        (8, 2, 3, 5)
    """
    n, c, h, w = _nchw_extents(shape, layout)
    rows, columns = _per_axis(block, 2, "block")
    extra_rows, extra_columns = _total_margins(padding, 2, "padding")
    height = _divide_exactly(h + extra_rows, rows, "the padded H", "the height of block")
    width = _divide_exactly(w + extra_columns, columns, "the padded W", "the width of block")
    return from_layout(layout, N=n * rows * columns, C=c, H=height, W=width)


def col2im(
    shape: ShapeLike,
    height: SupportsIndex,
    width: SupportsIndex,
    groups: SupportsIndex = 1,
    *,
    group_axis: bool = False,
) -> _Shape:
    """Return the shape of a convolution's matrix product, once it is rearranged as an image.

    This is a transpose and a reshape, and not the summing `fold` of torch.

    Args:
        shape: The product's shape: `(..., height * width, C)`, or `(..., groups, height * width, C)` with groups.
        height, width: The size of the convolution's output.
        groups: The number of groups in the convolution.
        group_axis: Whether `shape` has the axis for the groups even though there is only one.

    Returns:
        `(..., groups * C, height, width)`.

    Example:
        >>> interop.shapes.col2im((8, 20, 16), 4, 5)
        (8, 16, 4, 5)
    """
    extents, count = _shape(shape), as_integer(groups, "groups", least=1)
    h, w = as_integer(height, "height", least=0), as_integer(width, "width", least=0)
    expected = (count, h * w) if group_axis or count > 1 else (h * w,)
    outer = len(extents) - len(expected) - 1
    if outer < 0 or extents[outer:-1] != expected:
        raise ValueError(
            f"shape is {extents}, but height {h}, width {w} and groups {count} need "
            f"(..., {', '.join(map(str, expected))}, channels)"
        )
    return _within_int64(*extents[:outer], count * extents[-1], h, w)


def conv3d(
    shape: ShapeLike,
    weights: ShapeLike,
    stride: ShapeLike = 1,
    padding: _Margins = 0,
    dilation: ShapeLike = 1,
    *,
    ceil_mode: bool = False,
) -> _Shape:
    """Return the shape of the result of a 3-D convolution, with channels last.

    Each spatial extent becomes `(extent + before + after - dilation * (kernel - 1) - 1) / stride + 1`.

    Args:
        shape: The input's shape, `(N, D, H, W, C)`.
        weights: The weights' shape, `(kD, kH, kW, C, outputs)`.
        stride, dilation: One number, or one for each of D, H and W.
        padding: One number, or an entry for each of D, H and W, which is a number or `(before, after)`.
        ceil_mode: Whether the division by the stride rounds up instead of down.

    Returns:
        `(N, D', H', W', outputs)`, with the new spatial extents.

    Raises:
        ValueError: The kernel is larger than the padded input, or the channels differ.

    Example:
        >>> interop.shapes.conv3d((1, 8, 16, 16, 3), (3, 3, 3, 3, 4), stride=2, padding=1)
        (1, 4, 8, 8, 4)
    """
    n, *space, channels = _with_axes(shape, "shape", "N, D, H, W, C")
    *kernel, inputs, outputs = _with_axes(weights, "weights", "kD, kH, kW, C, outputs")
    _check_channels(channels, inputs)
    positions = _window_positions(space, kernel, stride, padding, dilation, ceil_mode, must_fit=True)
    return _within_int64(n, *positions, outputs)


def indirect_buffer(
    shape: ShapeLike,
    weights: ShapeLike,
    m0: SupportsIndex,
    stride: ShapeLike = 1,
    padding: _Margins = 0,
    *,
    ceil_mode: bool = False,
) -> _Shape:
    """Return the shape of the table in which an indirect 2-D convolution looks up its input pixels.

    The table has an entry for each position of the kernel at each output pixel. A kernel that is larger than the padded
    input gives one output pixel on that axis.

    Args:
        shape: The input's shape, `(N, H, W, C)`.
        weights: The weights' shape, `(outputs, kH, kW, C)`.
        m0: The output pixels in one row of the table, from 1 to 8.
        stride: One number, or one for each of H and W.
        padding: One number, or an entry for each of H and W, which is a number or `(before, after)`.
        ceil_mode: Whether the output's size rounds up instead of down, where the stride does not divide evenly.

    Returns:
        `(N, ceil(H' * W' / m0), m0 * kH * kW)`, where H' and W' are the size of the convolution's output.

    Example:
        >>> interop.shapes.indirect_buffer((1, 8, 8, 3), (16, 3, 3, 3), 4)
        (1, 9, 36)
    """
    n, *space, channels = _with_axes(shape, "shape", "N, H, W, C")
    _, *kernel, inputs = _with_axes(weights, "weights", "outputs, kH, kW, C")
    _check_channels(channels, inputs)
    per_row = as_integer(m0, "m0")
    if not 1 <= per_row <= 8:
        raise ValueError(f"m0 must be from 1 to 8, got {per_row}")
    positions = _window_positions(space, kernel, stride, padding, dilation=1, ceil_mode=ceil_mode, must_fit=False)
    pixels = math.prod(positions)
    return _within_int64(n, _divide_up(pixels, per_row), per_row * math.prod(kernel))


def interleaved(shape: ShapeLike, multiplier: SupportsIndex = 1, *, as_3d: bool = False) -> _Shape:
    """Return the shape of a matrix whose rows are interleaved in blocks, as a matrix product packs its left operand.

    Args:
        shape: The matrix's shape, `(..., M, K)`.
        multiplier: A block has `B = 4 * multiplier` rows, which become one row of the result.
        as_3d: Whether `shape` is `(..., D, M, K)`, and stands for a matrix of `D * M` rows.

    Returns:
        `(..., ceil(rows / B), K * B)`.

    Example:
        >>> interop.shapes.interleaved((10, 6))
        (3, 24)
    """
    extents, block = _shape(shape), 4 * as_integer(multiplier, "multiplier", least=1)
    rank = 3 if as_3d else 2
    if len(extents) < rank:
        raise ValueError(f"shape must have at least {rank} axes, got {extents}")
    return _within_int64(*extents[:-rank], _divide_up(math.prod(extents[-rank:-1]), block), extents[-1] * block)


def roi_align(shape: ShapeLike, regions: ShapeLike, pooled_size: ShapeLike, *, layout: LayoutLike = "NCHW") -> _Shape:
    """Return the shape of the result of RoI Align, which pools each region of interest to one size.

    Args:
        shape: The feature map's extents N, C, H and W, in the order of `layout`.
        regions: The shape of the regions, `(R, 5)`. Each is a batch index and the four coordinates of a box.
        pooled_size: The `(height, width)` that each region is pooled to, or one number for both.
        layout: Any order of N, C, H and W, for both the input and the result.

    Returns:
        `(R, C, height, width)`, in the order of `layout`.

    Example:
        >>> interop.shapes.roi_align((2, 256, 50, 50), (100, 5), 7)
        (100, 256, 7, 7)
    """
    _, c, _, _ = _nchw_extents(shape, layout)
    count, values = _with_axes(regions, "regions", "R, 5")
    if values != 5:
        raise ValueError(f"regions must be (R, 5), a batch index and four corners each, got {(count, values)}")
    height, width = _per_axis(pooled_size, 2, "pooled_size")
    return from_layout(layout, N=count, C=c, H=height, W=width)


def box_locations(num_priors: SupportsIndex, num_classes: SupportsIndex, share_location: bool = True) -> int:
    """Return how many box coordinates a detector predicts for one image.

    Args:
        num_priors: The number of prior boxes, or anchors. Each has four coordinates.
        num_classes: The number of classes.
        share_location: Whether all classes share a prior's box. Otherwise each class has its own.

    Example:
        >>> interop.shapes.box_locations(100, 21), interop.shapes.box_locations(100, 21, share_location=False)
        (400, 8400)
    """
    priors, classes = as_integer(num_priors, "num_priors", least=0), as_integer(num_classes, "num_classes", least=1)
    return volume((priors, 1 if share_location else classes, 4))


def _shape(shape: ShapeLike, name: str = "shape") -> _Shape:
    """Return the argument called `name` as a tuple of extents, all of which must be known."""
    return as_integers(shape, name, least=0)


def _shape_with_unknowns(shape: ShapeLike) -> _Shape:
    """Return `shape` as a tuple of extents, in which -1 stands for an unknown one."""
    return as_integers(shape, "shape", least=-1)


def _rank(rank: SupportsIndex) -> int:
    """Return `rank` as an int, after checking that an array can have it."""
    number = as_integer(rank, "rank", least=0)
    if number > _MAX_RANK:
        raise ValueError(f"the rank would be {number}; the limit is {_MAX_RANK}")
    return number


def _within_int64(*sizes: int) -> _Shape:
    """Return the sizes as a tuple, or raise OverflowError if one does not fit in int64."""
    if max(sizes, default=0) > _MAX_SIZE:
        raise OverflowError(f"the result needs a size of {max(sizes)}, which does not fit in int64")
    return sizes


def _with_axes(shape: ShapeLike, name: str, axes: str) -> _Shape:
    """Return the shape called `name`, after checking that it has one extent for each of `axes`, such as "R, 5"."""
    extents = _shape(shape, name)
    if len(extents) != len(axes.split(",")):
        raise ValueError(f"{name} must be ({axes}), got {extents}")
    return extents


def _nchw_extents(shape: ShapeLike, layout: LayoutLike) -> _Shape:
    """Return the extents of a shape that is in the order of `layout`, in the order N, C, H, W."""
    labels = Layout(layout)
    if set(labels) != set("NCHW"):
        raise ValueError(f"layout must be an order of N, C, H and W, got {str(labels)!r}")
    extents = _with_axes(shape, "shape", ", ".join(labels))
    return tuple(extents[labels.find(label)] for label in "NCHW")


def _per_axis(value: object, count: int, name: str, least: int = 1) -> _Shape:
    """Return the argument called `name`, which is one integer or `count` of them, as `count` integers."""
    numbers = as_integers(value, name, least=least)
    if len(numbers) not in (1, count):
        raise ValueError(f"{name} must be one integer or {count} of them, got {numbers}")
    return numbers * count if len(numbers) == 1 else numbers


def _total_margins(value: _Margins, count: int, name: str) -> _Shape:
    """Return, for each of `count` axes, the sum of its margins before and after, from a `padding` or `crops`."""
    entries: tuple[object, ...]
    try:
        entries = tuple(value)  # type: ignore[arg-type]
    except TypeError:
        entries = (value,) * count
    if len(entries) != count:
        raise ValueError(f"{name} must be one integer, or one (before, after) for each of {count} axes, got {value}")
    return tuple(sum(_per_axis(entry, 2, name, least=0)) for entry in entries)


def _divide_exactly(extent: int, divisor: int, what: str, by: str) -> int:
    """Return `extent / divisor`, or raise ValueError if that is not whole. Errors call the two `what` and `by`."""
    if extent % divisor:
        raise ValueError(f"{what} is {extent}, which is not a multiple of {divisor}, {by}")
    return extent // divisor


def _divide_up(extent: int, divisor: int) -> int:
    return -(-extent // divisor)


def _check_channels(channels: int, inputs: int) -> None:
    if channels != inputs:
        raise ValueError(f"shape has {channels} channels, but weights expect {inputs}")


def _window_positions(
    space: list[int],
    kernel: list[int],
    stride: ShapeLike,
    padding: _Margins,
    dilation: ShapeLike,
    ceil_mode: bool,
    must_fit: bool,
) -> _Shape:
    """Return how many positions the kernel takes along each axis of `space`.

    A kernel that is larger than the padded axis is a ValueError if it `must_fit`, and otherwise takes one position.
    """
    if 0 in kernel:
        raise ValueError(f"weights have an empty kernel, {tuple(kernel)}")
    steps, gaps = _per_axis(stride, len(space), "stride"), _per_axis(dilation, len(space), "dilation")
    margins = _total_margins(padding, len(space), "padding")
    positions = []
    for extent, taps, step, gap, margin in zip(space, kernel, steps, gaps, margins, strict=True):
        span = gap * (taps - 1) + 1
        if must_fit and span > extent + margin:
            raise ValueError(f"the kernel spans {span} on an axis whose padded extent is only {extent + margin}")
        travel = max(extent + margin - span, 0)
        positions.append((_divide_up(travel, step) if ceil_mode else travel // step) + 1)
    return tuple(positions)
