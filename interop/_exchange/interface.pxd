# interface.pyx documents each function.
cimport cython
from libc.stdint cimport int64_t

from .._array.dtype cimport DType
from .._array.tensor cimport Tensor

# The properties of memory that may stop a library from sharing it. Each is one bit of a mask.
cdef enum Obstacle:
    FOREIGN_ORDER = 1 << 0  # its bytes are not in native order
    NEGATIVE_STRIDES = 1 << 1
    NOT_DENSE = 1 << 2  # it has gaps or repeats, in whatever order its axes are taken
    NOT_ROW_MAJOR = 1 << 3
    READ_ONLY = 1 << 4
    WRITABLE = 1 << 5  # through this array or another, for a library that takes its arrays to be constant
    MISALIGNED = 1 << 6  # its address or a stride is not a multiple of the item size
    NOT_ALIGNED_TO_64 = 1 << 7
    NOT_ALIGNED_FOR_XLA = 1 << 8  # to 64 bytes on the host, and to 16 on a GPU
    NONCANONICAL_BOOLS = 1 << 9  # it holds bools whose bytes are neither 0 nor 1
    ON_DEVICE = 1 << 10
    ON_HOST = 1 << 11


cdef int find_obstacles(Tensor tensor, int refused) except -1
cdef list obstacle_reasons(int obstacles)


cdef class Target:
    cdef readonly str name  # what messages call the library
    cdef int refuses  # a mask of the Obstacles that stop it from taking memory as it lies
    cdef bint may_copy  # it overrides `copy_reason`. Testing this spares the shortest calls a call of that method.
    cdef bint downloads  # it takes arrays from devices that are not CUDA's, without being asked to download them
    cdef bint has_streams  # it has a current stream and an allocator, which work on its device arrays uses
    cdef bint has_graph_pools  # its allocator does not hand out memory that a CUDA graph has used
    cdef bint copies_results  # it overrides `copy_in`, to copy results on a device into memory of its own

    cpdef int check_dtype(self, DType dtype, str name) except -1
    cpdef DType substitute_dtype(self, DType dtype, str name)
    cpdef str copy_reason(self, Tensor tensor, str name)
    cpdef bint needs_row_major(self, Tensor tensor) except -1
    cpdef bint places_arrays(self, object like) except -1
    cpdef bint is_placed_like(self, object x, object like) except -1
    cpdef bint relocates(self, Tensor tensor, object like) except -1
    cpdef object wrap(self, Tensor tensor)
    cpdef object wrap_like(self, Tensor tensor, object like)
    cpdef object copy_in(self, Tensor tensor, object like)
    cpdef object default_device(self)
    cpdef object empty_on_device(self, tuple shape, DType dtype, int device)
    cpdef tuple current_stream(self, int device)


cdef Target TENSORS  # the Target whose arrays are our own Tensors


@cython.final
cdef class Reading:
    # Only the description is wanted, so no stream is touched and no capsule is consumed.
    cdef readonly bint describes_only
    # The values will not be used, so it does not matter if the memory holds others, as under torch's lazy negation.
    cdef readonly bint ignores_values
    # The call returns nothing that autograd should follow, so an array that requires gradients is accepted.
    cdef readonly bint ignores_grad
    # The array is to be exported to a framework, by `to` or a `to_*` function, or `explain` is asking about that.
    cdef readonly bint for_export
    # The values will be cast, so any that are decoded are wanted before they are rounded to the array's dtype.
    cdef readonly bint is_for_cast
    # The Tensor may outlive the call.
    cdef readonly bint outlives_call
    # The values are wanted on the host, even from a device that is neither the CPU nor a CUDA GPU.
    cdef readonly bint downloads
    # Memory that both the host and a GPU can use, such as managed memory, is wanted as the GPU's.
    cdef bint prefers_device
    # The caller can have a lazy array write itself into a result. Reading one then gives None, and loads nothing.
    cdef readonly bint defers
    # The user's stream, on which a device array will be used; or None.
    cdef readonly object stream


cdef Reading DESCRIBING  # for a question about the address, shape or strides
cdef Reading VIEWING  # for a view that is returned to the user
cdef Reading WORKING  # for the input of an operation


cdef class Reader:
    cdef readonly str library  # its name in the registry of frameworks; None for the Reader of lazy arrays
    cdef readonly Target target  # makes the library's own arrays; None if nothing does
    cdef readonly Target results  # makes the results of operations on its arrays
    cdef bint has_views  # indexing one of its arrays gives a view
    cdef bint has_constant_arrays  # nothing ever writes to the memory of its arrays
    cdef readonly bint has_cheap_slices  # reading a slice of an array copies no more than the slice

    cpdef bint claims(self, object cls) except -1
    cpdef bint is_native(self, object x, str name) except -1
    cpdef Tensor read(self, object x, str name, Reading how)
    cdef Py_ssize_t locate_alike(
        self, list arrays, Py_ssize_t start, Tensor model, char** addresses, int64_t* lengths, list owners
    ) except -1
    cpdef int keep_in_place(self, object x, Tensor tensor) except -1
    cpdef int mark_written(self, object x) except -1


cdef inline bint has_form_of(Tensor model, const int64_t* shape, const int64_t* strides, int64_t unit) noexcept:
    """Say whether axes of the rank of `model` differ from its own in nothing that matters but the first extent.

    `unit` is the number of bytes in a stride of 1.
    """
    cdef bint is_empty = False, has_other_stride = False
    cdef int axis
    for axis in range(model.axes.ndim):
        if axis and shape[axis] != model.axes.shape[axis]:
            return False
        is_empty |= shape[axis] == 0
        has_other_stride |= shape[axis] > 1 and strides[axis] * unit != model.axes.strides[axis]
    return is_empty or not has_other_stride
