"""A Job whose source is resized on two axes ahead of its Program, and the weights with which each axis is resized.

Each operation on the weights rounds just where Pillow's or OpenCV's does.
"""
cimport cython
from libc.math cimport M_PI, fabs, floorf, rintf, sin
from libc.stdint cimport int16_t, int32_t
from libc.string cimport memcpy, memset

from .._array.allocation cimport allocate_elements
from .._array.dtype cimport INT32
from .._array.strides cimport slowness
from .._array.tensor cimport nbytes_of, new_tensor
from .._kernels.declarations cimport (ENTRY_COUNT, ENTRY_FIRST, ENTRY_WEIGHTS, LOW_WEIGHT_BITS, WEIGHT_BITS, FloatMode,
                                      enter_default_float_mode, restore_float_mode)
from .job cimport OUT, SOURCE, Axis, copy_job, narrow_axis, start_axis


@cython.no_gc
cdef class ResizedJob:
    cdef void arrange(self, const Job* job, int down, int across) noexcept:
        """Takes `job`, with its axes in the order that `Resizing` describes. An axis of -1 has been dropped."""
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


cdef enum:
    MAX_CACHED_BYTES = 16 * 1024 * 1024
    BYTES_TO_AN_ITEM = 512  # of the cache itself, roughly

cdef double[5] RADII = [0, 0.5, 1, 2, 3]
cdef dict cache = {}
cdef int64_t cached_bytes = 0


cdef class Weights:
    pass


cdef Weights weights_for(Method method, int64_t extent, int64_t resized, int64_t start, int64_t count):
    """For `count` outputs from `start` on, of an axis that goes from `extent` pixels to `resized`."""
    global cached_bytes
    if extent == resized and method < OPENCV_DOWN:
        method = NEAREST
    key = <int>method, extent, resized, start, count
    cdef Weights weights = cache.get(key)
    cdef FloatMode callers_mode
    if weights is not None:
        return weights
    callers_mode = enter_default_float_mode()
    try:
        weights = make_weights(method, extent, resized, start, count)
    finally:
        restore_float_mode(callers_mode)
    cdef int64_t nbytes = nbytes_of(weights.table) + BYTES_TO_AN_ITEM
    if cached_bytes + nbytes > MAX_CACHED_BYTES:
        cache.clear()
        cached_bytes = 0
    if nbytes <= MAX_CACHED_BYTES:
        cache[key], cached_bytes = weights, cached_bytes + nbytes
    return weights


cdef Weights make_weights(Method method, int64_t extent, int64_t resized, int64_t start, int64_t count):
    cdef Weights weights = Weights.__new__(Weights)
    cdef double step = <double><float>extent / resized, position = step * 0.5
    cdef int64_t index, first, taps = 2
    cdef int32_t* entry
    for index in range(start, start + count if NEAREST < method < OPENCV_DOWN else start):
        taps = max(taps, find_window(method, step, extent, index, &first))
    weights.taps, weights.copies = taps + taps % 2, method == NEAREST
    weights.table = new_tensor(Tensor, 2, INT32, None)
    weights.table.axes.shape[0], weights.table.axes.shape[1] = count, ENTRY_WEIGHTS + weights.taps
    allocate_elements(weights.table)
    memset(weights.table.data, 0, nbytes_of(weights.table))
    for _ in range(start if method == NEAREST and extent != resized else 0):
        position += step  # as Pillow does, which is not the same as multiplying
    for index in range(start, start + count):
        entry = <int32_t*>weights.table.data + (index - start) * weights.table.axes.shape[1]
        if method == NEAREST:
            entry[ENTRY_FIRST] = index if extent == resized else min(<int64_t>position, extent - 1)
            entry[ENTRY_COUNT] = 1
            set_weight(entry, 0, 1)
            position += step
        elif method >= OPENCV_DOWN:
            fill_two_taps(entry, method, extent, resized, index)
        else:
            fill_filter(entry, method, step, extent, index)
    return weights


cdef int64_t find_window(Method method, double step, int64_t extent, int64_t index, int64_t* first) noexcept:
    """Gives the number of taps."""
    cdef double centre = (index + 0.5) * step, reach = RADII[<int>method] * max(step, 1.0)
    first[0] = min(max(<int64_t>(centre - reach + 0.5), 0), extent - 1)
    return min(<int64_t>(centre + reach + 0.5), extent) - first[0]


cdef void fill_filter(int32_t* entry, Method method, double step, int64_t extent, int64_t index) noexcept:
    cdef int64_t first = 0, count = find_window(method, step, extent, index, &first), tap
    cdef double centre = (index + 0.5) * step, shrink = 1.0 / max(step, 1.0), total = 0
    entry[ENTRY_FIRST], entry[ENTRY_COUNT] = first, count
    for tap in range(count):
        total += filter_at(method, (first + tap - centre + 0.5) * shrink)
    for tap in range(count):
        set_weight(entry, tap, filter_at(method, (first + tap - centre + 0.5) * shrink) / (total if total else 1))


cdef void set_weight(int32_t* entry, int64_t tap, double weight) noexcept:
    cdef int32_t fixed = <int32_t>(weight * (1 << WEIGHT_BITS) + (-0.5 if weight < 0 else 0.5))
    cdef int16_t high = fixed >> LOW_WEIGHT_BITS, low = fixed & ((1 << LOW_WEIGHT_BITS) - 1)
    cdef char* place = <char*>(entry + ENTRY_WEIGHTS + tap - tap % 2) + tap % 2 * sizeof(high)
    memcpy(place, &high, sizeof(high))
    memcpy(place + sizeof(int32_t), &low, sizeof(low))


cdef inline double sinc(double t) noexcept:
    return sin(t * M_PI) / (t * M_PI) if t else 1


cdef double filter_at(Method method, double t) noexcept:
    cdef double distance = fabs(t)
    if method == BOX:
        return -0.5 < t <= 0.5
    if method == BILINEAR:
        return max(1 - distance, 0.0)
    if method == LANCZOS:
        return sinc(t) * sinc(t / 3) if -3 <= t < 3 else 0
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * -0.5 if distance < 2 else 0


cdef void fill_two_taps(int32_t* entry, Method method, int64_t extent, int64_t resized, int64_t index) noexcept:
    """Past an edge, both taps are the edge's pixel."""
    cdef float place = <float>((index + 0.5) * (1 / (<double>resized / extent)) - 0.5)
    cdef float one = 1, whole = 1 << LOW_WEIGHT_BITS
    cdef int64_t low = <int64_t>floorf(place)
    cdef float fraction = place - floorf(place)
    entry[ENTRY_FIRST], entry[ENTRY_COUNT] = min(max(low, 0), extent - 1), 1 + (0 <= low < extent - 1)
    if method == OPENCV_ACROSS and entry[ENTRY_COUNT] == 1:
        fraction = 0
    entry[ENTRY_WEIGHTS] = <int32_t>rintf((one - fraction) * whole) | <int32_t>rintf(fraction * whole) << 16
