"""A `Resize` applied to one array: which axes it works on, where the image lands, and the margins around it."""
from libc.stdint cimport int32_t

from .._array.axes cimport checked_nbytes, make_layout
from .._array.dtype cimport UINT8, check_has_values, component_of
from .._array.tensor cimport rearranged, same_view
from .._exchange.reading cimport read_array
from .._plan.resizing cimport (ACROSS, DOWN, OPENCV_ACROSS, OPENCV_DOWN, Filter, Geometry, Resizing, Weights,
                               find_geometry, weights_for)
from .._plan.work cimport OUT, SOURCE, add_input, split_into_parts, with_swaps
from .operands cimport cast_tensor

import numpy

from .._exchange.reading import from_buffer
from .resizing_options import METHODS, Resize, as_resize

cdef dict USUAL_LABELS = {2: "HW", 3: "HWC", 4: "NHWC"}

cdef enum:
    MAX_USUAL_CHANNELS = 4  # a longer axis is unlikely to hold an image's channels


cdef str usual_labels(Tensor x):
    """Return the labels that an image of this rank usually has, or "" if there are none.

    Raise ValueError if the shape suggests that the channels come first, as a wrong guess would resize the wrong axes.
    """
    cdef int ndim = x.axes.ndim
    if ndim in (3, 4) and x.axes.shape[ndim - 3] <= MAX_USUAL_CHANNELS < x.axes.shape[ndim - 1]:
        first, last = "NCHW"[-ndim:], USUAL_LABELS[ndim]
        raise ValueError(
            f"x has shape {x.shape} and no layout, so resize cannot tell whether its channels come first or last; "
            f"give layout='{first}->{first}' or layout='{last}->{last}', or another order after the arrow"
        )
    return USUAL_LABELS.get(ndim, "")


cdef ResizePlan plan_resize(Tensor x, Layout layout, object resize):
    """Check the `resize` option against `x`, whose labels are `layout` or unknown, and return the plan for it."""
    cdef ResizePlan plan = ResizePlan.__new__(ResizePlan)
    cdef str labels = usual_labels(x) if layout is None else layout.labels
    cdef ImageAxis* side
    cdef int k
    if type(resize) is not Resize:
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
        side = &plan.sides[k]
        side.axis = labels.find("HW"[k])
        side.extent, side.stride = x.axes.shape[side.axis], x.axes.strides[side.axis]
        if side.extent == 0:
            raise ValueError(f"x has shape {x.shape}, and an empty image cannot be resized")

    cdef ImageAxis* down = &plan.sides[DOWN]
    cdef ImageAxis* across = &plan.sides[ACROSS]
    cdef Geometry geometry = find_geometry(resize, down.extent, across.extent)
    for k in range(2):
        side = &plan.sides[k]
        side.resized, side.offset, side.result_extent = geometry.resized[k], geometry.corner[k], geometry.result[k]
    if resize.match == "opencv":
        down.method, across.method = OPENCV_DOWN, OPENCV_ACROSS
    else:
        down.method = METHODS.index(resize.method)
        across.method = down.method

    plan.source = x
    plan.is_vertical_first = geometry.is_vertical_first
    plan.layout = make_layout(labels)
    plan.channel_axis = labels.find("C")
    plan.is_view = is_only_cropped(down) and is_only_cropped(across)
    plan.prototype = same_view(x)
    for k in range(2):
        side = &plan.sides[k]
        plan.prototype.axes.shape[side.axis] = side.result_extent
        if plan.is_view:
            plan.prototype.data -= side.offset * side.stride
        else:
            plan.prototype.axes.strides[side.axis] = 0
    checked_nbytes(&plan.prototype.axes, x.dtype.itemsize, "the result")
    if resize.letterbox is not None:
        plan.fill = read_fill(resize.letterbox, x, plan.channel_axis)
    return plan


cdef inline bint is_only_cropped(const ImageAxis* side) noexcept:
    """Say whether this side keeps its size and gains no margin, so that the result's pixels are the source's own."""
    return side.resized == side.extent and side.result_extent <= side.resized


cdef Tensor read_fill(object letterbox, Tensor x, int channel_axis):
    """Return the value of a letterbox's margins, as a Tensor of the dtype of `x` that broadcasts to it."""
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


cdef class ResizePlan:
    """How one array is resized. Its `Conversion` keeps it up to date as channels are picked and axes reordered."""

    cdef int pick_channels(self, list picks, int axis) except -1:
        """Pick the same channels from the letterbox's fill as are picked from the image."""
        if axis in (self.sides[DOWN].axis, self.sides[ACROSS].axis):
            raise ValueError("with resize, channels cannot be picked along H or W; give Resize a crop")
        if self.fill is not None and self.fill.axes.shape[axis] > 1:
            size, stored = self.fill.dtype.itemsize, bytes(self.fill.as_bytes())
            shape = [len(picks) if index == axis else 1 for index in range(self.fill.axes.ndim)]
            picked = b"".join([stored[channel * size:(channel + 1) * size] for channel in picks])
            self.fill = from_buffer(picked, self.fill.dtype, shape)
        return 0

    cdef int rearrange(self, LayoutChange change) except -1:
        """Find H and W among the result's axes, and put the fill in their order."""
        for k in range(2):
            self.sides[k].axis = -1 if change.after is None else change.after.labels.find("HW"[k])
        if self.fill is not None:
            self.fill = rearranged(self.fill, change)
        return 0

    cdef ResizedJob make_job(self, Program program, Job* job, tuple kept):
        """Return `job`, which is not empty, as a ResizedJob for the image and any margins around it.

        `kept` holds the objects whose memory the job borrows.
        """
        cdef ResizedJob image = ResizedJob.__new__(ResizedJob)
        cdef Resizing* work = &image.work
        cdef const ImageAxis* side
        cdef Weights weights
        cdef int64_t before, count
        cdef int k
        image.weights = ()
        image.kept = kept
        image.margins = []
        image.program = with_swaps(program, job.swapped) if job.swapped else program
        job.swapped = 0

        # The fill is the job's last operand until the margins have been cut, though the Program knows nothing of it.
        if self.fill is not None:
            add_input(job, self.fill)
        if job.itemsize[OUT] != image.program.result.itemsize:  # Complex numbers are made part by part.
            if self.fill is None:
                split_into_parts(job, image.program)
            else:
                # Hide the fill from the split, and then give it the source's stride from one part to the other.
                job.operands -= 1
                split_into_parts(job, image.program)
                job.axes[job.ndim - 1].strides[job.operands] = job.axes[job.ndim - 1].strides[SOURCE]
                job.operands += 1
        image.arrange(job, self.sides[DOWN].axis, self.sides[ACROSS].axis)

        work.is_opencv = self.sides[DOWN].method == OPENCV_DOWN
        work.is_vertical_first = not work.is_opencv and self.is_vertical_first

        for k in range(2):
            side = &self.sides[k]
            before = max(side.offset, 0)  # This many pixels of margin lie ahead of the image.
            count = min(side.resized, side.result_extent)  # This many pixels of the image are kept.
            if count < side.result_extent:
                image.cut_margins(k, before, count)
            weights = weights_for(side.method, side.extent, side.resized, before - side.offset, count)
            work.filters[k] = Filter(<int32_t*>weights.table.data, weights.taps, weights.copies, side.stride)
            image.weights += (weights,)
        if self.fill is not None:
            work.job.operands -= 1
        return image
