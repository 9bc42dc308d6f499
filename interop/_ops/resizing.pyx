"""A `Resize` applied to one array: which axes it works on, where the image lands, and the margins around it."""
from libc.stdint cimport int32_t

from .._array.dtype cimport UINT8, check_has_values, component_of
from .._array.layout cimport make_layout
from .._array.strides cimport checked_nbytes
from .._array.tensor cimport rearranged, same_view
from .._exchange.reading cimport read_array
from .._plan.job cimport OUT, SOURCE, add_input, split_into_parts
from .._plan.program cimport with_swaps
from .._plan.resizing cimport ACROSS, DOWN, OPENCV_ACROSS, OPENCV_DOWN, Filter, Resizing, Weights, weights_for
from .operands cimport cast_tensor

import numpy

from .._exchange.buffers import from_buffer
from .resizing_options import METHODS, as_resize

cdef dict USUAL_LABELS = {2: "HW", 3: "HWC", 4: "NHWC"}

cdef enum:
    USUAL_CHANNELS = 4  # at most


cdef str usual_labels(Tensor x):
    """Return the labels that an image of this rank usually has, unless its shape suggests that channels come first."""
    cdef int ndim = x.axes.ndim
    if ndim in (3, 4) and x.axes.shape[ndim - 3] <= USUAL_CHANNELS < x.axes.shape[ndim - 1]:
        first, last = "NCHW"[-ndim:], USUAL_LABELS[ndim]
        raise ValueError(
            f"x has shape {x.shape} and no layout, so resize cannot tell whether its channels come first or last; "
            f"give layout='{first}->{first}' or layout='{last}->{last}', or another order after the arrow"
        )
    return USUAL_LABELS.get(ndim, "")


cdef Placement place_image(Tensor x, Layout layout, object resize):
    cdef Placement self = Placement.__new__(Placement)
    cdef str labels = usual_labels(x) if layout is None else layout.labels
    cdef ImageAxis* side
    cdef int k
    resize = as_resize(resize)
    if x.dtype is not UINT8 and resize.method != "nearest":
        raise TypeError(
            f"resize by {resize.method!r} needs uint8 pixels, but x has dtype {x.dtype}; "
            "for a mask or a depth map, give Resize(..., method='nearest'), which takes any dtype"
        )
    if "H" not in labels or "W" not in labels:
        labelled = f"layout {labels}" if labels else "no layout"
        raise ValueError(
            f"resize needs an H and a W axis, but x has shape {x.shape} and {labelled}; name them with layout="
        )
    for k in range(2):
        side = &self.sides[k]
        side.axis = labels.find("HW"[k])
        side.extent, side.stride = x.axes.shape[side.axis], x.axes.strides[side.axis]
        if side.extent == 0:
            raise ValueError(f"x has shape {x.shape}, and an empty image cannot be resized")
    placed = resize._place(self.sides[DOWN].extent, self.sides[ACROSS].extent)
    self.source, self.shaped, self.channel_axis, self.is_a_view = x, same_view(x), labels.find("C"), True
    self.layout = make_layout(labels)
    for k in range(2):
        side = &self.sides[k]
        side.method = METHODS.index(resize.method)
        if resize.match == "opencv":
            side.method = OPENCV_ACROSS if k == ACROSS else OPENCV_DOWN
        side.resized, side.offset, side.room = placed[k], placed[2 + k], placed[4 + k]
        self.is_a_view &= side.room <= side.resized == side.extent
    for k in range(2):
        side = &self.sides[k]
        self.shaped.axes.shape[side.axis] = side.room
        if self.is_a_view:
            self.shaped.data -= side.offset * side.stride
        else:
            self.shaped.axes.strides[side.axis] = 0
    checked_nbytes(&self.shaped.axes, x.dtype.itemsize, "the result")
    if resize.letterbox is not None:
        self.fill = read_fill(resize.letterbox, x, self.channel_axis)
    return self


