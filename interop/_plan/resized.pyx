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
        part.margins = []
        narrow_axis(&part.work.job, axis, start, extent)
        if side in (DOWN, ACROSS):
            part.work.filters[side].entries = entry_of(&self.work.filters[side], start)
        return part

    cdef int cut_margins(self, int side, int64_t before, int64_t count) except -1:
        """Keep `count` pixels of one side, and make margins of the rest. The job's last operand is their fill."""
        cdef int axis = self.work.job.ndim - 3 + side, fill = self.work.job.operands - 1, other
        cdef ResizedJob margin
        cdef Job* job
        for start, end in ((0, before), (before + count, self.work.job.axes[axis].extent)):
            if start == end:
                continue
            margin = ResizedJob.__new__(ResizedJob)
            margin.work, margin.program, margin.kept = self.work, self.program, self.kept
            job = &margin.work.job
            narrow_axis(job, axis, start, end - start)
            job.data[SOURCE], job.tensors[SOURCE] = job.data[fill], job.tensors[fill]
            job.picks, job.operands = NULL, fill
            for other in range(job.ndim):
                job.axes[other].strides[SOURCE], job.axes[other].picked = job.axes[other].strides[fill], False
            self.margins.append(margin)
        narrow_axis(&self.work.job, axis, before, count)
        return 0

    cdef int fill_margins(self, Backend backend) except -1:
        """Write the margins as ordinary jobs."""
        cdef ResizedJob margin
        cdef Job job
        for margin in self.margins:
            copy_job(&job, &margin.work.job)
            backend.run(self.program, &job)
        return 0


cdef inline size_t closeness(const Axis* axis) noexcept:
    return min(slowness(axis.strides[OUT]), slowness(axis.strides[SOURCE]))


cdef void append_axis(Job* own, const Job* job, int axis) noexcept:
    if axis >= 0:
        own.axes[own.ndim] = job.axes[axis]
    else:
        start_axis(&own.axes[own.ndim], 1)
    own.ndim += 1
