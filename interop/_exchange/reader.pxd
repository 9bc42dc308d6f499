# The interface for reading a library's arrays. reader.pyx documents each method.
cimport cython

from .._array.tensor cimport Tensor
from .target cimport Target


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
    # The user's stream, on which a device array will be used; or None.
    cdef readonly object stream


cdef Reading DESCRIBING  # for a question about the address, shape or strides
cdef Reading VIEWING  # for a view that is returned to the user
cdef Reading WORKING  # for the input of an operation


cdef class Reader:
    cdef readonly str library  # its name in the registry of frameworks; None for the Reader of LazyArrays
    cdef readonly Target target  # makes the library's own arrays; None if nothing does
    cdef readonly Target results  # makes the results of operations on its arrays
    cdef bint has_views  # indexing one of its arrays gives a view
    cdef bint has_constant_arrays  # nothing ever writes to the memory of its arrays
    cdef readonly bint has_cheap_slices  # reading a slice of an array copies no more than the slice
    cdef readonly bint is_lazy  # it reads LazyArrays

    cpdef bint claims(self, object cls) except -1
    cpdef bint is_native(self, object x, str name) except -1
    cpdef Tensor read(self, object x, str name, Reading how)
    cdef int read_alike(self, list arrays, list tensors) except -1
    cpdef int keep_in_place(self, object x, Tensor tensor) except -1
    cpdef int mark_written(self, object x) except -1
