from .._array.dtype cimport DType
from .._array.tensor cimport Tensor


cpdef Tensor number_tensor(object value, DType dtype)
cpdef bytes float32_bytes(object value)
cpdef Tensor cast_tensor(Tensor source, DType dtype)
cpdef Tensor read_coefficient(object value, str name, Tensor like, int axis)
cdef bint is_known_finite(Tensor coefficient) noexcept
cdef Tensor ready_for(Tensor coefficient, DType working)
cpdef Tensor copy_tensor(Tensor source, DType dtype)
