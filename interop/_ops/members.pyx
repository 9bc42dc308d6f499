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
                f"arrays[{index}] is on {source.device}, but arrays[0] is on {first.device}; "
                "move them to one device with to_cuda_buffer or to_host()"
            )
    return sources


def common_dtype(list sources not None):
    cdef Tensor first = sources[0], source
    for index, source in enumerate(sources):
        if source.dtype is not first.dtype:
            check_has_values(first.dtype)
            check_has_values(source.dtype)
            raise ValueError(
                f"arrays[{index}] has dtype {source.dtype}, but arrays[0] has {first.dtype}; "
                "give the dtype to convert them all to"
            )
    return first.dtype


def common_layout(list jobs not None):
    first = (<Conversion?>jobs[0]).shaped.layout
    cdef Conversion job
    for index, job in enumerate(jobs):
        if job.shaped.layout != first:
            raise ValueError(
                f"arrays[{index}] has layout {job.layout}, but arrays[0] has {first}; "
                "label them all, and give layout= the order that you want"
            )
    return first


def slot_shape(list jobs not None, bint padded):
    cdef Tensor slot = same_view((<Conversion?>jobs[0]).shaped), member
    cdef Conversion job
    cdef int axis
    for index, job in enumerate(jobs):
        member = job.shaped
        if member.axes.ndim != slot.axes.ndim:
            raise ValueError(f"arrays[{index}] has rank {member.ndim}, but arrays[0] has rank {slot.ndim}")
        if not padded and not same_shape(&member.axes, &slot.axes):
            raise ValueError(
                f"arrays[{index}] gives shape {member.shape}, but arrays[0] gives {slot.shape}; "
                "pass pad=value to pad them to one shape"
            )
        for axis in range(slot.axes.ndim):
            slot.axes.shape[axis] = max(slot.axes.shape[axis], member.axes.shape[axis])
    return slot.shape


def write_slots(Result result not None, list jobs not None):
    """Converts each member to the origin of its slot."""
    cdef Tensor corner = result.tensor[0]
    cdef Conversion job
    cdef list resized = []
    cdef int axis
    cdef int64_t slot_size = count_elements(&corner.axes), first = 0
    for job in jobs:
        for axis in range(corner.axes.ndim):
            corner.axes.shape[axis] = job.shaped.axes.shape[axis]
        job.write(result, corner, first, resized)
        first += slot_size
        corner.data += result.tensor.axes.strides[0]
    if resized:
        result.backend.run_resized(resized)
