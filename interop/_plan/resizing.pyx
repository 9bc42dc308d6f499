"""Jobs whose source is resized on two axes before their Program runs, and the tables of weights that resize an axis.

The weights must equal Pillow's or OpenCV's bit for bit, so each operation on them rounds just where theirs does.
resizing.pxd shows how a table is laid out.
"""
cimport cython
from libc.math cimport M_PI, fabs, floorf, rintf, sin
from libc.stdint cimport int16_t, int32_t
from libc.string cimport memcpy, memset

from .._array.axes cimport stride_key
from .._array.dtype cimport INT32
from .._array.tensor cimport allocate_elements, nbytes_of, new_tensor
from .._kernels.filter_weights cimport (ENTRY_COUNT, ENTRY_FIRST, ENTRY_WEIGHTS, LOW_WEIGHT_BITS, OPENCV_WEIGHT_BITS,
                                        WEIGHT_BITS)
from .._system.float_mode cimport FloatMode, enter_default_float_mode, restore_float_mode
from .work cimport OUT, SOURCE, Axis, copy_job, narrow_axis, start_axis

from collections import OrderedDict


cdef enum:
    LARGEST_SIDE = 1 << 20  # in pixels. This keeps the tables of weights small, and quick to make.
    MAX_CACHED_BYTES = 16 * 1024 * 1024
    CACHE_ENTRY_BYTES = 512  # roughly what an entry of the cache takes beside its table

cdef double[5] RADII = [0, 0.5, 1, 2, 3]  # of each of Pillow's filters, by Method, in source pixels when enlarging
# Each Weights by the arguments of `weights_for`, oldest first. Their sizes vary too much for `lru_cache` to bound them.
cdef object cache = OrderedDict()
cdef int64_t cached_bytes = 0


# Sizes


