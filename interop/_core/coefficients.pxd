from .dtype cimport DType
from .tensor cimport Tensor


cpdef Tensor number_tensor(object value, DType dtype)
cpdef Tensor cast_tensor(Tensor source, DType dtype)
cpdef Tensor read_coefficient(object value, str name, Tensor like, int axis)
cdef Tensor ready_for(Tensor coefficient, DType working)
