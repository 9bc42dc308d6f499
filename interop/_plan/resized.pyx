"""A Job whose source is read through a filter on each of two axes, ahead of its Program."""
cimport cython

from .._array.strides cimport slowness
from .job cimport OUT, SOURCE, Axis, copy_job, narrow_axis, start_axis


@cython.no_gc
cdef class ResizedJob:
    cdef void arrange(self, const Job* job, int down, int across) noexcept:
        """Takes `job`, with its axes in the order that `Resampling` describes. An axis of -1 has been dropped."""
        cdef Job* own = &self.work.job
        cdef int channels = -1, axis
        copy_job(own, job)
        own.ndim = 0
        for axis in range(job.ndim):
            if axis != down and axis != across and 1 < job.axes[axis].extent <= MAX_PIXEL_CHANNELS:
                if channels < 0 or closeness(&job.axes[axis]) < closeness(&job.axes[channels]):
                    channels = axis
        for axis in range(job.ndim):
            if axis in (down, across, channels):
                continue
            if job.axes[axis].extent > 1:
                append_axis(own, job, axis)
        append_axis(own, job, down)
        append_axis(own, job, across)
        append_axis(own, job, channels)

    cdef ResizedJob narrowed(self, int axis, int64_t start, int64_t extent):
        cdef ResizedJob part = ResizedJob.__new__(ResizedJob)
        cdef int side = axis - (self.work.job.ndim - 3)
        part.work, part.program, part.weights, part.kept = self.work, self.program, self.weights, self.kept
        narrow_axis(&part.work.job, axis, start, extent)
        if side in (DOWN, ACROSS):
            part.work.filters[side].entries = entry_of(&self.work.filters[side], start)
        return part


cdef inline size_t closeness(const Axis* axis) noexcept:
    return min(slowness(axis.strides[OUT]), slowness(axis.strides[SOURCE]))


cdef void append_axis(Job* own, const Job* job, int axis) noexcept:
    if axis >= 0:
        own.axes[own.ndim] = job.axes[axis]
    else:
        start_axis(&own.axes[own.ndim], 1)
    own.ndim += 1
