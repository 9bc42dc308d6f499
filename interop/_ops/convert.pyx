"""`convert`: its options, checked once, and the job that they make."""
cimport cython
from cpython.number cimport PyNumber_Index
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from .._array.allocation cimport allocate_like, note_copy
from .._array.dtype cimport COMPLEX, FLOAT, FLOAT32, FLOAT64, DType, as_dtype, component_of
from .._array.layout cimport Layout, find_axis, split_layout_change
from .._array.strides cimport MAX_RANK, as_integers, checked_nbytes, count_elements, same_shape, same_strides
from .._array.tensor cimport (HOST, broadcast, check_on_host, nbytes_of, ranges_overlap, rearranged, relabelled,
                              same_view)
from .._cpu.engine cimport add_input, cast_without_a_plan, run_job, start_job
from .._cpu.pipeline cimport add_cast, add_clamp, add_normalize
from .._cpu.tiles cimport SOURCE, Job
from .._exchange.cuda cimport cuda_backend
from .._exchange.framework cimport WORKING, Framework, Reading
from .._exchange.lookup cimport framework_of
from .._exchange.reading cimport read_as
from .elementwise cimport check_matches, copy_elements, would_clobber, writable_view
from .operands cimport is_known_finite, number_tensor, read_coefficient, ready_for

