"""Shape arithmetic, with no arrays: tuples in and out, outermost axis first."""

import math
from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

from ._array.arguments import as_integer, as_integers
from ._array.layout import Layout, find_axis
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
    """The product of the extents on axes `start <= axis < stop`. Extents outside them may be -1, for unknown."""
    extents = _partial_shape(shape)
    first = as_integer(start, "start")
    last = len(extents) if stop is None else as_integer(stop, "stop")
    if not 0 <= first <= last <= len(extents):
        raise ValueError(f"start {first} and stop {last} must satisfy 0 <= start <= stop <= {len(extents)}, the rank")
    if -1 in extents[first:last]:
        raise ValueError(f"shape {extents} has an unknown extent between axes {first} and {last}")
    return _checked(math.prod(extents[first:last]))[0]


def normalize_axis(axis: SupportsIndex, rank: SupportsIndex) -> int:
    """`axis`, which may count from the end, as an index from 0."""
    return find_axis(as_integer(axis, "axis"), None, _rank(rank), "axis")


def expand_dims(shape: ShapeLike, axis: SupportsIndex) -> _Shape:
    """`shape` with a 1 at `axis` of the result."""
    extents = _partial_shape(shape)
    place = normalize_axis(axis, len(extents) + 1)
    return (*extents[:place], 1, *extents[place:])


def expand_to_rank(shape: ShapeLike, rank: SupportsIndex) -> _Shape:
    """`shape` with 1s in front, up to `rank`. A longer shape is unchanged."""
    extents = _partial_shape(shape)
    return (1,) * (_rank(rank) - len(extents)) + extents


def reduce_rank(shape: ShapeLike, rank: SupportsIndex) -> _Shape:
    """`shape` without leading 1s, down to `rank` or to the first other extent."""
    extents, wanted = _shape(shape), _rank(rank)
    while len(extents) > wanted and extents[0] == 1:
        extents = extents[1:]
    return extents


def squeeze(shape: ShapeLike) -> _Shape:
    """`shape` without its 1s."""
    return tuple(extent for extent in _shape(shape) if extent != 1)


def from_layout(layout: LayoutLike, **extents: SupportsIndex) -> _Shape:
    """The extents in the order of `layout`, as in `from_layout("NHWC", N=1, C=3, H=4, W=5)`."""
    labels = Layout(layout)
    if set(labels) != set(extents):
        raise ValueError(f"layout {str(labels)!r} needs one extent for each of its labels, got {sorted(extents)}")
    return _checked(*(as_integer(extents[label], label, least=0) for label in labels))


def permute(shape: ShapeLike, axes: ShapeLike) -> _Shape:
    """The shape that `numpy.transpose` gives: axis `j` of the result is axis `axes[j]`."""
    extents, given = _partial_shape(shape), as_integers(axes, "axes")
    order = [normalize_axis(axis, len(extents)) for axis in given]
    if sorted(order) != list(range(len(extents))):
        raise ValueError(f"axes {given} must name each of the {len(extents)} axes once")
    return tuple(extents[axis] for axis in order)


def tile(shape: ShapeLike, reps: ShapeLike) -> _Shape:
    """The shape that `numpy.tile` gives."""
    extents, repeats = _shape(shape), _shape(reps, "reps")
    pairs = zip(expand_to_rank(extents, len(repeats)), expand_to_rank(repeats, len(extents)), strict=True)
    return _checked(*(extent * count for extent, count in pairs))


def depth_to_space(shape: ShapeLike, block: SupportsIndex, *, layout: LayoutLike = "NCHW") -> _Shape:
    """(N, C, H, W) to (N, C / block², H * block, W * block), for a block of 2 or more."""
    n, c, h, w = _image(shape, layout)
    side = as_integer(block, "block", least=2)
    return from_layout(layout, N=n, C=_divide(c, side**2, "C", "the square of block"), H=h * side, W=w * side)


def space_to_depth(shape: ShapeLike, block: SupportsIndex, *, layout: LayoutLike = "NCHW") -> _Shape:
    """(N, C, H, W) to (N, C * block², H / block, W / block). Also known as reorg."""
    n, c, h, w = _image(shape, layout)
    side = as_integer(block, "block", least=1)
    return from_layout(layout, N=n, C=c * side**2, H=_divide(h, side, "H", "block"), W=_divide(w, side, "W", "block"))


