"""New device arrays, and copies between arrays on one device. The queue's device must be current."""

from typing import Any, TypeVar

import numpy

from interop import Layout, Tensor
from interop._device import wrap_memory

from .._jit.launch import Axis, Cast, Place, launch, merge_axes
from .._jit.nvrtc import can_compile
from .._memory.arrays import describe, in_memory_order
from .._memory.owners import PooledMemory, ordered
from .._runtime.driver import bindings, call
from .._runtime.streams import Queue

_MAX_PITCH = 2**31 - 1

T = TypeVar("T", bound=Tensor)


def allocate(cls: type[T], queue: Queue, shape: tuple[int, ...], dtype: Any, layout: Layout | str | None = None) -> T:
    """A row-major array that may be used on `queue` inside `ordered`."""
    memory = PooledMemory(queue, describe(shape, dtype, layout).nbytes)
    return wrap_memory(
        cls, memory.address, shape, None, dtype, layout=layout, device=queue.device.ordinal, owner=memory
    )


def scratch_like(queue: Queue, tensor: Tensor) -> Tensor:
    return allocate(Tensor, queue, tensor.shape, tensor.dtype)


def copy_on_device(queue: Queue, source: Tensor, target: Tensor) -> None:
    """Copy the bits of a non-empty array to one that it does not overlap."""
    target, source = in_memory_order(target, source)
    with ordered(queue, writes=target, reads=(source,)):
        if source.is_row_major and target.is_row_major:
            call("cuMemcpyDtoDAsync", target.data_ptr, source.data_ptr, source.nbytes, queue.handle)
            return
        origin = Place(source.data_ptr, target.data_ptr)
        axes = [
            Axis(extent, Place(*strides))
            for extent, *strides in zip(source.shape, source.strides, target.strides, strict=True)
        ]
        if can_compile(queue.device):
            launch(queue, Cast(source.dtype, target.dtype, keeps_bits=True), origin, axes)
        else:
            _copy_rectangles(queue, source.dtype.itemsize, origin, merge_axes(axes))


def dense_copy(queue: Queue, source: Tensor) -> Tensor:
    """`source` itself if it is row-major, else a copy that is."""
    if source.is_row_major:
        return source
    dense = scratch_like(queue, source)
    copy_on_device(queue, source, dense)
    return dense


def _copy_rectangles(queue: Queue, itemsize: int, origin: Place, axes: list[Axis]) -> None:
    """The slow way, for want of a kernel: one 2-D copy for each index of the other axes."""
    width = itemsize * axes.pop(0).extent if axes[0].strides == Place(itemsize, itemsize) else itemsize
    candidates = [axis for axis in axes if all(width <= stride <= _MAX_PITCH for stride in axis.strides[:2])]
    rows = max(candidates, key=lambda axis: axis.extent, default=Axis(1, Place(width, width)))
    others = [axis for axis in axes if axis is not rows]
    copy = bindings().CUDA_MEMCPY2D()
    copy.srcMemoryType = copy.dstMemoryType = bindings().CUmemorytype.CU_MEMORYTYPE_DEVICE
    copy.srcPitch, copy.dstPitch, copy.WidthInBytes, copy.Height = *rows.strides[:2], width, rows.extent
    for index in numpy.ndindex(*(axis.extent for axis in others)):
        copy.srcDevice = origin.source + sum(i * axis.strides.source for i, axis in zip(index, others, strict=True))
        copy.dstDevice = origin.target + sum(i * axis.strides.target for i, axis in zip(index, others, strict=True))
        call("cuMemcpy2DAsync", copy, queue.handle)
