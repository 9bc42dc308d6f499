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
from .._array.tensor import Tensor, check_on_host
from .._array.types import Array, AxisLike, Coefficient, DTypeLike, LayoutLike
from .._exchange.buffers import from_buffer
from .._exchange.handover import split
from .._exchange.reading import read_array
from .._plan.program import Program
from .convert import Conversion
from .operands import cast_tensor, number_tensor
from .result import Result


@keeps_members_kind
def stack(
    arrays: Iterable[Array],
    dtype: DTypeLike = None,
    *,
    pad: complex | Sequence[complex] | None = None,
    out: Array = None,
    layout: LayoutLike | None = None,
    channels: Sequence[SupportsIndex] | None = None,
    subtract: Coefficient | None = None,
    scale: Coefficient | None = None,
    axis: AxisLike | None = None,
    saturate: bool = False,
) -> Array:
    """Join arrays along a new first axis, in one pass, as an array of the first one's kind or into `out`.

    The options are `convert`'s, and describe one member, as in `layout="HWC->CHW"`. With `pad`, members may differ in
    shape: each sits at the origin of its slot, and the rest is set to `pad`, which is not shifted or scaled.
    `pad` is a number, or one for each channel.
    """
    members = as_members(arrays)
    sources = _read_members(members)
    result = Result(members[0], out)
    if dtype is None:
        dtype = _common_dtype(sources) if result.given is None else result.given.dtype
    subtract, scale = _read_once(subtract, "subtract"), _read_once(scale, "scale")
    if isinstance(channels, Iterator):
        channels = tuple(channels)
    jobs: list[Conversion] = []
    try:
        for source in sources:
            job = Conversion(source, dtype, layout, channels, subtract, scale, axis, saturate)
            jobs.append(job)
            if len(jobs) == 1 and job.serves(sources):
                break
    except (TypeError, ValueError) as error:
        error.add_note(f"stack applies its options to each member; here x is arrays[{len(jobs)}], {source}")
        raise

    dtype, labels = jobs[0].dtype, _batch_layout(jobs)
    shape = (len(sources), *_slot_shape([job.shape for job in jobs], padded=pad is not None))
    filler = None if pad is None else _read_pad(pad, dtype, shape[1:], jobs[0].axis)
    batch = result.prepare(shape, dtype, labels, (*sources, *(each for job in jobs for each in job.inputs[1:])))
    if len(jobs) < len(sources):
        jobs[0].write_stacked(result, sources)
    else:
        for slot, job in zip(split(batch), jobs, strict=True):
            job.write(result, slot if filler is None else slot[(*map(slice, job.shape), ...)])
            if filler is not None:
                _pad_around(result, slot, job.shape, filler)
    note_copy(batch.nbytes, "stack")
    return result.finish()


def _read_members(members: list[Array]) -> list[Tensor]:
    if not members:
        raise ValueError("arrays is empty, so the result has no shape; give at least one array")
    sources = [read_array(member, f"arrays[{index}]") for index, member in enumerate(members)]
    for index, source in enumerate(sources):
        if source.device != sources[0].device:
            raise TypeError(
                f"arrays[{index}] is on {source.device}, but arrays[0] is on {sources[0].device}; "
                "move them to one device with to_cuda_buffer or to_host()"
            )
    return sources


def _common_dtype(sources: list[Tensor]) -> DType:
    for index, source in enumerate(sources):
        if source.dtype is not sources[0].dtype:
            raise ValueError(
                f"arrays[{index}] has dtype {source.dtype}, but arrays[0] has {sources[0].dtype}; "
                "give the dtype to convert them all to"
            )
    return sources[0].dtype


def _read_once(coefficient: Coefficient | None, name: str) -> Coefficient | None:
    """Not once for each member, since a capsule allows one reading. `Conversion` reports a ragged sequence."""
    if coefficient is None or isinstance(coefficient, int | float | complex):
        return coefficient
    if not isinstance(coefficient, list | tuple | range):
        return read_array(coefficient, name)
    with suppress(ValueError):
        return numpy.asarray(coefficient)
    return coefficient


def _batch_layout(jobs: list[Conversion]) -> Layout | None:
    first = jobs[0].layout
    for index, job in enumerate(jobs):
        if job.layout != first:
            raise ValueError(
                f"arrays[{index}] has layout {job.layout}, but arrays[0] has {first}; "
                "label them all, and give layout= the order that you want"
            )
    with suppress(ValueError):  # members that have an N already, or no room for it, give an unlabelled result
        return None if first is None else Layout(f"N{first}")
    return None


def _slot_shape(shapes: list[tuple[int, ...]], padded: bool) -> tuple[int, ...]:
    first = shapes[0]
    for index, shape in enumerate(shapes):
        if len(shape) != len(first):
            raise ValueError(f"arrays[{index}] has rank {len(shape)}, but arrays[0] has rank {len(first)}")
        if not padded and shape != first:
            raise ValueError(
                f"arrays[{index}] gives shape {shape}, but arrays[0] gives {first}; "
                "pass pad=value to pad them to one shape"
            )
    return tuple(map(max, zip(*shapes, strict=True))) if padded else first


def _read_pad(pad: Any, dtype: DType, slot_shape: tuple[int, ...], axis: int) -> Tensor:
    """A number, or one for each channel, spread over a slot."""
    if isinstance(pad, list | tuple | range):
        numbers = [each if isinstance(each, int | float | complex) else read_array(each, "pad").item() for each in pad]
    elif isinstance(pad, int | float | complex):
        return _pad_value(pad, dtype).broadcast_to(slot_shape)
    else:
        given = read_array(pad, "pad")
        check_on_host(given, "pad")
        if given.ndim > 1:
            raise ValueError(f"pad must be one number, or one for each channel, got an array of shape {given.shape}")
        if not given.ndim:
            return _pad_value(given.item(), dtype).broadcast_to(slot_shape)
        numbers = given.tolist()
    if axis < 0:
        raise ValueError("pad is a sequence, but along which axis? Give one number, axis=, or a layout with a C in it")
    if len(numbers) != slot_shape[axis]:
        raise ValueError(f"pad has {len(numbers)} entries, but there are {slot_shape[axis]} channels")
    values = from_buffer(b"".join(_pad_value(number, dtype).as_bytes() for number in numbers), dtype)
    return values.reshape([-1 if index == axis else 1 for index in range(len(slot_shape))]).broadcast_to(slot_shape)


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
            result.write(Program.of(filler.dtype), (filler[margin],), part=slot[margin])
            slot, filler = slot[within], filler[within]
