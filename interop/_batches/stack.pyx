"""`stack`, which `collate` also runs on. `Members` reads the arrays, and a `Batch` plans and writes the result.

A *member* is one of the arrays being stacked, its *length* is its extent on its first axis, and its *entry* is its part
of the result.
"""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from .._array.axes cimport (MAX_RANK, Layout, LayoutChange, change_of, checked_nbytes, count_elements, magnitude,
                            same_shape, same_strides, set_row_major)
from .._array.dtype cimport (COMPLEX, FLOAT, FLOAT32, FLOAT64, INT32, INT64, UINT, as_dtype, check_has_values,
                             is_integer)
from .._array.reach cimport ranges_overlap
from .._array.tensor cimport (Tensor, allocate_like, copy_axes, is_row_major_tensor, nbytes_of, new_tensor, new_view,
                              note_copy, same_view, set_shape)
from .._cpu.rows cimport Rows, copy_rows, fill_margin, set_pattern
from .._exchange.devices cimport backend_of, share_device
from .._exchange.interface cimport TENSORS, WORKING, Reader, Reading, has_form_of
from .._exchange.reading cimport read_array, reader_of
from .._ops.convert cimport Conversion, Options, apply_image_mode, conversion_for, options_of, upload_if_needed
from .._ops.operands cimport Result, open_result, result_for
from .._plan.work cimport SOURCE, Job, copying, pick_along, run_job
from .numbers cimport (count_items, is_empty_of_objects, is_listed, is_python_number, start_survey, survey_numbers,
                       write_numbers)

from .._array.arguments import as_integer
from .._array.tensor import empty
from .._nests.narrowing import may_overflow
from .._ops.resizing_options import as_resize
from . import collecting, padding, promotion

cnp.import_array()


cdef enum:
    MAX_RESIZED_AT_ONCE = 256  # Each ResizedJob takes over 10 KB, and this many are enough to keep the threads busy.
    HASH_PRIME = 1_000_003
    SMALL_ENTRY_BYTES = 64 * 1024  # A job or a transfer for each such entry would take longer than its bytes do.
    HOST_BLOCK_BYTES = 256 * 1024  # A block stays in the cache between its two stages.
    UPLOAD_BLOCK_BYTES = 4 * 1024 * 1024  # The host fills one block while the last is on its way.

cdef str RIGHT = "right"
cdef Reading UNROUNDED = Reading(is_for_cast=True)
cdef Options NO_OPTIONS = options_of(None, None, None, None, None, False, None, "nearest", None)
cdef Result NO_RESULT = open_result(TENSORS, None, None, WORKING)
cdef DType BOOL = as_dtype("bool")
cdef tuple DTYPE_OF_KIND = (INT64, BOOL, INT64, FLOAT64, as_dtype("complex128"))  # by NumberKind


include "members.pxi"


cdef inline uint64_t hash_of_axes(Tensor source) noexcept:
    """Return a hash of the shape and the strides."""
    cdef uint64_t mixed = 0
    cdef int axis
    for axis in range(source.axes.ndim):
        mixed = (mixed * HASH_PRIME + source.axes.shape[axis]) * HASH_PRIME + source.axes.strides[axis]
    return mixed


cdef inline bint only_casts(Options options) noexcept:
    """Say whether the options treat all elements alike and move none, so that one Conversion suits any length."""
    return None is options.layout is options.channels is options.subtract is options.scale is options.resize


