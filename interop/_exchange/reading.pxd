# reading.pyx documents each function.
from .._array.tensor cimport Tensor
from .reader cimport Reader, Reading


cdef Tensor describe_array(object x, str name)
cpdef Tensor view_array(object x, str name, Reading how)
cpdef Tensor read_array(object x, str name, Reading how=*)
cdef Tensor read_as(Reader reader, object x, str name, Reading how)
cpdef Tensor read_dlpack(object x, str name, Reading how, bint constant=*)
cdef Tensor resolve_copy(object need, str name, Reading how)
cdef object ask_for_capsule(object x, str name, Reading how, bint accepts_no_ordering)
