from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._plan.program cimport Program


cdef Tensor fold_on_host(Program program, tuple inputs, tuple axes, bytes start, DType field)
