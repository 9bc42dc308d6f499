"""Hands arrays to a framework, as `decision` has decided."""
cimport cython

from .._array.allocation cimport note_copy
from .._array.dtype cimport DType
from .._array.tensor cimport HOST, is_row_major_tensor, nbytes_of, same_view
from .._plan.backend cimport Backend, run_over
from .._plan.program cimport casting
from .decision cimport COPY, DOWNLOAD, KEEP, LOAD, LOCATING, SHARE, UPLOAD, Request, decide, new_request
from .devices cimport allocate_result, backend_of, cuda, own_allocation
from .lookup cimport reader_of, target_named
from .reader cimport Reader
from .reading cimport read_array
from .target cimport ON_DEVICE, READ_ONLY, WRITABLE, obstacle_reasons

from .reader import CopyNeeded

# The requests for default arguments are made once, since these calls are short enough for that to show.
cdef Request for_numpy = None, for_torch = None


cdef object carry_out(Decision decision):
    """Return the target's array for one decision."""
    if decision.action == KEEP:
        return decision.x
    if decision.action == SHARE:
        if decision.source.may_move and decision.reading_copy is None and decision.own_copy is None:
            reader_of(decision.x).keep_in_place(decision.x, decision.source)
        return wrap(decision, decision.source, decision.own_copy is not None)
    if decision.action == COPY:
        return copy_within_device(decision)
    if decision.action == DOWNLOAD:
        return wrap(decision, download(decision), True)
    if decision.action == LOAD:
        return load(decision)
    return upload([decision])[0]


cdef list carry_out_all(list decisions):
    """Return the arrays for decisions on one request. Uploads are made together, and small ones share a transfer."""
    cdef Decision decision
    cdef list results = [None if decision.action == UPLOAD else carry_out(decision) for decision in decisions]
    cdef list places = [place for place, decision in enumerate(decisions) if decision.action == UPLOAD]
    if places:
        for place, array in zip(places, upload([decisions[place] for place in places])):
            results[place] = array
    return results


cdef inline object wrap(Decision decision, Tensor tensor, bint is_copy):
    """Return the target's array for `tensor`. With `is_copy`, the caller does not expect it to be that very memory."""
    if decision.own_copy is not None:
        note_copy(nbytes_of(tensor), decision.own_copy)
    return wrap_for(decision.request.target, tensor, decision.placed_like(), is_copy)


cdef inline object wrap_for(Target target, Tensor tensor, object like, bint is_copy):
    if is_copy and target.copies_results and tensor.device_index != HOST:
        return target.copy_in(tensor, like)
    return target.wrap(tensor) if like is None else target.wrap_like(tensor, like)


cdef inline bint is_ready_to_copy_in(Decision decision) noexcept:
    """Say whether the copy that the target makes of a device array is the only one needed."""
    return (
        decision.request.target.copies_results and decision.source.device_index != HOST
        and decision.dtype is decision.source.dtype and not decision.obstacles & ~WRITABLE
        and is_row_major_tensor(decision.source)
    )


cdef object copy_within_device(Decision decision):
    cdef Tensor source = decision.source, result
    cdef Target target = decision.request.target
    cdef Backend backend = backend_of(source, target)
    array = own_allocation(target, backend, &source.axes, decision.dtype)
    if array is not None:
        result = read_array(array, "the result", None)
        backend = backend_of(result, target) if decision.request.has_staged_sources else backend
        run_over(backend, casting(source.dtype, decision.dtype, False), result, source, True)
    elif is_ready_to_copy_in(decision):
        result = source
    else:
        result = cast_for(target, backend, source, decision.dtype)
    if decision.dtype is not source.dtype:
        note_copy(nbytes_of(result), "convert")
    else:
        note_copy(nbytes_of(result), " and ".join(obstacle_reasons(decision.obstacles)) or "copy=True")
    return wrap(decision, result, True) if array is None else array


