"""Many arrays into one batch, each converted straight into its place."""

import cmath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, SupportsIndex

import numpy

from .._array.allocation import note_copy
from .._array.arguments import as_members
from .._array.dtype import DType, as_dtype, describe_dtype
from .._array.kinds import keeps_members_kind
from .._array.layout import Layout
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike, Coefficient, DTypeLike, LayoutLike
from .._exchange.buffers import from_buffer
from .._exchange.reading import read_array
from .._exchange.views import split
from .._plan.program import copying
from .convert import Conversion, options_of
from .members import common_dtype, common_layout, read_members, slot_shape, write_slots
from .operands import cast_tensor, number_tensor
from .resize import ResizeLike, as_resize
from .result import Result

FILL_WHOLE_BYTES = 64 * 1024  # slots this small are quicker to fill whole than margin by margin


@keeps_members_kind
def stack(
    arrays: Iterable[Array],
    dtype: DTypeLike = None,
    *,
    pad: complex | Sequence[complex] | None = None,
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
    any sizes that end up alike. With `pad`, they may differ in shape: each sits at the origin of its slot, and the rest
    is set to `pad`: a number, or one for each channel, which is not shifted or scaled. `to` names another kind for the
    result: one of the targets of `interop.to`, such as "torch".
    """
    members = as_members(arrays)
    sources = read_members(members, is_cast=dtype is not None or out is not None)
    result = Result(members[0], out, to)
    if dtype is None and result.given is not None:
        dtype = result.given.dtype
    elif dtype is None and resize is None:  # which takes only one
        dtype = common_dtype(sources)
    subtract, scale = _read_once(subtract, "subtract"), _read_once(scale, "scale")
    if isinstance(channels, Iterator):
        channels = tuple(channels)
    resize = None if resize is None else as_resize(resize)
    options = options_of(dtype, layout, channels, subtract, scale, axis, saturate, resize, rounding, seed)
    jobs: list[Conversion] = []
    try:
        for source in sources:
            job = Conversion(source, options)
            jobs.append(job)
            if len(jobs) == 1 and job.serves(sources):
                break
    except (TypeError, ValueError) as error:
        error.add_note(f"stack applies its options to each member; here x is arrays[{len(jobs)}], {source}")
        raise

    dtype, labels = jobs[0].dtype, _batch_layout(common_layout(jobs))
    shape = (len(sources), *slot_shape(jobs, pad is not None))
    filler = None if pad is None else _read_pad(pad, dtype, shape[1:], jobs[0].axis)
    coefficients = [] if subtract is None and scale is None else [each for job in jobs for each in job.inputs[1:]]
    batch = result.prepare(shape, dtype, labels, (*sources, *coefficients))
    if len(jobs) < len(sources):
        jobs[0].write_stacked(result, sources)
    else:
        if filler is not None and batch.nbytes <= FILL_WHOLE_BYTES * len(jobs):
            result.write(copying(dtype), (filler,))
        elif filler is not None:
            for slot, job in zip(split(batch), jobs, strict=True):
                _pad_around(result, slot, job.shape, filler)
        write_slots(result, jobs)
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


def _read_pad(pad: Any, dtype: DType, shape: tuple[int, ...], axis: int) -> Tensor:
    """A number, or one for each channel, spread over a slot."""
    if isinstance(pad, list | tuple | range):
        numbers = [each if isinstance(each, int | float | complex) else read_array(each, "pad").item() for each in pad]
    elif isinstance(pad, int | float | complex):
        return _pad_value(pad, dtype).broadcast_to(shape)
    else:
        given = read_array(pad, "pad")
        if given.ndim > 1:
            raise ValueError(f"pad must be one number, or one for each channel, got an array of shape {given.shape}")
        if not given.ndim:
            return _pad_value(given.item(), dtype).broadcast_to(shape)
        numbers = given.tolist()
    if axis < 0:
        raise ValueError("pad is a sequence, but along which axis? Give one number, axis=, or a layout with a C in it")
    if len(numbers) != shape[axis]:
        raise ValueError(f"pad has {len(numbers)} entries, but there are {shape[axis]} channels")
    values = from_buffer(b"".join(_pad_value(number, dtype).as_bytes() for number in numbers), dtype)
    return values.reshape([-1 if index == axis else 1 for index in range(len(shape))]).broadcast_to(shape)


def _pad_value(wanted: complex, dtype: DType) -> Tensor:
    kind = describe_dtype(dtype).kind
    if isinstance(wanted, complex) and kind != "complex":
        raise TypeError(f"pad is {wanted}, but must be real for dtype {dtype}")
    if isinstance(wanted, int) and not -(2**63) <= wanted < 2**64:
        filler = number_tensor(wanted, dtype)
    else:
        filler = cast_tensor(read_array(numpy.asarray(wanted), "pad"), dtype)
    if kind in ("float", "complex"):  # widened, since item would import ml_dtypes for a torch user's bfloat16
        held = cmath.isnan(cast_tensor(filler, as_dtype("complex128")).item()) == (wanted != wanted)
    else:
        held = filler.item() == wanted
    if not held:
        raise ValueError(f"pad is {wanted}, which {dtype} cannot hold; give a value of that type")
    return filler


def _pad_around(result: Result, slot: Tensor, shape: tuple[int, ...], filler: Tensor) -> None:
    """Fills the part of `slot` past `shape`, one axis's margin at a time."""
    for axis, (extent, room) in enumerate(zip(shape, slot.shape, strict=True)):
        if extent < room:
            margin, within = ((*(slice(None),) * axis, part) for part in (slice(extent, None), slice(extent)))
            result.write(copying(filler.dtype), (filler[margin],), part=slot[margin])
            slot, filler = slot[within], filler[within]
