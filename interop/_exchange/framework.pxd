cimport cython
from libc.stdint cimport uintptr_t

from .._array.dtype cimport DType
from .._array.tensor cimport Tensor


@cython.final
cdef class Reading:
    cdef readonly bint describes  # no element will be read, so no stream is touched and no capsule is used up
    cdef readonly bint ignores_values  # nor does it matter what the elements mean, as with a lazy negation
    cdef readonly bint ignores_grad  # nothing that autograd should follow comes back
    cdef readonly bint hands_over  # the user is told whether the memory is shared
    cdef readonly bint lasts  # the Tensor outlives the call
    cdef readonly object stream  # on which a device array is wanted


cdef Reading DESCRIBING, EXPLAINING, VIEWING, HANDING_OVER, WORKING


cdef class Framework:
    cdef readonly str name
    cdef int refuses
    cdef Framework reader  # of a target's arrays, where that is another object
    cdef bint has_views
    cdef bint has_streams  # and an allocator, which work on its device arrays uses

    cpdef bint claims(self, object cls) except -1
    cpdef bint holds(self, object x, str name) except -1
    cpdef Tensor read(self, object x, str name, Reading how)
    cpdef int check_dtype(self, DType dtype) except -1
    cpdef DType stand_in_for(self, DType dtype)
    cpdef str own_copy(self, Tensor tensor)
    cpdef object wrap(self, Tensor tensor)
    cpdef object wrap_like(self, Tensor tensor, object like)
    cpdef object empty_on_device(self, tuple shape, DType dtype, int device)
    cpdef uintptr_t current_stream(self, int device) except? 0
    cpdef int mark_written(self, object x) except -1
