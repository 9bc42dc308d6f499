"""The loops of `stack` that run once for each member, which is one of the arrays being stacked.

Where a function takes `describe`, `describe(index)` returns the text that says what a member is, for an error.
"""
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from .._array.axes cimport count_elements, same_shape, same_strides
from .._array.dtype cimport check_has_values
from .._array.tensor cimport Tensor, nbytes_of, note_copy, same_view
from .._exchange.devices cimport backend_of, share_device
from .._exchange.interface cimport WORKING, Reader, Reading
from .._exchange.reading cimport has_own_reader, read_array, reader_of
from .._ops.convert cimport Conversion, Options, apply_image_mode, conversion_for
from .._ops.operands cimport Result
from .._plan.work cimport Job, pick_along, run_job

from collections import deque


cdef enum:
    MAX_RESIZED_AT_ONCE = 256  # each ResizedJob takes over 10 KB, and this many are enough to keep the threads busy
    HASH_PRIME = 1_000_003

cdef Reading UNROUNDED = Reading(is_for_cast=True)
# The types of the iterators that only hand out objects which exist already.
cdef set PLAIN_ITERATORS = {type(iter(each)) for each in ([], (), reversed([]), deque(), {}.values())}
# What errors call the members. They are made ahead, since formatting one takes as long as reading a member.
cdef list NAMES = [f"arrays[{number}]" for number in range(1024)]


cdef inline str name_of(Py_ssize_t index):
    """Return what errors call a member."""
    return <str>NAMES[index] if index < len(NAMES) else f"arrays[{index}]"


cpdef tuple iterate_members(object arrays):
    """Return an iterator over the `arrays` argument, and whether it might overwrite one member to make the next."""
    try:
        iterator = iter(arrays)
    except TypeError:
        raise TypeError(f"arrays must be a sequence of arrays, got {type(arrays).__name__}") from None
    return iterator, not (type(iterator) in PLAIN_ITERATORS or isinstance(arrays, Tensor) or has_own_reader(arrays))


def collect_members(arrays):
    """Return the first of `arrays` as it was given, and a list of them all, with copies of any that might change."""
    iterator, may_reuse = iterate_members(arrays)
    cdef list members = [] if may_reuse else list(iterator)
    first = members[0] if members else None
    if may_reuse:
        for member in iterator:
            if not members:
                first = member
            members.append(copy_member(member, name_of(len(members))))
            if member is first and reader_of(member).image_mode(member) is not None and member.format == "GIF":
                match_gif_modes(members)
    if not members:
        raise ValueError("arrays is empty, so the result has no shape; give at least one array")
    return first, members


cdef object copy_member(object member, str name):
    """Return a copy of a member: an image for an image, so that it keeps its mode, and otherwise a Tensor."""
    cdef Reader reader = reader_of(member)
    if reader.is_lazy:  # An iterator cannot overwrite what is still in a file.
        return member
    cdef Tensor source = read_array(member, name, None), copied
    note_copy(nbytes_of(source), "it comes from an iterator, which may reuse its memory")
    if reader.image_mode(member) is not None:
        return member.copy()
    copied = backend_of(source, reader.results).temporary_copy(source)
    copied.layout = source.layout
    return copied


cdef int match_gif_modes(list frames) except -1:
    """Give a GIF's earlier frames the mode of the last, since Pillow opens it with a palette and goes on in colours."""
    mode = frames[-1].mode
    if mode in ("RGB", "RGBA") and reader_of(frames[0]).image_mode(frames[0]) != mode:
        frames[:] = [frame.convert(mode) if reader_of(frame).image_mode(frame) else frame for frame in frames]
    return 0


def read_members(list members not None, *, bint is_cast):
    """Return a Tensor for each member, after checking that they are all on one device.

    `is_cast` says that the result has a dtype of its own.
    """
    cdef Py_ssize_t index
    cdef Reading how = UNROUNDED if is_cast else WORKING
    cdef list sources = [read_array(members[0], NAMES[0], how)]
    for index in range(len(sources), len(members)):
        sources.append(read_array(members[index], name_of(index), how))
    cdef Tensor first = sources[0], source
    for index, source in enumerate(sources):
        if not share_device(source, first):
            raise TypeError(
                f"arrays[{index}] is on {source.device}, but arrays[0] is on {first.device}; move them to one device "
                f"with to_cuda_buffer or to_host() ({describe_member(members, index, source)})"
            )
    return sources