def batch_to_space(shape: ShapeLike, block: ShapeLike, crops: _Margins = 0, *, layout: LayoutLike = "NCHW") -> _Shape:
    """Moves blocks of (rows, columns) from the batch into H and W, then crops ((top, bottom), (left, right))."""
    n, c, h, w = _image(shape, layout)
    rows, columns = _per_axis(block, 2, "block")
    cut_rows, cut_columns = _margins(crops, 2, "crops")
    height, width = h * rows - cut_rows, w * columns - cut_columns
    if min(height, width) <= 0:
        raise ValueError(f"crops {crops} leave nothing of the {h * rows} rows and {w * columns} columns")
    return from_layout(layout, N=_divide(n, rows * columns, "N", "the area of block"), C=c, H=height, W=width)


def space_to_batch(shape: ShapeLike, block: ShapeLike, padding: _Margins = 0, *, layout: LayoutLike = "NCHW") -> _Shape:
    """Pads by ((top, bottom), (left, right)), then moves blocks of (rows, columns) from H and W into the batch."""
    n, c, h, w = _image(shape, layout)
    rows, columns = _per_axis(block, 2, "block")
    extra_rows, extra_columns = _margins(padding, 2, "padding")
    height = _divide(h + extra_rows, rows, "the padded H", "the height of block")
    width = _divide(w + extra_columns, columns, "the padded W", "the width of block")
    return from_layout(layout, N=n * rows * columns, C=c, H=height, W=width)


