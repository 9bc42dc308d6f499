cimport cython
from libc.stdint cimport int64_t

from .._array.dtype cimport DType
from .._array.layout cimport LayoutChange
from .._array.tensor cimport Tensor
from .._plan.job cimport Job
from .._plan.program cimport Program
from .resizing cimport Placement
from .result cimport Result


@cython.final
cdef class Options:
    cdef object dtype
    cdef object layout
    cdef object channels
    cdef object subtract
    cdef object scale
    cdef object axis
    cdef bint saturate
    cdef object resize
    cdef bint is_stochastic
    cdef object seed  # an int; None until one is drawn


@cython.final
cdef class Conversion:
    cdef Options options
    cdef Tensor source
    cdef Tensor shaped  # has the result's shape and labels; its memory means nothing
    cdef readonly DType dtype
    cdef readonly tuple inputs  # the source, and the coefficients if there are any
    cdef Program program
    cdef bytearray picks  # the byte offsets of channels that no view can pick
    cdef Placement placement  # with a resize; the source then only stands in for the image
    cdef readonly int axis  # of the result, along which channels and coefficients lie; or -1

    cdef int resolve(self, Tensor x, Options options) except -1
    cdef int pick(self, channels, int along) except -1
    cdef int normalize(self, int along, bint adds_channels) except -1
    cdef int rearrange(self, LayoutChange change) except -1
    cdef int fill_job(self, Job* job, Result result, Tensor target, int64_t first) except -1
    cdef int write(self, Result result, Tensor target, int64_t first, list resized) except -1
    cdef int write_whole(self, Result result) except -1


cpdef Options options_of(dtype, layout, channels, subtract, scale, axis, bint saturate, resize, rounding, seed)
cdef Tensor follow_mode(object x, Tensor source, Options options)
cdef Conversion conversion_for(Result result, Tensor x, Options options)
cdef int write_lazy(Result result, object x, Options options) except -1
