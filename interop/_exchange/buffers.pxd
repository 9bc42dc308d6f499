# buffers.pyx documents each function.
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor


cdef Tensor tensor_with_shape(type cls, DType dtype, object shape, object strides, object owner, str name)
cdef Tensor read_buffer(object x, str name)
cdef Tensor read_interface(object x, object interface, bint on_device, str name)
