from .._array.dtype cimport DType
from .._array.tensor cimport Tensor


# Turning numbers, sequences and arrays into a Program's inputs. operands.pyx describes each function.
cpdef Tensor number_tensor(object value, DType dtype)
cpdef bytes float32_bytes(object value)
cpdef Tensor cast_tensor(Tensor source, DType dtype)
cpdef Tensor read_coefficient(object value, str name, Tensor like, int axis)
cdef bint is_known_finite(Tensor coefficient) noexcept
cdef Tensor cast_if_cheap(Tensor coefficient, DType working)
cpdef Tensor copy_tensor(Tensor source, DType dtype)
