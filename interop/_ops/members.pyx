"""The parts of `stack` that run once for each member."""
from libc.stdint cimport int64_t

from .._array.dtype cimport check_has_values
from .._array.strides cimport count_elements, same_shape
from .._array.tensor cimport Tensor, same_view
from .._exchange.devices cimport share_device
from .._exchange.lookup cimport reader_of
from .._exchange.reading cimport read_array
from .convert cimport Conversion
from .result cimport Result

from .._exchange import lazy

cdef list NAMES = [f"arrays[{place}]" for place in range(1024)]  # for errors; making one takes as long as a read


def read_members(list members not None, *, bint is_cast):
    """Read the members. If the result `is_cast`, lazy ones come unrounded, so that they are rounded only once."""
    if not members:
        raise ValueError("arrays is empty, so the result has no shape; give at least one array")
    if is_cast and reader_of(members[0]).is_lazy:
        members = [lazy.load(each, each._exact_dtype) if reader_of(each).is_lazy else each for each in members]
    cdef Py_ssize_t index
    cdef list sources = [
        read_array(member, <str>NAMES[index] if index < len(NAMES) else f"arrays[{index}]", None)
        for index, member in enumerate(members)
    ]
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
    plain = None  # the last type that was no image
    for index, member in enumerate(members):
        if type(member) is plain:
            continue
        if reader_of(member).image_mode(member) is None:
            plain = type(member)
            continue
        images.append(index)
        if member.mode != members[images[0]].mode:
            raise ValueError(
                f"{describe_member(members, index, sources[index])}, but arrays[{images[0]}] has mode "
                f'{members[images[0]].mode!r}; give them one mode, as with .convert("RGB")'
            )
    return images


def check_one_dtype(list sources not None, describe):
    """Raise unless the members have the same dtype. `describe(index)` says what one is."""
    cdef Tensor first = sources[0], source
    for index, source in enumerate(sources):
        if source.dtype is not first.dtype:
            check_has_values(first.dtype)
            check_has_values(source.dtype)
            raise ValueError(
                f"arrays[{index}] has dtype {source.dtype}, but arrays[0] has {first.dtype}; "
                f"give the dtype to convert them all to ({describe(index)})"
            )


def common_layout(list jobs not None, describe):
    first = (<Conversion?>jobs[0]).shaped.layout
    cdef Conversion job
    for index, job in enumerate(jobs):
        if job.shaped.layout != first:
            raise ValueError(
                f"arrays[{index}] has layout {job.layout}, but arrays[0] has {first}; "
                f"label them all, and give layout= the order that you want ({describe(index)})"
            )
    return first


def largest_shape(list jobs not None, bint padded, describe):
    """Return the largest extent of the converted members on each axis. They must be alike, unless they are `padded`."""
    cdef Tensor slot = same_view((<Conversion?>jobs[0]).shaped), member
    cdef Conversion job
    cdef int axis
    for index, job in enumerate(jobs):
        member = job.shaped
        if member.axes.ndim != slot.axes.ndim:
            raise ValueError(
                f"arrays[{index}] has rank {member.ndim}, but arrays[0] has rank {slot.ndim} ({describe(index)})"
            )
        if not padded and not same_shape(&member.axes, &slot.axes):
            raise ValueError(
                f"arrays[{index}] gives shape {member.shape}, but arrays[0] gives {slot.shape}; "
                f"pass pad=value to pad them to one shape ({describe(index)})"
            )
        for axis in range(slot.axes.ndim):
            slot.axes.shape[axis] = max(slot.axes.shape[axis], member.axes.shape[axis])
    return slot.shape


def write_slots(Result result not None, list jobs not None, bint at_end):
    """Convert each member into its slot: at the origin, or `at_end` of each axis."""
    cdef Tensor slot = result.tensor[0], place = same_view(slot)
    cdef Conversion job
    cdef list resized = []
    cdef int axis
    cdef int64_t slot_size = count_elements(&slot.axes), first = 0, skipped, margin
    for job in jobs:
        place.data, skipped = slot.data, 0
        for axis in range(slot.axes.ndim):
            place.axes.shape[axis] = job.shaped.axes.shape[axis]
            margin = slot.axes.shape[axis] - place.axes.shape[axis] if at_end else 0
            place.data += margin * slot.axes.strides[axis]
            skipped = skipped * slot.axes.shape[axis] + margin
        job.write(result, place, first + skipped, resized)
        first += slot_size
        slot.data += result.tensor.axes.strides[0]
    if resized:
        result.backend.run_resized(resized)
