"""`convert`: its options, checked once, and the Program and the Job that they make."""
cimport cython
from cpython.number cimport PyNumber_Index
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from .._array.allocation cimport note_copy
from .._array.dtype cimport (COMPLEX, DTYPE_COUNT, FLOAT, FLOAT32, FLOAT64, UINT8, as_dtype, check_has_values,
                             component_of)
from .._array.layout cimport Layout, change_of, check_rank, find_axis
from .._array.reach cimport ranges_overlap
from .._array.strides cimport checked_nbytes, same_shape, same_strides
from .._array.tensor cimport is_row_major_tensor, nbytes_of, rearranged, same_view
from .._exchange.devices cimport backend_of, backend_to_fill
from .._exchange.handover cimport wrap_new
from .._exchange.lookup cimport reader_of
from .._exchange.reader cimport DESCRIBING, WORKING, Reader
from .._exchange.reading cimport read_array, read_as
from .._exchange.target cimport WRITABLE, find_obstacles
from .._plan.backend cimport run_job
from .._plan.job cimport add_input, count_positions, count_work, pick_along, start_job
from .._plan.program cimport casting
from .operands cimport cast_tensor, copy_tensor, is_known_finite, read_coefficient, ready_for
from .resizing cimport place_image
from .result cimport result_for

from functools import partial

from .._exchange import lazy
from .._exchange.reader import CopyNeeded
from .._plan.route import fits_float32
from .._plan.steps import Normalize, cast
from .rounding import is_narrow_float, is_stochastic, read_seed, stochastic_cast

cdef str NEAREST = "nearest"
cdef dict normalizing_programs = {}
cdef dict stochastic_programs = {}


@cython.no_gc
@cython.freelist(4)
cdef class Options:
    """The options of `convert`. A new one has the defaults."""


cpdef Options options_of(dtype, layout, channels, subtract, scale, axis, bint saturate, resize, rounding, seed):
    """Gather the options of `convert`, in the order of its parameters."""
    cdef Options options = Options.__new__(Options)
    options.dtype = dtype
    options.layout = layout
    options.channels = channels
    options.subtract = subtract
    options.scale = scale
    options.axis = axis
    options.saturate = saturate
    options.resize = resize
    options.is_stochastic = rounding is not NEAREST and is_stochastic(rounding)
    options.seed = None if seed is None else read_seed(seed, options.is_stochastic)
    return options


