# A Program is the computation that a Job applies to each element. program.pyx documents each function.
cimport cython

from .._array.dtype cimport DType


@cython.final
cdef class Program:
    cdef readonly tuple inputs  # the dtype of each input
    cdef readonly tuple outputs  # the step that gives each result
    cdef readonly tuple steps  # all but the Inputs, each after its operands; none for a plain copy
    cdef readonly DType result  # the dtype of the first result
    cdef readonly int number_count  # how many of the Job's numbers it needs
    cdef readonly bint is_random  # whether it needs the Job's seed and positions
    cdef bint is_transient  # whether it is a user's formula, which is freed once nothing uses it

    # Each backend keeps here what it has built for the Program, so that all of it is freed together.
    cdef object host_code  # the CPU's, or None
    cdef object device_code  # the GPU's, or None

    cdef dict variants  # the results of `then` and of `with_swaps`, by their arguments
    cdef object __weakref__


cpdef Program casting(DType source, DType result, bint saturate)
cpdef Program copying(DType dtype)
cdef Program copying_items(int itemsize)
cdef Program with_swaps(Program program, int swapped)
