cimport cython

from .._array.dtype cimport DType
from .._array.layout cimport Layout
from .._array.strides cimport Axes
from .._array.tensor cimport Tensor
from .._exchange.framework cimport Framework, Reading
from .._plan.backend cimport Backend


@cython.final
cdef class Result:
    cdef Framework framework  # of what is returned
    cdef object like  # the array whose kind and placement a new result takes; None for a target
    cdef object array  # the `out` argument, or a new array from the framework's own allocator
    cdef readonly Tensor given  # the view of `out`, if there is one
    cdef readonly Tensor tensor  # what the operation writes
    cdef readonly Backend backend

    cdef int choose_backend(self, tuple inputs) except -1
    cdef int check_given(self, const Axes* axes, DType dtype, Layout layout) except -1
    cdef Tensor prepare_for(self, const Axes* axes, DType dtype, Layout layout, tuple inputs, bint in_step)
    cpdef object finish(self)


cdef Result open_result(Framework framework, object like, object out, Reading how)
