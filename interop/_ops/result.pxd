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
    cdef Target target  # makes the kind of array that is returned
    cdef object like  # the array of that kind whose placement a new result takes, or None
    cdef Reader out_reader
    cdef object array  # the `out` argument, or a new array from the framework's own allocator
    cdef readonly Tensor given  # the view of `out`, if there is one
    cdef readonly Tensor tensor  # what the operation writes
    cdef readonly Backend backend

    cdef int check_given(self, const Axes* axes, DType dtype, Layout layout) except -1
    cdef Tensor prepare_for(self, const Axes* axes, DType dtype, Layout layout, tuple inputs, bint in_step)
    cpdef object finish(self)


cdef Result open_result(Target target, object like, object out, Reading how)
cdef Result result_for(object x, object to, object out)