cdef Tensor cast_for(Target target, Backend backend, Tensor source, DType dtype):
    """Return a new row-major Tensor with the values of `source`, to hand to `target`."""
    if source.device_index == HOST:
        return backend.cast(source, dtype)
    cdef Tensor result = allocate_result(target, backend, &source.axes, dtype)
    result.layout = source.layout
    run_over(backend, casting(source.dtype, dtype, False), result, source, True)
    return result


cdef Tensor download(Decision decision):
    """Bring the source to the host. It is cast on whichever side lets the narrower dtype cross the bus."""
    cdef Tensor tensor = decision.source
    if decision.dtype.itemsize < tensor.dtype.itemsize:
        tensor = cast_for(target_named("numpy", "target"), backend_of(tensor, None), tensor, decision.dtype)
    tensor = cuda().download(tensor)
    if tensor.dtype is not decision.dtype:
        tensor = backend_of(tensor, None).cast(tensor, decision.dtype)
        note_copy(nbytes_of(tensor), "convert")
    tensor.layout = decision.source.layout
    return tensor


cdef Backend uploader_for(Request request):
    return cuda().uploader(None, request.target, None) if request.uploader is None else request.uploader


cdef tuple allocate_for(Decision decision, Backend backend):
    """Return the target's own new array, or None if it has no allocator there, and the Tensor to write."""
    cdef Target target = decision.request.target
    array = own_allocation(target, backend, &decision.source.axes, decision.dtype)
    if array is not None:
        return array, read_array(array, "the result", None)
    cdef Tensor result = allocate_result(target, backend, &decision.source.axes, decision.dtype)
    result.layout = decision.source.layout
    return None, result


cdef object load(Decision decision):
    """Read a LazyArray into a new array of the target's."""
    backend = backend_of(decision.source, None) if decision.device == HOST else uploader_for(decision.request)
    array, result = allocate_for(decision, backend)
    decision.x._write_into(result, backend, True)
    note_copy(nbytes_of(result), decision.reading_copy)
    return wrap(decision, result, True) if array is None else array


cdef list upload(list decisions):
    """Bring the sources to one GPU, into memory from the target's allocator if it has one."""
    cdef Decision decision = decisions[0]
    cdef Target target = decision.request.target
    cdef Backend uploader = uploader_for(decision.request)
    cdef list arrays = [], pairs = []
    for decision in decisions:
        array, result = allocate_for(decision, uploader)
        arrays.append(array)
        pairs.append((result, decision.source))
    uploader.run_copies(pairs)
    for pair in pairs:
        note_copy(nbytes_of(pair[0]), "upload")
    if target.has_streams:
        return arrays
    return [wrap(decision, pair[0], True) for decision, pair in zip(decisions, pairs)]


def upload_as_one(list decisions not None, Tensor region not None):
    """Upload a `region` of host bytes in one transfer, and make the decisions whose sources lie in it copy from there.

    Nothing is done if any of them casts: an ordinary upload lets the narrower dtype cross the bus, and needs no kernel.
    """
    cdef Decision decision
    cdef list inside = [
        decision for decision in decisions
        if decision.action == UPLOAD and decision.source.device_index == HOST
        and region.data <= decision.source.data < region.data + nbytes_of(region)
    ]
    if len(inside) < 2 or any([decision.dtype is not decision.source.dtype for decision in inside]):
        return
    cdef Request request = (<Decision>inside[0]).request
    request.uploader = uploader_for(request)
    cdef Tensor moved, uploaded = request.uploader.temporary_copy(region)
    for decision in inside:
        moved = same_view(decision.source)
        moved.data = uploaded.data + (decision.source.data - region.data)
        moved.owner, moved.device_index = uploaded.owner, uploaded.device_index
        decision.source = moved


cpdef object wrap_new(Tensor tensor, Target target, object like):
    """Return the target's array for an operation's result, placed as `like` is unless that is None.

    A result is row-major, aligned and nobody else's, so there is nothing to decide: only its device can be an obstacle.
    """
    if tensor.device_index != HOST and target.refuses & ON_DEVICE:
        layout, tensor = tensor.layout, cuda().download(tensor)
        tensor.layout = layout
    if target.may_copy and (reason := target.own_copy(tensor, "the result")) is not None:
        note_copy(nbytes_of(tensor), reason)
    return wrap_for(target, tensor, like, True)


