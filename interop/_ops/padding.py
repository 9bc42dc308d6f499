"""The padding of `stack`: the shape of a slot, the value that fills it, and the margins around a member."""

import cmath
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .._array.arguments import as_integer
from .._array.dtype import DType, as_dtype, describe_dtype
from .._array.tensor import Tensor
from .._exchange.buffers import from_buffer
from .._exchange.reading import read_array
from .._exchange.views import split
from .._plan.program import copying
from .convert import Conversion
from .members import largest_shape
from .operands import cast_tensor, number_tensor
from .result import Result

FILL_WHOLE_BYTES = 64 * 1024  # slots this small are quicker to fill whole than margin by margin


def slot_shape(jobs: list[Conversion], shape: Any, padded: bool, describe: Callable[[int], str]) -> tuple[int, ...]:
    """Return the shape of one member of the batch: `shape`, with the largest member's extent in place of each None."""
    largest = largest_shape(jobs, padded, describe)
    if shape is None:
        return largest
    given = list(shape) if getattr(shape, "ndim", hasattr(shape, "__iter__")) else [shape]
    if len(given) != len(largest):
        raise ValueError(
            f"shape is {shape}, but arrays[0] gives rank {len(largest)}; shape describes one member of the result"
        )
    slot = tuple(
        most if extent is None else as_integer(extent, "shape", least=0)
        for extent, most in zip(given, largest, strict=True)
    )
    if not padded and slot != largest and _fits(largest, slot):
        raise ValueError(f"arrays[0] gives shape {largest}, but shape is {shape}; pass pad=value to fill the rest")
    if not _fits(largest, slot):
        index = next(index for index, job in enumerate(jobs) if not _fits(job.shape, slot))
        raise ValueError(
            f"arrays[{index}] gives shape {jobs[index].shape}, which does not fit shape {shape}; "
            f"slice it, or give a larger shape ({describe(index)})"
        )
    return slot


def _fits(shape: Sequence[int], room: Sequence[int]) -> bool:
    return all(extent <= most for extent, most in zip(shape, room, strict=True))


def read_pad(pad: Any, dtype: DType, shape: tuple[int, ...], axis: int) -> Tensor:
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


def write_padding(result: Result, batch: Tensor, jobs: list[Conversion], filler: Tensor, at_end: bool) -> None:
    """Fill at least what the members will leave of the `batch`. They sit at the origin, or `at_end` of each axis."""
    if batch.nbytes <= FILL_WHOLE_BYTES * len(jobs):
        result.write(copying(filler.dtype), (filler,))
        return
    for slot, job in zip(split(batch), jobs, strict=True):
        _pad_around(result, slot, job.shape, filler, at_end)


def _pad_around(result: Result, slot: Tensor, shape: tuple[int, ...], filler: Tensor, at_end: bool) -> None:
    """Fill the part of `slot` around a member of this shape, one axis's margin at a time."""
    for axis, (extent, room) in enumerate(zip(shape, slot.shape, strict=True)):
        if extent < room:
            border = room - extent if at_end else extent
            before, after = ((*(slice(None),) * axis, part) for part in (slice(border), slice(border, None)))
            margin, within = (before, after) if at_end else (after, before)
            result.write(copying(filler.dtype), (filler[margin],), part=slot[margin])
            slot, filler = slot[within], filler[within]
