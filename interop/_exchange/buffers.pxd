# buffers.pyx documents each function.
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .reader cimport Reading


cdef Tensor tensor_with_shape(type cls, DType dtype, object shape, object strides, object owner, str name)
cdef bint is_constant(object x) except -1
cdef Tensor read_buffer(object x, str name)
cdef Tensor read_interface(object x, object interface, bint on_device, str name)
cdef Tensor read_cuda_interface(object x, object interface, str name, Reading how)
cdef Tensor with_gpu_in_mind(object x, Tensor on_host, str name, Reading how)