def to_numpy(x, *, copy=None):
    """Return any array `x` as a NumPy array, with bfloat16 and fp8 as ml_dtypes' types. Device memory is downloaded.

    `copy=None` shares the memory where that is safe, and otherwise copies it once. `copy=False` raises BufferError
    instead of copying, and `copy=True` always copies.
    """
    global for_numpy
    if for_numpy is None:
        for_numpy = new_request(target_named("numpy", "target"), None)
    return carry_out(decide(x, "x", for_numpy if copy is None else new_request(for_numpy.target, copy)))


def to_torch(x, *, copy=None, share_readonly=False):
    """Return any array `x` as a torch tensor on the same device.

    `copy=None` shares the memory where that is safe, and otherwise copies it once. `copy=False` raises BufferError
    instead of copying, and `copy=True` always copies. torch has no read-only tensors, so read-only memory is copied,
    unless `share_readonly=True` promises not to write to it.
    """
    global for_torch
    if for_torch is None:
        for_torch = new_request(target_named("torch", "target"), None)
    cdef Request request = for_torch
    if copy is not None or share_readonly:
        request = new_request(request.target, copy)
        if share_readonly:
            request.refused &= ~READ_ONLY
    return carry_out(decide(x, "x", request))


def to_jax(x, *, copy=None):
    """Return any array `x` as a JAX array on the same device.

    JAX takes its arrays to be constant, and may read them later. So `copy=None` shares only read-only memory, and
    otherwise copies once. `copy=False` is your promise not to write to `x`: it shares, or raises BufferError.
    `copy=True` always copies.
    """
    return carry_out(decide(x, "x", new_request(target_named("jax", "target"), copy)))


def to_cupy(x, *, copy=None):
    """Return any array `x` as a CuPy array. Host memory is uploaded to the current device.

    `copy=None` shares the memory where that is safe, and otherwise copies it once. `copy=False` raises BufferError
    instead of copying, and `copy=True` always copies.
    """
    return carry_out(decide(x, "x", new_request(target_named("cupy", "target"), copy)))


def to_like(x, other, *, copy=None):
    """Return `x` as the kind of array that `other` is, which is how a library hands a result back to its caller.

    The kinds are NumPy, torch, JAX, CuPy, TensorFlow and MLX; anything else gets a Tensor. A JAX `x` stays where it is,
    and any other is placed on the devices of a JAX `other`. `copy` is as in `to_numpy`.
    """
    cdef Reader reader = reader_of(other)
    cdef Request request = new_request(reader.results, copy)
    if reader.is_native(other, "other"):
        request.like = other
    else:
        try:
            reader.read(other, "other", LOCATING)  # refuses what is no array
        except CopyNeeded:
            pass
    return carry_out(decide(x, "x", request))


@cython.final
cdef class Explanation:
    """What a hand-over would do: `zero_copy`, or else the `reasons` for its copy."""

    cdef str target
    cdef readonly tuple reasons

    def __cinit__(self, str target not None, tuple reasons not None):
        self.target, self.reasons = target, reasons

    @property
    def zero_copy(self):
        return not self.reasons

    def __str__(self):
        if not self.reasons:
            return f"shared with {self.target}, with no copy"
        return f"copied for {self.target}, because {' and '.join(self.reasons)}"

    def __repr__(self):
        return f"<Explanation: {self}>"


def explain(x, to):
    """Say whether handing `x` to a framework would share or copy it, and why.

    `to` is one of the targets of `interop.to`. The result has `zero_copy` and `reasons`, and prints as a sentence.
    What the hand-over would refuse raises the same error here.
    """
    cdef Request request = new_request(target_named(to, "to"), None)
    request.is_dry_run = True
    return Explanation(request.target.name, tuple(decide(x, "x", request).reasons()))
