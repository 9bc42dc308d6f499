# operands.pyx documents each function.
cimport cython

from .._array.axes cimport Axes, Layout
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._exchange.decision cimport Request
from .._exchange.interface cimport Reader, Reading, Target
from .._plan.work cimport Backend

# Turning numbers, sequences and arrays into a Program's inputs. operands.pyx describes each function.
cpdef Tensor number_tensor(object value, DType dtype)
cpdef bytes float32_bytes(object value)
cpdef Tensor cast_tensor(Tensor source, DType dtype)
cpdef Tensor read_coefficient(object value, str name, Tensor like, int axis)
cdef bint is_known_finite(Tensor coefficient) noexcept
cdef Tensor cast_if_cheap(Tensor coefficient, DType working)
cpdef Tensor copy_tensor(Tensor source, DType dtype)


@cython.final
cdef class Result:
    cdef Target target  # makes the framework's array that is returned
    cdef object like  # an array of that framework, whose device a new result goes on; or None
    cdef Request placement  # has the `device` argument, if that was given for a new array
    cdef Reader out_reader  # the Reader of `out`, if there is one
    cdef object array  # the `out` argument, or the new array from `allocate_result`
    cdef readonly Tensor given  # the view of `out`, if there is one
    cdef readonly Tensor tensor  # what the operation writes: `given`, a temporary for it, or the new result
    cdef readonly Backend backend  # runs the work

    cdef int check_given(self, const Axes* axes, DType dtype, Layout layout) except -1
    cdef Tensor prepare_for(self, const Axes* axes, DType dtype, Layout layout, tuple inputs, bint is_elementwise)
    cpdef object finish(self)


# Quick ways to make a Result from Cython. operands.pyx describes each.
cdef Result open_result(Target target, object like, object out, Reading how)
cdef Result result_for(object x, object to, object out, object device=*)
