cimport cython
from libc.stdint cimport int64_t

from .._array.axes cimport Layout, LayoutChange
from .._array.tensor cimport Tensor
from .._plan.resizing cimport Method, ResizedJob
from .._plan.work cimport Job, Program

cdef struct ImageAxis:  # how the height or the width is resized
    int axis  # its index in the source, and after `rearrange` in the result; -1 if the layout drops it
    int64_t extent  # in the source
    int64_t stride  # in the source, in bytes
    Method method  # the filter
    int64_t resized  # the extent of the whole resized image
    int64_t offset  # where that starts in the result: negative under a crop, positive inside a letterbox
    int64_t result_extent  # after the crop or the letterbox


@cython.final
cdef class ResizePlan:
    cdef Tensor source  # the image, or the batch of images
    cdef Tensor prototype  # has the resized shape, and the source's strides on the axes other than H and W
    cdef Layout layout  # of the source: its own, or the usual one for its rank
    cdef ImageAxis sides[2]  # indexed by DOWN and ACROSS
    cdef int channel_axis  # of the source, or -1
    cdef Tensor fill  # the value of a letterbox's margins, which broadcasts; or None
    cdef bint is_vertical_first  # the order of Pillow's two passes
    cdef bint is_view  # the resize is at most a crop, so `prototype` is a view of the finished pixels

    cdef int pick_channels(self, list picks, int axis) except -1
    cdef int rearrange(self, LayoutChange change) except -1
    cdef ResizedJob make_job(self, Program program, Job* job, tuple kept)


# Check the `resize` option against `x`, and return the plan for it.
cdef ResizePlan plan_resize(Tensor x, Layout layout, object resize)
