"""Decides whether an array is shared with a framework or copied for it.

`explain` prints the decision, and `handover` carries it out, so the two always agree.
"""
cimport cython
from libc.stdint cimport int64_t

from .._array.axes cimport MAX_RANK
from .._array.dtype cimport FLOAT, as_dtype
from .._array.tensor cimport HOST, is_row_major_tensor, same_view
from .devices cimport cuda, name_of_device
from .interface cimport (DESCRIBING, NOT_ROW_MAJOR, ON_DEVICE, ON_HOST, WRITABLE, Reader, find_obstacles,
                         obstacle_reasons)
from .reading cimport reader_of, resolve_copy

import re

import numpy

from .interface import CopyNeeded


cdef enum:
    IDENTITY_FIELDS = 4  # the numbers that come before the shape and the strides in the key of `identity_of`

# How a source is read, by the sum of these flags.
cdef enum:
    DOWNLOADS = 1
    IS_DRY_RUN = 2
    DEFERS = 4

cdef tuple READINGS = tuple([
    Reading(
        for_export=True, downloads=flags & DOWNLOADS, describes_only=flags & IS_DRY_RUN,
        outlives_call=not flags & IS_DRY_RUN, defers=flags & DEFERS,
    )
    for flags in range(2 * DEFERS)
])
# Finds an array's dtype and device, wherever it is.
cdef Reading LOCATING = Reading(describes_only=True, ignores_values=True, downloads=True)


@cython.no_gc
@cython.freelist(4)
cdef class Request:
    """What a caller wants of one or more arrays. The .pxd file explains each field."""

    @property
    def places_results(self):
        """Whether the results go to one device, wherever their arrays are."""
        return self.device != SAME_DEVICE

    @property
    def downloads(self):
        """Whether an array on another maker's device is brought to the host."""
        return downloads(self)


cdef inline bint downloads(Request request) noexcept:
    return request.device == HOST or request.target.downloads


@cython.no_gc
@cython.freelist(32)
cdef class Decision:
    """What will be done with one array. The .pxd file explains each field."""

    cdef object placed_like(self):
        """Return the target's array whose devices and sharding the result takes, or None."""
        return self.x if self.keeps_placement else self.request.like

    cdef list reasons(self):
        """List why the result does not share the array's memory. The list is empty if it does."""
        if self.action == KEEP:
            return []
        if self.read_copy_reason is not None:
            return [self.read_copy_reason]
        cdef list reasons = obstacle_reasons(self.obstacles)
        if self.dtype is not self.source.dtype:
            reasons.append(f"it must be cast from {self.source.dtype} to {self.dtype}")
        if self.request.device != SAME_DEVICE and self.device != self.source.device_index:
            reasons.append(f"it must leave {self.source.device}")
        if self.copy_reason is not None:
            reasons.append(self.copy_reason)
        like = self.placed_like()
        if like is not None and self.request.target.relocates(self.source, like):
            reasons.append("it must move to other devices")
        return reasons


cdef Request new_request(Target target, object copy):
    """Return the request for `target`'s kind of array, with the dtype and the device unchanged."""
    cdef Request request = Request.__new__(Request)
    if copy is not None and not isinstance(copy, (bool, numpy.bool_)):
        raise TypeError(f"copy must be True, False or None, got {copy!r}")
    request.target = target
    request.refused = target.refuses
    request.device = SAME_DEVICE
    if copy is not None:
        request.copy = bool(copy)
    return request


cdef int set_device(Request request, object device, object stream) except -1:
    """Check the `device` argument, and put it in the request."""
    match = re.fullmatch(r"cpu(?::0)?|(cuda)(?::(\d{1,9}))?", name_of_device(device))
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or a name such as 'cuda:1', got {device!r}")
    cdef bint is_cuda = match[1] is not None
    if request.refused & (ON_DEVICE if is_cuda else ON_HOST):
        raise ValueError(f"device is {device!r}, where {request.target.name} has no arrays; leave it out")
    if is_cuda:
        ordinal = None if match[2] is None else int(match[2])
        request.uploader = cuda().uploader(ordinal, request.target, stream)
        request.device = request.uploader.device_index
        request.names_gpu = ordinal is not None
        request.always_uploads = stream is not None
    else:
        request.device = HOST
    return 0


