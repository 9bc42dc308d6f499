cimport cython
from libc.stdint cimport int64_t

from .dtype cimport DType
from .strides cimport Axes
from .tensor cimport Tensor


@cython.final
cdef class Allocation:
    cdef void* block
    cdef char* data
    cdef int64_t nbytes


cdef Tensor allocate_like(const Axes* axes, DType dtype)
cdef int allocate_elements(Tensor tensor) except -1
cdef Tensor describe_new(type cls, object shape, object dtype, object layout)
cpdef int note_copy(int64_t nbytes, str reason) except -1