from array import array


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Conversion:
    """The options of `convert`, checked against `x`, with every operand in the axis order of the result."""

    cdef readonly Tensor source
    cdef readonly tuple channels  # entries still to be picked along `channel_axis`, if no view can pick them
    cdef readonly int channel_axis
    cdef readonly Tensor subtract
    cdef readonly Tensor scale
    cdef readonly DType working
    cdef readonly DType dtype
    cdef readonly bint saturate
    cdef readonly Tensor out
    cdef bint may_be_infinite  # or NaN, of either coefficient
    cdef Tensor shaped  # has the result's shape and labels; its memory means nothing

    def __init__(
        self, x, dtype=None, *, layout=None, channels=None, subtract=None, scale=None, axis=None, saturate=False,
        out=None, stream=None,
    ):
        cdef Reading how = Reading(stream=stream)
        cdef Tensor source = read_as(framework_of(x), x, "x", how)
        self.resolve(source, dtype, layout, channels, subtract, scale, axis, saturate, out, how)

    @property
    def shape(self):
        return self.shaped.shape

    @property
    def layout(self):
        return self.shaped.layout

    @property
    def source_swapped(self):
        return self.source.swapped

    cdef int resolve(
        self, Tensor x, dtype, layout, channels, subtract, scale, axis, bint saturate, out, Reading how
    ) except -1:
        if out is not None:
            self.out = writable_view(out, how)
        self.dtype = as_dtype(dtype) if dtype is not None else x.dtype if out is None else self.out.dtype
        if x.dtype.kind == COMPLEX and self.dtype.kind != COMPLEX:
            raise TypeError(f"x is {x.dtype}, and {self.dtype} would lose its imaginary part; take the real part first")
        self.saturate = saturate
        self.working = FLOAT64 if needs_float64(x.dtype) or needs_float64(self.dtype) else FLOAT32
        self.source = self.shaped = x
        if not (layout is None and channels is None and subtract is None and scale is None and axis is None):
            self.resolve_axes(layout, channels, subtract, scale, axis)
        checked_nbytes(&self.shaped.axes, self.dtype.itemsize, "the result")
        if out is not None:
            check_matches(self.out, &self.shaped.axes, self.dtype)
            if self.out.layout is not None and self.shaped.layout not in (None, self.out.layout):
                raise ValueError(f"out has layout {self.out.layout}, but the result has layout {self.shaped.layout}")
        return 0

    cdef int resolve_axes(self, layout, channels, subtract, scale, axis) except -1:
        cdef Tensor x = self.source
        cdef int along = -1
        before, after = (None, None) if layout is None else split_layout_change(layout)
        if before is not None:
            if x.layout is not None and x.layout.labels != before:
                raise ValueError(f"layout {layout!r} does not start from {x.layout.labels!r}, the layout of x")
            x = self.source = self.shaped = relabelled(x, before)
        if axis is not None:
            along = find_axis(axis, x.layout, x.axes.ndim, "axis")
        elif x.layout is not None:
            along = x.layout.labels.find("C")

        if channels is not None:
            self.pick(channels, along)
        if subtract is not None or scale is not None:
            self.subtract = self.spread(0.0 if subtract is None else subtract, "subtract", along)
            self.scale = self.spread(1.0 if scale is None else scale, "scale", along)
        if after is not None:
            self.rearrange(Layout(after))
        return 0

    cdef int pick(self, channels, int along) except -1:
        """Evenly spaced channels are just a view."""
        if along < 0:
            raise ValueError("channels are picked along which axis? Give axis=, or a layout with a C in it")
        extent = self.source.axes.shape[along]
        try:
            picks = [PyNumber_Index(channel) for channel in channels]
        except TypeError:
            raise TypeError(f"channels must be a sequence of integers, got {channels!r}") from None
        if picks and not -extent <= min(picks) <= max(picks) < extent:
            raise ChannelError(f"channels {tuple(picks)} are out of range for axis {along} of extent {extent}")
        picks = [channel % extent for channel in picks]
        step = picks[1] - picks[0] if len(picks) > 1 else 1
        self.shaped = same_view(self.source)
        self.shaped.axes.shape[along] = len(picks)
        checked_nbytes(&self.shaped.axes, self.shaped.dtype.itemsize, "the result")
        if any([channel != picks[0] + place * step for place, channel in enumerate(picks)]):
            self.channels, self.channel_axis = tuple(picks), along
        elif picks:
            self.shaped.data += <int64_t>picks[0] * self.shaped.axes.strides[along]
            self.shaped.axes.strides[along] *= <int64_t>step
        if self.channels is None:
            self.source = self.shaped
        return 0

    cdef Tensor spread(self, value, str name, int along):
        cdef Tensor coefficient = ready_for(read_coefficient(value, name, self.shaped, along), self.working)
        self.may_be_infinite |= not is_known_finite(coefficient)
        coefficient = broadcast(coefficient, self.shaped.shape, name)
        coefficient.layout = self.shaped.layout
        return coefficient

    cdef int rearrange(self, Layout wanted) except -1:
        labelled = self.shaped.layout
        self.shaped = rearranged(self.shaped, wanted)
        if self.channels is None:
            self.source = self.shaped
        else:
            self.source = rearranged(self.source, wanted)
            self.channel_axis = wanted.labels.index(labelled[self.channel_axis])
        if self.subtract is not None:
            self.subtract, self.scale = rearranged(self.subtract, wanted), rearranged(self.scale, wanted)
        return 0

    def run(self, Tensor target not None, start=None):
        """Computes, on the CPU, the box of the result that begins at `start` and has the shape of `target`."""
        cdef int64_t corner[MAX_RANK]
        cdef int ndim = self.shaped.axes.ndim, axis
        check_on_host(self.source, "Conversion.run")
        check_on_host(target, "Conversion.run")
        start = (0,) * ndim if start is None else as_integers(start, "start")
        if target.dtype is not self.dtype or target.readonly or target.axes.ndim != ndim or len(start) != ndim:
            raise ValueError(f"target must be a writable {self.dtype} Tensor of rank {ndim}, got {target}")
        for axis in range(ndim):
            corner[axis] = start[axis]
            if not 0 <= corner[axis] <= self.shaped.axes.shape[axis] - target.axes.shape[axis]:
                raise ValueError(f"a box of shape {target.shape} at {start} leaves shape {self.shaped.shape}")
        self.write(target, corner, False)

    def run_stacked(self, Tensor batch not None, list members not None):
        """Converts each of the `members`, for which `serves` is true, into its slot of `batch`, all in one job."""
        cdef Tensor first = members[0], member
        if batch.dtype is not self.dtype or batch.readonly or batch.shape != (len(members), *self.shape):
            raise ValueError(f"batch must be a writable {self.dtype} Tensor with a slot for each member, got {batch}")
        distances = [<int64_t>(<size_t>member.data - <size_t>first.data) for member in members]
        self.write_picked(batch, NULL, False, distances, 0)

    def serves(self, list members not None):
        """Whether host Tensors, for the first of which this was made, differ only in their addresses."""
        cdef Tensor first = members[0], member
        for member in members:
            if member.dtype is not first.dtype or member.swapped != first.swapped or member.layout != first.layout:
                return False
            if not same_shape(&member.axes, &first.axes) or not same_strides(&member.axes, &first.axes):
                return False
        return self.channels is None  # a job has only one picked axis

    cdef int write(self, Tensor target, const int64_t* corner, bint fresh) except -1:
        if self.channels is None:
            return self.write_picked(target, corner, fresh, None, -1)
        stride, first = self.source.axes.strides[self.channel_axis], corner[self.channel_axis] if corner else 0
        picks = [channel * stride for channel in self.channels[first:]]
        return self.write_picked(target, corner, fresh, picks, self.channel_axis)

    cdef int write_picked(self, Tensor target, const int64_t* corner, bint fresh, list picks, int axis) except -1:
        """Along `axis`, the source lies at the byte offsets in `picks`."""
        cdef Job job
        cdef Tensor part, source = self.source, subtract = self.subtract
        cdef bint in_parts = self.dtype.kind == COMPLEX and not self.is_plain_copy()
        offsets = None if picks is None else array("q", picks)
        if count_elements(&target.axes) == 0:
            return 0
        for index in range(2 if in_parts else 1):
            part = part_of(target, index) if in_parts else target
            if in_parts:
                source = part_of(self.source, index)
            if index:  # the imaginary part, from which nothing is subtracted
                zero = number_tensor(0.0, part.dtype)
                if self.source.dtype.kind != COMPLEX:
                    return copy_elements(part, zero)
                subtract = None if subtract is None else zero
            start_job(&job, part)
            job.fresh = fresh
            self.add_work(&job, source, subtract, part.dtype)
            if corner:
                move_to_corner(&job, corner, axis)
            if offsets is not None:
                pick_along(&job, axis, <const int64_t*><size_t>offsets.buffer_info()[0])
            run_job(&job)
        return 0

    cdef bint is_plain_copy(self) noexcept:
        return self.source.dtype is self.dtype and self.subtract is None and not (self.saturate or self.source.swapped)

    cdef int add_work(self, Job* job, Tensor source, Tensor subtract, DType result) except -1:
        add_input(job, source)
        if subtract is None:
            if source.dtype is result and self.source.dtype is not self.dtype:
                add_clamp(&job.stages, 0, source.dtype, INFINITY)  # real to complex is a cast, so it quiets NaNs
            return add_cast(&job.stages, 0, source.dtype, result, self.saturate)
        add_input(job, subtract)
        add_input(job, self.scale)
        add_cast(&job.stages, 1, subtract.dtype, self.working, False)
        add_cast(&job.stages, 2, self.scale.dtype, self.working, False)
        return add_normalize(&job.stages, source.dtype, self.working, result, self.saturate, not self.may_be_infinite)

    cdef bint overlaps_out(self) noexcept:
        if would_clobber(self.out, self.source):
            return True
        if self.channels is not None and ranges_overlap(self.out, self.source):  # picked channels change places
            return True
        if self.subtract is None:
            return False
        if self.dtype.kind == COMPLEX and ranges_overlap(self.out, self.scale):  # each part's pass reads it
            return True
        return would_clobber(self.out, self.subtract) or would_clobber(self.out, self.scale)

    cdef Tensor perform(self):
        """Returns the new result, or fills `out`."""
        if self.out is not None and self.out.device_index != self.source.device_index:
            raise ValueError(
                f"out is on {self.out.device}, but x is on {self.source.device}; "
                "interop_cuda.to_cuda_buffer uploads, and to_host downloads"
            )
        if self.source.device_index != HOST:
            return cuda_backend().convert(self)
        if self.out is not None and not self.overlaps_out():
            self.write(self.out, NULL, False)
            return self.out
        cdef Tensor result = allocate_like(&self.shaped.axes, self.dtype)
        result.layout = self.shaped.layout
        self.write(result, NULL, True)
        if self.out is not None:
            copy_elements(self.out, result)
            note_copy(nbytes_of(result), "out overlaps an input")
        return result


