# The part of tensor.pyx that allocates host arrays, and tells the profiler of each copy.


cdef extern from "Python.h":
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t address, size_t nbytes)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t address)

cpdef enum:
    ALIGNMENT = 64  # of every new array, in bytes. JAX copies anything less aligned.

cdef enum:
    PYTHON_DOMAIN = 0  # where `tracemalloc` counts Python's own allocations, and so the small arrays

cdef object copy_observer = None
cdef Spares spares
cdef object SPARES_GUARD = object()


@cython.freelist(8)
cdef class Allocation:
    """The owner of a new array's memory. It exports a buffer, from which NumPy learns that it is writable."""

    def __dealloc__(self):
        if self.nbytes < MIN_BLOCK_BYTES:
            PyMem_RawFree(self.block)
        elif self.block:
            PyTraceMalloc_Untrack(PYTHON_DOMAIN, <uintptr_t>self.block)
            with cython.critical_section(SPARES_GUARD):
                keep_spare(&spares, <Block*>self.block)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.data, self.nbytes, False, flags)


def _release_spares():
    """Free the blocks that are kept for reuse."""
    with cython.critical_section(SPARES_GUARD):
        while spares.count:
            free_block(remove_spare(&spares, 0))


# After a fork, both processes would have to copy each page of a spare block as they wrote to it.
call_before_forks(_release_spares)


cdef inline void find_memory(Allocation memory) noexcept:
    """Set the `block` and the `data` of an Allocation that has its size. `block` stays NULL if there is no memory."""
    cdef Block* block
    if memory.nbytes < MIN_BLOCK_BYTES:
        memory.block = PyMem_RawMalloc(<size_t>memory.nbytes + ALIGNMENT)
        memory.data = <char*>((<uintptr_t>memory.block + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT)
        return
    with cython.critical_section(SPARES_GUARD):
        block = take_spare(&spares, memory.nbytes)
    if not block:
        block = new_block(memory.nbytes, ALIGNMENT)
    if block:
        memory.block, memory.data = block, block.data
        PyTraceMalloc_Track(PYTHON_DOMAIN, <uintptr_t>block, memory.nbytes)


cdef int allocate_elements(Tensor tensor) except -1:
    """Give row-major strides and uninitialised host memory to a Tensor that has only its shape and dtype."""
    cdef Allocation memory = Allocation.__new__(Allocation)
    memory.nbytes = checked_nbytes(&tensor.axes, tensor.dtype.itemsize, "the result")
    find_memory(memory)
    if not memory.block:
        _release_spares()
        find_memory(memory)
    if not memory.block:
        raise MemoryError(f"cannot allocate {memory.nbytes} bytes for shape {tensor.shape} of {tensor.dtype}")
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
