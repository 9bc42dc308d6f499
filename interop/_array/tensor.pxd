# tensor.pyx documents each function.
cimport cython
from libc.stdint cimport int64_t

from .._system.gil cimport HAS_GIL
from .axes cimport Axes, Layout, LayoutChange, count_elements, is_dense
from .dtype cimport DType


cdef enum:
    HOST = -1  # the `device_index` of host memory
    INLINE_RANK = 6  # the highest rank whose shape and strides fit inside the Tensor object


@cython.no_gc  # needed here too, or a subclass in another module would assume that the collector tracks Tensors
cdef class Tensor:
    cdef char* data  # the address of the first element
    cdef Axes axes  # points into `inline_axes` or `spilled_axes`, where the strides directly follow the shape
    cdef readonly DType dtype
    cdef readonly Layout layout  # None if the axes are unlabelled
    cdef object owner  # keeps the memory alive, and is shared by every view
    cdef int device_index  # HOST, or a CUDA ordinal
    cdef readonly bint readonly
    cdef bint constant  # nothing can write to the memory, since its owner is read-only too
    cdef bint swapped  # the elements are in foreign byte order. Such a Tensor never reaches the user.
    cdef bint released  # it is a buffer that has been closed, so its memory must not be used
    cdef bint may_move  # its library could move or free the memory, until `Reader.keep_in_place` is called
    cdef int64_t inline_axes[2 * INLINE_RANK]  # the shape and strides, up to INLINE_RANK
    cdef bytearray spilled_axes  # the shape and strides, for a higher rank
    cdef object __weakref__


# In a free-threaded Python, a critical section on this guards all the state of devices, as the GIL otherwise does.
cdef object DEVICE_GUARD

cdef Tensor new_tensor(type cls, int ndim, DType dtype, object owner)
cdef Tensor new_view(Tensor source, int ndim)
cdef Tensor same_view(Tensor source)
cdef Tensor relabelled(Tensor source, object layout)
cdef Tensor rearranged(Tensor source, LayoutChange change)
cdef int set_shape(Tensor tensor, tuple shape) except -1
cpdef int check_on_host(Tensor tensor, str operation) except -1


cdef inline int check_open(Tensor tensor) except -1:
    """Raise ValueError if `tensor` is a buffer that has been closed."""
    if tensor.released:
        raise ValueError("this buffer is closed")
    return 0


cdef inline object owner_of_open(Tensor tensor):
    """Return the owner of the memory, or raise ValueError if `tensor` has been closed.

    Without the GIL, another thread could close a device buffer between the check and the read, so both are guarded.
    """
    if HAS_GIL or tensor.device_index == HOST:
        check_open(tensor)
        return tensor.owner
    with cython.critical_section(DEVICE_GUARD):
        check_open(tensor)
        return tensor.owner


cdef inline int64_t nbytes_of(Tensor tensor) noexcept:
    """Return the bytes that the elements would take if they were dense."""
    return count_elements(&tensor.axes) * tensor.dtype.itemsize


cdef inline bint is_row_major_tensor(Tensor tensor) noexcept:
    """Say whether the elements are dense with the last axis fastest."""
    return is_dense(&tensor.axes, tensor.dtype.itemsize, True)


cdef inline void copy_axes(Tensor view, int to, Tensor source, int start, int count) noexcept:
    """Copy the extents and strides of `count` axes, from axis `start` of `source` to axis `to` of `view`."""
    cdef int axis
    for axis in range(count):
        view.axes.shape[to + axis] = source.axes.shape[start + axis]
        view.axes.strides[to + axis] = source.axes.strides[start + axis]


@cython.final
cdef class Allocation:
    cdef void* block  # what the allocator returned
    cdef char* data  # the first aligned address in the block, where the elements start
    cdef int64_t nbytes  # the size of the elements, without the padding before them


cdef Tensor allocate_like(const Axes* axes, DType dtype)
cdef int allocate_elements(Tensor tensor) except -1
cdef Tensor describe_new(type cls, object shape, object dtype, object layout)
cpdef int note_copy(int64_t nbytes, str reason) except -1
