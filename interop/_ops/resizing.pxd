cimport cython
from libc.stdint cimport int64_t

from .._array.layout cimport Layout, LayoutChange
from .._array.tensor cimport Tensor
from .._plan.job cimport Job
from .._plan.program cimport Program
from .._plan.resizing cimport Method, ResizedJob


cdef struct ImageAxis:
    int axis  # of the result, once `follow` has been called; -1 if it was dropped
    int64_t extent  # of the source
    int64_t stride
    Method method
    int64_t resized
    int64_t offset  # of the resized image in the result
    int64_t room  # the result's extent


@cython.final
cdef class Placement:
    cdef Tensor source
    cdef Tensor shaped  # has the resized shape, and the source's other strides
    cdef Layout layout  # of the source: its own, or the usual one for its rank
    cdef ImageAxis sides[2]
    cdef int channel_axis  # of the source, or -1
    cdef Tensor fill  # of a letterbox; it broadcasts
    cdef bint is_a_view  # `shaped` holds the resized image already

    cdef int pick(self, list picks, int along) except -1
    cdef int follow(self, LayoutChange change) except -1
    cdef ResizedJob start(self, Program program, Job* job, tuple kept)


cdef Placement place_image(Tensor x, Layout layout, object resize)
