from .._array.tensor cimport Tensor
from .framework cimport Framework


cdef Tensor share_or_copy(Tensor tensor, int refused, object copy, str consumer)
cdef object checked_copy(object copy)
cdef object refusal(str consumer, str reason)
cdef bint belongs_to(object x, Framework source, Framework target) except -1
cdef object deliver(Tensor tensor, Framework target, int refused, object copy)
