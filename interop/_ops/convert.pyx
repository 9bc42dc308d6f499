"""`convert` and `contiguous`. A `Conversion` checks the options once, and builds the Program and the Job."""
cimport cython
from cpython.number cimport PyNumber_Index
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from .._array.axes cimport Layout, change_of, check_rank, checked_nbytes, find_axis
from .._array.dtype cimport (BOOL, COMPLEX, DTYPE_COUNT, FLOAT, FLOAT32, FLOAT64, INT, UINT, UINT8, as_dtype,
                             check_has_values, component_of)
from .._array.reach cimport ranges_overlap
from .._array.tensor cimport is_row_major_tensor, nbytes_of, note_copy, rearranged, same_view
from .._exchange.devices cimport backend_of, backend_to_fill, can_read_from, share_device
from .._exchange.handover cimport wrap_new
from .._exchange.interface cimport WORKING, WRITABLE, Reader, Reading, find_obstacles
from .._exchange.reading cimport read_array, read_as, reader_of
from .._plan.work cimport SOURCE, add_input, casting, count_job_elements, pick_along, run_job, set_positions, start_job
from .operands cimport cast_if_cheap, cast_tensor, copy_tensor, is_known_finite, read_coefficient, result_for
from .resizing cimport plan_resize

from functools import partial

import numpy

from .._exchange.interface import CopyNeeded
from .._plan.route import fits_float32
from .._plan.steps import Normalize, cast
from .rounding import is_narrow_float, is_stochastic, read_seed, stochastic_cast


cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object number, PyObject* overflow_error) except? -1

cdef enum:
    PILLOW_CHANNEL_AXIS = 2  # an image is read as (height, width, channels)

cdef object prepare_image = None  # that of image_modes.py, once an image has been resized
cdef str NEAREST = "nearest"
cdef Reading DEFERRING = Reading(defers=True)
cdef Reading DESCRIBING_MEMORY = Reading(describes_only=True, ignores_values=True, defers=True)
cdef Reading UNROUNDED = Reading(is_for_cast=True)
cdef dict normalizing_programs = {}  # a cache, by the key that `Conversion.normalize` makes
cdef dict stochastic_programs = {}  # a cache, by the two dtypes and `saturate`


@cython.no_gc
@cython.freelist(4)
cdef class Options:
    """What `convert` is to do beside casting to a dtype. Most of the options have not been checked yet."""


cdef Options ONLY_CAST = Options.__new__(Options)  # Every option has its default, and nothing writes to this object.


cpdef Options options_of(layout, channels, subtract, scale, axis, bint saturate, resize, rounding, seed):
    """Return the options of `convert` as one object, which is ONLY_CAST if they ask for nothing but a cast."""
    cdef bint stochastic = rounding is not NEAREST and is_stochastic(rounding)
    if not (saturate or stochastic) and None is layout is channels is subtract is scale is axis is resize is seed:
        return ONLY_CAST
    cdef Options options = Options.__new__(Options)
    options.layout = layout
    options.channels = channels
    options.subtract = subtract
    options.scale = scale
    options.axis = axis
    options.saturate = saturate
    options.resize = resize
    options.is_stochastic = stochastic
    options.seed = None if seed is None else read_seed(seed, stochastic)
    return options


cdef Options options_of_field(dict given):
    """Return the options of `convert` that are among those which the `fields` argument gives to one field."""
    return options_of(
        given.get("layout"), given.get("channels"), given.get("subtract"), given.get("scale"), given.get("axis"),
        given.get("saturate"), given.get("resize"), given.get("rounding", NEAREST), given.get("seed"),
    )


