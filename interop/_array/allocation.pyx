"""New host arrays, and the count of copies made."""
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

cdef enum:
    ALIGNMENT = 64  # JAX copies anything less aligned
    HUGE_PAGE = 2 * 1024 * 1024
    HUGE_FROM = 2 * HUGE_PAGE

cdef object copy_observer = None


@cython.freelist(8)
cdef class Allocation:
    """Owns a new array's memory. It exports a buffer so that NumPy knows that the memory is writable."""

    def __dealloc__(self):
        PyMem_RawFree(self.block)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.data, self.nbytes, False, flags)


cdef int allocate_elements(Tensor tensor) except -1:
    """Gives row-major strides and new memory to a Tensor that has only its shape and dtype."""
    cdef Allocation memory = Allocation.__new__(Allocation)
    memory.nbytes = checked_nbytes(&tensor.axes, tensor.dtype.itemsize, "the result")
    # Faulting in small pages costs more than the cast that fills them.
    cdef size_t alignment = HUGE_PAGE if memory.nbytes >= HUGE_FROM else ALIGNMENT
    memory.block = PyMem_RawMalloc(<size_t>memory.nbytes + alignment)
    if not memory.block:
        raise MemoryError(f"cannot allocate {memory.nbytes} bytes for shape {tensor.shape} of {tensor.dtype}")
    memory.data = <char*>memory.block + (-<uintptr_t>memory.block & (alignment - 1))
    if alignment == HUGE_PAGE:
        ask_for_huge_pages(memory.data, memory.nbytes)
    set_row_major(&tensor.axes, tensor.dtype.itemsize)
    tensor.data = memory.data
    tensor.owner = memory
    return 0


cdef Tensor allocate_like(const Axes* axes, DType dtype):
    cdef Tensor tensor = new_tensor(Tensor, axes.ndim, dtype, None)
    cdef int axis
    for axis in range(axes.ndim):
        tensor.axes.shape[axis] = axes.shape[axis]
    allocate_elements(tensor)
    return tensor


cdef Tensor describe_new(type cls, object shape, object dtype, object layout):
    """The arguments of an `empty`, as a Tensor that has no strides or memory yet."""
    extents = as_integers(shape, "shape")
    cdef Tensor tensor = new_tensor(cls, len(extents), as_dtype(dtype), None)
    set_shape(tensor, extents)
    tensor.layout = as_layout(layout, tensor.axes.ndim)
    return tensor


def empty(shape, dtype, *, layout=None):
    """A new row-major Tensor, 64-byte aligned, whose elements are not initialised."""
    cdef Tensor tensor = describe_new(Tensor, shape, dtype, layout)
    allocate_elements(tensor)
    return tensor


cpdef int note_copy(int64_t nbytes, str reason) except -1:
    """Tells the profiler, if one is recording, of a copy."""
    observer = copy_observer  # another thread may be ending the recording
    if observer is not None:
        observer(nbytes, reason)
    return 0


def set_copy_observer(observer):
    """From now on, call `observer(nbytes, reason)` after each copy, on the thread that made it. None stops that."""
    global copy_observer
    copy_observer = observer