cdef Tensor read_fill(object letterbox, Tensor x, int channel_axis):
    values = letterbox if isinstance(letterbox, tuple) else (letterbox,)
    channels = 1 if channel_axis < 0 else x.axes.shape[channel_axis]
    if len(values) not in (1, channels):
        raise ValueError(f"letterbox has {len(values)} values, but x has {channels} channels")
    shape = [len(values) if axis == channel_axis else 1 for axis in range(x.axes.ndim)]
    if x.dtype is UINT8 and 0 <= min(values) <= max(values) <= 255:
        return from_buffer(bytes(values), UINT8, shape)
    check_has_values(x.dtype)
    cdef Tensor fill = cast_tensor(read_array(numpy.array(values, numpy.int64), "letterbox"), x.dtype)
    if fill.tolist() != list(values):
        raise ValueError(f"letterbox is {letterbox}, but must be a source value, and {x.dtype} cannot hold it")
    stored = numpy.frombuffer(fill.as_bytes(), f"u{component_of(x.dtype).itemsize}")
    # The Program reads the margins as it reads the image, so they must have the same byte order.
    return from_buffer((stored.byteswap() if x.swapped else stored).tobytes(), x.dtype, shape)


cdef class Placement:
    cdef int pick(self, list picks, int along) except -1:
        if along in (self.sides[DOWN].axis, self.sides[ACROSS].axis):
            raise ValueError("with resize, channels cannot be picked along H or W; give Resize a crop")
        if self.fill is not None and self.fill.axes.shape[along] > 1:
            size, stored = self.fill.dtype.itemsize, bytes(self.fill.as_bytes())
            shape = [len(picks) if axis == along else 1 for axis in range(self.fill.axes.ndim)]
            picked = b"".join([stored[pick * size:(pick + 1) * size] for pick in picks])
            self.fill = from_buffer(picked, self.fill.dtype, shape)
        return 0

    cdef int follow(self, LayoutChange change) except -1:
        for k in range(2):
            self.sides[k].axis = -1 if change.after is None else change.after.labels.find("HW"[k])
        if self.fill is not None:
            self.fill = rearranged(self.fill, change)
        return 0

    cdef ResizedJob start(self, Program program, Job* job, tuple kept):
        """Return `job`, which is not empty, as a job for the image and any for the margins around it."""
        cdef ResizedJob image = ResizedJob.__new__(ResizedJob)
        cdef Resizing* work = &image.work
        cdef const ImageAxis* side
        cdef Weights weights
        cdef int64_t before, count
        cdef int k
        image.weights, image.kept, image.margins = (), kept, []
        image.program = with_swaps(program, job.swapped) if job.swapped else program
        job.swapped = 0
        if self.fill is not None:
            add_input(job, self.fill)
        if job.itemsize[OUT] != image.program.result.itemsize:
            job.operands -= self.fill is not None  # the Program knows nothing of the fill, which splits as the source
            split_into_parts(job, image.program)
            job.axes[job.ndim - 1].strides[job.operands] = job.axes[job.ndim - 1].strides[SOURCE]
            job.operands += self.fill is not None
        image.arrange(job, self.sides[DOWN].axis, self.sides[ACROSS].axis)
        # Pillow 13's rule. Each pass rounds to bytes, so the order shows.
        cdef int64_t rows_lost = self.sides[DOWN].extent - self.sides[DOWN].resized
        work.is_opencv = self.sides[DOWN].method == OPENCV_DOWN
        work.is_vertical_first = (
            not work.is_opencv and rows_lost > max(0, 2 * (self.sides[ACROSS].extent - self.sides[ACROSS].resized))
        )
        for k in range(2):
            side = &self.sides[k]
            before, count = max(side.offset, 0), min(side.resized, side.room)
            if count < side.room:
                image.cut_margins(k, before, count)
            weights = weights_for(side.method, side.extent, side.resized, before - side.offset, count)
            work.filters[k] = Filter(<int32_t*>weights.table.data, weights.taps, weights.copies, side.stride)
            image.weights += (weights,)
        work.job.operands -= self.fill is not None
        return image