def col2im(
    shape: ShapeLike,
    height: SupportsIndex,
    width: SupportsIndex,
    groups: SupportsIndex = 1,
    *,
    group_axis: bool = False,
) -> _Shape:
    """A convolution's matrix product as an image: (..., H * W, C) to (..., C, H, W).

    With several groups, or with `group_axis`, it is (..., groups, H * W, C) to (..., groups * C, H, W).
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
    return _checked(*extents[:outer], count * extents[-1], h, w)


def conv3d(
    shape: ShapeLike,
    weights: ShapeLike,
    stride: ShapeLike = 1,
    padding: _Margins = 0,
    dilation: ShapeLike = 1,
    *,
    ceil_mode: bool = False,
) -> _Shape:
    """(N, D, H, W, C) convolved with weights of shape (kD, kH, kW, C, outputs) gives (N, D', H', W', outputs)."""
    n, *space, channels = _with_axes(shape, "shape", "N, D, H, W, C")
    *kernel, inputs, outputs = _with_axes(weights, "weights", "kD, kH, kW, C, outputs")
    _check_channels(channels, inputs)
    positions = _window_positions(space, kernel, stride, padding, dilation, ceil_mode, must_fit=True)
    return _checked(n, *positions, outputs)


def indirect_buffer(
    shape: ShapeLike,
    weights: ShapeLike,
    m0: SupportsIndex,
    stride: ShapeLike = 1,
    padding: _Margins = 0,
    *,
    ceil_mode: bool = False,
) -> _Shape:
    """An indirect convolution's table of input pixels, with `m0` output pixels a row.

    (N, H, W, C) and weights of shape (outputs, kH, kW, C) give (N, ceil(H' * W' / m0), m0 * kH * kW).
    """
    n, *space, channels = _with_axes(shape, "shape", "N, H, W, C")
    _, *kernel, inputs = _with_axes(weights, "weights", "outputs, kH, kW, C")
    _check_channels(channels, inputs)
    per_row = as_integer(m0, "m0")
    if not 1 <= per_row <= 8:
        raise ValueError(f"m0 must be from 1 to 8, got {per_row}")
    pixels = math.prod(_window_positions(space, kernel, stride, padding, 1, ceil_mode, must_fit=False))
    return _checked(n, _divide_up(pixels, per_row), per_row * math.prod(kernel))


def interleaved(shape: ShapeLike, multiplier: SupportsIndex = 1, *, as_3d: bool = False) -> _Shape:
    """(..., M, K) with rows interleaved in blocks of B = 4 * multiplier: (..., ceil(M / B), K * B).

    With `as_3d`, the rows are the D * M of (..., D, M, K).
    """
    extents, block = _shape(shape), 4 * as_integer(multiplier, "multiplier", least=1)
    rank = 3 if as_3d else 2
    if len(extents) < rank:
        raise ValueError(f"shape must have at least {rank} axes, got {extents}")
    return _checked(*extents[:-rank], _divide_up(math.prod(extents[-rank:-1]), block), extents[-1] * block)


def roi_align(shape: ShapeLike, regions: ShapeLike, pooled_size: ShapeLike, *, layout: LayoutLike = "NCHW") -> _Shape:
    """(N, C, H, W), regions of shape (R, 5) and a pooled (height, width) give (R, C, height, width)."""
    _, c, _, _ = _image(shape, layout)
    count, values = _with_axes(regions, "regions", "R, 5")
    if values != 5:
        raise ValueError(f"regions must be (R, 5), a batch index and four corners each, got {(count, values)}")
    height, width = _per_axis(pooled_size, 2, "pooled_size")
    return from_layout(layout, N=count, C=c, H=height, W=width)


def box_locations(num_priors: SupportsIndex, num_classes: SupportsIndex, share_location: bool = True) -> int:
    """How many box coordinates a detector gives for an image: four for each prior, and for each class if not shared."""
    priors, classes = as_integer(num_priors, "num_priors", least=0), as_integer(num_classes, "num_classes", least=1)
    return volume((priors, 1 if share_location else classes, 4))


def _shape(shape: ShapeLike, name: str = "shape") -> _Shape:
    return as_integers(shape, name, least=0)


def _partial_shape(shape: ShapeLike) -> _Shape:
    return as_integers(shape, "shape", least=-1)


def _rank(rank: SupportsIndex) -> int:
    number = as_integer(rank, "rank", least=0)
    if number > _MAX_RANK:
        raise ValueError(f"the rank would be {number}; the limit is {_MAX_RANK}")
    return number


def _checked(*sizes: int) -> _Shape:
    if max(sizes, default=0) > _MAX_SIZE:
        raise OverflowError(f"the result needs a size of {max(sizes)}, which does not fit in int64")
    return sizes


def _with_axes(shape: ShapeLike, name: str, axes: str) -> _Shape:
    extents = _shape(shape, name)
    if len(extents) != len(axes.split(",")):
        raise ValueError(f"{name} must be ({axes}), got {extents}")
    return extents


def _image(shape: ShapeLike, layout: LayoutLike) -> _Shape:
    """The extents in the order N, C, H, W."""
    labels = Layout(layout)
    if set(labels) != set("NCHW"):
        raise ValueError(f"layout must be an order of N, C, H and W, got {str(labels)!r}")
    extents = _with_axes(shape, "shape", ", ".join(labels))
    return tuple(extents[labels.find(label)] for label in "NCHW")


def _per_axis(value: object, count: int, name: str, least: int = 1) -> _Shape:
    numbers = as_integers(value, name, least=least)
    if len(numbers) not in (1, count):
        raise ValueError(f"{name} must be one integer or {count} of them, got {numbers}")
    return numbers * (count // len(numbers))


def _margins(value: _Margins, count: int, name: str) -> _Shape:
    """The sum of the margins before and after each axis."""
    entries: tuple[object, ...]
    try:
        entries = tuple(value)  # type: ignore[arg-type]
    except TypeError:
        entries = (value,) * count
    if len(entries) != count:
        raise ValueError(f"{name} must be one integer, or one (before, after) for each of {count} axes, got {value}")
    return tuple(sum(_per_axis(entry, 2, name, least=0)) for entry in entries)


def _divide(extent: int, divisor: int, what: str, by: str) -> int:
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
    """How many places the kernel takes on each axis. One that need not fit takes at least one."""
    if 0 in kernel:
        raise ValueError(f"weights have an empty kernel, {tuple(kernel)}")
    steps, gaps = _per_axis(stride, len(space), "stride"), _per_axis(dilation, len(space), "dilation")
    margins = _margins(padding, len(space), "padding")
    positions = []
    for extent, taps, step, gap, margin in zip(space, kernel, steps, gaps, margins, strict=True):
        span = gap * (taps - 1) + 1
        if must_fit and span > extent + margin:
            raise ValueError(f"the kernel spans {span} on an axis whose padded extent is only {extent + margin}")
        travel = max(extent + margin - span, 0)
        positions.append((_divide_up(travel, step) if ceil_mode else travel // step) + 1)
    return tuple(positions)
