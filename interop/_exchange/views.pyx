"""Makes views, and answers questions about where an array's elements lie. Nothing here copies.

The public functions come first. The rest let Readers that are written in Python view memory at an address.
"""
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int64_t, uintptr_t

from .._array.axes cimport Layout, as_layout, is_dense, make_layout
from .._array.dtype cimport as_dtype
from .._array.reach cimport check_description, ranges_overlap
from .._array.tensor cimport Tensor, check_open, copy_axes, is_row_major_tensor, new_view, relabelled
from .interface cimport VIEWING, Reader
from .reading cimport describe_array, reader_of, tensor_with_shape, view_array

import numpy

cnp.import_array()

cdef tuple PROTOCOLS = (
    "__dlpack__", "__dlpack_c_exchange_api__", "__array__", "__array_interface__", "__cuda_array_interface__"
)

# The first fields of the struct of this name in Arrow's C data interface.
cdef struct ArrowArray:
    int64_t length  # the number of items
    int64_t null_count
    int64_t offset  # how many items to skip at the start of each buffer
    int64_t n_buffers
    int64_t n_children
    const void** buffers  # for plain numbers: the bitmap of nulls, and then the values
    ArrowArray** children  # for lists: the array of their values


def view(x, *, layout=None):
    """Return a Tensor that describes the memory of any array, with no copy.

    Args:
        x: An array of any supported framework, or any object with DLPack, the buffer protocol or an array interface.
        layout: One label for each axis, such as "HWC". By default a Tensor keeps its labels, and any other array has
            none.

    Returns:
        A Tensor that shares the memory of `x` and keeps it alive. For an array on a GPU, it is a CudaBuffer.

    Raises:
        TypeError: `x` is not an array of numbers.
        BufferError: `x` cannot be read without a copy, as when it is in foreign byte order. `interop.convert` makes
            that copy.

    Example:
        >>> photo = np.zeros((4, 6, 3), np.uint8)
        >>> interop.view(photo, layout="HWC")
        Tensor(shape=(4, 6, 3), dtype=uint8, layout=HWC, device=cpu)
    """
    cdef Tensor tensor = view_array(x, "x", VIEWING)
    return tensor if layout is None else relabelled(tensor, layout)


def is_array(x):
    """Return whether an object is an array of any framework, without reading it or importing anything.

    An array is whatever has DLPack, the buffer protocol, an array interface or `__array__`, so `bytes` and Pillow's
    images are arrays too. A function may still refuse one for what it holds, such as strings or missing values.

    Args:
        x: Any object.

    Example:
        >>> [interop.is_array(x) for x in (np.zeros(2), np.float32(1), b"ab", [1, 2], 1.0, "ab")]
        [True, True, True, False, False, False]
    """
    if PyObject_CheckBuffer(x) or PyCapsule_IsValid(x, "dltensor") or PyCapsule_IsValid(x, "dltensor_versioned"):
        return True
    # The class is asked first, because an interface may be a property that copies the elements or waits for a GPU.
    cls = type(x)
    if any([getattr(cls, name, None) is not None for name in PROTOCOLS]):
        return True
    return not isinstance(x, type) and any([has_protocol(x, name) for name in PROTOCOLS])


cdef bint has_protocol(object x, str name) except -1:
    """Say whether an instance has the attribute `name`. A record that finds its attributes by key has none."""
    try:
        return bool(getattr(x, name, None))
    except LookupError:
        return False


cdef inline bint is_plain_ndarray(object x) noexcept:
    """Say whether `x` is exactly a NumPy array of bools, integers, float32 or float64, which needs no checks."""
    return cnp.PyArray_CheckExact(x) and cnp.PyArray_TYPE(<cnp.ndarray>x) <= cnp.NPY_DOUBLE


def is_row_major(x):
    """Return whether the elements of an array are dense with the last axis fastest.

    This is exactly NumPy's C-contiguous flag: an axis of extent 1 may have any stride, and an empty array counts.

    Args:
        x: An array of any framework.

    Example:
        >>> x = np.zeros((2, 3))
        >>> interop.is_row_major(x), interop.is_row_major(x.T), interop.is_row_major(x[:, ::2])
        (True, False, False)
    """
    if is_plain_ndarray(x):
        return cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>x)
    return is_row_major_tensor(describe_array(x, "x"))