cpdef Geometry find_geometry(object resize, object height, object width) except *:
    """Return where a Resize puts an image of this size, or raise ValueError if it cannot be resized so."""
    size, crop = resize.size, resize.crop
    cdef tuple result = height_and_width(size), resized
    cdef bint has_letterbox = resize.letterbox is not None
    if has_letterbox:
        ratio = min(result[0] / height, result[1] / width)
        resized = max(round(height * ratio), 1), max(round(width * ratio), 1)
    elif isinstance(size, tuple):
        resized = result
    else:
        resized = (size * height // width, size) if width <= height else (size, size * width // height)
    if max(height, width, resized[0], resized[1], result[0], result[1]) > LARGEST_SIDE:
        raise ValueError(
            f"resizing {(height, width)} to size {size} needs a side of over {<int>LARGEST_SIDE} pixels, the limit"
        )
    if not has_letterbox:
        result = resized if crop is None else height_and_width(crop)

    cdef Geometry geometry
    cdef int side
    for side in range(2):
        spare = resized[side] - result[side]
        if has_letterbox or crop is None:
            geometry.corner[side] = -spare // 2
        else:  # A centred crop rounds halves to even, as torchvision does.
            start = crop[side] if isinstance(crop, tuple) and len(crop) == 4 else round(max(spare, 0) / 2)
            if not 0 <= start <= spare:
                raise ValueError(f"crop {crop} does not fit the image, whose size once resized is {resized}")
            geometry.corner[side] = -start
        geometry.resized[side], geometry.result[side] = resized[side], result[side]
    # This is Pillow 13's rule. Each pass rounds to bytes, so their order changes the result.
    geometry.is_vertical_first = height - resized[DOWN] > max(0, 2 * (width - resized[ACROSS]))
    return geometry


cdef inline tuple height_and_width(object sides):
    """Return the height and width in a `size` or a `crop`. One number means a square."""
    return (<tuple>sides)[-2:] if isinstance(sides, tuple) else (sides, sides)


# Jobs


@cython.no_gc
cdef class ResizedJob:
    """A Job whose source is resized before its Program runs. The .pxd file explains each field."""

    cdef void arrange(self, const Job* job, int down, int across) noexcept:
        """Copy `job` into this one, with its axes in the order that `Resizing` describes.

        `down` and `across` are the image's axes in `job`, or -1 for one that has been dropped. The channels are the
        short axis with the smallest stride, if there is one.
        """
        cdef Job* own = &self.work.job
        cdef int channels = -1, axis
        copy_job(own, job)
        own.ndim = 0
        for axis in range(job.ndim):
            if axis != down and axis != across and 1 < job.axes[axis].extent <= MAX_PIXEL_CHANNELS:
                if channels < 0 or smallest_stride_key(&job.axes[axis]) < smallest_stride_key(&job.axes[channels]):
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
        """Return the part of this job that covers `extent` indices of one axis from `start` on, with no margins."""
        cdef ResizedJob part = ResizedJob.__new__(ResizedJob)
        cdef int side = axis - (self.work.job.ndim - 3)
        part.work = self.work
        part.program = self.program
        part.weights = self.weights
        part.kept = self.kept
        part.margins = []
        narrow_axis(&part.work.job, axis, start, extent)
        if side in (DOWN, ACROSS):
            part.work.filters[side].entries = entry_of(&self.work.filters[side], start)
        return part

    cdef int cut_margins(self, int side, int64_t before, int64_t count) except -1:
        """Keep `count` pixels from `before` on along the axis DOWN or ACROSS, and make margins of the rest.

        The job's last operand is the value that fills the margins.
        """
        cdef int axis = self.work.job.ndim - 3 + side
        cdef int fill = self.work.job.operands - 1
        cdef int other
        cdef ResizedJob margin
        cdef Job* job
        for start, end in ((0, before), (before + count, self.work.job.axes[axis].extent)):
            if start == end:
                continue
            margin = ResizedJob.__new__(ResizedJob)
            margin.work = self.work
            margin.program = self.program
            margin.kept = self.kept
            job = &margin.work.job
            narrow_axis(job, axis, start, end - start)

            # The fill takes the source's place, and is no longer an operand of its own.
            job.data[SOURCE] = job.data[fill]
            job.tensors[SOURCE] = job.tensors[fill]
            job.picks = NULL
            job.operands -= 1
            for other in range(job.ndim):
                job.axes[other].strides[SOURCE] = job.axes[other].strides[fill]
                job.axes[other].picked = False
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


cdef inline size_t smallest_stride_key(const Axis* axis) noexcept:
    """Return the sort key of the smaller of the output's and the source's strides on an axis."""
    return min(stride_key(axis.strides[OUT]), stride_key(axis.strides[SOURCE]))


cdef void append_axis(Job* own, const Job* job, int axis) noexcept:
    """Append one axis of `job` to `own`, or an axis of extent 1 if `axis` is -1."""
    if axis >= 0:
        own.axes[own.ndim] = job.axes[axis]
    else:
        start_axis(&own.axes[own.ndim], 1)
    own.ndim += 1


# Tables of weights


cdef class Weights:
    """The table of weights that resizes one axis. The .pxd file explains each field."""


cdef Weights weights_for(Method method, int64_t extent, int64_t resized, int64_t start, int64_t count):
    """Return the cached weights that resize an axis from `extent` pixels to `resized`.

    The table covers only `count` output pixels, from `start` on.
    """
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
    pop = cache.popitem
    with cython.critical_section(cache):
        if key not in cache and cached_size(weights) <= MAX_CACHED_BYTES:
            cache[key] = weights
            cached_bytes += cached_size(weights)
        while cached_bytes > MAX_CACHED_BYTES:
            cached_bytes -= cached_size(pop(last=False)[1])
    return weights


cdef inline int64_t cached_size(Weights weights) noexcept:
    """Return how many bytes an entry of the cache takes."""
    return nbytes_of(weights.table) + CACHE_ENTRY_BYTES


cdef Weights make_weights(Method method, int64_t extent, int64_t resized, int64_t start, int64_t count):
    """Compute the table that `weights_for` caches."""
    cdef Weights weights = Weights.__new__(Weights)
    cdef double step = <double><float>extent / resized  # source pixels for each output pixel
    cdef double position = step * 0.5  # the centre of an output pixel in the source, for NEAREST
    cdef int64_t index, first, taps = 2
    cdef int32_t* entry
    if NEAREST < method < OPENCV_DOWN:
        for index in range(start, start + count):
            taps = max(taps, find_window(method, step, extent, index, &first))
    weights.taps = taps + taps % 2
    weights.copies = method == NEAREST

    weights.table = new_tensor(Tensor, 2, INT32, None)
    weights.table.axes.shape[0] = count
    weights.table.axes.shape[1] = ENTRY_WEIGHTS + weights.taps
    allocate_elements(weights.table)
    memset(weights.table.data, 0, nbytes_of(weights.table))

    if method == NEAREST and extent != resized:
        for _ in range(start):
            position += step  # Pillow adds too, which rounds differently from multiplying
    for index in range(start, start + count):
        entry = <int32_t*>weights.table.data + (index - start) * weights.table.axes.shape[1]
        if method == NEAREST:
            entry[ENTRY_FIRST] = index if extent == resized else min(<int64_t>position, extent - 1)
            entry[ENTRY_COUNT] = 1
            set_weight(entry, 0, 1)
            position += step
        elif method >= OPENCV_DOWN:
            fill_opencv_entry(entry, method, extent, resized, index)
        else:
            fill_pillow_entry(entry, method, step, extent, index)
    return weights


cdef int64_t find_window(Method method, double step, int64_t extent, int64_t index, int64_t* first) noexcept:
    """Return the number of taps of output pixel `index` under a Pillow filter, and store the first in `first`."""
    cdef double centre = (index + 0.5) * step
    cdef double radius = RADII[<int>method] * max(step, 1.0)  # a filter widens as the image shrinks
    first[0] = min(max(<int64_t>(centre - radius + 0.5), 0), extent - 1)
    return min(<int64_t>(centre + radius + 0.5), extent) - first[0]


cdef void fill_pillow_entry(int32_t* entry, Method method, double step, int64_t extent, int64_t index) noexcept:
    """Fill the entry of output pixel `index` with the weights of a Pillow filter, scaled to add up to 1."""
    cdef int64_t first = 0, tap
    cdef int64_t count = find_window(method, step, extent, index, &first)
    cdef double centre = (index + 0.5) * step
    cdef double shrink = 1.0 / max(step, 1.0)
    cdef double total = 0
    entry[ENTRY_FIRST] = first
    entry[ENTRY_COUNT] = count
    for tap in range(count):
        total += filter_at(method, (first + tap - centre + 0.5) * shrink)
    if total == 0:
        total = 1
    for tap in range(count):
        set_weight(entry, tap, filter_at(method, (first + tap - centre + 0.5) * shrink) / total)


cdef void set_weight(int32_t* entry, int64_t tap, double weight) noexcept:
    """Round a weight to Pillow's fixed point, and store its two parts in an entry. `weight_of` reads it back."""
    cdef int32_t fixed = <int32_t>(weight * (1 << WEIGHT_BITS) + (-0.5 if weight < 0 else 0.5))
    cdef int16_t low = <int16_t>fixed
    cdef char* pair = <char*>(entry + ENTRY_WEIGHTS + tap - tap % 2)
    cdef char* highs = pair + sizeof(int32_t)
    memcpy(pair + tap % 2 * sizeof(low), &low, sizeof(low))
    highs[tap % 2] = highs[2 + tap % 2] = <char>((fixed - low) >> LOW_WEIGHT_BITS)


cdef inline double sinc(double t) noexcept:
    """Return the normalised sinc function of `t`."""
    return sin(t * M_PI) / (t * M_PI) if t else 1


cdef double filter_at(Method method, double t) noexcept:
    """Return the value of a Pillow filter at the signed distance `t` from its centre."""
    cdef double distance = fabs(t)
    if method == BOX:
        return 1 if -0.5 < t <= 0.5 else 0
    if method == BILINEAR:
        return max(1 - distance, 0.0)
    if method == LANCZOS:
        return sinc(t) * sinc(t / 3) if -3 <= t < 3 else 0
    # BICUBIC is Keys' cubic with a = -0.5.
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    if distance < 2:
        return (((distance - 5) * distance + 8) * distance - 4) * -0.5
    return 0


cdef void fill_opencv_entry(int32_t* entry, Method method, int64_t extent, int64_t resized, int64_t index) noexcept:
    """Fill the entry of output pixel `index` with OpenCV's two bilinear weights.

    Past an edge of the source, both taps are the edge's pixel, and the entry counts only one.
    """
    cdef float place = <float>((index + 0.5) * (1 / (<double>resized / extent)) - 0.5)
    cdef float one = 1, whole = 1 << OPENCV_WEIGHT_BITS  # floats, so that the arithmetic is in single precision
    cdef int64_t low = <int64_t>floorf(place)
    cdef float fraction = place - floorf(place)
    entry[ENTRY_FIRST] = min(max(low, 0), extent - 1)
    entry[ENTRY_COUNT] = 2 if 0 <= low < extent - 1 else 1
    if method == OPENCV_ACROSS and entry[ENTRY_COUNT] == 1:
        fraction = 0
    cdef int32_t first_weight = <int32_t>rintf((one - fraction) * whole)
    cdef int32_t second_weight = <int32_t>rintf(fraction * whole)
    entry[ENTRY_WEIGHTS] = first_weight | (second_weight << 16)