@cython.no_gc
@cython.freelist(4)
cdef class Conversion:
    """The options of `convert`, checked against `x`, with every operand in the axis order of the result."""

    @property
    def shape(self):
        return self.shaped.shape

    @property
    def layout(self):
        return self.shaped.layout

    cdef int resolve(self, Tensor x, Options options) except -1:
        cdef LayoutChange change = None
        cdef int along = -1
        cdef bint adds_channels = False
        self.dtype = x.dtype if options.dtype is None else as_dtype(options.dtype)
        if x.dtype.kind == COMPLEX and self.dtype.kind != COMPLEX:
            raise TypeError(f"x is {x.dtype}, and {self.dtype} would lose its imaginary part; take the real part first")
        if options.is_stochastic:
            check_stochastic(x.dtype, self.dtype)
        self.options, self.source, self.shaped = options, x, x
        if options.layout is not None:
            change = change_of(x.layout, options.layout)
            check_rank(change, x.axes.ndim)
            adds_channels = options.channels is not None and picks_along_new_axis(change, options.axis)
            if adds_channels:
                x = self.source = self.shaped = rearranged(x, change_of(None, f"{change.before}->{change.before}C"))
                change = change_of(x.layout, change.after)
            along = change.channel_axis
        elif x.layout is not None:
            along = x.layout.labels.find("C")
        cdef Layout labels = x.layout if change is None else change.before
        if options.resize is not None:
            self.placement = place_image(x, labels, options.resize)
            self.source = self.shaped = self.placement.shaped
            along, labels = self.placement.channel_axis, self.placement.layout
            if self.placement.is_a_view:
                self.placement = None
        if options.axis is not None:
            along = find_axis(options.axis, labels, x.axes.ndim, "axis")

        self.axis = along
        if options.channels is not None:
            self.pick(options.channels, along)
        if options.subtract is not None or options.scale is not None:
            self.normalize(along, adds_channels)
        elif options.is_stochastic and x.dtype is not self.dtype:
            self.inputs, self.program = (self.source,), casting_stochastically(x.dtype, self.dtype, options.saturate)
        else:
            self.inputs, self.program = (self.source,), casting(x.dtype, self.dtype, options.saturate)
        if change is not None:
            self.rearrange(change)
        checked_nbytes(&self.shaped.axes, self.dtype.itemsize, "the result")
        return 0

    cdef int pick(self, channels, int along) except -1:
        """Evenly spaced channels are just a view."""
        if along < 0:
            raise ValueError("channels are picked along which axis? Give axis=, or a layout with a C in it")
        cdef int64_t extent = self.source.axes.shape[along], stride = self.source.axes.strides[along]
        try:
            picks = [PyNumber_Index(channel) for channel in channels]
        except TypeError:
            raise TypeError(f"channels must be a sequence of integers, got {channels!r}") from None
        if picks and not -extent <= min(picks) <= max(picks) < extent:
            raise ChannelError(f"channels {tuple(picks)} are out of range for axis {along} of extent {extent}")
        picks = [channel + extent if channel < 0 else channel for channel in picks]
        if self.placement is not None:
            self.placement.pick(picks, along)
        step = picks[1] - picks[0] if len(picks) > 1 else 1
        self.shaped = same_view(self.source)
        self.shaped.axes.shape[along] = len(picks)
        checked_nbytes(&self.shaped.axes, self.shaped.dtype.itemsize, "the result")
        if any([channel != picks[0] + place * step for place, channel in enumerate(picks)]):
            self.picks = packed_offsets([channel * stride for channel in picks])
            return 0
        if picks:
            self.shaped.data += <int64_t>picks[0] * stride
            self.shaped.axes.strides[along] *= <int64_t>step
        self.source = self.shaped
        return 0

    cdef int normalize(self, int along, bint adds_channels) except -1:
        """Read the coefficients, and find the Program that applies them."""
        subtract = 0.0 if self.options.subtract is None else self.options.subtract
        scale = 1.0 if self.options.scale is None else self.options.scale
        if adds_channels:
            subtract, scale = with_channel_axis(subtract, "subtract", along), with_channel_axis(scale, "scale", along)
        cdef DType source = self.source.dtype
        cdef DType working = FLOAT64 if needs_float64(source) or needs_float64(self.dtype) else FLOAT32
        cdef Tensor shift = ready_for(read_coefficient(subtract, "subtract", self.shaped, along), working)
        cdef Tensor factor = ready_for(read_coefficient(scale, "scale", self.shaped, along), working)
        if source.kind == COMPLEX:  # nothing is subtracted from the imaginary part
            shift = cast_tensor(shift, as_dtype("complex128" if working is FLOAT64 else "complex64"))
        cdef bint finite = source is UINT8 and is_known_finite(shift) and is_known_finite(factor)
        cdef int key = 4 * self.options.is_stochastic + 2 * self.options.saturate + finite
        for dtype in (source, shift.dtype, factor.dtype, self.dtype):
            key = key * DTYPE_COUNT + (<DType>dtype).index
        found = normalizing_programs.get(key)
        if found is None:
            found = normalizing(source, shift.dtype, factor.dtype, working, self.dtype, self.options, finite)
            normalizing_programs[key] = found
        self.inputs, self.program = (self.source, shift, factor), <Program>found
        return 0

    cdef int rearrange(self, LayoutChange change) except -1:
        self.shaped = rearranged(self.shaped, change)
        self.source = self.shaped if self.picks is None else rearranged(self.source, change)
        if self.placement is not None:
            self.placement.follow(change)
        if self.axis >= 0:
            self.axis = -1 if change.after is None else change.after.labels.find(change.before.labels[self.axis])
        if len(self.inputs) == 1:
            self.inputs = (self.source,)
        else:
            shift, factor = rearranged_if_spread(self.inputs[1], change), rearranged_if_spread(self.inputs[2], change)
            self.inputs = self.source, shift, factor
        return 0

    def serves(self, list members not None):
        """Whether Tensors, for the first of which this was made, differ only in their addresses."""
        cdef Tensor first = members[0], member
        for member in members:
            if member.dtype is not first.dtype or member.swapped != first.swapped or member.layout != first.layout:
                return False
            if not same_shape(&member.axes, &first.axes) or not same_strides(&member.axes, &first.axes):
                return False
        return self.picks is None and self.placement is None  # a job has only one picked axis

    cdef int fill_job(self, Job* job, Result result, Tensor target, int64_t first) except -1:
        """Make the job that writes `target`, which starts at the result's element of row-major index `first`."""
        start_job(job, target)
        for tensor in self.inputs:
            add_input(job, <Tensor>tensor)
        job.may_stream = result.tensor is result.given
        if self.program.is_random:
            if self.options.seed is None:
                self.options.seed = result.backend.draw_seed()
            job.seed = self.options.seed
            count_positions(job, &result.tensor.axes, first)
        return 0

    cdef int write(self, Result result, Tensor target, int64_t first, list resized) except -1:
        """Convert into `target`, which is the result's Tensor, or the part of it that starts at element `first`.

        A job that resizes is only added to `resized`, so that the backend can share several among its threads.
        """
        cdef Job job
        self.fill_job(&job, result, target, first)
        if self.picks is not None:
            pick_along(&job, self.axis, <const int64_t*><char*>self.picks)
        if self.placement is None or not count_work(&job):
            return run_job(result.backend, self.program, &job)
        resized.append(self.placement.start(self.program, &job, (self, target)))
        return 0

    def write_stacked(self, Result result not None, list members not None):
        """Converts each of the `members`, which this `serves`, into its slot of the result, all in one job."""
        cdef Tensor first = members[0], member
        cdef Job job
        distances = packed_offsets([<int64_t>(<size_t>member.data - <size_t>first.data) for member in members])
        self.fill_job(&job, result, result.tensor, 0)
        pick_along(&job, 0, <const int64_t*><char*>distances)
        job.members = <PyObject*>members
        run_job(result.backend, self.program, &job)

    cdef int write_whole(self, Result result) except -1:
        cdef bint in_step = self.picks is None  # picked channels change places
        if self.dtype.kind == COMPLEX and len(self.inputs) > 1 and result.given is not None:
            in_step &= not ranges_overlap(result.given, self.inputs[2])  # both parts read one scale
        cdef tuple inputs = self.inputs
        cdef list resized = None
        if self.placement is not None:
            inputs, in_step, resized = (self.placement.source, *inputs[1:]), False, []
        target = result.prepare_for(&self.shaped.axes, self.dtype, self.shaped.layout, inputs, in_step)
        self.write(result, target, 0, resized)
        return result.backend.run_resized(resized) if resized else 0


