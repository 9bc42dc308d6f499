from .._array.tensor cimport Tensor
from .decision cimport Decision
from .target cimport Target


cdef object carry_out(Decision decision)
cdef list carry_out_all(list decisions)
cpdef object wrap_new(Tensor tensor, Target target, object like)
