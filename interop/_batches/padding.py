"""The padding of `stack`: the shape that members are padded to, the value, and the margins around each member.

An *entry* is the part of the batch that belongs to one member, `batch[index]`.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .._array.arguments import as_integer
from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._exchange.reading import from_buffer, read_array
from .._exchange.views import split
from .._ops.convert import Conversion
from .._ops.operands import Result, cast_tensor, number_tensor
from .._plan.work import copying
from .members import largest_shape

FILL_WHOLE_BYTES = 64 * 1024  # entries this small are quicker to fill whole than margin by margin


def padded_shape(
    conversions: list[Conversion], shape: Any, padded: bool, describe: Callable[[int], str]
) -> tuple[int, ...]:
    """Return the shape of one entry: the `shape` argument, with the largest member's extent in place of each None.

    Raise ValueError if a member does not fit, or leaves a gap though the batch is not `padded`.
    """
    largest = largest_shape(conversions, padded, describe)
    if shape is None:
        return largest
    is_sequence = shape.ndim if hasattr(shape, "ndim") else hasattr(shape, "__iter__")  # An array may have rank 0.
    given = list(shape) if is_sequence else [shape]
    if len(given) != len(largest):
        raise ValueError(
            f"shape is {shape}, but arrays[0] gives rank {len(largest)}; "
            f"shape describes one member of the result ({describe(0)})"
        )
    entry = tuple(
        most if extent is None else as_integer(extent, "shape", least=0)
        for extent, most in zip(given, largest, strict=True)
    )
    if not padded and entry != largest and _fits(largest, entry):
        raise ValueError(
            f"arrays[0] gives shape {largest}, but shape is {shape}; pass pad=value to fill the rest ({describe(0)})"
        )
    if not _fits(largest, entry):
        index = next(index for index, conversion in enumerate(conversions) if not _fits(conversion.shape, entry))
        raise ValueError(
            f"arrays[{index}] gives shape {conversions[index].shape}, which does not fit shape {shape}; "
            f"slice it, or give a larger shape ({describe(index)})"
        )
    return entry


def _fits(shape: Sequence[int], room: Sequence[int]) -> bool:
    """Say whether no extent of `shape` exceeds that of `room`."""
    return all(extent <= most for extent, most in zip(shape, room, strict=True))


def read_pad(pad: Any, dtype: DType, shape: tuple[int, ...], axis: int) -> Tensor:
    """Return the `pad` argument in `dtype`, broadcast to an entry's `shape`. A sequence lies along `axis`."""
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
    """Return one pad value as a Tensor of `dtype`. A float may be rounded, but any other change is a ValueError."""
    if isinstance(wanted, complex) and dtype._kind != "complex":
        raise TypeError(f"pad is {wanted}, but must be real for dtype {dtype}")
    if isinstance(wanted, int) and not -(2**63) <= wanted < 2**64:
        if abs(wanted) > sys.float_info.max:
            raise ValueError(f"pad is an integer of {wanted.bit_length()} bits, which {dtype} cannot hold")
        filler = number_tensor(wanted, dtype)
    else:
        filler = cast_tensor(read_array(numpy.asarray(wanted), "pad"), dtype)
    if dtype._kind not in ("float", "complex"):
        if filler.item() != wanted:
            raise ValueError(f"pad is {wanted}, which {dtype} cannot hold; give a value of that type")
        return filler
    # The value is widened first, since `item` would import ml_dtypes for a torch user's bfloat16.
    held = cast_tensor(filler, as_dtype("complex128")).item()
    is_clamped = dtype._specials == "none" and abs(wanted) > dtype._largest  # Such a type always saturates.
    if is_clamped or not (_is_rounding_of(held.real, wanted.real) and _is_rounding_of(held.imag, wanted.imag)):
        largest = dtype._component._largest
        raise ValueError(
            f"pad is {wanted}, which {dtype} cannot hold; give a value of that type, whose largest is {largest}"
        )
    return filler


def _is_rounding_of(held: float, wanted: float) -> bool:
    """Say whether a cast has kept a finite number finite, an infinity infinite, or a NaN a NaN."""
    return math.isfinite(held) == math.isfinite(wanted) and math.isnan(held) == math.isnan(wanted)


def write_padding(result: Result, batch: Tensor, conversions: list[Conversion], filler: Tensor, at_end: bool) -> None:
    """Fill at least what the members will leave of the `batch`. They sit at the origin, or `at_end` of each axis."""
    if batch.nbytes <= FILL_WHOLE_BYTES * len(conversions):
        result.write(copying(filler.dtype), (filler,))
        return
    for entry, conversion in zip(split(batch), conversions, strict=True):
        _pad_around(result, entry, conversion.shape, filler, at_end)


def _pad_around(result: Result, entry: Tensor, shape: tuple[int, ...], filler: Tensor, at_end: bool) -> None:
    """Fill the part of `entry` around a member of this shape, one axis's margin at a time."""
    for axis, (extent, room) in enumerate(zip(shape, entry.shape, strict=True)):
        if extent >= room:
            continue
        if at_end:
            margin, inside = slice(room - extent), slice(room - extent, None)
        else:
            margin, inside = slice(extent, None), slice(extent)
        earlier_axes = (slice(None),) * axis
        margin_index, inside_index = (*earlier_axes, margin), (*earlier_axes, inside)
        result.write(copying(filler.dtype), (filler[margin_index],), part=entry[margin_index])
        entry, filler = entry[inside_index], filler[inside_index]  # This avoids filling a corner twice.