class ChannelError(ValueError, IndexError):
    """A bad argument that is also a bad index, as NumPy's AxisError is."""

    __module__ = "interop._pickling"


cdef bint picks_along_new_axis(LayoutChange change, object axis) except -1:
    """Say whether `channels` is meant for a C that the change of layout adds."""
    if change.channel_axis >= 0 or change.before is None or change.after is None:
        return False
    return "C" in change.after.labels and (axis is None or (isinstance(axis, str) and axis == "C"))


cdef object with_channel_axis(object coefficient, str name, int rank):
    """Give an array that has the `rank` of `x` the last axis that `x` has been given for its new channels."""
    if isinstance(coefficient, (int, float, complex, list, tuple, range)):
        return coefficient
    tensor = read_array(coefficient, name)
    return tensor[..., None] if 1 < tensor.ndim == rank else tensor


cdef inline bint needs_float64(DType dtype) noexcept:
    if dtype.kind == COMPLEX:
        return dtype.itemsize == 16
    return dtype.itemsize >= (8 if dtype.kind == FLOAT else 4)


cdef int check_stochastic(DType source, DType result) except -1:
    """Refuse dtypes between which stochastic rounding is not defined."""
    check_has_values(source)
    if not is_narrow_float(result):
        raise TypeError(f"stochastic rounding needs a dtype that is a float of 4 to 16 bits, got {result}")
    if not fits_float32(source):
        raise TypeError(f"x is {source}, but stochastic rounding takes float32 or narrower; make it float32 first")
    return 0


