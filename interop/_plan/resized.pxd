cimport cython
from libc.stdint cimport int32_t, int64_t

from .._kernels.declarations cimport ENTRY_COUNT, ENTRY_FIRST, ENTRY_WEIGHTS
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

cdef struct Resampling:
    Job job  # it ends with the axes down, across and of channels. On the first two, the source's strides are 0.
    Filter filters[2]
    bint is_vertical_first
    bint is_opencv


@cython.final
cdef class ResizedJob:
    cdef Resampling work
    cdef Program program
    cdef tuple weights
    cdef tuple kept  # what the job borrows

    cdef void arrange(self, const Job* job, int down, int across) noexcept
    cdef ResizedJob narrowed(self, int axis, int64_t start, int64_t extent)


cdef inline const int32_t* entry_of(const Filter* filter, int64_t output) noexcept nogil:
    return filter.entries + output * (ENTRY_WEIGHTS + filter.taps)


cdef inline int64_t first_tap(const Filter* filter, int64_t output) noexcept nogil:
    return entry_of(filter, output)[ENTRY_FIRST]


cdef inline int64_t end_of_taps(const Filter* filter, int64_t output) noexcept nogil:
    return first_tap(filter, output) + entry_of(filter, output)[ENTRY_COUNT]
