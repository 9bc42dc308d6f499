# The host's reductions. folds.pyx documents each function.
cimport cython

from .._array.tensor cimport Tensor
from .._plan.work cimport Backend, Program


@cython.final
cdef class Terms:
    cdef Backend host
    cdef Program value
    cdef tuple inputs  # the first has the shape to which they all broadcast
    cdef tuple axes
    cdef bytes numbers
    cdef object count  # how many terms go into each result

    cdef object add_up(self, fold, Tensor other=*)
    cdef Tensor ends(self)
    cdef object first_position(self, Tensor target)
    cdef Tensor with_axes(self, values)


cdef Tensor restore_axes(values, Tensor whole, tuple axes)
