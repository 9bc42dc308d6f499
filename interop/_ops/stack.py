"""Many arrays into one batch, each converted straight into its place."""

import cmath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import SupportsIndex

import numpy

from .._array.allocation import empty, note_copy
from .._array.arguments import as_members
from .._array.dtype import DType, describe_dtype
from .._array.layout import Layout
from .._array.tensor import Tensor, check_on_host
from .._array.types import Array, AxisLike, Coefficient, DTypeLike, LayoutLike
from .._exchange.handover import may_share_memory, split
from .._exchange.lookup import framework_of
from .._exchange.reading import mark_written, read_array
from .convert import Conversion
from .elementwise import check_out, copy_elements, read_out


def stack(
    arrays: Iterable[Array],
    dtype: DTypeLike = None,
    *,
    pad: complex | None = None,
    out: Array = None,
    layout: LayoutLike | None = None,
    channels: Sequence[SupportsIndex] | None = None,
    subtract: Coefficient | None = None,
    scale: Coefficient | None = None,
    axis: AxisLike | None = None,
    saturate: bool = False,
) -> Array:
    """Join host arrays along a new first axis, in one pass, as an array of the first one's kind or into `out`.

    The options are `convert`'s, and describe one member, as in `layout="HWC->CHW"`. With `pad`, members may differ in
    shape: each sits at the origin of its slot, and the rest is set to `pad`, which is not shifted or scaled.
    """
    members = as_members(arrays)
    sources = _read_members(members)
    target = None if out is None else read_out(out)
    if dtype is None:
        dtype = _common_dtype(sources) if target is None else target.dtype
    subtract, scale = _read_once(subtract, "subtract"), _read_once(scale, "scale")
    if isinstance(channels, Iterator):
        channels = tuple(channels)
    jobs: list[Conversion] = []
    try:
        for source in sources:
            job = Conversion(
                source,
                dtype,
                layout=layout,
                channels=channels,
                subtract=subtract,
                scale=scale,
                axis=axis,
                saturate=saturate,
            )
            jobs.append(job)
            if len(jobs) == 1 and job.serves(sources):
                break
    except (TypeError, ValueError) as error:
        error.add_note(f"stack applies its options to each member; here x is arrays[{len(jobs)}], {source}")
        raise

    dtype, labels = jobs[0].dtype, _batch_layout(jobs)
    shape = (len(sources), *_slot_shape([job.shape for job in jobs], padded=pad is not None))
    filler = None if pad is None else _read_pad(pad, dtype)
    if target is None:
        framework = framework_of(members[0])
        framework.check_dtype(dtype)
        return framework.wrap(_fill(empty(shape, dtype, layout=labels), jobs, sources, filler))

    check_out(target, shape, dtype)
    if target.layout is not None and labels not in (None, target.layout):
        raise ValueError(f"out has layout {target.layout}, but the result has layout {labels}")
    coefficients = [each for job in jobs for each in (job.subtract, job.scale) if each is not None]
    if any(may_share_memory(target, each) for each in sources + coefficients):
        copy_elements(target, _fill(empty(shape, dtype), jobs, sources, filler))
        note_copy(target.nbytes, "out overlaps an input")
    else:
        _fill(target, jobs, sources, filler)
    mark_written(out)
    return out


def _read_members(members: list[Array]) -> list[Tensor]:
    if not members:
        raise ValueError("arrays is empty, so the result has no shape; give at least one array")
    sources = [read_array(member, f"arrays[{index}]") for index, member in enumerate(members)]
    for source in sources:
        check_on_host(source, "stack")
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


def _read_pad(pad: complex, dtype: DType) -> Tensor:
    given = read_array(numpy.asarray(pad) if isinstance(pad, int | float | complex) else pad, "pad")
    check_on_host(given, "pad")
    if given.ndim:
        raise ValueError(f"pad must be one number, got an array of shape {given.shape}")
    wanted, kind = given.tolist(), describe_dtype(dtype).kind
    if isinstance(wanted, complex) and kind != "complex":
        raise TypeError(f"pad is {wanted}, but must be real for dtype {dtype}")
    filler = _cast_number(given, dtype)
    if kind in ("float", "complex"):  # widened, since tolist would import ml_dtypes for a torch user's bfloat16
        held = cmath.isnan(_cast_number(filler, "complex128").tolist()) == cmath.isnan(wanted)
    else:
        held = filler.tolist() == wanted
    if not held:
        raise ValueError(f"pad is {wanted}, which {dtype} cannot hold; give a value of that type")
    return filler


def _cast_number(number: Tensor, dtype: DTypeLike) -> Tensor:
    """`convert`, but not reported to the profiler as a copy."""
    result = empty((), dtype)
    Conversion(number, dtype).run(result)
    return result


def _fill(batch: Tensor, jobs: list[Conversion], sources: list[Tensor], filler: Tensor | None) -> Tensor:
    """There is a job for each source, or one that serves them all."""
    if len(jobs) < len(sources):
        jobs[0].run_stacked(batch, sources)
    else:
        for slot, job in zip(split(batch), jobs, strict=True):
            job.run(slot if filler is None else _pad_around(slot, job.shape, filler))
    note_copy(batch.nbytes, "stack")
    return batch


def _pad_around(slot: Tensor, shape: tuple[int, ...], filler: Tensor) -> Tensor:
    """Fills the part of `slot` past `shape`, one axis's margin at a time, and returns the part within it."""
    for axis, (extent, room) in enumerate(zip(shape, slot.shape, strict=True)):
        if extent < room:
            outer = (slice(None),) * axis
            copy_elements(slot[(*outer, slice(extent, None))], filler)
            slot = slot[(*outer, slice(extent))]
    return slot
