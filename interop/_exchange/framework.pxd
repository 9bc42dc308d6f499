cimport cython

from .._array.dtype cimport DType
from .._array.tensor cimport Tensor


@cython.final
cdef class Reading:
    cdef readonly bint describes  # only the address, shape and strides matter, so no stream is touched
    cdef readonly bint lasts  # the Tensor outlives the call
    cdef readonly object stream  # on which a device array is wanted


cdef Reading DESCRIBING, VIEWING, WORKING


cdef class Framework:
    cdef readonly str name
    cdef int refuses
    cdef bint has_views

    cpdef bint claims(self, object cls) except -1
    cpdef bint holds(self, object x, str name) except -1
    cpdef Tensor read(self, object x, str name, Reading how)
    cpdef int check_dtype(self, DType dtype) except -1
    cpdef object wrap(self, Tensor tensor)
    cpdef int mark_written(self, object x) except -1