class ChannelError(ValueError, IndexError):
    """A bad argument that is also a bad index, as NumPy's AxisError is."""

    __module__ = "interop._pickling"


cdef inline bint needs_float64(DType dtype) noexcept:
    if dtype.kind == COMPLEX:
        return dtype.itemsize == 16
    return dtype.itemsize >= (8 if dtype.kind == FLOAT else 4)


cdef Tensor part_of(Tensor tensor, int part):
    """The real (0) or imaginary (1) part."""
    cdef Tensor view = same_view(tensor)
    view.dtype = component_of(tensor.dtype)
    view.data += part * view.dtype.itemsize
    return view


cdef void pick_along(Job* job, int axis, const int64_t* offsets) noexcept:
    job.picks = offsets
    job.axes[axis].picked = True
    if job.axes[axis].extent == 1:  # the plan drops such an axis
        job.data[SOURCE] += offsets[0]


cdef void move_to_corner(Job* job, const int64_t* corner, int picked_axis) noexcept:
    cdef int axis, operand
    for axis in range(job.ndim):
        for operand in range(SOURCE, job.operands):
            if operand != SOURCE or axis != picked_axis:
                job.data[operand] += corner[axis] * job.axes[axis].strides[operand]


cdef Tensor dense_copy(Tensor source):
    """A new row-major Tensor on the same device, in native byte order. The caller tells the profiler why."""
    cdef Conversion conversion = Conversion.__new__(Conversion)
    conversion.resolve(source, None, None, None, None, None, None, False, None, WORKING)
    return conversion.perform()