def describe_member(list members not None, Py_ssize_t index, Tensor source):
    """Say what a member is, for an error: its shape and its dtype or mode, and none of its values."""
    member = members[index]
    mode = reader_of(member).image_mode(member)
    if mode is None:
        return f"arrays[{index}] is {source.dtype} of shape {source.shape}"
    return f"arrays[{index}] is an image of mode {mode!r}, size {member.size} and shape {source.shape}"


def find_images(list members not None, list sources not None):
    """Return the indices of the members that are Pillow images, after checking that they have one mode."""
    cdef list images = []
    cdef Py_ssize_t index
    not_an_image = None  # Remembering the last type that was not an image saves asking its reader again.
    for index, member in enumerate(members):
        if type(member) is not_an_image:
            continue
        if reader_of(member).image_mode(member) is None:
            not_an_image = type(member)
            continue
        if index and member is members[index - 1] and getattr(member, "is_animated", False):
            raise ValueError(
                f"arrays[{index - 1}] and arrays[{index}] are one animated image, which shows one frame at a time; "
                "pass ImageSequence.Iterator(image) itself, or a copy of each frame"
            )
        images.append(index)
        if member.mode != members[images[0]].mode:
            raise ValueError(
                f"{describe_member(members, index, sources[index])}, but arrays[{images[0]}] has mode "
                f'{members[images[0]].mode!r}; give them one mode, as with .convert("RGB")'
            )
    return images


def plan_members(
    Result result not None, list members not None, list sources not None, dtype, Options options not None,
    bint may_use_one_job, describe,
):
    """Return three lists: each member's Conversion, each member's Tensor to convert, and all the coefficients.

    If one job can convert all the members, and `may_use_one_job`, there is only the first Conversion. The Conversions
    share `options`, and so they share a seed that is drawn later.
    """
    cdef list conversions = [], coefficients = [], pixels = sources if options.resize is None else sources.copy()
    cdef Py_ssize_t index
    cdef Tensor source
    cdef Conversion conversion
    resize = options.resize
    # With these options a Conversion is large and slow to make, so members of one form share it.
    cdef dict by_form = None if resize is None and options.subtract is None and options.scale is None else {}
    try:
        for index, source in enumerate(sources):
            conversion = None
            if resize is not None:
                options.resize = resize  # `apply_image_mode` may have replaced it for the member before.
                pixels[index] = source = apply_image_mode(members[index], source, options)
            if by_form is not None:
                key = hash_of_axes(source)
                if options.resize is not resize:
                    key = key, options.resize
                conversion = by_form.get(key)
            if conversion is None or not same_form(conversion.origin, source):
                conversion = conversion_for(result, source, dtype, options)
                if len(conversion.inputs) > 1:
                    coefficients.append(conversion.inputs[1])
                    coefficients.append(conversion.inputs[2])
                if by_form is not None:
                    by_form[key] = conversion
            conversions.append(conversion)
            if index == 0 and may_use_one_job and can_write_stacked(conversion, sources):
                break
    except (TypeError, ValueError) as error:
        error.args = (f"{error} (x is each member in turn, and {describe(len(conversions))})",)
        raise
    return conversions, pixels, coefficients


cdef inline uint64_t hash_of_axes(Tensor source) noexcept:
    """Return a hash of the shape and the strides."""
    cdef uint64_t mixed = 0
    cdef int axis
    for axis in range(source.axes.ndim):
        mixed = (mixed * HASH_PRIME + source.axes.shape[axis]) * HASH_PRIME + source.axes.strides[axis]
    return mixed


cdef inline bint same_form(Tensor a, Tensor b) except -1:
    """Say whether two Tensors differ only in their addresses."""
    return (
        a.dtype is b.dtype and a.swapped == b.swapped
        and (a.layout is b.layout or a.layout == b.layout)  # The first test is the quicker.
        and same_shape(&a.axes, &b.axes) and same_strides(&a.axes, &b.axes)
    )


cdef bint can_write_stacked(Conversion conversion, list members) except -1:
    """Say whether the Conversion of the first member can convert all the members in one job."""
    if conversion.channel_offsets is not None or conversion.resize_plan is not None:
        return False  # The job's table of offsets must be free to lead to the members.
    cdef Tensor first = members[0]
    for member in members:
        if not same_form(<Tensor>member, first):
            return False
    return True