@cython.no_gc
@cython.freelist(4)
cdef class Conversion:
    """The plan for converting one array: its checked options, its Program, and views of its operands.

    Once `resolve` has run, every operand is in the axis order of the result.
    """

    @property
    def shape(self):
        return self.prototype.shape

    @property
    def layout(self):
        return self.prototype.layout

    cdef int resolve(self, Tensor x, object dtype, Options options) except -1:
        """Check `options` against `x`, and set every field. Nothing is allocated for the result or written yet."""
        cdef LayoutChange change = None
        cdef int channel_axis = -1
        cdef bint adds_channels = False
        self.dtype = default_dtype(x.dtype, options) if dtype is None else as_dtype(dtype)
        if x.dtype.kind == COMPLEX and self.dtype.kind != COMPLEX:
            raise TypeError(f"x is {x.dtype}, and {self.dtype} would lose its imaginary part; take the real part first")
        if options.is_stochastic:
            check_stochastic(x.dtype, self.dtype)
        self.options = options
        self.origin = self.source = self.prototype = x
        self.reordered_axis = -1

        if options.layout is not None:
            change = change_of(x.layout, options.layout)
            check_rank(change, x.axes.ndim)
            adds_channels = options.channels is not None and picks_along_new_axis(change, options.axis)
            if adds_channels:
                # Give `x` a last axis C of extent 1 now, so that there is an axis to pick the channels from.
                x = rearranged(x, change_of(None, f"{change.before}->{change.before}C"))
                self.source = self.prototype = x
                change = change_of(x.layout, change.after)
            channel_axis = change.channel_axis
        elif x.layout is not None:
            channel_axis = x.layout.labels.find("C")
        cdef Layout labels = x.layout if change is None else change.before

        if options.resize is not None:
            self.resize_plan = plan_resize(x, labels, options.resize)
            self.source = self.prototype = self.resize_plan.prototype
            channel_axis = self.resize_plan.channel_axis
            labels = self.resize_plan.layout
            if self.resize_plan.is_view:
                self.resize_plan = None
        if options.axis is not None:
            channel_axis = find_axis(options.axis, labels, x.axes.ndim, "axis")
        self.axis = channel_axis

        if options.channels is not None:
            self.pick_channels(options.channels, channel_axis)
        if options.subtract is not None or options.scale is not None:
            self.normalize(channel_axis, adds_channels)
        else:
            self.inputs = (self.source,)
            if options.is_stochastic and x.dtype is not self.dtype:
                self.program = stochastic_program(x.dtype, self.dtype, options.saturate)
            else:
                self.program = casting(x.dtype, self.dtype, options.saturate)
        if change is not None:
            self.rearrange(change)
        checked_nbytes(&self.prototype.axes, self.dtype.itemsize, "the result")
        return 0

    cdef int pick_channels(self, channels, int axis) except -1:
        """Apply the `channels` option along `axis`.

        Evenly spaced channels become a strided view of the source. Any others need a table, `channel_offsets`.
        """
        if axis < 0:
            raise ValueError("channels are picked along which axis? Give axis=, or a layout with a C in it")
        cdef int64_t extent = self.source.axes.shape[axis], stride = self.source.axes.strides[axis]
        cdef bytearray table = read_channels(channels, axis, extent)
        cdef int64_t* picks = <int64_t*><char*>table
        cdef int64_t count = len(table) // sizeof(int64_t), index
        cdef int64_t first = picks[0] if count else 0, step = picks[1] - first if count > 1 else 1
        cdef bint is_evenly_spaced = True
        for index in range(1, count):
            is_evenly_spaced &= picks[index] - picks[index - 1] == step
        if not (is_evenly_spaced and count == extent and step == 1):
            self.reordered_axis = axis
        if self.resize_plan is not None:
            self.resize_plan.pick_channels([picks[index] for index in range(count)], axis)
        self.prototype = same_view(self.source)
        self.prototype.axes.shape[axis] = count
        checked_nbytes(&self.prototype.axes, self.prototype.dtype.itemsize, "the result")

        if is_evenly_spaced:
            self.prototype.data += first * stride
            self.prototype.axes.strides[axis] *= step
            self.source = self.prototype
            return 0
        for index in range(count):
            picks[index] *= stride
        self.channel_offsets = table
        return 0

    cdef int normalize(self, int axis, bint adds_channels) except -1:
        """Read `subtract` and `scale` as further inputs, and find the Program that applies them.

        `adds_channels` says that `resolve` has given the source a new last axis, which is `axis`.
        """
        subtract = 0.0 if self.options.subtract is None else self.options.subtract
        scale = 1.0 if self.options.scale is None else self.options.scale
        if adds_channels:
            subtract = with_channel_axis(subtract, "subtract", axis)
            scale = with_channel_axis(scale, "scale", axis)
        cdef DType source = self.source.dtype
        cdef DType working = FLOAT64 if needs_float64(source) or needs_float64(self.dtype) else FLOAT32
        cdef Tensor shift = cast_if_cheap(read_coefficient(subtract, "subtract", self.prototype, axis), working)
        cdef Tensor factor = cast_if_cheap(read_coefficient(scale, "scale", self.prototype, axis), working)
        if source.kind == COMPLEX:  # Nothing is subtracted from the imaginary part.
            shift = cast_tensor(shift, as_dtype("complex128" if working is FLOAT64 else "complex64"))
        cdef bint finite = source is UINT8 and is_known_finite(shift) and is_known_finite(factor)

        # The key is one integer, which is quicker to make and to hash than a tuple. It has a bit for each of the three
        # flags, and then a digit in base DTYPE_COUNT for each dtype.
        cdef int key = 4 * self.options.is_stochastic + 2 * self.options.saturate + finite
        for dtype in (source, shift.dtype, factor.dtype, self.dtype):
            key = key * DTYPE_COUNT + (<DType>dtype).index
        program = normalizing_programs.get(key)
        if program is None:
            program = normalizing_program(source, shift.dtype, factor.dtype, working, self.dtype, self.options, finite)
            normalizing_programs[key] = program
        self.inputs = (self.source, shift, factor)
        self.program = <Program>program
        return 0

    cdef int rearrange(self, LayoutChange change) except -1:
        """Apply the `layout` option, by viewing every operand in the axis order of the result."""
        self.prototype = rearranged(self.prototype, change)
        self.source = self.prototype if self.channel_offsets is None else rearranged(self.source, change)
        if self.resize_plan is not None:
            self.resize_plan.rearrange(change)
        if self.axis >= 0:
            self.axis = -1 if change.after is None else change.after.labels.find(change.before.labels[self.axis])
        if len(self.inputs) == 1:
            self.inputs = (self.source,)
        else:
            shift = rearranged_coefficient(self.inputs[1], change)
            factor = rearranged_coefficient(self.inputs[2], change)
            self.inputs = (self.source, shift, factor)
        return 0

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
            set_positions(job, &result.tensor.axes, first)
        return 0

    cdef int write(self, Result result, Tensor x, Tensor target, int64_t first, list resized) except -1:
        """Convert `x` into `target`, which is the result's Tensor, or the part of it that starts at element `first`.

        `x` is `origin`, or an array that differs from it only in its address. A job that resizes is not run, but added
        to `resized`, so that the backend can share several among its threads.
        """
        cdef Job job
        self.fill_job(&job, result, target, first)
        if x is not self.origin:
            job.data[SOURCE] += <int64_t>(<size_t>x.data - <size_t>self.origin.data)
            job.tensors[SOURCE] = <PyObject*>x
        if self.channel_offsets is not None:
            pick_along(&job, self.axis, <const int64_t*><char*>self.channel_offsets)
        if self.resize_plan is None or not count_job_elements(&job):
            return run_job(result.backend, self.program, &job)
        resized.append(self.resize_plan.make_job(self.program, &job, (self, x, target)))
        return 0

    cdef int write_whole(self, Result result) except -1:
        """Prepare `result`, and convert the source into all of it."""
        cdef bint is_elementwise = self.channel_offsets is None  # Picked channels change places.
        if self.dtype.kind == COMPLEX and len(self.inputs) > 1 and result.given is not None:
            # The real and the imaginary part read the same scale, so writing the first would change it for the second.
            if ranges_overlap(result.given, self.inputs[2]):
                is_elementwise = False
        cdef tuple inputs = self.inputs
        cdef list resized = None
        if self.resize_plan is not None:
            inputs = (self.resize_plan.source, *inputs[1:])
            is_elementwise = False
            resized = []
        upload_if_needed(result, self.origin)
        target = result.prepare_for(&self.prototype.axes, self.dtype, self.prototype.layout, inputs, is_elementwise)
        self.write(result, self.origin, target, 0, resized)
        if resized:
            result.backend.run_resized(resized)
        return 0


