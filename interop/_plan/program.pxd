cimport cython

from .._array.dtype cimport DType


@cython.final
cdef class Program:
    cdef readonly tuple inputs  # their dtypes
    cdef readonly object output  # the step that gives the result
    cdef readonly tuple steps  # all but the Inputs, each after its operands; none for a plain copy
    cdef readonly DType result
    cdef readonly int serial  # equal programs are one object, so backends file their work under this


cpdef Program casting(DType source, DType result, bint saturate)
cpdef Program copying(DType dtype)
cdef Program copying_items(int itemsize)
cdef Program with_swaps(Program program, int swapped)
