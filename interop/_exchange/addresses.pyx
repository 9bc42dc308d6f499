"""Tensors over memory that is known by its address."""
from libc.stdint cimport uintptr_t

from .._array.dtype cimport as_dtype
from .._array.layout cimport as_layout
from .._array.reach cimport check_description
from .._array.tensor cimport Tensor, check_open
from .buffers cimport with_geometry


def wrap_memory(type cls, uintptr_t address, shape, strides, dtype, *, layout=None, readonly=False, int device, owner):
    """A `cls`, which is Tensor or a subclass, over memory that `owner` keeps alive. `device` is -1 for the host."""
    if not issubclass(cls, Tensor):
        raise TypeError(f"cls must derive from Tensor, got {cls}")
    cdef Tensor tensor = with_geometry(cls, as_dtype(dtype), shape, strides, owner, "the array")
    tensor.data = <char*>address
    tensor.layout = as_layout(layout, tensor.axes.ndim)
    tensor.readonly = readonly
    tensor.device_index = device
    check_description(tensor, "the array")
    return tensor


def owner_of(Tensor tensor not None):
    check_open(tensor)
    return tensor.owner
