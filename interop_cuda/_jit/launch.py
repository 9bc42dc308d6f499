"""Plans a strided conversion and launches `_kernels/convert.cu`, whose structs and constants are mirrored here."""

import ctypes
import functools
import math
import struct
from typing import NamedTuple

from interop import DType
from interop._device import describe_dtype

from .._runtime.driver import call
from .._runtime.streams import Queue
from .nvrtc import load_kernel

_MAX_RANK, _PACK, _TILE, _THREADS = 48, 8, 32, 256
_KINDS = {"bool": 0, "int": 1, "uint": 2, "float": 3, "complex": 3}
_SPECIALS = {None: 0, "ieee": 0, "fn": 1, "fnuz": 2, "fnu": 3}
_JOB_HEAD = struct.Struct("=18I6Q2i")
_AXIS = struct.Struct("=5q")

_MAX_BLOCKS = 2**31 - 1
# From this many elements on, a cast is worth a build of its own.
_FIXED_CAST_SIZE = 1 << 18
# With a shorter side, most of a tile's threads would idle.
_SHORTEST_TILED_SIDE = _TILE // 2


class Cast(NamedTuple):
    source: DType
    target: DType
    keeps_bits: bool
    working_size: int = 0
    saturate: bool = False


class Place(NamedTuple):
    """Addresses, or byte strides, of the four arrays."""

    source: int
    target: int
    subtract: int = 0
    scale: int = 0


class Axis(NamedTuple):
    extent: int
    strides: Place
    picks_channels: bool = False


def launch(queue: Queue, cast: Cast, origin: Place, axes: list[Axis], channels_address: int = 0) -> None:
    """Queue the conversion of a non-empty array. The queue's device must be current."""
    axes = merge_axes(axes)
    size = math.prod(axis.extent for axis in axes)
    across = min(range(len(axes)), key=lambda index: abs(axes[index].strides.source) or math.inf)
    if across and axes[0].strides.source and min(axes[0].extent, axes[across].extent) >= _SHORTEST_TILED_SIDE:
        axes.insert(1, axes.pop(across))
        name = "convert_tiles"
        blocks = count = _count_pieces(axes, _TILE, _TILE)
    else:
        name = "convert_rows"
        count = _count_pieces(axes, _PACK)
        blocks = -(-count // _THREADS)

    source_bits, target_bits = origin.source, origin.target
    for axis in axes:
        source_bits |= axis.strides.source
        target_bits |= axis.strides.target
    aligned = not (source_bits % cast.source.itemsize or target_bits % cast.target.itemsize)
    fields = _cast_fields(cast, aligned)
    channel_axis = next((index for index, axis in enumerate(axes) if axis.picks_channels), -1)
    job = ctypes.create_string_buffer(_JOB_HEAD.size + _MAX_RANK * _AXIS.size)
    _JOB_HEAD.pack_into(job, 0, *fields, *origin, channels_address, count, channel_axis, len(axes))
    for index, axis in enumerate(axes):
        _AXIS.pack_into(job, _JOB_HEAD.size + index * _AXIS.size, axis.extent, *axis.strides)

    kernel = load_kernel(queue.device, ",".join(map(str, fields)) if size >= _FIXED_CAST_SIZE else None, name)
    parameters = ctypes.c_void_p(ctypes.addressof(job))
    grid, block = (min(blocks, _MAX_BLOCKS), 1, 1), (_THREADS, 1, 1)
    call("cuLaunchKernel", kernel, *grid, *block, 0, queue.handle, ctypes.addressof(parameters), 0)


def merge_axes(axes: list[Axis]) -> list[Axis]:
    """The fewest axes, and at least one, that visit the same elements, with the target's fastest first."""
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides.target) if axis.extent > 1 else math.inf):
        if merged and _continues(merged[-1], axis):
            merged[-1] = Axis(merged[-1].extent * axis.extent, merged[-1].strides)
        elif axis.extent > 1 or axis.picks_channels:
            merged.append(axis)
    return merged or [Axis(1, Place(0, 0))]


def _continues(inner: Axis, outer: Axis) -> bool:
    if inner.picks_channels or outer.picks_channels:
        return False
    return outer.strides == tuple(stride * inner.extent for stride in inner.strides)


def _count_pieces(axes: list[Axis], *sides: int) -> int:
    cut = math.prod(-(-axis.extent // side) for axis, side in zip(axes, sides, strict=False))
    return cut * math.prod(axis.extent for axis in axes[len(sides) :])


@functools.cache
def _cast_fields(cast: Cast, aligned: bool) -> tuple[int, ...]:
    formats: tuple[int, ...]
    if cast.keeps_bits:
        # All types of one size share a build.
        formats = (_KINDS["uint"], cast.source.itemsize, 1, 0, 0, 0, 0) * 2
    else:
        formats = (*_format_fields(cast.source), *_format_fields(cast.target))
    return (*formats, int(cast.keeps_bits), cast.working_size, int(cast.saturate), int(aligned))


def _format_fields(dtype: DType) -> tuple[int, ...]:
    info = describe_dtype(dtype)
    parts = 2 if info.kind == "complex" else 1
    head = (_KINDS[info.kind], info.itemsize // parts, parts)
    if info.kind == "float" and info.itemsize < 4:
        return (*head, info.mantissa_bits, info.bias, _SPECIALS[info.specials], info.largest_code)
    return (*head, 0, 0, 0, 0)
