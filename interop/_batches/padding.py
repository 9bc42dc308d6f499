"""The padding of `stack`: the shape that members are padded to, the value, and the margins around each member.

An *entry* is the part of the batch that belongs to one member, `batch[index]`.
"""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Protocol

import numpy

from .._array.arguments import as_integer
from .._array.axes import Layout
from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._exchange.reading import from_buffer, read_array
from .._ops.operands import Result, cast_tensor, number_tensor


class Shaped(Protocol):
    """A batch, as the choice of its shape needs it."""

    @property
    def members(self) -> Any: ...
    def shape_of(self, index: int) -> tuple[int, ...]: ...


def batch_layout(member: Layout) -> Layout | None:
    """Return the layout of a batch of members that have this layout: theirs, with an N in front."""
    with suppress(ValueError):  # Members that have an N already, or no room for it, give an unlabelled result.
        return Layout(f"N{member}")
    return None


def shape_error(batch: Shaped) -> ValueError:
    """Return the error for the first member whose shape differs, in a batch that is not padded."""
    members, first = batch.members, batch.shape_of(0)
    index = next(index for index in range(members.count) if batch.shape_of(index) != first)
    return ValueError(
        f"{members.name_of(index)} gives shape {batch.shape_of(index)}, but {members.name_of(0)} gives {first}; "
        f"pass pad=value to pad them to one shape, or resize photos to a (height, width) ({members.describe(index)})"
    )


def fixed_shape(
    batch: Shaped, largest: tuple[int, ...], shape: Any, padded: bool, axis: int, multiple: int
) -> tuple[int, ...]:
    """Return the shape of one entry: the `shape` argument, with the extent of `largest` in place of each None.

    Raise ValueError if a member does not fit, or leaves a gap though the batch is not `padded`. The extent on `axis`
    must divide by `multiple`.
    """
    members = batch.members
    is_sequence = shape.ndim if hasattr(shape, "ndim") else hasattr(shape, "__iter__")  # An array may have rank 0.
    given = list(shape) if is_sequence else [shape]
    if len(given) != len(largest):
        raise ValueError(
            f"shape is {shape}, but {members.name_of(0)} gives rank {len(largest)}; "
            f"shape describes one member of the result ({members.describe(0)})"
        )
    entry = tuple(
        most if extent is None else as_integer(extent, "shape", least=0)
        for extent, most in zip(given, largest, strict=True)
    )
    if multiple > 1 and entry[axis] % multiple:
        raise ValueError(f"shape is {shape}, but pad_multiple is {multiple}; give only one of them for that axis")
    if not padded and entry != largest and _fits(largest, entry):
        raise ValueError(
            f"{members.name_of(0)} gives shape {largest}, but shape is {shape}; "
            f"pass pad=value to fill the rest ({members.describe(0)})"
        )
    if not _fits(largest, entry):
        index = next(index for index in range(members.count) if not _fits(batch.shape_of(index), entry))
        raise ValueError(
            f"{members.name_of(index)} gives shape {batch.shape_of(index)}, which does not fit shape {shape}; "
            f"slice it, or give max_length or a larger shape ({members.describe(index)})"
        )
    return entry


def _fits(shape: Sequence[int], room: Sequence[int]) -> bool:
    """Say whether no extent of `shape` exceeds that of `room`."""
    return all(extent <= most for extent, most in zip(shape, room, strict=True))


def read_pad(pad: Any, entry: Tensor, axis: int) -> Tensor:
    """Return the `pad` argument in the dtype of `entry`, which it broadcasts to. A sequence lies along `axis`."""
    dtype = entry.dtype
    if isinstance(pad, (int, float, complex)):
        return _pad_number(pad, dtype)
    if isinstance(pad, list | tuple | range):
        numbers = [each if isinstance(each, int | float | complex) else read_array(each, "pad").item() for each in pad]
    else:
        given = read_array(pad, "pad")
        if given.ndim > 1:
            raise ValueError(f"pad must be one number, or one for each channel, got an array of shape {given.shape}")
        if not given.ndim:
            return _pad_number(given.item(), dtype)
        numbers = given.tolist()
    if axis < 0:
        raise ValueError("pad is a sequence, but along which axis? Give one number, axis=, or a layout with a C in it")
    if len(numbers) != entry.shape[axis]:
        raise ValueError(f"pad has {len(numbers)} entries, but there are {entry.shape[axis]} channels")
    values = from_buffer(b"".join(_pad_number(number, dtype).as_bytes() for number in numbers), dtype)
    return values.reshape([len(numbers) if index == axis else 1 for index in range(entry.ndim)])


def _pad_number(wanted: complex, dtype: DType) -> Tensor:
    """Return what `_pad_value` does, from a cache, since the checks take longer than stacking a small batch."""
    return cached_pad_value(wanted, dtype, None if type(wanted) is int else repr(wanted))


@lru_cache(maxsize=64)
def cached_pad_value(wanted: complex, dtype: DType, text: str | None) -> Tensor:
    """Call `_pad_value`. `text` is None for an int, and else tells apart equal numbers such as 0.0 and -0.0."""
    return _pad_value(wanted, dtype)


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


def carried_pad(filler: Tensor, dtype: DType) -> Tensor | None:
    """Return `filler` in `dtype` if casting it back gives the same bits, and otherwise None."""
    if dtype is filler.dtype:
        return filler
    if "complex" in (dtype._kind, filler.dtype._kind):
        return None
    carried = cast_tensor(filler, dtype)
    return carried if cast_tensor(carried, filler.dtype).as_bytes() == filler.as_bytes() else None


def narrowest_pad(filler: Tensor) -> Tensor:
    """Return `filler` in the narrowest dtype that carries it."""
    for name in ("int8", "uint8", "float16"):
        if as_dtype(name).itemsize < filler.dtype.itemsize:
            carried = carried_pad(filler, as_dtype(name))
            if carried is not None:
                return carried
    return filler


def fill_margins(result: Result, entry: Tensor, shape: tuple[int, ...], filler: Tensor, at_end: bool) -> None:
    """Fill the part of `entry` around a member of this shape, one axis's margin at a time."""
    filler = filler.broadcast_to(entry.shape)
    for axis, (extent, room) in enumerate(zip(shape, entry.shape, strict=True)):
        if extent >= room:
            continue
        if at_end:
            margin, inside = slice(room - extent), slice(room - extent, None)
        else:
            margin, inside = slice(extent, None), slice(extent)
        earlier_axes = (slice(None),) * axis
        margin_index, inside_index = (*earlier_axes, margin), (*earlier_axes, inside)
        result.write_cast(filler[margin_index], entry[margin_index])
        entry, filler = entry[inside_index], filler[inside_index]  # This avoids filling a corner twice.
