# Symbols, and the tape on which they record one call of a fused function. _symbols.pyx documents each function.
cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int16_t, int64_t, uint64_t

from .._array.axes cimport Layout
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._ops.elementwise cimport MAX_RESULTS


cdef enum:
    MAX_ARRAYS = 8
    MAX_STEPS = 256
    MAX_OPERANDS = 3  # of one step
    MAX_ENTRIES = MAX_ARRAYS + MAX_STEPS + MAX_RESULTS
    MAX_NUMBERS = (MAX_OPERANDS - 1) * MAX_STEPS + MAX_RESULTS  # Every step has a symbol among its operands.

# What an operand can be, if it is not the index of an earlier entry.
cdef enum:
    NO_OPERAND = -1
    NEXT_NUMBER = -2
    NEXT_BOOL = -3  # the next number, which is True or False

cdef struct TapeOperand:
    int place  # the index of an entry, NEXT_NUMBER or NEXT_BOOL
    double number  # the value of the last two

cdef struct Detail:  # what else a step depends on; zeros where it has nothing
    int64_t number  # an exponent, the index of a dtype, or the row of a statistic
    uint64_t axes  # of a reduction: bit k stands for the axis that has k others after it
    double option  # of a reduction

cdef struct Entry:  # an array argument, a step or a result. It has no padding, since its bytes are compared.
    int16_t operation  # its position in OPERATIONS, or ARRAY or RESULT
    int16_t operands[MAX_OPERANDS]  # an array has the index of its dtype and its rank here
    Detail detail


@cython.final
@cython.no_gc
cdef class Tape:
    cdef bint is_open  # until the function returns, after which its symbols may not be used
    cdef int array_count
    cdef int entry_count
    cdef int number_count
    cdef list other_arguments  # the name and the value of each that is neither an array nor a number; or None
    cdef bint was_given_to_jax  # whether JAX has examined one of its symbols
    cdef Entry* entries  # with room for MAX_ENTRIES
    cdef double* numbers  # with room for MAX_NUMBERS

    cdef int add_array(self, Tensor tensor) except -1
    cdef int add_step(self, int operation, const TapeOperand* operands, int count, Detail detail) except -1
    cdef int write(self, int operation, const TapeOperand* operands, int count) noexcept
    cdef int finish(self, const TapeOperand* results, int count) except -1
    cdef bytes key(self)
    cdef bint has_key(self, bytes key) noexcept
    cdef void write_numbers(self, float* rounded) noexcept


@cython.final
@cython.no_gc
cdef class Symbol:
    cdef Tape tape
    cdef int index  # of its entry on the tape
    cdef readonly int ndim
    cdef Layout layout  # the labels of its axes, or None
    cdef bint is_bool  # whether its value is a bool, and not a float32
    cdef str argument  # the name of the argument that it stands for, or None if it was computed


cdef object read_key(bytes entries)
cdef object unsupported(str action, str advice=*)
cdef Symbol symbol_for_array(Tape tape, Tensor tensor, str argument)
cdef Symbol copy_symbol(Symbol symbol, str argument)
cdef bint is_number(value) noexcept
cdef bint is_bool(value) noexcept
cdef int read_operand(Tape tape, value, TapeOperand* operand) except -1
cdef object call_formula(function, tuple arguments, tuple by_keyword)
cdef bint is_formula_running() noexcept
cdef bint is_in_formula(PyObject** operands, int count) noexcept
cdef int operation_for(str function) except -2
cdef object apply_in_formula(str function, int operation, PyObject** operands, int count, out)
cdef Symbol record_reduction(Symbol x, int statistic, uint64_t reduced, double option)
cdef object rounded_to(value, DType dtype)