cdef int follow_device_of(Request request, object other) except -1:
    """Ask for results on the device of `other`, an array whose elements are not read. Raise for a non-array."""
    cdef Reader reader = reader_of(other)
    device = None
    if reader.target is request.target and reader.is_native(other, "other"):
        request.like = other
        if request.refused & ON_DEVICE or request.target.places_arrays(other):
            return 0
        device = (<object>reader).known_device(other)
    try:
        request.device = reader.read(other, "other", DESCRIBING).device_index if device is None else device
    except CopyNeeded:
        request.device = HOST
    if request.device != HOST:
        request.uploader = cuda().uploader(request.device, request.target, None)
    return 0


cpdef object identity_of(Tensor tensor):
    """Return a key that is equal for views of the same elements, in the same order and with the same labels."""
    cdef int64_t numbers[IDENTITY_FIELDS + 2 * MAX_RANK]
    cdef int axis, count = IDENTITY_FIELDS
    numbers[0] = <int64_t>tensor.data
    numbers[1] = tensor.device_index
    numbers[2] = tensor.dtype.index
    numbers[3] = tensor.swapped
    for axis in range(tensor.axes.ndim):
        numbers[count] = tensor.axes.shape[axis]
        numbers[count + 1] = 0 if numbers[count] == 1 else tensor.axes.strides[axis]  # One entry needs no stride.
        count += 2
    key = (<char*>numbers)[:count * sizeof(int64_t)]
    return key if tensor.layout is None else (key, tensor.layout.labels)


cdef Decision decide(object x, str name, Request request):
    """Decide how `x` gets to the target, or raise if it cannot. `x` is read, and nothing is changed."""
    cdef Decision decision = Decision.__new__(Decision)
    decision.request = request
    decision.x = x
    decision.name = name
    cdef Reader reader = reader_of(x)
    cdef bint is_same_library = reader.target is request.target
    if is_same_library and request.copy is not True and reader.is_native(x, name):
        if needs_no_change(decision, reader):
            decision.action = KEEP
            return decision

    cdef int flags = IS_DRY_RUN if request.is_dry_run else 0 if request.copy is False else DEFERS
    cdef bint was_downloaded = read_source(decision, reader, x, name, flags)
    if decision.source is None and flags == DEFERS:
        if try_direct_load(decision, reader):
            return decision
        read_source(decision, reader, x, name, 0)
    cdef Tensor source = decision.source
    if source is None:  # This is a dry run, in which reading would have copied.
        decision.action = COPY
        request.target.check_dtype(decision.dtype, name)
        return decision
    choose_dtype_and_device(decision, request, source, name)
    decision.keeps_placement = is_same_library and request.like is None and (
        request.device == SAME_DEVICE or (request.device == source.device_index and not was_downloaded)
    )
    choose_action(decision, request, reader, source, name)
    if request.copy is False:
        reasons = decision.reasons()
        if reasons:
            raise refusal(decision, " and ".join(reasons))
    return decision


cdef bint try_direct_load(Decision decision, object reader) except -1:
    """Decide to read a lazy array straight into the result, and return True, if that is possible.

    It is not for a cast other than between floats, whose values may need a check.
    """
    cdef Request request = decision.request
    cdef Tensor source = reader.outline(decision.x)
    choose_dtype_and_device(decision, request, source, decision.name)
    if decision.dtype is not source.dtype and not decision.dtype.kind == source.dtype.kind == FLOAT:
        return False
    if request.target.may_copy:
        decision.copy_reason = request.target.copy_reason(retyped(source, decision.dtype), decision.name)
    decision.action = LOAD
    decision.source = source
    decision.read_copy_reason = reader.reason
    return True


cdef object refusal(Decision decision, str reason):
    """Return the BufferError for an array that needs a copy although `copy` is False."""
    return BufferError(
        f"{decision.name} cannot be shared with {decision.request.target.name}, because {reason}; "
        "pass copy=None to allow a copy"
    )


cdef inline DType requested_dtype(Request request, DType dtype, int ndim):
    """Return the dtype that the request asks for, given an array's dtype and rank."""
    if request.casts is None:
        return dtype
    return (request.casts if ndim else request.scalar_casts).get(dtype, dtype)


