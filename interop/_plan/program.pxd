cimport cython

from .._array.dtype cimport DType


@cython.final
cdef class Program:
    cdef readonly tuple inputs  # their dtypes
    cdef readonly tuple outputs  # the step that gives each result
    cdef readonly tuple steps  # all but the Inputs, each after its operands; none for a plain copy
    cdef readonly DType result  # the dtype of the first result
    cdef readonly int number_count  # how many of the Job's numbers it needs
    cdef readonly bint is_random  # it needs the Job's seed and positions
    cdef bint is_transient  # it is a user's formula, which is freed once nothing uses it

    # Each backend keeps here what it has built for the Program, so that all of it is freed together.
    cdef object host_code
    cdef object device_code
    cdef dict swapping  # the results of `with_swaps`
    cdef object __weakref__


cpdef Program casting(DType source, DType result, bint saturate)
cpdef Program copying(DType dtype)
cdef Program copying_items(int itemsize)
cdef Program with_swaps(Program program, int swapped)
