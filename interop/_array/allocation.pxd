# Allocation of host arrays. allocation.pyx documents each function.
cimport cython
from libc.stdint cimport int64_t

from .dtype cimport DType
from .strides cimport Axes
from .tensor cimport Tensor


@cython.final
cdef class Allocation:
    cdef void* block  # what the allocator returned
    cdef char* data  # the first aligned address in the block, where the elements start
    cdef int64_t nbytes  # the size of the elements, without the padding before them


cdef Tensor allocate_like(const Axes* axes, DType dtype)
cdef int allocate_elements(Tensor tensor) except -1
cdef Tensor describe_new(type cls, object shape, object dtype, object layout)
cpdef int note_copy(int64_t nbytes, str reason) except -1
