cimport cython
from libc.stdint cimport int64_t

from .._system.gil cimport HAS_GIL
from .dtype cimport DType
from .layout cimport Layout, LayoutChange
from .strides cimport Axes, count_elements, is_dense


cdef enum:
    HOST = -1
    INLINE_RANK = 6


@cython.no_gc  # here too, or a subclass in another module would take it for tracked
cdef class Tensor:
    cdef char* data
    cdef Axes axes
    cdef readonly DType dtype
    cdef readonly Layout layout
    cdef object owner  # keeps the memory alive, and is shared by every view
    cdef int device_index  # HOST, or a CUDA ordinal
    cdef readonly bint readonly
    cdef bint swapped  # in foreign byte order; such a Tensor never reaches the user
    cdef bint released
    cdef bint may_move  # its library could still move or free the memory, until its Reader is told to keep it in place
    cdef int64_t inline_axes[2 * INLINE_RANK]
    cdef bytearray spilled_axes  # past INLINE_RANK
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
    if tensor.released:
        raise ValueError("this buffer is closed")
    return 0


cdef inline object owner_of_open(Tensor tensor):
    """Another thread may be closing a buffer."""
    if HAS_GIL or tensor.device_index == HOST:
        check_open(tensor)
        return tensor.owner
    with cython.critical_section(DEVICE_GUARD):
        check_open(tensor)
        return tensor.owner


cdef inline int64_t nbytes_of(Tensor tensor) noexcept:
    return count_elements(&tensor.axes) * tensor.dtype.itemsize


cdef inline bint is_row_major_tensor(Tensor tensor) noexcept:
    return is_dense(&tensor.axes, tensor.dtype.itemsize, True)


cdef inline void copy_axes(Tensor view, int to, Tensor source, int start, int count) noexcept:
    cdef int axis
    for axis in range(count):
        view.axes.shape[to + axis] = source.axes.shape[start + axis]
        view.axes.strides[to + axis] = source.axes.strides[start + axis]
