"""Runs a conversion whose source is on the device. The queue's device must be current."""

import numpy

import interop
from interop import DType, Tensor
from interop._device import Conversion

from .._jit.launch import Axis, Cast, Place, launch
from .._memory.arrays import keeps_bits
from .._memory.owners import ordered
from .._runtime.streams import Queue
from .chunks import send
from .copy import copy_on_device, scratch_like


def convert_on_device(queue: Queue, conversion: Conversion, source: Tensor, target: Tensor) -> None:
    """Fill the non-empty `target`. `source` is `conversion.source`, or a copy of it on the device."""
    in_place = conversion.channels is None and _placement(source) == _placement(target)
    if interop.may_share_memory(source, target) and not in_place:
        result = scratch_like(queue, target)
        convert_on_device(queue, conversion, source, result)
        copy_on_device(queue, result, target)
    elif conversion.channels is None and keeps_bits(conversion) and not in_place:
        copy_on_device(queue, source, target)
    else:
        _run_kernel(queue, conversion, source, target)


def _placement(tensor: Tensor) -> tuple[int, tuple[int, ...], int]:
    return tensor.data_ptr, tensor.strides, tensor.dtype.itemsize


def _run_kernel(queue: Queue, conversion: Conversion, source: Tensor, target: Tensor) -> None:
    channels = numpy.array(conversion.channels or (), numpy.int64)
    subtract, subtract_strides = _compact(conversion.subtract, conversion.working, target.ndim)
    scale, scale_strides = _compact(conversion.scale, conversion.working, target.ndim)
    reads, channels_address = [source], 0
    if channels.size or subtract.size:
        packed = Conversion(numpy.concatenate([table.view(numpy.uint8) for table in (channels, subtract, scale)]))
        tables = scratch_like(queue, packed.source)
        send(queue, packed, tables)
        reads.append(tables)
        channels_address = tables.data_ptr
    subtract_address = channels_address + channels.nbytes
    origin = Place(source.data_ptr, target.data_ptr, subtract_address, subtract_address + subtract.nbytes)

    channel_axis = None if conversion.channels is None else conversion.channel_axis
    strides = map(Place, source.strides, target.strides, subtract_strides, scale_strides)
    axes = [Axis(target.shape[index], place, index == channel_axis) for index, place in enumerate(strides)]
    working_size = conversion.working.itemsize if subtract.size else 0
    cast = Cast(source.dtype, target.dtype, keeps_bits(conversion), working_size, bool(conversion.saturate))
    with ordered(queue, writes=target, reads=tuple(reads)):
        launch(queue, cast, origin, axes, channels_address)


def _compact(operand: Tensor | None, working: DType, rank: int) -> tuple[numpy.ndarray, tuple[int, ...]]:
    """An operand's distinct values as a flat array, and the strides that broadcast them again."""
    if operand is None:
        return numpy.empty(0), (0,) * rank
    distinct = operand[(*(slice(None if stride else 1) for stride in operand.strides), ...)]
    values = interop.convert(distinct, working)
    strides = tuple(stride if extent > 1 else 0 for extent, stride in zip(values.shape, values.strides, strict=True))
    return interop.to_numpy(values).reshape(-1), strides
