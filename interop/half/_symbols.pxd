# _symbols.pyx documents each function.
cimport cython

from .._array.dtype cimport DType
from ._tape cimport Operand, Tape


@cython.final
@cython.no_gc
cdef class Symbol:
    cdef Tape tape
    cdef int index  # of its entry on the tape
    cdef readonly int ndim
    cdef bint is_bool  # otherwise its value is a float32
    cdef str argument  # the name of the argument that it stands for, or None if it was computed


cdef object unsupported(str action, str advice=*)
cdef Symbol new_symbol(Tape tape, int index, int ndim, bint is_bool, str argument)
cdef Symbol copy_symbol(Symbol symbol, str argument)
cdef bint is_number(value) noexcept
cdef bint is_bool(value) noexcept
cdef int read_operand(Tape tape, value, Operand* operand) except -1
cdef object call_formula(function, arguments, dict keywords)
cdef bint is_formula_running() noexcept
cpdef object rounded_to(value, DType dtype)
