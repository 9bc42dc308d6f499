cimport cython
from libc.stdint cimport int16_t, int32_t, int64_t

from .._array.tensor cimport Tensor
from .._kernels.declarations cimport ENTRY_COUNT, ENTRY_FIRST, ENTRY_WEIGHTS, LOW_WEIGHT_BITS
from .backend cimport Backend
from .job cimport Job
from .program cimport Program

cdef enum:
    DOWN = 0
    ACROSS = 1
    MAX_PIXEL_CHANNELS = 16

cdef struct Filter:  # how one axis of the source is read
    const int32_t* entries
    int taps
    bint copies
    int64_t stride

cdef struct Resizing:
    Job job  # it ends with the axes down, across and of channels. On the first two, the source's strides are 0.
    Filter filters[2]
    bint is_vertical_first
    bint is_opencv


@cython.final
cdef class ResizedJob:
    cdef Resizing work
    cdef Program program
    cdef tuple weights
    cdef tuple kept  # what the job borrows
    cdef list margins  # of a letterbox: ResizedJobs on the same axes, whose source is the fill. They have no weights.

    cdef void arrange(self, const Job* job, int down, int across) noexcept
    cdef ResizedJob narrowed(self, int axis, int64_t start, int64_t extent)
    cdef int cut_margins(self, int side, int64_t before, int64_t count) except -1
    cdef int fill_margins(self, Backend backend) except -1


cdef inline bint only_picks(const Resizing* work) noexcept nogil:
    """Say whether each pixel of the result is one of the source. Only then may the source be other than uint8."""
    return work.filters[DOWN].copies and work.filters[ACROSS].copies


cdef inline const int32_t* entry_of(const Filter* filter, int64_t output) noexcept nogil:
    return filter.entries + output * (ENTRY_WEIGHTS + filter.taps)


cdef inline int64_t first_tap(const Filter* filter, int64_t output) noexcept nogil:
    return entry_of(filter, output)[ENTRY_FIRST]


cdef inline int64_t end_of_taps(const Filter* filter, int64_t output) noexcept nogil:
    return first_tap(filter, output) + entry_of(filter, output)[ENTRY_COUNT]


cdef inline int32_t word_of(const Filter* filter, int64_t output, int64_t index) noexcept nogil:
    """Return one int32 of an output's weights. OpenCV's two share the first."""
    return entry_of(filter, output)[ENTRY_WEIGHTS + index]


cdef inline int32_t weight_of(const Filter* filter, int64_t output, int64_t tap) noexcept nogil:
    """Return one of Pillow's weights whole. The table holds each as two halves."""
    cdef int shift = tap % 2 * 16
    cdef int16_t high = word_of(filter, output, tap - tap % 2) >> shift
    return high * (1 << LOW_WEIGHT_BITS) + <int16_t>(word_of(filter, output, tap - tap % 2 + 1) >> shift)


cdef enum Method:
    NEAREST
    BOX
    BILINEAR
    BICUBIC
    LANCZOS
    OPENCV_DOWN
    OPENCV_ACROSS


@cython.final
cdef class Weights:
    cdef Tensor table  # int32, with an entry as kernels.h describes for each output
    cdef int taps
    cdef bint copies  # each output is one source pixel
    cdef bytes device_table  # the same weights as a GPU's kernel reads them; None until one has needed them


cdef Weights weights_for(Method method, int64_t extent, int64_t resized, int64_t start, int64_t count)
