cimport cython

from .._array.dtype cimport DType


@cython.final
cdef class Program:
    cdef readonly tuple inputs
    cdef readonly tuple steps
    cdef readonly tuple slots  # the dtype that each slot holds after the last step
    cdef readonly DType result
    cdef readonly int serial  # equal programs are one object, so backends file their work under this

    cdef Program extended(self, tuple steps, tuple slots)


cdef Program program_of(tuple inputs, tuple steps, tuple slots)
cdef Program casting(DType source, DType result, bint saturate)
cdef Program copying(DType dtype)
cdef Program copying_items(int itemsize)
cdef Program with_swaps(Program program, int swapped)
