cimport cython
from libc.stdint cimport int64_t

from .._array.axes cimport LayoutChange
from .._array.dtype cimport DType
from .._array.tensor cimport Tensor
from .._plan.work cimport Job, Program
from .operands cimport Result
from .resizing cimport ResizePlan


@cython.final
cdef class Options:
    # The arguments of `convert` of the same names, as the user gave them.
    cdef object layout
    cdef object channels
    cdef object subtract
    cdef object scale
    cdef object axis
    cdef bint saturate
    cdef object resize

    cdef bint is_stochastic  # whether `rounding` is "stochastic"
    cdef object seed  # an int; None until one is drawn


@cython.final
cdef class Conversion:
    cdef Options options
    cdef Tensor origin  # the array that it was resolved for
    cdef Tensor source  # the view that the job reads. With a `resize_plan`, it only stands in for the image.
    cdef Tensor prototype  # has the result's shape and labels; its memory means nothing
    cdef readonly DType dtype  # of the result
    cdef readonly tuple inputs  # the source, and then `subtract` and `scale` if either was given
    cdef Program program
    cdef bytearray channel_offsets  # int64 byte offsets of picked channels that are not evenly spaced; else None
    cdef ResizePlan resize_plan  # None unless pixels must be resampled or margins added
    cdef readonly int axis  # of the result, along which channels and coefficients lie; or -1
    cdef int reordered_axis  # of the source, whose entries `channels` moves, repeats or drops; or -1

    cdef int resolve(self, Tensor x, object dtype, Options options) except -1
    cdef int pick_channels(self, channels, int axis) except -1
    cdef int normalize(self, int axis, bint adds_channels) except -1
    cdef int rearrange(self, LayoutChange change) except -1
    cdef int fill_job(self, Job* job, Result result, Tensor target, int64_t first) except -1
    cdef int write(self, Result result, Tensor x, Tensor target, int64_t first, list resized) except -1
    cdef int write_whole(self, Result result) except -1


# The stages of `convert`, which `stack` and uploads also run. convert.pyx describes each.
cpdef Options options_of(layout, channels, subtract, scale, axis, bint saturate, resize, rounding, seed)
cdef Options options_of_field(dict given)
cdef Tensor apply_image_mode(object x, Tensor source, Options options)
cdef Conversion conversion_for(Result result, Tensor x, object dtype, Options options)
cpdef int upload_if_needed(Result result, Tensor source) except -1
cdef Conversion convert_into(Result result, object x, Tensor source, object dtype, Options options)
