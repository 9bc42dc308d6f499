"""Many arrays into one batch, each converted straight into its place."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import SupportsIndex

import numpy

from .._array.allocation import note_copy
from .._array.arguments import as_members
from .._array.kinds import keeps_members_kind
from .._array.layout import Layout
from .._array.types import Array, AxisLike, Coefficient, DTypeLike, LayoutLike
from .._exchange.reading import read_array
from .convert import Conversion, convert_member, options_of
from .members import check_one_dtype, common_layout, describe_member, find_images, read_members, write_slots
from .padding import read_pad, slot_shape, write_padding
from .resizing_options import ResizeLike, as_resize
from .result import Result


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
    """Join arrays along a new first axis, in one pass, as an array of the first one's kind or into `out`.

    The options are `convert`'s, and describe one member, as in `layout="HWC->CHW"`. With `resize`, members may have
    any sizes that end up alike. `to` names another kind for the result: one of the targets of `interop.to`.

    With `pad`, members may differ in shape. Each sits at the origin of its slot, or with `pad_side="left"` at the end
    of each axis, and the rest is set to `pad`: a number, or one for each channel, which is not shifted or scaled.
    `shape` fixes the shape of a slot, with None for the largest member's extent, so that all batches have one shape.
    """
    if pad_side not in ("left", "right"):
        raise ValueError(f"pad_side must be 'left' or 'right', got {pad_side!r}")
    members = as_members(arrays)
    sources = read_members(members, is_cast=dtype is not None or out is not None)
    images = find_images(members, sources)
    result = Result(members[0], out, to)
    if dtype is None and result.given is not None:
        dtype = result.given.dtype
    subtract, scale = _read_once(subtract, "subtract"), _read_once(scale, "scale")
    if isinstance(channels, Iterator):
        channels = tuple(channels)
    resize = None if resize is None else as_resize(resize)
    options = options_of(dtype, layout, channels, subtract, scale, axis, saturate, resize, rounding, seed)

    def describe(index: int) -> str:
        return describe_member(members, index, sources[index])

    jobs: list[Conversion] = []
    may_share_job = shape is None and not (images and resize is not None)
    try:
        for member, source in zip(members, sources, strict=True):
            jobs.append(convert_member(member, source, options))
            if len(jobs) == 1 and may_share_job and jobs[0].serves(sources):
                break
    except (TypeError, ValueError) as error:
        error.args = (f"{error} (x is each member in turn, and {describe(len(jobs))})",)
        raise
    if dtype is None and len(jobs) > 1:
        check_one_dtype(sources, describe)

    dtype, labels = jobs[0].dtype, _batch_layout(common_layout(jobs, describe))
    slot = slot_shape(jobs, shape, pad is not None, describe)
    filler = None if pad is None else read_pad(pad, dtype, slot, jobs[0].axis)
    coefficients = [] if subtract is None and scale is None else [each for job in jobs for each in job.inputs[1:]]
    batch = result.prepare((len(sources), *slot), dtype, labels, (*sources, *coefficients))
    if len(jobs) < len(sources):
        jobs[0].write_stacked(result, sources)
    else:
        if filler is not None:
            write_padding(result, batch, jobs, filler, pad_side == "left")
        write_slots(result, jobs, pad_side == "left")
    note_copy(batch.nbytes, "stack")
    return result.finish()


def _read_once(coefficient: Coefficient | None, name: str) -> Coefficient | None:
    """Not once for each member, since a capsule allows one reading. `Conversion` reports a ragged sequence."""
    if coefficient is None or isinstance(coefficient, int | float | complex):
        return coefficient
    if not isinstance(coefficient, list | tuple | range):
        return read_array(coefficient, name)
    with suppress(ValueError):
        return numpy.asarray(coefficient)
    return coefficient


def _batch_layout(member: Layout | None) -> Layout | None:
    with suppress(ValueError):  # members that have an N already, or no room for it, give an unlabelled result
        return None if member is None else Layout(f"N{member}")
    return None
