# The description of a resize, for any device. resizing.pyx documents the functions that are not inline.
#
# Each of an image's two axes is resized by a table of weights, which has an entry for each output pixel. The source
# pixels that an output pixel is made from are its *taps*. An entry is a row of int32:
#
#     | index of the first tap | number of taps | weights ... |
#       ENTRY_FIRST              ENTRY_COUNT      ENTRY_WEIGHTS
#
# filter_weights.h shows how the weights are stored.
cimport cython
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t

from .._array.tensor cimport Tensor
from .._kernels.filter_weights cimport ENTRY_COUNT, ENTRY_FIRST, ENTRY_WEIGHTS, LOW_WEIGHT_BITS
from .work cimport Backend, Job, Program


cdef enum:
    DOWN = 0  # the image's vertical axis
    ACROSS = 1  # its horizontal axis
    MAX_PIXEL_CHANNELS = 16  # a longer axis is not taken for the channels of a pixel

# How the weights of one axis are computed. The first five are Pillow's filters.
cdef enum Method:
    NEAREST
    BOX
    BILINEAR
    BICUBIC
    LANCZOS
    OPENCV_DOWN  # OpenCV's bilinear filter, which treats the edges of its two axes differently
    OPENCV_ACROSS

# Where a resized image lies in the result. Each pair is indexed by DOWN and ACROSS.
cdef struct Geometry:
    int64_t resized[2]  # the extents of the whole resized image, before any crop or letterbox
    int64_t corner[2]  # where that starts in the result: negative under a crop, positive inside a letterbox
    int64_t result[2]  # the extents of the result
    bint is_vertical_first  # the order of Pillow's two passes


cpdef Geometry find_geometry(object resize, object height, object width) except *


@cython.final
cdef class Weights:
    cdef Tensor table  # int32, with an entry for each output pixel
    cdef int taps  # how many weights each entry has room for, which is an even number
    cdef bint copies  # each output pixel is one source pixel
    cdef bytes device_table  # the same weights as a GPU's kernel reads them; None until one has needed them


cdef Weights weights_for(Method method, int64_t extent, int64_t resized, int64_t start, int64_t count)

# How one axis of the source is read. It borrows the table of a Weights, and can be used without the GIL.
cdef struct Filter:
    const int32_t* entries  # the entry for the job's first pixel on this axis
    int taps  # as in Weights
    bint copies  # as in Weights
    int64_t stride  # the source's step along this axis, in bytes

# The part of a ResizedJob that can be used without the GIL.
cdef struct Resizing:
    # Its shape is the result's, and its last three axes are down, across and the channels. On the first two of those
    # the source's strides are 0, since the filters say where it is read.
    Job job
    Filter filters[2]  # indexed by DOWN and ACROSS
    bint is_vertical_first  # the order of the two passes, which shows because each rounds to bytes
    bint is_opencv  # the weights and the rounding are OpenCV's, not Pillow's


@cython.final
cdef class ResizedJob:
    cdef Resizing work
    cdef Program program  # runs on the resized pixels
    cdef tuple weights  # the two Weights that the filters point into
    cdef tuple kept  # keeps alive the objects that the job points to
    cdef list margins  # of a letterbox: ResizedJobs on the same axes, whose source is the fill. They have no weights.

    cdef void arrange(self, const Job* job, int down, int across) noexcept
    cdef ResizedJob narrowed(self, int axis, int64_t start, int64_t extent)
    cdef int cut_margins(self, int side, int64_t before, int64_t count) except -1
    cdef int fill_margins(self, Backend backend) except -1


cdef inline bint only_picks(const Resizing* work) noexcept nogil:
    """Say whether each pixel of the result is one of the source. Only then may the source be other than uint8."""
    return work.filters[DOWN].copies and work.filters[ACROSS].copies


cdef inline const int32_t* entry_of(const Filter* filter, int64_t output) noexcept nogil:
    """Return the table's entry for one output pixel."""
    return filter.entries + output * (ENTRY_WEIGHTS + filter.taps)


cdef inline int64_t first_tap(const Filter* filter, int64_t output) noexcept nogil:
    """Return the index of the first source pixel that an output pixel is made from."""
    return entry_of(filter, output)[ENTRY_FIRST]


cdef inline int64_t end_of_taps(const Filter* filter, int64_t output) noexcept nogil:
    """Return the index past the last source pixel that an output pixel is made from."""
    return first_tap(filter, output) + entry_of(filter, output)[ENTRY_COUNT]


cdef inline int32_t weight_word(const Filter* filter, int64_t output, int64_t index) noexcept nogil:
    """Return one int32 of an output pixel's weights, as the table stores it."""
    return entry_of(filter, output)[ENTRY_WEIGHTS + index]


cdef inline int32_t weight_of(const Filter* filter, int64_t output, int64_t tap) noexcept nogil:
    """Return Pillow's fixed-point weight for one tap, joined from its two parts."""
    cdef int64_t pair = tap - tap % 2
    cdef int16_t low = weight_word(filter, output, pair) >> tap % 2 * 16
    cdef int8_t high = weight_word(filter, output, pair + 1) >> tap % 2 * 8
    return high * (1 << LOW_WEIGHT_BITS) + low