class ChannelError(ValueError, IndexError):
    """An entry of `channels` is out of range. Like NumPy's AxisError, it is both a ValueError and an IndexError."""

    __module__ = "interop._pickling"


cdef inline DType default_dtype(DType source, Options options):
    """Return the dtype of a result that neither `dtype` nor `out` decides. Raise TypeError if that would be a guess."""
    if (options.subtract is not None or options.scale is not None) and source.kind in (BOOL, INT, UINT):
        raise TypeError(
            f"x is {source}, so subtract and scale need a dtype for the result; give dtype='float32', "
            f"or dtype='{source}' to round and clamp the results to that type"
        )
    return source


cdef bint picks_along_new_axis(LayoutChange change, object axis) except -1:
    """Say whether `channels` is meant for a C that the change of layout adds."""
    if change.channel_axis >= 0 or change.before is None or change.after is None:
        return False
    return "C" in change.after.labels and (axis is None or (isinstance(axis, str) and axis == "C"))


cdef object with_channel_axis(object coefficient, str name, int rank):
    """Return a coefficient that still broadcasts to `x`, now that `x` has gained a last axis for its channels.

    `rank` is that of `x` before. Only an array of that rank changes; a number or a sequence is returned as it is.
    """
    if isinstance(coefficient, (int, float, complex, list, tuple, range)):
        return coefficient
    tensor = read_array(coefficient, name)
    return tensor[..., None] if 1 < tensor.ndim == rank else tensor