@cython.no_gc
cdef class Batch:
    """The checked plan for stacking some Members, which can be written once. `plan_batch` makes one."""

    cdef Conversion conversion_of(self, Py_ssize_t index):
        return self.leader if self.pixels is None else <Conversion>self.conversions[index]

    cdef int64_t extent_of(self, Py_ssize_t index, int axis) except -1:
        """Return the extent of a converted member."""
        if self.pixels is None and axis == 0 and self.members.is_ragged:
            return self.members.lengths[index]
        return self.conversion_of(index).prototype.axes.shape[axis]

    cpdef tuple shape_of(self, Py_ssize_t index):
        """Return the shape of a converted member."""
        return tuple([self.extent_of(index, axis) for axis in range(self.conversion_of(index).prototype.axes.ndim)])

    cdef int plan(self, Members members, dtype, Options options, pad, pad_side, shape, pad_multiple) except -1:
        """Check everything but the result, and set every field."""
        if pad_side is not RIGHT and pad_side not in ("left", "right"):
            raise ValueError(f"pad_side must be 'left' or 'right', got {pad_side!r}")
        self.members, self.at_end = members, pad_side is not RIGHT and pad_side == "left"
        self.plan_conversions(dtype, options)
        self.entry = same_view(self.leader.prototype)
        self.entry.dtype = self.leader.dtype
        cdef bint differ = self.pixels is None and members.is_ragged
        cdef Py_ssize_t index
        if self.pixels is not None:
            for index in range(1, members.count):
                differ |= self.make_room(index, checks_dtype=dtype is None)
        if differ and pad is None:
            raise padding.shape_error(self)

        cdef int axis = -1
        cdef int64_t multiple = 1
        if pad_multiple is not None:
            multiple, axis = as_length(pad_multiple, "pad_multiple", 1), self.length_axis("pad_multiple")
            self.entry.axes.shape[axis] += (multiple - self.entry.axes.shape[axis] % multiple) % multiple
        if shape is not None:
            set_shape(self.entry, padding.fixed_shape(self, self.entry.shape, shape, pad is not None, axis, multiple))
        checked_nbytes(&self.entry.axes, self.entry.dtype.itemsize, "the result")
        if pad is not None:
            if type(pad) is int:  # This reaches the cache without running any Python.
                filler = padding.cached_pad_value(pad, self.entry.dtype, None)
            else:
                filler = padding.read_pad(pad, self.entry, self.leader.axis)
            if differ or not same_shape(&self.entry.axes, &self.leader.prototype.axes):
                self.filler = filler
        return 0

    cdef int plan_conversions(self, object dtype, Options options) except -1:
        """Make one Conversion for all the members if that will do, and otherwise one for each form of member."""
        cdef Members members = self.members
        cdef Conversion conversion
        cdef Tensor source
        cdef Py_ssize_t index = 0
        cdef dict by_form
        resize = options.resize
        if not only_casts(options):
            members.pack()
        try:
            if members.is_uniform and (only_casts(options) or not members.is_ragged):
                if resize is None or not members.has_images:
                    self.leader = conversion_for(NO_RESULT, members.model, dtype, options)
                    self.conversions = [self.leader]
                    return 0
            self.conversions, self.pixels, by_form = [], [], {}
            for index in range(members.count):
                source = members.source(index)
                if members.has_images:
                    options.resize = resize  # `apply_image_mode` may have replaced it for the member before.
                    source = apply_image_mode(members.given[index], source, options)
                key = hash_of_axes(source) if options.resize is resize else (hash_of_axes(source), options.resize)
                conversion = by_form.get(key)
                if conversion is None or not (
                    same_elements(conversion.origin, source) and same_shape(&conversion.origin.axes, &source.axes)
                    and same_strides(&conversion.origin.axes, &source.axes)
                ):
                    by_form[key] = conversion = conversion_for(NO_RESULT, source, dtype, options)
                self.conversions.append(conversion)
                self.pixels.append(source)
        except (TypeError, ValueError) as error:
            error.args = (f"{error} (x is each member in turn, and {members.describe(index)})",)
            raise
        self.leader = self.conversions[0]
        return 0

    cdef bint make_room(self, Py_ssize_t index, bint checks_dtype) except -1:
        """Check that a member can join the first, and enlarge the entry for it. Return whether their shapes differ."""
        cdef Conversion conversion = self.conversion_of(index)
        cdef Tensor first = self.leader.prototype, member = conversion.prototype
        cdef int axis
        if checks_dtype and conversion.dtype is not self.leader.dtype:
            check_has_values(self.leader.dtype)
            check_has_values(conversion.dtype)
            advice = "give the dtype to convert them all to"
            raise self.mismatch(index, "dtype", conversion.dtype, self.leader.dtype, advice)
        if member.layout is not first.layout and member.layout != first.layout:
            advice = "label them all, and give layout= the order that you want"
            raise self.mismatch(index, "layout", member.layout, first.layout, advice)
        if member.axes.ndim != first.axes.ndim:
            raise self.mismatch(index, "rank", member.ndim, first.ndim, "even pad= cannot join them")
        for axis in range(first.axes.ndim):
            self.entry.axes.shape[axis] = max(self.entry.axes.shape[axis], member.axes.shape[axis])
        return not same_shape(&member.axes, &first.axes)

    cdef object mismatch(self, Py_ssize_t index, str what, object its, object firsts, str advice):
        """Return the ValueError for a member that differs from the first."""
        return ValueError(
            f"{self.members.name_of(index)} has {what} {its}, but {self.members.name_of(0)} has {what} {firsts}; "
            f"{advice} ({self.members.describe(index)})"
        )

    cdef int length_axis(self, str option) except -1:
        """Return the axis of an entry on which the members' first axis lies. `option` is what has asked for it."""
        cdef LayoutChange change
        cdef int axis
        if self.leader.options.layout is not None:
            change = change_of(self.leader.origin.layout, self.leader.options.layout)
            for axis in range(change.rank):
                if change.origins[axis] == 0:
                    return axis
        elif self.entry.axes.ndim:
            return 0
        raise ValueError(f"{option} applies to a first axis, which the result lacks ({self.members.describe(0)})")

    cdef Tensor mask(self):
        """Return a host Tensor of bools with a row for each member, which is true where its own entries are."""
        cdef int axis = self.length_axis("mask")
        cdef Tensor mask = new_tensor(Tensor, 2, BOOL, None)
        cdef int64_t room = self.entry.axes.shape[axis], used
        cdef Py_ssize_t index
        mask.axes.shape[0], mask.axes.shape[1] = self.members.count, room
        mask = allocate_like(&mask.axes, BOOL)
        memset(mask.data, 0, nbytes_of(mask))
        for index in range(self.members.count):
            used = self.extent_of(index, axis)
            memset(mask.data + index * room + (room - used if self.at_end else 0), 1, used)
        return mask

    cdef object write(self, Result result):
        """Prepare and write `result`, and return the array for the user."""
        cdef int ndim = self.entry.axes.ndim
        if ndim == MAX_RANK:
            raise ValueError(f"{self.members.name_of(0)} has rank {ndim}, which leaves no room for the batch's axis")
        cdef Tensor whole = new_tensor(Tensor, ndim + 1, self.entry.dtype, None)
        whole.axes.shape[0] = self.members.count
        copy_axes(whole, 1, self.entry, 0, ndim)
        cdef Layout labels = None if self.entry.layout is None else padding.batch_layout(self.entry.layout)
        inputs = self.members.inputs(result.given)
        if len(self.leader.inputs) > 1:
            inputs += tuple([each for used in set(self.conversions) for each in (<Conversion>used).inputs[1:]])
        upload_if_needed(result, self.members.model)
        whole = result.prepare_for(&whole.axes, whole.dtype, labels, inputs, False)
        if nbytes_of(whole):
            self.write_by_best_route(result)
        note_copy(nbytes_of(whole), "stack")
        return result.finish()

    cdef int write_by_best_route(self, Result result) except -1:
        """Write a result that is not empty, with as few jobs and transfers as the members allow."""
        cdef Tensor model = self.members.model, carried = None
        cdef bint is_direct = result.backend.is_synchronous
        cdef bint uploads = not is_direct and backend_of(model, None).is_synchronous
        cdef bint are_rows = self.are_rows()
        cdef int64_t nbytes = nbytes_of(self.entry)
        cdef bint is_one_job = (
            self.pixels is None and self.filler is None
            and self.leader.channel_offsets is None and self.leader.resize_plan is None
        )
        if are_rows and is_direct and not self.leader.program.steps and is_row_major_tensor(result.tensor):
            if self.members.are_unpacked or not is_one_job or (nbytes < HOST_BLOCK_BYTES and self.members.addresses):
                return self.write_rows(result.tensor, 0, self.filler)
        if is_one_job and not self.members.are_unpacked:
            return self.write_alike(result)

        if (are_rows or uploads) and nbytes <= (UPLOAD_BLOCK_BYTES if uploads else HOST_BLOCK_BYTES):
            if self.filler is not None and only_casts(self.leader.options) and not self.leader.options.saturate:
                carried = padding.carried_pad(self.filler, model.dtype)
            if (self.filler is None or carried is not None) and self.share_last_stage():
                return self.write_in_stages(result, carried, are_rows, converts_first=False)
        self.members.pack()
        if uploads and nbytes <= SMALL_ENTRY_BYTES and self.leader.resize_plan is None:
            return self.write_in_stages(result, self.filler, are_rows=False, converts_first=True)
        if uploads and self.filler is not None:  # A GPU widens a narrow value itself, so no margin crosses the bus.
            self.filler = padding.narrowest_pad(self.filler)
        return self.write_each(result, 0, self.filler)

    cdef bint are_rows(self) except -1:
        """Say whether each member is one run of host memory, and becomes one run of its entry with one pad value."""
        cdef Tensor model = self.members.model
        if self.pixels is not None or not only_casts(self.leader.options) or not is_dense_on_host(model):
            return False
        if self.filler is not None and self.filler.axes.ndim:
            return False
        return step_bytes(model) // model.dtype.itemsize == step_bytes(self.entry) // self.entry.dtype.itemsize

    cdef bint share_last_stage(self) except -1:
        """Say whether one job can finish all the members once the host has gathered them, and has not enlarged them."""
        cdef Tensor origin = self.leader.origin, source
        cdef int64_t nbytes = nbytes_of(origin) * (self.members.count if self.pixels is None else 0)
        for source in self.pixels or ():
            if not same_elements(source, origin):
                return False
            nbytes += nbytes_of(source)
        if self.leader.options.resize is None:
            return not origin.swapped
        return not origin.swapped and nbytes >= self.members.count * count_elements(&self.entry.axes)

    cdef int write_alike(self, Result result) except -1:
        """Convert members that differ only in address, and leave no margins, in one job."""
        cdef Members members = self.members
        cdef Job job
        cdef bytearray distances
        cdef Py_ssize_t index
        self.leader.fill_job(&job, result, result.tensor, 0)
        if members.whole is not None:
            job.axes[0].strides[SOURCE] = members.whole.axes.strides[0]
        else:
            distances = bytearray(members.count * sizeof(int64_t))
            for index in range(members.count):
                (<int64_t*><char*>distances)[index] = <size_t>members.addresses[index] - <size_t>members.model.data
            pick_along(&job, 0, <int64_t*><char*>distances)
            awaited = list(members.tensors.values())
            job.members = <PyObject*>awaited
        return run_job(result.backend, self.leader.program, &job)

    cdef int write_rows(self, Tensor out, Py_ssize_t start, Tensor filler) except -1:
        """Copy the members from `start` on into the entries of `out`, which is dense and has their dtype."""
        cdef Members members = self.members
        cdef Rows rows
        cdef Py_ssize_t row
        members.tabulate()
        rows.out, rows.count, rows.row_bytes = out.data, out.axes.shape[0], step_bytes(out)
        rows.addresses, rows.lengths = members.addresses + start, members.lengths + start
        rows.step_bytes, rows.at_end = step_bytes(members.model), self.at_end
        if filler is not None:
            set_pattern(&rows.filler, filler.data, filler.dtype.itemsize)
        if not members.are_unpacked:
            return copy_rows(&rows)
        for row in range(rows.count):
            members.write_list(start + row, fill_margin(&rows, row))
        return 0

    cdef int write_in_stages(self, Result result, Tensor filler, bint are_rows, bint converts_first) except -1:
        """Gather a few members at a time in a block of host memory, and bring each block to the result in one job.

        That job does the arithmetic and the cast, unless the gathering `converts_first`.
        `filler` has the dtype of the block.
        """
        cdef Conversion last = Conversion.__new__(Conversion), conversion
        cdef DType dtype = self.entry.dtype if converts_first else self.leader.origin.dtype
        cdef tuple coefficients = () if converts_first else self.leader.inputs[1:]
        last.options, last.program = self.leader.options, copying(dtype) if converts_first else self.leader.program
        if not converts_first:
            for conversion in self.conversions:
                conversion.program, conversion.inputs = copying(dtype), conversion.inputs[:1]

        cdef Tensor part = same_view(result.tensor)
        cdef int64_t elements = count_elements(&self.entry.axes)
        cdef int64_t limit = HOST_BLOCK_BYTES if result.backend.is_synchronous else UPLOAD_BLOCK_BYTES
        cdef Py_ssize_t start = 0, count = self.members.count
        part.axes.shape[0] = min(limit // (elements * dtype.itemsize) + 1, count)
        cdef Result gathered = Result.__new__(Result)
        cdef Tensor block = allocate_like(&part.axes, dtype)
        gathered.tensor, gathered.backend = block, backend_of(block, None)
        cdef int channels = self.leader.axis
        if not (are_rows or converts_first) and channels >= 0:
            if magnitude(self.leader.source.axes.strides[channels]) == dtype.itemsize:
                make_fastest(block, 1 + channels)  # Pixels stay interleaved, since a GPU transposes them for nothing.

        cdef Job job
        last.inputs = (block, *coefficients)
        while start < count:
            part.axes.shape[0] = block.axes.shape[0] = min(part.axes.shape[0], count - start)
            if are_rows:
                self.write_rows(block, start, filler)
            else:
                self.write_each(gathered, start, filler)
            last.fill_job(&job, result, part, start * elements)
            run_job(result.backend, last.program, &job)
            start += part.axes.shape[0]
            part.data += part.axes.shape[0] * part.axes.strides[0]
        return 0

    cdef int write_each(self, Result result, Py_ssize_t start, Tensor filler) except -1:
        """Convert the members from `start` on into the entries of the result's Tensor, with a job for each."""
        cdef Tensor out = result.tensor, entry = out[0]
        cdef Tensor target = same_view(entry)  # the part of the entry that the member fills
        cdef list resized = []
        cdef int axis
        cdef Py_ssize_t index
        cdef int64_t margin, position  # Stochastic rounding needs the row-major index of the target's first element.
        if filler is not None and nbytes_of(entry) <= SMALL_ENTRY_BYTES:
            result.write_cast(filler, out)
            filler = None
        for index in range(start, start + out.axes.shape[0]):
            target.data, position = entry.data, index
            for axis in range(entry.axes.ndim):
                target.axes.shape[axis] = self.extent_of(index, axis)
                margin = entry.axes.shape[axis] - target.axes.shape[axis] if self.at_end else 0
                target.data += margin * entry.axes.strides[axis]
                position = position * entry.axes.shape[axis] + margin
            if filler is not None:
                padding.fill_margins(result, entry, target.shape, filler, self.at_end)
            source = self.members.source(index) if self.pixels is None else self.pixels[index]
            self.conversion_of(index).write(result, source, target, position, resized)
            if len(resized) == MAX_RESIZED_AT_ONCE:
                result.backend.run_resized(resized)
                resized = []
            entry.data += out.axes.strides[0]
        if resized:
            result.backend.run_resized(resized)
        return 0


cdef void make_fastest(Tensor dense, int fastest) noexcept:
    """Lay out a new array with one axis innermost, and the others in their order."""
    cdef int64_t stride = dense.dtype.itemsize * dense.axes.shape[fastest]
    cdef int axis
    dense.axes.strides[fastest] = dense.dtype.itemsize
    for axis in range(dense.axes.ndim - 1, -1, -1):
        if axis != fastest:
            dense.axes.strides[axis] = stride
            stride *= dense.axes.shape[axis]


cdef Members read_members(object arrays, str prefix, str suffix, object max_length, bint is_cast, object resize):
    """Read the members in `arrays`, which errors call `prefix[index]suffix`. `is_cast` says that a dtype is given."""
    cdef Members members = Members.__new__(Members)
    cdef int64_t most = INT64_MAX if max_length is None else as_length(max_length, "max_length", 0)
    members.prefix, members.suffix, members.are_resized = prefix, suffix, resize is not None
    members.read(arrays, most, UNROUNDED if is_cast else WORKING, 0)
    if max_length is not None and not members.model.axes.ndim:
        raise ValueError(f"max_length applies to a first axis, but {members.describe(0)}")
    return members


cdef Batch plan_batch(Members members, dtype, Options options, pad, pad_side, shape, max_length, pad_multiple):
    """Check the arguments of `stack` against the members, which have been cut to `max_length` already."""
    if pad is None and (max_length is not None or pad_multiple is not None):
        raise ValueError(f"{'pad_multiple' if max_length is None else 'max_length'} needs pad=value too")
    if shape is not None and isinstance(shape, (tuple, list)):
        members.raise_rank_if_empty(len(shape))
    if options.resize is not None:
        if max_length is not None:
            raise ValueError("max_length would cut the images before they are resized; give Resize a crop instead")
        options.resize = as_resize(options.resize)
    if options.channels is not None or options.subtract is not None or options.scale is not None:
        read = collecting.read_once(options.channels, options.subtract, options.scale)
        options.channels, options.subtract, options.scale = read
    cdef Batch batch = Batch.__new__(Batch)
    batch.plan(members, dtype, options, pad, pad_side, shape, pad_multiple)
    return batch


def stack(
    arrays, dtype=None, *, pad=None, pad_side="right", shape=None, max_length=None, pad_multiple=None, to=None,
    device=None, out=None, layout=None, channels=None, subtract=None, scale=None, axis=None, saturate=False,
    resize=None, rounding="nearest", seed=None,
):
    """Join arrays along a new first axis, and convert, resize or pad them in the same pass.

    The options describe one array of the batch, as in `layout="HWC->CHW"`, and mean what they do in `convert`. Every
    array is checked before anything is written.

    Args:
        arrays: The arrays, of any frameworks, all on the host or all on one GPU. Images, Python's numbers and lists of
            them count as arrays, and so do the rows of a list column of Arrow, pandas or polars. Without `pad`, they
            must have one shape once they have been converted. Those that come from an iterator are copied as they come.
        dtype: The result's dtype. It defaults to that of `out`, and then to the one that all the arrays must share.
            Python's numbers are bool, int64 or float64, or 32 bits wide for JAX without `jax_enable_x64`. To shift or
            scale integers, give it or `out`.
        pad: The value that fills the space around smaller arrays: a number, or one for each channel. It is not shifted
            or scaled, and must not overflow `dtype`. With it, the arrays may differ in shape, but not in rank.
        pad_side: "right" pads after each array on every axis, and "left" pads before it.
        shape: The shape to pad each array to, so that all batches have one shape. An extent of None stands for the
            largest among the arrays.
        max_length: With `pad`, the most entries to keep from the start of each array's first axis.
        pad_multiple: With `pad`, a number that the padded first axis is rounded up to a multiple of, so that a compiled
            step sees few shapes.
        to: The framework of the result: any target of `interop.to`, such as "torch". It excludes `out`.
        device: Where the result goes: "cpu", a name such as "cuda:1", or "cuda" for the GPU that its framework would
            pick. Host arrays are uploaded on the way, as in `convert`.
        out: A writable array of the result's shape and dtype to write to. If it is on a GPU, host arrays are uploaded
            on the way.
        layout: A change of each array's axis order by label, such as "HWC->CHW".
        channels: The entries to pick along `axis`, in order. `(2, 1, 0)` turns BGR into RGB.
        subtract, scale: The coefficients of `(x - subtract) * scale`. Each is a number, a sequence along `axis`, or an
            array of one member's rank that broadcasts to it.
        axis: The axis of each array that `channels`, `subtract`, `scale` and `pad` refer to, as an index or a label. It
            defaults to the one labelled C.
        saturate: Whether a float that overflows becomes the largest finite value of its sign.
        resize: A `Resize`, or `(height, width)`, which applies first. The images may then have any sizes.
        rounding: "nearest", or "stochastic" to round to a float of 4 to 16 bits at random and without bias.
        seed: An integer from 0 to 2**64 - 1 that makes stochastic rounding repeatable.

    Returns:
        `out` if it is given, and otherwise a new row-major array, by default of the first array's framework.

    Raises:
        ValueError: `arrays` is empty, or an array does not match the others. The message gives its index.

    Example:
        >>> photos = [np.zeros((30, 40, 3), np.uint8), np.zeros((50, 20, 3), np.uint8)]
        >>> interop.stack(photos, "float16", layout="HWC->CHW", resize=(16, 16), scale=1 / 255).shape
        (2, 3, 16, 16)
        >>> interop.stack([np.int32([7, 8, 9]), np.int32([5])], pad=0, pad_side="left").tolist()
        [[7, 8, 9], [0, 0, 5]]
        >>> interop.stack([[7, 8, 9, 6, 5], [4]], pad=0, max_length=3, pad_multiple=4).tolist()
        [[7, 8, 9, 0], [4, 0, 0, 0]]
    """
    cdef Members members = read_members(arrays, "arrays", "", max_length, dtype is not None or out is not None, resize)
    cdef Result result = result_for(members.first, to, out, device)
    cdef Options options = options_of(layout, channels, subtract, scale, axis, saturate, resize, rounding, seed)
    if dtype is None and result.given is not None:
        dtype = result.given.dtype
    elif dtype is None and members.are_python and (None is subtract is scale or FLOAT64 in members.dtypes()):
        dtype = members.checked_dtype(result.target, None)
    return plan_batch(members, dtype, options, pad, pad_side, shape, max_length, pad_multiple).write(result)
