"""Views of any array or of memory at an address, and questions about where elements lie. Nothing here copies."""
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uintptr_t

from .._array.dtype cimport as_dtype
from .._array.layout cimport Layout, as_layout, make_layout
from .._array.reach cimport check_description, ranges_overlap
from .._array.strides cimport is_dense
from .._array.tensor cimport Tensor, check_open, copy_axes, is_row_major_tensor, new_view, relabelled
from .buffers cimport with_geometry
from .lookup cimport reader_of
from .reader cimport VIEWING, Reader
from .reading cimport describe_array, view_array

import numpy

cnp.import_array()


def view(x, *, layout=None):
    """A Tensor over the memory of any array. It never copies, and raises BufferError where it would have to."""
    cdef Tensor tensor = view_array(x, "x", VIEWING)
    return tensor if layout is None else relabelled(tensor, layout)


cdef inline bint is_plain_ndarray(object x) noexcept:
    return cnp.PyArray_CheckExact(x) and cnp.PyArray_TYPE(<cnp.ndarray>x) <= cnp.NPY_DOUBLE


def is_row_major(x):
    """Whether the strides of `x` are dense with the last axis fastest: exactly NumPy's C flag."""
    if is_plain_ndarray(x):
        return cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>x)
    return is_row_major_tensor(describe_array(x, "x"))


def is_column_major(x):
    """Whether the strides of `x` are dense with the first axis fastest: exactly NumPy's F flag."""
    cdef Tensor tensor = describe_array(x, "x")
    return is_dense(&tensor.axes, tensor.dtype.itemsize, False)


def may_share_memory(a, b):
    """Whether the byte ranges of two arrays, of any frameworks, overlap."""
    return ranges_overlap(describe_array(a, "a"), describe_array(b, "b"))


def split(x):
    """The list of views of `x` along axis 0. They are NumPy, torch or CuPy arrays if `x` is one, else Tensors."""
    cdef Reader reader = reader_of(x)
    if not (reader.has_views and reader.is_native(x, "x") and x.ndim):
        return split_tensor(view_array(x, "x", VIEWING))
    if isinstance(x, numpy.matrix):  # whose rows keep rank 2
        x = numpy.asarray(x)
    # The framework's own views carry what a Tensor cannot: autograd history, lazy bits and byte order.
    return [x[index, ...] for index in range(x.shape[0])]


cdef list split_tensor(Tensor source):
    if source.axes.ndim == 0:
        raise ValueError("x has rank 0, so there is no axis to split")
    cdef Layout layout = None if source.layout is None else make_layout(source.layout.labels[1:])
    cdef list views = [None] * source.axes.shape[0]
    cdef Tensor view
    cdef size_t index
    for index in range(<size_t>source.axes.shape[0]):
        view = new_view(source, source.axes.ndim - 1)
        copy_axes(view, 0, source, 1, view.axes.ndim)
        view.data = <char*>(<uintptr_t>view.data + index * <size_t>source.axes.strides[0])
        view.layout = layout
        views[index] = view
    return views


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
