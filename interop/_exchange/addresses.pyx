"""Tensors over memory that is known by its address."""
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uintptr_t

from .._array.dtype cimport as_dtype
from .._array.layout cimport as_layout
from .._array.reach cimport check_description
from .._array.tensor cimport Tensor, check_open
from .buffers cimport with_geometry


cdef struct ArrowArray:  # the start of it, as Arrow's C data interface lays it out
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const void** buffers
    ArrowArray** children


def arrow_values(capsule):
    """Return the address and the number of the values in an exported Arrow array, or in its lists of a fixed size."""
    cdef const ArrowArray* array = <const ArrowArray*>PyCapsule_GetPointer(capsule, "arrow_array")
    if array.n_children:
        array = array.children[0]
    if array.n_buffers != 2 or array.offset:
        raise ValueError("the Arrow array does not hold plain values from the start of its buffer")
    return <uintptr_t>array.buffers[1], array.length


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
