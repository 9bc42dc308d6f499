cimport cython

from .._array.tensor cimport Tensor
from .target cimport Target


@cython.final
cdef class Reading:
    cdef readonly bint describes  # no stream is touched and no capsule is used up
    cdef readonly bint ignores_values  # what the elements mean does not matter, as with a lazy negation
    cdef readonly bint ignores_grad  # nothing that autograd should follow comes back
    cdef readonly bint hands_over  # the user is told whether the memory is shared
    cdef readonly bint lasts  # the Tensor may outlive the call
    cdef readonly bint downloads  # the values are wanted on the host, wherever they are
    cdef readonly object stream  # on which a device array is wanted


cdef Reading DESCRIBING, VIEWING, WORKING


cdef class Reader:
    cdef readonly Target target  # makes the library's own arrays; None if nothing does
    cdef readonly Target results  # makes the results of operations on its arrays
    cdef bint has_views
    cdef bint writes_despite_flag
    cdef readonly bint has_cheap_slices
    cdef readonly bint is_lazy  # it reads LazyArrays

    cpdef bint claims(self, object cls) except -1
    cpdef bint is_native(self, object x, str name) except -1
    cpdef Tensor read(self, object x, str name, Reading how)
    cpdef int keep_in_place(self, object x, Tensor tensor) except -1
    cpdef int mark_written(self, object x) except -1
