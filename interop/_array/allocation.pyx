"""Allocates host arrays, and reports each copy of an array to the profiler."""
cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.stdint cimport uintptr_t

from .dtype cimport as_dtype
from .layout cimport as_layout
from .strides cimport as_integers, checked_nbytes, set_row_major
from .tensor cimport new_tensor, set_shape


cdef extern from "pages.h" nogil:
    void ask_for_huge_pages(void* address, size_t nbytes)

cpdef enum:
    ALIGNMENT = 64  # of every new array, in bytes. JAX copies anything less aligned.

cdef enum:
    HUGE_PAGE = 2 * 1024 * 1024
    MIN_BYTES_FOR_HUGE_PAGES = 2 * HUGE_PAGE

cdef object copy_observer = None


@cython.freelist(8)
cdef class Allocation:
    """The owner of a new array's memory. It exports a buffer, from which NumPy learns that it is writable."""

    def __dealloc__(self):
        PyMem_RawFree(self.block)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.data, self.nbytes, False, flags)


cdef int allocate_elements(Tensor tensor) except -1:
    """Give row-major strides and uninitialised host memory to a Tensor that has only its shape and dtype."""
    cdef Allocation memory = Allocation.__new__(Allocation)
    memory.nbytes = checked_nbytes(&tensor.axes, tensor.dtype.itemsize, "the result")
    # Faulting in small pages costs more than the cast that fills them.
    cdef size_t alignment = ALIGNMENT
    if memory.nbytes >= MIN_BYTES_FOR_HUGE_PAGES:
        alignment = HUGE_PAGE
    memory.block = PyMem_RawMalloc(<size_t>memory.nbytes + alignment)
    if not memory.block:
        raise MemoryError(f"cannot allocate {memory.nbytes} bytes for shape {tensor.shape} of {tensor.dtype}")
    cdef size_t padding = -<uintptr_t>memory.block & (alignment - 1)  # up to the next multiple of the alignment
    memory.data = <char*>memory.block + padding
    if alignment == HUGE_PAGE:
        ask_for_huge_pages(memory.data, memory.nbytes)
    set_row_major(&tensor.axes, tensor.dtype.itemsize)
    tensor.data = memory.data
    tensor.owner = memory
    return 0


cdef Tensor allocate_like(const Axes* axes, DType dtype):
    """Return a new, uninitialised, row-major host Tensor with the shape of `axes`."""
    cdef Tensor tensor = new_tensor(Tensor, axes.ndim, dtype, None)
    cdef int axis
    for axis in range(axes.ndim):
        tensor.axes.shape[axis] = axes.shape[axis]
    allocate_elements(tensor)
    return tensor


cdef Tensor describe_new(type cls, object shape, object dtype, object layout):
    """Check the arguments of an `empty` function, and return them as a `cls` with no strides or memory yet."""
    extents = as_integers(shape, "shape")
    cdef Tensor tensor = new_tensor(cls, len(extents), as_dtype(dtype), None)
    set_shape(tensor, extents)
    tensor.layout = as_layout(layout, tensor.axes.ndim)
    return tensor


def empty(shape, dtype, *, layout=None):
    """Allocate a Tensor in host memory, without initialising its elements.

    Args:
        shape: The extent of each axis, or one integer for a vector.
        dtype: The element type, such as "bfloat16".
        layout: One label for each axis, such as "NCHW". By default the Tensor is unlabelled.

    Returns:
        A writable, row-major Tensor whose address is a multiple of 64.

    Example:
        >>> batch = interop.empty((8, 3, 4, 4), "bfloat16", layout="NCHW")
        >>> batch
        Tensor(shape=(8, 3, 4, 4), dtype=bfloat16, layout=NCHW, device=cpu)
        >>> batch.data_ptr % 64
        0
    """
    cdef Tensor tensor = describe_new(Tensor, shape, dtype, layout)
    allocate_elements(tensor)
    return tensor


cpdef int note_copy(int64_t nbytes, str reason) except -1:
    """Tell the profiler, if one is recording, that `nbytes` have been copied for this reason."""
    observer = copy_observer  # Another thread may be ending the recording.
    if observer is not None:
        observer(nbytes, reason)
    return 0


def set_copy_observer(observer):
    """From now on, call `observer(nbytes, reason)` after each copy, on the thread that made it. None stops that."""
    global copy_observer
    copy_observer = observer