def is_column_major(x):
    """Return whether the elements of an array are dense with the first axis fastest.

    This is exactly NumPy's F-contiguous flag: an axis of extent 1 may have any stride, and an empty array counts.

    Args:
        x: An array of any framework.

    Example:
        >>> x = np.zeros((2, 3))
        >>> interop.is_column_major(x), interop.is_column_major(x.T)
        (False, True)
    """
    cdef Tensor tensor = describe_array(x, "x")
    return is_dense(&tensor.axes, tensor.dtype.itemsize, False)


def may_share_memory(a, b):
    """Return whether the address ranges of two arrays overlap.

    Only each array's lowest and highest address are compared. So False means that they share no element, but two arrays
    that interleave give True even if they share none.

    Args:
        a, b: Arrays of any frameworks, which need not be the same.

    Example:
        >>> x = np.arange(6)
        >>> interop.may_share_memory(x, interop.view(x)[2:])
        True
        >>> interop.may_share_memory(x[:3], x[3:])
        False
    """
    return ranges_overlap(describe_array(a, "a"), describe_array(b, "b"))


def split(x):
    """Split an array along its first axis into a list of views, with no copy.

    Args:
        x: An array of rank 1 or more.

    Returns:
        One view for each index of the first axis, without that axis. They are NumPy, torch or CuPy arrays if `x` is
        one, and otherwise Tensors.

    Example:
        >>> [row.tolist() for row in interop.split(np.arange(6).reshape(2, 3))]
        [[0, 1, 2], [3, 4, 5]]
    """
    cdef Reader reader = reader_of(x)
    if not (reader.has_views and reader.is_native(x, "x") and x.ndim):
        return split_tensor(view_array(x, "x", VIEWING))
    if isinstance(x, numpy.matrix):  # Its rows keep rank 2.
        x = numpy.asarray(x)
    if cnp.PyArray_CheckExact(x) and x.ndim > 1:
        return list(x)
    # The framework's own views carry what a Tensor cannot: autograd history, lazy bits and byte order.
    if cnp.PyArray_Check(x):  # Without the dots, NumPy would give scalars for a vector.
        return [x[index, ...] for index in range(len(x))]
    return [x[index] for index in range(x.shape[0])]


cdef list split_tensor(Tensor source):
    """Return the views of a Tensor along its first axis, each with the remaining labels."""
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


def wrap_memory(type cls, uintptr_t address, shape, strides, dtype, *, layout=None, readonly=False, int device, owner):
    """Return a view of the memory at `address`, which `owner` keeps alive, as `cls`: Tensor or a subclass.

    `strides` are in bytes, or None for row-major. `device` is a CUDA ordinal, or -1 for the host.
    """
    if not issubclass(cls, Tensor):
        raise TypeError(f"cls must derive from Tensor, got {cls}")
    cdef Tensor tensor = tensor_with_shape(cls, as_dtype(dtype), shape, strides, owner, "the array")
    tensor.data = <char*>address
    tensor.layout = as_layout(layout, tensor.axes.ndim)
    tensor.readonly = readonly
    tensor.device_index = device
    check_description(tensor, "the array")
    return tensor


def owner_of(Tensor tensor not None):
    """Return the object that keeps a Tensor's memory alive, or raise ValueError if the Tensor has been closed."""
    check_open(tensor)
    return tensor.owner


def arrow_values(capsule):
    """Return the address and the number of the values in an exported Arrow array, or in its lists of a fixed size."""
    cdef const ArrowArray* array = <const ArrowArray*>PyCapsule_GetPointer(capsule, "arrow_array")
    if array.n_children:
        array = array.children[0]
    if array.n_buffers != 2 or array.offset:
        raise ValueError("the Arrow array does not hold plain values from the start of its buffer")
    return <uintptr_t>array.buffers[1], array.length
