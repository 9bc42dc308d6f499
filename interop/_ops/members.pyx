"""The loops of `stack` that run once for each member, which is one of the arrays being stacked.

Where a function takes `describe`, `describe(index)` returns the text that says what a member is, for an error.
"""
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

# What errors call the members. They are made ahead, since formatting one takes as long as reading a member.
cdef list NAMES = [f"arrays[{number}]" for number in range(1024)]


def read_members(list members not None, *, bint is_cast):
    """Return a Tensor for each member, after checking that they are all on one device.

    If the result `is_cast`, lazy members are loaded unrounded, so that they are rounded only once.
    """
    if not members:
        raise ValueError("arrays is empty, so the result has no shape; give at least one array")
    if is_cast and reader_of(members[0]).is_lazy:
        members = [lazy.load(each, each._exact_dtype) if reader_of(each).is_lazy else each for each in members]
    cdef Py_ssize_t index
    cdef list sources = [read_array(members[0], NAMES[0], None)]
    reader_of(members[0]).read_alike(members, sources)
    for index in range(len(sources), len(members)):
        name = <str>NAMES[index] if index < len(NAMES) else f"arrays[{index}]"
        sources.append(read_array(members[index], name, None))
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
    not_an_image = None  # the last type that was found not to be one, which saves asking its reader again
    for index, member in enumerate(members):
        if type(member) is not_an_image:
            continue
        if reader_of(member).image_mode(member) is None:
            not_an_image = type(member)
            continue
        images.append(index)
        if member.mode != members[images[0]].mode:
            raise ValueError(
                f"{describe_member(members, index, sources[index])}, but arrays[{images[0]}] has mode "
                f'{members[images[0]].mode!r}; give them one mode, as with .convert("RGB")'
            )
    return images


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


def write_members(Result result not None, list conversions not None, bint at_end):
    """Convert each member into its entry of the result, `result[index]`.

    A member that is smaller than its entry sits at the origin, or `at_end` of each axis.
    """
    cdef Tensor entry = result.tensor[0]
    cdef Tensor target = same_view(entry)  # the part of the entry that the member fills
    cdef Conversion conversion
    cdef list resized = []
    cdef int axis
    cdef int64_t entry_size = count_elements(&entry.axes), margin
    # Stochastic rounding needs the row-major index of the target's first element, which is the sum of these two.
    cdef int64_t entry_start = 0, start_in_entry
    for conversion in conversions:
        target.data = entry.data
        start_in_entry = 0
        for axis in range(entry.axes.ndim):
            target.axes.shape[axis] = conversion.prototype.axes.shape[axis]
            margin = entry.axes.shape[axis] - target.axes.shape[axis] if at_end else 0
            target.data += margin * entry.axes.strides[axis]
            start_in_entry = start_in_entry * entry.axes.shape[axis] + margin
        conversion.write(result, target, entry_start + start_in_entry, resized)
        entry_start += entry_size
        entry.data += result.tensor.axes.strides[0]
    if resized:
        result.backend.run_resized(resized)