cdef inline bint needs_float64(DType dtype) noexcept:
    """Say whether normalising from or to `dtype` is done in float64, because float32 cannot hold all its values."""
    if dtype.kind == COMPLEX:
        return dtype.itemsize == 16
    return dtype.itemsize >= (8 if dtype.kind == FLOAT else 4)


cdef int check_stochastic(DType source, DType result) except -1:
    """Raise TypeError unless stochastic rounding is defined from `source` to `result`."""
    check_has_values(source)
    if not is_narrow_float(result):
        raise TypeError(f"stochastic rounding needs a dtype that is a float of 4 to 16 bits, got {result}")
    if not fits_float32(source):
        raise TypeError(f"x is {source}, but stochastic rounding takes float32 or narrower; make it float32 first")
    return 0


cdef Program stochastic_program(DType source, DType result, bint saturate):
    """Return the Program of a cast with stochastic rounding."""
    key = source.index, result.index, saturate
    if key not in stochastic_programs:
        stochastic_programs[key] = Program.of((source,), partial(stochastic_cast, dtype=result, saturate=saturate))
    return stochastic_programs[key]


cdef Program normalizing_program(
    DType source, DType shift, DType factor, DType working, DType result, Options options, bint finite
):
    """Return the Program of `(x - subtract) * scale`, computed in the dtype `working`.

    For a complex source it describes one part, real or imaginary. `finite` promises that all three inputs are finite.
    """
    def formula(x, subtract, scale):
        normalized = Normalize(cast(x, working), cast(subtract, working), cast(scale, working), finite)
        casting_with = stochastic_cast if options.is_stochastic else cast
        rounded = casting_with(normalized, component_of(result), saturate=options.saturate)
        return cast(rounded, result) if result.kind == COMPLEX and source.kind != COMPLEX else rounded

    return Program.of((component_of(source), component_of(shift), factor), formula)


cdef inline Tensor rearranged_coefficient(Tensor coefficient, LayoutChange change):
    """Return a coefficient in the axis order of the result. One of rank 0 has no axes to reorder."""
    return rearranged(coefficient, change) if coefficient.axes.ndim else coefficient


