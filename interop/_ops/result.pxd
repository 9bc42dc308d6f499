cimport cython

from .._array.dtype cimport DType
from .._array.layout cimport Layout
from .._array.strides cimport Axes
from .._array.tensor cimport Tensor
from .._exchange.reader cimport Reader, Reading
from .._exchange.target cimport Target
from .._plan.backend cimport Backend


@cython.final
cdef class Result:
    cdef Target target  # makes the framework's array that is returned
    cdef object like  # an array of that framework, whose device a new result goes on; or None
    cdef Reader out_reader  # the Reader of `out`, if there is one
    cdef object array  # the `out` argument, or the new array from `allocate_result`
    cdef readonly Tensor given  # the view of `out`, if there is one
    cdef readonly Tensor tensor  # what the operation writes: `given`, a temporary for it, or the new result
    cdef readonly Backend backend  # runs the work

    cdef int check_given(self, const Axes* axes, DType dtype, Layout layout) except -1
    cdef Tensor prepare_for(self, const Axes* axes, DType dtype, Layout layout, tuple inputs, bint is_elementwise)
    cpdef object finish(self)


# Quick ways to make a Result from Cython. result.pyx describes each.
cdef Result open_result(Target target, object like, object out, Reading how)
cdef Result result_for(object x, object to, object out)
