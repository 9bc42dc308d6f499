# The record of one call of a fused function. _tape.pyx documents each function.
cimport cython
from libc.stdint cimport int16_t

from .._array.tensor cimport Tensor


cdef enum:
    MAX_ARRAYS = 8
    MAX_STEPS = 256
    MAX_RESULTS = 4
    MAX_OPERANDS = 3  # of one step
    MAX_ENTRIES = MAX_ARRAYS + MAX_STEPS + MAX_RESULTS
    MAX_NUMBERS = (MAX_OPERANDS - 1) * MAX_STEPS + MAX_RESULTS  # every step has a symbol among its operands

# What an operand can be, if it is not the index of an earlier entry.
cdef enum:
    NO_OPERAND = -1
    NEXT_NUMBER = -2
    NEXT_BOOL = -3  # the next number, which is True or False

cdef struct Operand:
    int place  # the index of an entry, NEXT_NUMBER or NEXT_BOOL
    double number  # the value of the last two

cdef struct Entry:  # an array argument, a step or a result
    int16_t operation  # its position in OPERATIONS, or ARRAY or RESULT
    int16_t operands[MAX_OPERANDS]  # an array has the index of its dtype and its rank here


@cython.final
@cython.no_gc
cdef class Tape:
    cdef bint is_open  # until the function returns, after which its symbols may not be used
    cdef int array_count
    cdef int entry_count
    cdef int number_count
    cdef list details  # the index and the detail of each step that has one
    cdef list other_arguments  # the name and the value of each that is neither an array nor a number; or None
    cdef bint was_given_to_jax  # JAX has examined one of its symbols
    cdef Entry* entries  # has room for MAX_ENTRIES
    cdef double* numbers  # has room for MAX_NUMBERS

    cdef int add_array(self, Tensor tensor) except -1
    cdef int add_step(self, int operation, const Operand* operands, int count, detail) except -1
    cdef int write(self, int operation, const Operand* operands, int count) noexcept
    cdef int finish(self, const Operand* results, int count) except -1
    cdef tuple key(self)
    cdef bytes rounded_numbers(self)


cdef object escaped_symbol_error()
cdef object read_key(tuple key)
