from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._plan.backend cimport Backend


cdef Backend CPU

cdef Tensor cast_at_once(Tensor source, DType dtype)
