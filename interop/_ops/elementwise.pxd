from .._array.dtype cimport DType
from .._array.strides cimport Axes
from .result cimport Result


# The stages of an element-wise operation, which `half.fuse` also runs. elementwise.pyx describes each.
cdef int broadcast_shapes(tuple inputs, Axes* result) except -1
cdef Result open_elementwise(tuple inputs, object like, object out)
cdef int prepare_elementwise(
    Result result, const Axes* axes, DType dtype, tuple broadcast, tuple inputs, bint is_elementwise
) except -1
cdef int check_disjoint_outs(list results) except -1
