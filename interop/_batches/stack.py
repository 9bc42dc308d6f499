"""`stack`: many arrays into one batch. Each array, or *member*, is converted straight into its part of the result."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import SupportsIndex

import numpy

from .._array.axes import Layout
from .._array.kinds import keeps_members_kind
from .._array.tensor import note_copy
from .._array.types import Array, AxisLike, Coefficient, DTypeLike, LayoutLike
from .._exchange.reading import read_array
from .._ops.convert import options_of, upload_if_needed
from .._ops.operands import Result
from .._ops.resizing_options import ResizeLike, as_resize
from .members import (
    check_one_dtype,
    collect_members,
    common_layout,
    describe_member,
    find_images,
    plan_members,
    read_members,
    write_members,
    write_stacked,
)
from .padding import padded_shape, read_pad, write_padding


@keeps_members_kind
def stack(
    arrays: Iterable[Array],
    dtype: DTypeLike = None,
    *,
    pad: complex | Sequence[complex] | None = None,
    pad_side: str = "right",
    shape: SupportsIndex | Sequence[SupportsIndex | None] | None = None,
    to: str | None = None,
    out: Array = None,
    layout: LayoutLike | None = None,
    channels: Sequence[SupportsIndex] | None = None,
    subtract: Coefficient | None = None,
    scale: Coefficient | None = None,
    axis: AxisLike | None = None,
    saturate: bool = False,
    resize: ResizeLike | None = None,
    rounding: str = "nearest",
    seed: SupportsIndex | None = None,
) -> Array:
    """Join arrays along a new first axis, and convert, resize or pad them in the same pass.

    The options describe one array of the batch, as in `layout="HWC->CHW"`, and mean what they do in `convert`. Every
    array is checked before anything is written.

    Args:
        arrays: The arrays, of any frameworks, all on the host or all on one GPU. Without `pad`, they must have one
            shape once they have been converted. Those that come from an iterator are copied as they come.
        dtype: The result's dtype. It defaults to that of `out`, and then to the one that all the arrays must share.
            To shift or scale integers, give it or `out`.
        pad: The value that fills the space around smaller arrays: a number, or one for each channel. It is not shifted
            or scaled, and must not overflow `dtype`. With it, the arrays may differ in shape, but not in rank.
        pad_side: "right" pads after each array on every axis, and "left" pads before it.
        shape: The shape to pad each array to, so that all batches have one shape. An extent of None stands for the
            largest among the arrays.
        to: The framework of the result: any target of `interop.to`, such as "torch". It excludes `out`.
        out: A writable array of the result's shape and dtype to write to. If it is on a GPU, host arrays are uploaded
            on the way.
        layout: A change of each array's axis order by label, such as "HWC->CHW".
        channels: The entries to pick along `axis`, in order. `(2, 1, 0)` turns BGR into RGB.
        subtract, scale: The coefficients of `(x - subtract) * scale`. Each is a number, a sequence along `axis`, or an
            array of one member's rank that broadcasts to it.
        axis: The axis of each array that `channels`, `subtract`, `scale` and `pad` refer to, as an index or a label. It
            defaults to the one labelled C.
        saturate: Whether a float that overflows becomes the largest finite value of its sign.
        resize: A `Resize`, or `(height, width)`, which applies first. The images may then have any sizes.
        rounding: "nearest", or "stochastic" to round to a float of 4 to 16 bits at random and without bias.
        seed: An integer from 0 to 2**64 - 1 that makes stochastic rounding repeatable.

    Returns:
        `out` if it is given, and otherwise a new row-major array, by default of the first array's framework.

    Raises:
        ValueError: `arrays` is empty, or an array does not match the others. The message gives its index.

    Example:
        >>> photos = [np.zeros((30, 40, 3), np.uint8), np.zeros((50, 20, 3), np.uint8)]
        >>> interop.stack(photos, "float16", layout="HWC->CHW", resize=(16, 16), scale=1 / 255).shape
        (2, 3, 16, 16)
        >>> interop.stack([np.int32([7, 8, 9]), np.int32([5])], pad=0, pad_side="left").tolist()
        [[7, 8, 9], [0, 0, 5]]
    """
    if pad_side not in ("left", "right"):
        raise ValueError(f"pad_side must be 'left' or 'right', got {pad_side!r}")
    first, members = collect_members(arrays)
    sources = read_members(members, is_cast=dtype is not None or out is not None)
    images = find_images(members, sources)
    result = Result(first, out, to)
    if dtype is None and result.given is not None:
        dtype = result.given.dtype
    subtract, scale = _read_once(subtract, "subtract"), _read_once(scale, "scale")
    if isinstance(channels, Iterator):
        channels = tuple(channels)
    resize = None if resize is None else as_resize(resize)
    options = options_of(
        layout=layout,
        channels=channels,
        subtract=subtract,
        scale=scale,
        axis=axis,
        saturate=saturate,
        resize=resize,
        rounding=rounding,
        seed=seed,
    )

    def describe(index: int) -> str:
        return describe_member(members, index, sources[index])

    may_use_one_job = shape is None and not (images and resize is not None)
    conversions, pixels, coefficients = plan_members(
        result, members, sources, dtype, options, may_use_one_job, describe
    )
    if dtype is None and len(conversions) > 1:
        check_one_dtype(sources, describe)

    dtype = conversions[0].dtype
    labels = _batch_layout(common_layout(conversions, describe))
    member_shape = padded_shape(conversions, shape, pad is not None, describe)
    filler = None if pad is None else read_pad(pad, dtype, member_shape, conversions[0].axis)
    upload_if_needed(result, sources[0])
    batch = result.prepare((len(sources), *member_shape), dtype, labels, (*sources, *coefficients))
    if len(conversions) < len(sources):
        write_stacked(result, conversions[0], sources)
    else:
        at_end = pad_side == "left"
        if filler is not None:
            write_padding(result, batch, conversions, filler, at_end)
        write_members(result, conversions, pixels, at_end)
    note_copy(batch.nbytes, "stack")
    return result.finish()


def _read_once(coefficient: Coefficient | None, name: str) -> Coefficient | None:
    """Read a coefficient once for the whole batch, since a DLPack capsule can be read only once.

    A ragged sequence is returned as it is, for `Conversion` to report.
    """
    if coefficient is None or isinstance(coefficient, int | float | complex):
        return coefficient
    if not isinstance(coefficient, list | tuple | range):
        return read_array(coefficient, name)
    with suppress(ValueError):
        return numpy.asarray(coefficient)
    return coefficient


def _batch_layout(member: Layout | None) -> Layout | None:
    """Return the layout of a batch of members that have this layout: theirs, with an N in front."""
    with suppress(ValueError):  # Members that have an N already, or no room for it, give an unlabelled result.
        return None if member is None else Layout(f"N{member}")
    return None