def convert(
    x, dtype=None, *, layout=None, channels=None, subtract=None, scale=None, axis=None, saturate=False, out=None
):
    """Cast, permute and normalise `x` in one pass, into a new row-major array of its kind, or into `out`.

    Each result is the nearest value of `dtype`, ties to even, rounded once. Floats overflow to infinity, or to NaN in
    formats without one, unless `saturate` is set; integers always clamp.

    `layout` permutes the axes by label, as in "NHWC->NCHW". `channels` picks and orders entries along `axis`, which
    is an index or a label of `x`, and by default its C. `subtract` and `scale` then give `(x - subtract) * scale`;
    each is a number, a sequence along `axis`, or an array of the rank of `x` that broadcasts to it.
    """
    cdef Framework framework = framework_of(x)
    cdef Tensor source = read_as(framework, x, "x", WORKING), result = None
    cdef Conversion conversion
    cdef DType wanted
    if out is None:
        wanted = source.dtype if dtype is None else as_dtype(dtype)
        framework.check_dtype(wanted)
        if layout is None and channels is None and subtract is None and scale is None and axis is None and not saturate:
            result = cast_without_a_plan(source, wanted)
    if result is None:
        conversion = Conversion.__new__(Conversion)
        conversion.resolve(source, dtype, layout, channels, subtract, scale, axis, saturate, out, WORKING)
        result = conversion.perform()
    note_copy(nbytes_of(result), "convert")
    if out is None:
        return framework.wrap(result)
    framework_of(out).mark_written(out)
    return out