cdef Program casting_stochastically(DType source, DType result, bint saturate):
    """Return the Program of a cast with stochastic rounding."""
    key = source.index, result.index, saturate
    if key not in stochastic_programs:
        stochastic_programs[key] = Program.of((source,), partial(stochastic_cast, dtype=result, saturate=saturate))
    return stochastic_programs[key]


cdef Program normalizing(
    DType source, DType shift, DType factor, DType working, DType result, Options options, bint finite
):
    """Return the Program of `(x - subtract) * scale`, worked out in `working`, or of one part of a complex one."""
    def formula(x, subtract, scale):
        normalized = Normalize(cast(x, working), cast(subtract, working), cast(scale, working), finite)
        casting_with = stochastic_cast if options.is_stochastic else cast
        rounded = casting_with(normalized, component_of(result), saturate=options.saturate)
        return cast(rounded, result) if result.kind == COMPLEX and source.kind != COMPLEX else rounded

    return Program.of((component_of(source), component_of(shift), factor), formula)


cdef inline Tensor rearranged_if_spread(Tensor coefficient, LayoutChange change):
    return rearranged(coefficient, change) if coefficient.axes.ndim else coefficient


cdef bytearray packed_offsets(list offsets):
    cdef bytearray packed = bytearray(len(offsets) * sizeof(int64_t))
    cdef Py_ssize_t index
    for index in range(len(offsets)):
        (<int64_t*><char*>packed)[index] = offsets[index]
    return packed


cdef Tensor follow_mode(object x, Tensor source, Options options):
    """Return the pixels to resize in place of `source`, and change `options.resize`, if the mode of `x` needs that."""
    if options.resize is not None and reader_of(x).image_mode(x) is not None:
        from .image_modes import prepare_image  # not at the top, since it loads Pillow

        source, options.resize = prepare_image(x, source, options.resize, convert)
    return source


cdef Conversion conversion_for(Result result, Tensor x, Options options):
    """Return the Conversion of `x` into `result`. Options without a dtype take that of its `out`."""
    cdef Conversion conversion = Conversion.__new__(Conversion)
    if options.dtype is None and result.given is not None:
        options.dtype = result.given.dtype
    conversion.resolve(x, options)
    return conversion


def convert_member(x, Tensor source not None, Options options not None):
    """Return the Conversion of `x`, which was read as `source`. A batch shares `options`, and so its seed."""
    cdef Conversion conversion = Conversion.__new__(Conversion)
    resize = options.resize
    conversion.resolve(follow_mode(x, source, options), options)
    options.resize = resize
    return conversion