cdef bytearray read_channels(object channels, int axis, int64_t extent):
    """Check the `channels` option, and return it as a C array of int64_t in which no entry is negative."""
    cdef bytearray table
    cdef list given
    cdef Py_ssize_t index
    if type(channels) is numpy.ndarray and channels.ndim == 1 and channels.dtype.kind == "i":
        table = bytearray(channels.astype(numpy.int64).data)  # An array is slow to iterate over.
    else:
        try:
            given = [PyNumber_Index(channel) for channel in channels]
        except TypeError:
            raise TypeError(f"channels must be a sequence of integers, got {channels!r}") from None
        channels, table = given, bytearray(len(given) * sizeof(int64_t))
        for index in range(len(given)):
            (<int64_t*><char*>table)[index] = PyNumber_AsSsize_t(given[index], NULL)  # This clamps a huge integer.
    cdef int64_t* picks = <int64_t*><char*>table
    for index in range(len(table) // <Py_ssize_t>sizeof(int64_t)):
        if not -extent <= picks[index] < extent:
            listed = tuple(map(int, channels))
            raise ChannelError(f"channels {listed} are out of range for axis {axis} of extent {extent}")
        if picks[index] < 0:
            picks[index] += extent
    return table


cdef Tensor apply_image_mode(object x, Tensor source, Options options):
    """Return the pixels to convert: `source`, unless `x` is a Pillow image whose mode is resized in a special way.

    In that case `options.resize` is also replaced, by whatever remains to be done to the returned pixels.
    """
    global prepare_image
    if options.resize is not None and reader_of(x).image_mode(x) is not None:
        if prepare_image is None:  # This is imported late, since it loads Pillow.
            from .image_modes import prepare_image
        source, options.resize = prepare_image(x, source, options.resize, convert)
    return source


cdef Conversion conversion_for(Result result, Tensor x, object dtype, Options options):
    """Return the Conversion of `x` into `result`. A `dtype` of None means that of its `out`, if it has one."""
    cdef Conversion conversion = Conversion.__new__(Conversion)
    if dtype is None and result.given is not None:
        dtype = result.given.dtype
    conversion.resolve(x, dtype, options)
    return conversion


cpdef int upload_if_needed(Result result, Tensor source) except -1:
    """Have `result` upload on the way, if `source` is on the host and its `out` is on a GPU."""
    cdef Tensor out = result.given
    if out is not None and result.backend is None and not share_device(out, source) and can_read_from(out, source):
        result.backend = backend_to_fill(out, result.target)
    return 0


cdef Conversion convert_into(Result result, object x, Tensor source, object dtype, Options options):
    """Prepare and write `result`, and return the Conversion. `source` is the view of `x`, or None for a lazy array.

    A plain cast reads a lazy array straight into the result, and anything more reads it whole first.
    """
    cdef Conversion conversion
    if source is None:
        if dtype is None:
            dtype = default_dtype(x.dtype, options) if result.given is None else result.given.dtype
        if result.given is not None and result.backend is None:
            result.backend = backend_to_fill(result.given, result.target)
        if options is ONLY_CAST:
            conversion = conversion_for(result, reader_of(x).outline(x), dtype, options)  # This checks the cast.
            out = result.prepare_for(&conversion.prototype.axes, conversion.dtype, None, conversion.inputs, False)
            reader_of(x).write_into(x, out, result.backend, result.given is None)
            return conversion
        source = read_array(x, "x", UNROUNDED)
    conversion = conversion_for(result, apply_image_mode(x, source, options), dtype, options)
    conversion.write_whole(result)
    return conversion


def convert(
    x, dtype=None, *, layout=None, channels=None, subtract=None, scale=None, axis=None, saturate=False, resize=None,
    rounding="nearest", seed=None, to=None, device=None, out=None,
):
    """Cast, permute, resize and normalise an array in one pass.

    The steps apply in this order: `resize`, `channels`, `(x - subtract) * scale`, the cast, and `layout`. The cast
    rounds once, to the nearest value of `dtype`, with ties to even. Floats overflow to infinity, or to NaN in a format
    that has no infinity. Integers always clamp to their range, and NaN gives 0.

    Args:
        x: An array of any framework, with any strides, on the host or a GPU.
        dtype: The result's dtype. It defaults to that of `out`, and then to that of `x`. To shift or scale integers,
            give it or `out`.
        layout: A change of axis order by label, such as "NHWC->NCHW". For a labelled Tensor, "NCHW" is enough.
        channels: The entries to pick along `axis`, in order. `(2, 1, 0)` turns BGR into RGB.
        subtract, scale: The coefficients of `(x - subtract) * scale`. Each is a number, a sequence along `axis`, or an
            array of the rank of `x` that broadcasts to it.
        axis: The axis of `x` that `channels`, `subtract` and `scale` refer to, as an index or a label. It defaults to
            the one labelled C.
        saturate: Whether a float that overflows becomes the largest finite value of its sign.
        resize: A `Resize`, or `(height, width)`. The pixels must be uint8 unless the method is "nearest". A Pillow
            image is resized as Pillow resizes its mode. Without labels, ranks 2, 3 and 4 mean HW, HWC and NHWC.
        rounding: "nearest", or "stochastic" to round to one of the two neighbouring values at random and without bias.
            That takes float32 or narrower to a float of 4 to 16 bits.
        seed: An integer from 0 to 2**64 - 1 that makes stochastic rounding repeatable, on any device.
        to: The framework of the result: any target of `interop.to`, such as "torch". It excludes `out`.
        device: Where the result goes: "cpu", a name such as "cuda:1", or "cuda" for the GPU that its framework would
            pick. A host array is uploaded on the way, in the narrower of the two dtypes, into the framework's own
            memory. Without `to`, the result is a Tensor if the framework of `x` has no arrays there.
        out: A writable array of the result's shape and dtype to write to. It may overlap `x`. If it is on a GPU and
            `x` is on the host, `x` is uploaded on the way.

    Returns:
        `out` if it is given, and otherwise a new row-major array, by default of the same framework as `x`.

    Raises:
        TypeError: `x` is complex and `dtype` is not, `dtype` is needed, or the result's framework lacks it.
        ValueError: An option or `out` does not fit the shape of `x`.

    Example:
        >>> interop.convert(np.float32([2.5, 2.7, -1, 500]), "uint8").tolist()
        [2, 3, 0, 255]
        >>> photos = np.full((8, 32, 48, 3), 255, np.uint8)
        >>> batch = interop.convert(photos, "float16", layout="NHWC->NCHW", subtract=127, scale=1 / 128)
        >>> batch.shape, batch[0, 0, 0, 0].item()
        ((8, 3, 32, 48), 1.0)
    """
    cdef Reader reader = reader_of(x)
    cdef Tensor source, small
    if resize is not None and reader.image_mode(x) is not None:
        source = (<object>reader).describe(x, "x")  # A large image is then read strip by strip.
    else:
        source = read_as(reader, x, "x", DEFERRING)
    cdef DType wanted
    cdef Options options = options_of(
        layout=layout, channels=channels, subtract=subtract, scale=scale, axis=axis, saturate=saturate, resize=resize,
        rounding=rounding, seed=seed,
    )

    # A small cast with no other option skips the planning, which would take longer than the cast.
    if options is ONLY_CAST and source is not None and None is to is device is out:
        wanted = source.dtype if dtype is None else as_dtype(dtype)
        reader.results.check_dtype(wanted, "the result")
        small = backend_of(source, None).try_direct_cast(source, wanted)
        if small is not None:
            note_copy(nbytes_of(small), "convert")
            return wrap_new(small, reader.results, x)

    cdef Result result = result_for(x, to, out, device)
    cdef Conversion conversion = convert_into(result, x, source, dtype, options)
    if result.target is reader.target and conversion.reordered_axis != PILLOW_CHANNEL_AXIS:
        result.like = x  # A Pillow result takes its mode and palette from it.
    array = result.finish()
    note_copy(nbytes_of(result.tensor), "convert")
    return array


def contiguous(x):
    """Return an array in row-major (C) order, with a copy only if one is needed.

    Args:
        x: An array of any framework, with any strides, on the host or a GPU.

    Returns:
        `x` itself if it is row-major, and otherwise a row-major copy of the same framework, shape and dtype.

    Example:
        >>> x = np.arange(6).reshape(2, 3)
        >>> interop.contiguous(x) is x
        True
        >>> interop.contiguous(x.T).flags.c_contiguous
        True
    """
    cdef Reader reader = reader_of(x)
    try:
        described = reader.read(x, "x", DESCRIBING_MEMORY)
        if described is not None and is_row_major_tensor(described):
            return x
    except CopyNeeded:
        pass
    cdef Tensor tensor = read_as(reader, x, "x", WORKING)
    reader.results.check_dtype(tensor.dtype, "the result")
    if is_row_major_tensor(tensor):  # Reading has made the copy already.
        if find_obstacles(tensor, reader.results.refuses & ~WRITABLE):  # The framework cannot take that memory.
            tensor = copy_tensor(tensor, tensor.dtype)
        return wrap_new(tensor, reader.results, x)
    cdef Tensor small = backend_of(tensor, None).try_direct_cast(tensor, tensor.dtype)
    if small is not None:
        note_copy(nbytes_of(tensor), "it is not row-major")
        return wrap_new(small, reader.results, x)
    cdef Result result = result_for(x, None, None)
    conversion_for(result, tensor, None, ONLY_CAST).write_whole(result)
    note_copy(nbytes_of(tensor), "it is not row-major")
    return result.finish()
