"""`convert`: its options, checked once, and the job that they make."""
cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.number cimport PyNumber_Index
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from .coefficients cimport number_tensor, read_coefficient, ready_for
from .dtype cimport COMPLEX, FLOAT, FLOAT32, FLOAT64, DType, as_dtype, component_of
from .elementwise cimport check_matches, copy_elements, would_clobber, writable_view
from .engine cimport add_input, cast_without_a_plan, run_job, start_job
from .framework cimport Framework, cuda_backend, framework_of, read_array, read_as
from .layout cimport Layout, find_axis, split_layout_change
from .memory cimport allocate_like, note_copy
from .pipeline cimport add_cast, add_clamp, add_normalize
from .plan cimport SOURCE, Job
from .strides cimport MAX_RANK, as_integers, checked_nbytes, count_elements
from .tensor cimport HOST, broadcast, check_on_host, nbytes_of, ranges_overlap, rearranged, relabelled, same_view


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
    cdef Tensor shaped  # has the result's shape and labels; its memory means nothing

    def __init__(
        self, x, dtype=None, *, layout=None, channels=None, subtract=None, scale=None, axis=None, saturate=False,
        out=None,
    ):
        self.resolve(read_array(x, "x"), dtype, layout, channels, subtract, scale, axis, saturate, out)

    @property
    def shape(self):
        return self.shaped.shape

    @property
    def layout(self):
        return self.shaped.layout

    @property
    def source_swapped(self):
        return self.source.swapped

    cdef int resolve(self, Tensor x, dtype, layout, channels, subtract, scale, axis, bint saturate, out) except -1:
        if out is not None:
            self.out = writable_view(out)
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

    cdef int write(self, Tensor target, const int64_t* corner, bint fresh) except -1:
        if count_elements(&target.axes) == 0:
            return 0
        if self.dtype.kind != COMPLEX or self.is_plain_copy():
            return self.write_part(target, self.source, self.subtract, corner, fresh)
        # The imaginary part has nothing subtracted from it.
        zero = number_tensor(0.0, component_of(self.dtype))
        self.write_part(part_of(target, 0), part_of(self.source, 0), self.subtract, corner, fresh)
        if self.source.dtype.kind != COMPLEX:
            return copy_elements(part_of(target, 1), zero)
        no_shift = None if self.subtract is None else broadcast(zero, self.shaped.shape, "subtract")
        return self.write_part(part_of(target, 1), part_of(self.source, 1), no_shift, corner, fresh)

    cdef bint is_plain_copy(self) noexcept:
        return self.source.dtype is self.dtype and self.subtract is None and not (self.saturate or self.source.swapped)

    cdef int write_part(
        self, Tensor target, Tensor source, Tensor subtract, const int64_t* corner, bint fresh
    ) except -1:
        cdef Job job
        cdef int64_t* picks = NULL
        cdef Py_ssize_t index
        start_job(&job, target)
        job.fresh = fresh
        add_input(&job, source)
        if subtract is None:
            if source.dtype is target.dtype and self.source.dtype is not self.dtype:
                add_clamp(&job.stages, 0, source.dtype, INFINITY)  # real to complex is a cast, so it quiets NaNs
            add_cast(&job.stages, 0, source.dtype, target.dtype, self.saturate)
        else:
            add_input(&job, subtract)
            add_input(&job, self.scale)
            add_cast(&job.stages, 1, subtract.dtype, self.working, False)
            add_cast(&job.stages, 2, self.scale.dtype, self.working, False)
            add_normalize(&job.stages, source.dtype, self.working, target.dtype, self.saturate)
        if corner:
            move_to_corner(&job, corner, -1 if self.channels is None else self.channel_axis)
        if self.channels is None:
            return run_job(&job)

        picks = <int64_t*>PyMem_Malloc(len(self.channels) * sizeof(int64_t))
        if not picks:
            raise MemoryError
        try:
            for index in range(len(self.channels)):
                picks[index] = <int64_t>self.channels[index] * source.axes.strides[self.channel_axis]
            job.picks = picks + (corner[self.channel_axis] if corner else 0)
            job.axes[self.channel_axis].picked = True
            if job.axes[self.channel_axis].extent == 1:  # the plan drops such an axis
                job.data[SOURCE] += job.picks[0]
            return run_job(&job)
        finally:
            PyMem_Free(picks)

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


cdef void move_to_corner(Job* job, const int64_t* corner, int picked_axis) noexcept:
    cdef int axis, operand
    for axis in range(job.ndim):
        for operand in range(SOURCE, job.operands):
            if operand != SOURCE or axis != picked_axis:
                job.data[operand] += corner[axis] * job.axes[axis].strides[operand]


cdef Tensor dense_copy(Tensor source):
    """A new row-major Tensor on the same device, in native byte order. The caller tells the profiler why."""
    cdef Conversion conversion = Conversion.__new__(Conversion)
    conversion.resolve(source, None, None, None, None, None, None, False, None)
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
    cdef Tensor source = read_as(framework, x, "x"), result = None
    cdef Conversion conversion
    cdef DType wanted
    if out is None:
        wanted = source.dtype if dtype is None else as_dtype(dtype)
        framework.check_dtype(wanted)
        if layout is None and channels is None and subtract is None and scale is None and axis is None and not saturate:
            result = cast_without_a_plan(source, wanted)
    if result is None:
        conversion = Conversion.__new__(Conversion)
        conversion.resolve(source, dtype, layout, channels, subtract, scale, axis, saturate, out)
        result = conversion.perform()
    note_copy(nbytes_of(result), "convert")
    if out is None:
        return framework.wrap(result)
    framework_of(out).mark_written(out)
    return out
