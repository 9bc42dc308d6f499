# reading.pyx documents each function.
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .interface cimport Reader, Reading, Target


cpdef Reader reader_of(object x)
cpdef Target target_named(object name, str argument)
cpdef bint has_own_reader(object x) except -1


cdef Tensor describe_array(object x, str name)
cpdef Tensor view_array(object x, str name, Reading how)
cpdef Tensor read_array(object x, str name, Reading how=*)
cdef Tensor read_as(Reader reader, object x, str name, Reading how)
cpdef Tensor read_dlpack(object x, str name, Reading how, bint constant=*)
cdef Tensor resolve_copy(object need, str name, Reading how)
cdef object ask_for_capsule(object x, str name, Reading how, bint accepts_no_ordering)


cdef Tensor tensor_with_shape(type cls, DType dtype, object shape, object strides, object owner, str name)
cdef bint is_constant(object x) except -1
cdef Tensor read_buffer(object x, str name)
cdef Tensor read_interface(object x, object interface, bint on_device, str name)
cdef Tensor read_cuda_interface(object x, object interface, str name, Reading how)
cdef Tensor with_gpu_in_mind(object x, Tensor on_host, str name, Reading how)