def check_one_dtype(list sources not None, describe):
    """Raise ValueError unless all the members have the same dtype."""
    cdef Tensor first = sources[0], source
    for index, source in enumerate(sources):
        if source.dtype is not first.dtype:
            check_has_values(first.dtype)
            check_has_values(source.dtype)
            raise ValueError(
                f"arrays[{index}] has dtype {source.dtype}, but arrays[0] has {first.dtype}; "
                f"give the dtype to convert them all to ({describe(index)})"
            )


def common_layout(list conversions not None, describe):
    """Return the layout that all the converted members have, or raise ValueError if they differ."""
    first = (<Conversion?>conversions[0]).prototype.layout
    cdef Conversion conversion
    for index, conversion in enumerate(conversions):
        if conversion.prototype.layout != first:
            raise ValueError(
                f"arrays[{index}] has layout {conversion.layout}, but arrays[0] has {first}; "
                f"label them all, and give layout= the order that you want ({describe(index)})"
            )
    return first


def largest_shape(list conversions not None, bint padded, describe):
    """Return the largest extent of the converted members on each axis.

    Raise ValueError if their ranks differ, or if their shapes do and they are not to be `padded`.
    """
    cdef Tensor largest = same_view((<Conversion?>conversions[0]).prototype), member
    cdef Conversion conversion
    cdef int axis
    for index, conversion in enumerate(conversions):
        member = conversion.prototype
        if member.axes.ndim != largest.axes.ndim:
            raise ValueError(
                f"arrays[{index}] has rank {member.ndim}, but arrays[0] has rank {largest.ndim} ({describe(index)})"
            )
        if not padded and not same_shape(&member.axes, &largest.axes):
            raise ValueError(
                f"arrays[{index}] gives shape {member.shape}, but arrays[0] gives {largest.shape}; "
                f"pass pad=value to pad them to one shape, or resize photos to a (height, width) ({describe(index)})"
            )
        for axis in range(largest.axes.ndim):
            largest.axes.shape[axis] = max(largest.axes.shape[axis], member.axes.shape[axis])
    return largest.shape


def write_stacked(Result result not None, Conversion conversion not None, list members not None):
    """Convert each of the `members` into its entry of the result, in one job. `can_write_stacked` must allow it."""
    cdef Tensor first = members[0]
    cdef Job job
    cdef bytearray distances = bytearray(len(members) * sizeof(int64_t))
    cdef int64_t* offsets = <int64_t*><char*>distances
    cdef Py_ssize_t index
    for index, member in enumerate(members):
        offsets[index] = <int64_t>(<size_t>(<Tensor>member).data - <size_t>first.data)
    conversion.fill_job(&job, result, result.tensor, 0)
    pick_along(&job, 0, offsets)
    job.members = <PyObject*>members
    run_job(result.backend, conversion.program, &job)


def write_members(Result result not None, list conversions not None, list members not None, bint at_end):
    """Convert each of the `members` into its entry of the result, `result[index]`.

    A member that is smaller than its entry sits at the origin, or `at_end` of each axis.
    """
    cdef Tensor entry = result.tensor[0]
    cdef Tensor target = same_view(entry)  # the part of the entry that the member fills
    cdef Conversion conversion
    cdef list resized = []
    cdef int axis
    cdef Py_ssize_t index
    cdef int64_t entry_size = count_elements(&entry.axes), margin
    # Stochastic rounding needs the row-major index of the target's first element, which is the sum of these two.
    cdef int64_t entry_start = 0, start_in_entry
    for index, conversion in enumerate(conversions):
        target.data = entry.data
        start_in_entry = 0
        for axis in range(entry.axes.ndim):
            target.axes.shape[axis] = conversion.prototype.axes.shape[axis]
            margin = entry.axes.shape[axis] - target.axes.shape[axis] if at_end else 0
            target.data += margin * entry.axes.strides[axis]
            start_in_entry = start_in_entry * entry.axes.shape[axis] + margin
        conversion.write(result, members[index], target, entry_start + start_in_entry, resized)
        if len(resized) == MAX_RESIZED_AT_ONCE:
            result.backend.run_resized(resized)
            resized = []
        entry_start += entry_size
        entry.data += result.tensor.axes.strides[0]
    if resized:
        result.backend.run_resized(resized)
