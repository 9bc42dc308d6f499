"""Arithmetic on tensors' shapes and strides, shared by the transfers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from interop import Layout, Tensor
from interop._device import Conversion, wrap_memory

Box = tuple[tuple[int, ...], tuple[int, ...]]


def describe(shape: Any, dtype: Any, layout: Layout | str | None) -> Tensor:
    """A tensor with no memory behind it, to validate the arguments before anything is allocated."""
    return wrap_memory(Tensor, 256, shape, None, dtype, layout=layout, device=-1, owner=None)


def boxes(shape: Sequence[int], itemsize: int, limit: int) -> Iterator[Box]:
    """Cut a non-empty row-major array into consecutive (start, shape) boxes of at most `limit` bytes."""
    rank = len(shape)
    if math.prod(shape) * itemsize <= limit:
        yield (0,) * rank, tuple(shape)
        return
    axis = next(axis for axis in range(rank) if math.prod(shape[axis + 1 :]) * itemsize <= limit)
    inner = shape[axis + 1 :]
    step = limit // (math.prod(inner) * itemsize)
    for outer in numpy.ndindex(*shape[:axis]):
        for first in range(0, shape[axis], step):
            yield (*outer, first, *[0] * len(inner)), (*[1] * axis, min(step, shape[axis] - first), *inner)


def memory_order(tensor: Tensor) -> list[int]:
    """The axes from the longest stride to the shortest."""
    strides = tensor.strides
    return sorted(range(tensor.ndim), key=lambda axis: -abs(strides[axis]))


def in_memory_order(leader: Tensor, follower: Tensor) -> tuple[Tensor, Tensor]:
    """Flip and permute two tensors of one shape alike, so that the first is row-major if it has no gaps."""
    if leader.is_row_major:
        return leader, follower
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in leader.strides)
    order = memory_order(leader)
    return leader[flips].transpose(*order), follower[flips].transpose(*order)


def keeps_bits(conversion: Conversion) -> bool:
    """Whether each element of the result is an element of the source, bit for bit."""
    return (
        conversion.dtype == conversion.source.dtype
        and conversion.dtype != "bool"
        and conversion.subtract is None
        and not (conversion.saturate or conversion.source_swapped)
    )