cdef bint needs_no_change(Decision decision, Reader reader) except -1:
    """Say whether an array of the target's own kind has the dtype and the device that are asked for.

    If that takes a look at the array, its dtype is stored in the decision.
    """
    cdef Request request = decision.request
    cdef Tensor described = None
    if request.like is not None and not request.target.is_placed_like(decision.x, request.like):
        return False
    if request.casts is None and (
        request.device == SAME_DEVICE or request.device == (<object>reader).known_device(decision.x)
    ):
        return True
    try:
        described = reader.read(decision.x, decision.name, LOCATING)
    except CopyNeeded as caught:
        need = caught
    if described is None and need.is_download:
        decision.dtype = as_dtype(need.dtype, decision.name)
        wanted = requested_dtype(request, decision.dtype, len(decision.x.shape))
        return wanted is decision.dtype and request.device == SAME_DEVICE
    if described is None:
        described = resolve_copy(need, decision.name, LOCATING)
    decision.dtype = described.dtype
    wanted = requested_dtype(request, described.dtype, described.axes.ndim)
    return wanted is described.dtype and request.device in (SAME_DEVICE, described.device_index)


cdef inline bint read_source(Decision decision, Reader reader, object x, str name, int flags) except -1:
    """Read the array, through a copy if its Reader needs one. Return whether that copy was a download."""
    cdef Request request = decision.request
    if downloads(request):
        flags |= DOWNLOADS
    cdef Reading how = <Reading>READINGS[flags]
    try:
        decision.source = reader.read(x, name, how)
        return False
    except CopyNeeded as caught:
        need = caught
    decision.read_copy_reason = need.reason
    # The dtype comes first, since an array that holds no numbers passes through a nest whatever `copy` is.
    if need.dtype is not None:
        decision.dtype = as_dtype(need.dtype, decision.name)
    if need.dtype is None or not (request.is_dry_run or request.copy is False):
        decision.source = resolve_copy(need, decision.name, how)
    if request.copy is False:
        raise refusal(decision, need.reason)
    return need.is_download


cdef inline int choose_dtype_and_device(Decision decision, Request request, Tensor source, str name) except -1:
    """Set the dtype and the device of the result, or raise TypeError if the target cannot hold that dtype."""
    cdef DType dtype = source.dtype
    if request.casts is not None:
        dtype = requested_dtype(request, dtype, source.axes.ndim)
    if request.allows_substitutes:
        dtype = request.target.substitute_dtype(dtype, name)
    else:
        request.target.check_dtype(dtype, name)
    decision.dtype = dtype

    if request.device != SAME_DEVICE:
        decision.device = request.device
    elif source.device_index == HOST:
        decision.device = CURRENT_DEVICE if request.refused & ON_HOST else HOST
    else:
        decision.device = HOST if request.refused & ON_DEVICE else source.device_index
    return 0


cdef inline int choose_action(Decision decision, Request request, Reader reader, Tensor source, str name) except -1:
    """Find the obstacles to sharing `source`, and from those, the dtype and the device, set the action."""
    cdef bint casts = decision.dtype is not source.dtype
    if request.target.may_copy:
        decision.copy_reason = request.target.copy_reason(retyped(source, decision.dtype) if casts else source, name)

    # Nobody else can write to a copy that this call makes, and copy=False is the caller's promise not to write.
    cdef bint was_copied = decision.read_copy_reason is not None
    cdef bint is_copied_anyway = decision.copy_reason is not None or (was_copied and not source.readonly)
    cdef int refused = request.refused
    if is_copied_anyway or was_copied or request.copy is False:
        refused &= ~WRITABLE
    decision.obstacles = find_obstacles(source, refused)
    if not (decision.obstacles or is_row_major_tensor(source)) and request.target.needs_row_major(source):
        decision.obstacles = NOT_ROW_MAJOR

    if decision.device != HOST and (decision.device != source.device_index or request.always_uploads):
        decision.action = UPLOAD
    elif decision.device != source.device_index:
        decision.action = DOWNLOAD
    elif casts or decision.obstacles or (request.copy is True and not is_copied_anyway):
        decision.action = COPY
    else:
        decision.action = SHARE
    return 0


cdef Tensor retyped(Tensor source, DType dtype):
    """Return a description of `source` as if it had been cast, for a Target to check. Its memory must not be read."""
    cdef Tensor described = same_view(source)
    described.dtype = dtype
    return described
