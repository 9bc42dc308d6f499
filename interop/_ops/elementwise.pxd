from .._array.dtype cimport DType
from .._array.strides cimport Axes
from .._array.tensor cimport Tensor
from .._exchange.framework cimport Reading


cdef Tensor writable_view(object out, Reading how)
cdef int check_matches(Tensor out, const Axes* axes, DType dtype) except -1
cdef bint would_clobber(Tensor out, Tensor source) noexcept
cpdef int copy_elements(Tensor out, Tensor source) except -1