cdef int write_lazy(Result result, object x, Options options) except -1:
    """Convert a LazyArray. A plain cast reads it straight into the result, and anything more reads it whole first."""
    if options.dtype is None:
        options.dtype = x.dtype if result.given is None else result.given.dtype
    if result.given is not None and result.backend is None:
        result.backend = backend_to_fill(result.given, result.target)
    others = options.layout, options.channels, options.subtract, options.scale, options.axis, options.resize
    if options.saturate or options.is_stochastic or any([option is not None for option in others]):
        return conversion_for(result, lazy.load(x, x._exact_dtype), options).write_whole(result)
    cdef Conversion conversion = conversion_for(result, lazy.describe(x), options)  # which checks the cast
    out = result.prepare_for(&conversion.shaped.axes, conversion.dtype, None, conversion.inputs, False)
    x._write_into(out, result.backend, result.given is None)
    return 0


def convert(
    x, dtype=None, *, layout=None, channels=None, subtract=None, scale=None, axis=None, saturate=False, resize=None,
    rounding="nearest", seed=None, to=None, out=None,
):
    """Cast, permute and normalise `x` in one pass, into a new row-major array of its kind, or into `out`.

    Each result is the nearest value of `dtype`, ties to even, rounded once. Floats overflow to infinity, or to NaN in
    formats without one, unless `saturate` is set; integers always clamp.

    `layout` permutes the axes by label, as in "NHWC->NCHW". `channels` picks and orders entries along `axis`, which
    is an index or a label of `x`, and by default its C. `subtract` and `scale` then give `(x - subtract) * scale`;
    each is a number, a sequence along `axis`, or an array of the rank of `x` that broadcasts to it.

    `resize`, a `Resize` or `(height, width)`, comes before all that. It needs uint8 pixels unless its method is
    "nearest", and treats a Pillow image as Pillow treats its mode. Unlabelled ranks 2, 3 and 4 are HW, HWC and NHWC.

    `rounding="stochastic"` rounds to one of the two neighbouring values instead, at random and without bias. It takes
    float32 or narrower to a float of 4 to 16 bits. An integer `seed` makes the result repeatable, on any device.

    `to` names another kind for the result: one of the targets of `interop.to`, such as "torch".
    """
    cdef Reader reader = reader_of(x)
    cdef Tensor source = None if reader.is_lazy else read_as(reader, x, "x", WORKING), small
    cdef DType wanted
    cdef bint is_plain = layout is None and channels is None and axis is None and resize is None
    is_plain = is_plain and rounding is NEAREST and seed is None and source is not None
    if is_plain and to is None and out is None and subtract is None and scale is None:
        wanted = source.dtype if dtype is None else as_dtype(dtype)
        reader.results.check_dtype(wanted, "the result")
        small = None if saturate else backend_of(source, None).cast_at_once(source, wanted)
        if small is not None:
            note_copy(nbytes_of(small), "convert")
            return wrap_new(small, reader.results, x)
    cdef Result result = result_for(x, to, out)
    options = options_of(dtype, layout, channels, subtract, scale, axis, saturate, resize, rounding, seed)
    if reader.is_lazy:
        write_lazy(result, x, options)
    else:
        conversion_for(result, follow_mode(x, source, options), options).write_whole(result)
    array = result.finish()
    note_copy(nbytes_of(result.tensor), "convert")
    return array


def contiguous(x):
    """`x` itself if it is row-major, and otherwise a row-major copy of the same kind."""
    cdef Reader reader = reader_of(x)
    try:
        if not reader.is_lazy and is_row_major_tensor(reader.read(x, "x", DESCRIBING)):
            return x
    except CopyNeeded:
        pass
    cdef Tensor tensor = read_as(reader, x, "x", WORKING)
    if is_row_major_tensor(tensor):  # reading has made the copy already
        reader.results.check_dtype(tensor.dtype, "the result")
        is_fit = not find_obstacles(tensor, reader.results.refuses & ~WRITABLE)
        return wrap_new(tensor if is_fit else copy_tensor(tensor, tensor.dtype), reader.results, x)
    cdef Result result = result_for(x, None, None)
    conversion_for(result, tensor, Options.__new__(Options)).write_whole(result)
    note_copy(nbytes_of(tensor), "it is not row-major")
    return result.finish()
