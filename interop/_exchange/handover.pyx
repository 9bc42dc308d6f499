"""Gives arrays to a framework or to a DLPack consumer, by sharing or copying them as `decision` has decided.

The `to_*` functions and `explain` are here.
"""
cimport cython
from cpython.number cimport PyIndex_Check
from cpython.object cimport PyTypeObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from cpython.type cimport PyType_Modified
from libc.stdint cimport UINT64_MAX, int32_t

from .._array.tensor cimport (HOST, Tensor, allocate_elements, check_open, is_row_major_tensor, nbytes_of, note_copy,
                              same_view)
from .._plan.work cimport Backend, casting, run_unary
from .decision cimport COPY, DOWNLOAD, KEEP, LOAD, SHARE, UPLOAD, Request, decide, new_request
from .devices cimport LEGACY_STREAM, NO_ORDERING, UNKNOWN_STREAM, allocate_result, backend_of, cuda, import_if_on_device
from .dlpack cimport (DEVICE_CPU, DLPACK_MAJOR, DLPACK_MINOR, DLManagedTensorVersioned, DLPackErrorSetter,
                      DLPackExchangeAPI, DLPackVersion, DLTensor, blank_tensor, from_managed, make_capsule, to_managed)
from .interface cimport MISALIGNED, NEGATIVE_STRIDES, ON_DEVICE, READ_ONLY, VIEWING, WRITABLE, Target, obstacle_reasons
from .reading cimport read_array, reader_of, target_named

from .devices import on_host

# The requests for default arguments are made once, since these calls are short enough for that to show.
cdef Request for_numpy = None
cdef Request for_torch = None


cdef object carry_out(Decision decision):
    """Return the target's array for one decision."""
    if decision.action == KEEP:
        return decision.x
    if decision.action == SHARE:
        if decision.source.may_move and decision.read_copy_reason is None and decision.copy_reason is None:
            reader_of(decision.x).keep_in_place(decision.x, decision.source)  # The result will point into x.
        return wrap(decision, decision.source, is_copy=decision.copy_reason is not None)
    if decision.action == COPY:
        return copy_within_device(decision)
    if decision.action == DOWNLOAD:
        return wrap(decision, download(decision), is_copy=True)
    if decision.action == LOAD:
        return load(decision)
    return upload([decision])[0]


cdef list carry_out_all(list decisions):
    """Return the arrays for decisions on one request. Uploads are made together, and small ones share a transfer."""
    cdef Decision decision
    cdef list results = []
    cdef list upload_indices = []
    for decision in decisions:
        if decision.action == UPLOAD:
            upload_indices.append(len(results))
            results.append(None)
        else:
            results.append(carry_out(decision))
    if upload_indices:
        uploaded = upload([decisions[index] for index in upload_indices])
        for index, array in zip(upload_indices, uploaded):
            results[index] = array
    return results


cdef inline object wrap(Decision decision, Tensor tensor, bint is_copy):
    """Return the target's array for `tensor`. With `is_copy`, the caller does not expect it to be that very memory."""
    if decision.copy_reason is not None:
        note_copy(nbytes_of(tensor), decision.copy_reason)
    array = wrap_for(decision.request.target, tensor, decision.placed_like(), is_copy)
    return decision.request.target.commit(array) if decision.request.names_gpu else array


cdef inline object wrap_for(Target target, Tensor tensor, object like, bint is_copy):
    """Return `target`'s array for `tensor`, on the devices of its array `like` unless that is None.

    If sharing is not expected, a target that prefers to own its device memory makes a copy there.
    """
    if is_copy and target.copies_results and tensor.device_index != HOST:
        return cuda().allocate_with(tensor.device_index, (<object>target).copy_in, (tensor, like))
    return target.wrap(tensor) if like is None else target.wrap_like(tensor, like)


cdef inline bint is_ready_to_copy_in(Decision decision) noexcept:
    """Say whether the copy that the target makes of a device array is the only one needed."""
    return (
        decision.request.target.copies_results and decision.dtype is decision.source.dtype
        and not decision.obstacles & ~WRITABLE and is_row_major_tensor(decision.source)
    )


cdef object copy_within_device(Decision decision):
    """Return the target's array for a copy of the source on the same device, in the dtype that was decided."""
    cdef Tensor source = decision.source
    cdef Tensor result
    cdef Target target = decision.request.target
    cdef Backend backend = backend_of(source, target)
    if source.device_index == HOST:
        array = result = backend.cast(source, decision.dtype)
    elif is_ready_to_copy_in(decision):
        array = result = source
    else:
        array = allocate_result(target, backend, &source.axes, decision.dtype)
        result = view_of_new(array, source.layout)
        if array is not result and decision.request.has_staged_sources:
            backend = backend_of(result, target)  # The source's own stream is busy with later uploads.
        run_unary(backend, casting(source.dtype, decision.dtype, False), result, source, True)
    if decision.dtype is not source.dtype:
        note_copy(nbytes_of(result), "convert")
    else:
        note_copy(nbytes_of(result), " and ".join(obstacle_reasons(decision.obstacles)) or "copy=True")
    return wrap(decision, result, is_copy=True) if array is result else array


cdef Tensor view_of_new(object array, Layout layout):
    """Return the labelled Tensor through which to write an array from `allocate_result`. It may be that array."""
    cdef Tensor tensor = <Tensor>array if isinstance(array, Tensor) else read_array(array, "the result", None)
    tensor.layout = layout
    return tensor


cdef Tensor download(Decision decision):
    """Bring the source to the host. It is cast on whichever side lets the narrower dtype cross the bus."""
    cdef Tensor tensor = decision.source
    if decision.dtype.itemsize < tensor.dtype.itemsize:
        backend = backend_of(tensor, None)
        tensor = backend.allocate_temporary(&decision.source.axes, decision.dtype)
        run_unary(backend, casting(decision.source.dtype, decision.dtype, False), tensor, decision.source, True)
    tensor = cuda().download(tensor)
    if tensor.dtype is not decision.dtype:
        tensor = backend_of(tensor, None).cast(tensor, decision.dtype)
        note_copy(nbytes_of(tensor), "convert")
    tensor.layout = decision.source.layout
    return tensor


cdef Backend uploader_for(Request request):
    """Return the Backend that uploads to the requested GPU, or to the current one if the request names none."""
    if request.uploader is not None:
        return request.uploader
    return cuda().uploader(None, request.target, None)


cdef object load(Decision decision):
    """Read a lazy array into a new array of the target's."""
    backend = backend_of(decision.source, None) if decision.device == HOST else uploader_for(decision.request)
    array = allocate_result(decision.request.target, backend, &decision.source.axes, decision.dtype)
    result = view_of_new(array, decision.source.layout)
    reader_of(decision.x).write_into(decision.x, result, backend, True)
    note_copy(nbytes_of(result), decision.read_copy_reason)
    return wrap(decision, result, is_copy=True) if array is result else array


cdef list upload(list decisions):
    """Bring the sources to one GPU, into memory from the target's allocator if it has one."""
    cdef Decision decision = decisions[0]
    cdef Target target = decision.request.target
    cdef Backend uploader = uploader_for(decision.request)
    cdef list arrays = []
    cdef list copies = []  # pairs of a destination and a source
    for decision in decisions:
        array = allocate_result(target, uploader, &decision.source.axes, decision.dtype)
        arrays.append(array)
        copies.append((view_of_new(array, decision.source.layout), decision.source))
    uploader.run_copies(copies)
    for result, _ in copies:
        note_copy(nbytes_of(result), "upload")
    if target.has_streams:
        return arrays
    return [wrap(decision, result, is_copy=True) for decision, (result, _) in zip(decisions, copies)]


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
    cdef Tensor uploaded = request.uploader.temporary_copy(region)
    cdef Tensor moved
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
        tensor = on_host(tensor)
    if target.may_copy:
        reason = target.copy_reason(tensor, "the result")
        if reason is not None:
            note_copy(nbytes_of(tensor), reason)
    return wrap_for(target, tensor, like, is_copy=True)


def to_numpy(x, *, copy=None):
    """Return any array as a NumPy array, sharing its memory where that is safe.

    bfloat16 and fp8 become the types of `ml_dtypes`. Read-only memory, such as a JAX array's, gives a read-only array.
    An array on a GPU is downloaded.

    Args:
        x: An array of any framework.
        copy: None shares the memory where that is safe, and otherwise copies it once. False raises BufferError instead
            of copying. True always copies.

    Returns:
        A `numpy.ndarray` with the shape, dtype and values of `x`. It is `x` itself if that is one, unless `copy=True`.

    Raises:
        BufferError: `copy=False` and a copy is needed, or `x` is a torch tensor that requires grad.
        TypeError: `x` is not an array of numbers, or is a JAX tracer.

    Example:
        >>> memory = bytearray(b"abc")
        >>> array = interop.to_numpy(memory)
        >>> array[0] = ord("x")
        >>> memory
        bytearray(b'xbc')
    """
    global for_numpy
    if for_numpy is None:
        for_numpy = new_request(target_named("numpy", "target"), None)
    return carry_out(decide(x, "x", for_numpy if copy is None else new_request(for_numpy.target, copy)))


def to_torch(x, *, copy=None, share_readonly=False):
    """Return any array as a torch tensor on the same device, sharing its memory where that is safe.

    Memory that is read-only, is misaligned or has negative strides is copied, since torch has no such tensors.

    Args:
        x: An array of any framework.
        copy: None shares the memory where that is safe, and otherwise copies it once. False raises BufferError instead
            of copying. True always copies.
        share_readonly: True shares read-only memory too, such as a JAX array's. It is your promise not to write to
            the result.

    Returns:
        A `torch.Tensor` with the shape, dtype and values of `x`. It is `x` itself if that is one, unless `copy=True`,
        also inside `torch.compile`.

    Raises:
        BufferError: `copy=False` and a copy is needed.
        TypeError: `x` is not an array of numbers, or torch lacks its dtype.

    Example:
        >>> array = np.zeros(3, np.float32)
        >>> interop.to_torch(array).add_(1)
        tensor([1., 1., 1.])
        >>> array.tolist()
        [1.0, 1.0, 1.0]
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
    """Return any array as a JAX array on the same device, sharing its memory where that is safe.

    JAX takes its arrays to be constant, and may read them after this call. So memory is shared by default only if its
    owner is constant: a JAX or TensorFlow array, `bytes`, or a NumPy array that owns its data and is read-only. Memory
    that has gaps or negative strides, or is not aligned to 64 bytes, is always copied.

    The result for a host array is uncommitted: like a NumPy array, it never decides where a jitted function runs.

    Args:
        x: An array of any framework.
        copy: None shares constant memory if JAX can take it, and otherwise copies once. False is your promise not to
            write to `x`: it shares, or raises BufferError. True always copies.

    Returns:
        A `jax.Array` with the shape, dtype and values of `x`. It is `x` itself if that is one, unless `copy=True`, also
        inside `jax.jit`.

    Raises:
        BufferError: `copy=False` and a copy is needed, or `x` is a torch tensor that requires grad.
        TypeError: `x` is not an array of numbers, or has a 64-bit dtype that JAX narrows without `jax_enable_x64`.

    Example:
        >>> interop.to_jax(np.float32([1, 2]))
        Array([1., 2.], dtype=float32)
    """
    return carry_out(decide(x, "x", new_request(target_named("jax", "target"), copy)))


def to_cupy(x, *, copy=None):
    """Return any array as a CuPy array, sharing its memory if it is on a GPU and that is safe.

    An array in host memory is uploaded to CuPy's current device.

    Args:
        x: An array of any framework.
        copy: None shares the memory where that is safe, and otherwise copies it once. False raises BufferError instead
            of copying. True always copies.

    Returns:
        A `cupy.ndarray` with the shape, dtype and values of `x`. It is `x` itself if that is one, unless `copy=True`.

    Raises:
        BufferError: `copy=False` and a copy is needed, or `x` is a torch tensor that requires grad.
        TypeError: `x` is not an array of numbers, or CuPy lacks its dtype.

    Example:
        >>> interop.to_cupy(np.float32([1, 2])).device  # doctest: +SKIP
        <CUDA Device 0>
    """
    return carry_out(decide(x, "x", new_request(target_named("cupy", "target"), copy)))


@cython.final
cdef class Explanation:
    """The answer of `explain`: whether an array would be shared or copied. It prints as a sentence.

    Attributes:
        reasons: Each reason for the copy, as a phrase. The tuple is empty if the array would be shared.
    """

    cdef str target  # the framework's name
    cdef readonly tuple reasons

    def __cinit__(self, str target not None, tuple reasons not None):
        self.target, self.reasons = target, reasons

    @property
    def zero_copy(self):
        """Whether the framework would share the array's memory."""
        return not self.reasons

    def __str__(self):
        if not self.reasons:
            return f"shared with {self.target}, with no copy"
        return f"copied for {self.target}, because {' and '.join(self.reasons)}"

    def __repr__(self):
        return f"<Explanation: {self}>"


def explain(x, to):
    """Say whether giving an array to a framework would share or copy it, and why.

    Nothing is shared or copied. An array that the framework would refuse raises the same error here.

    Args:
        x: An array of any framework.
        to: "numpy", "torch", "jax", "cupy", or any other target of `interop.to`.

    Returns:
        An explanation, which prints as a sentence. Its `zero_copy` says whether the memory would be shared, and its
        `reasons` is a tuple with each reason for a copy.

    Example:
        >>> interop.explain(np.zeros(4), "torch").zero_copy
        True
        >>> print(interop.explain(np.zeros(4)[::-1], "torch"))
        copied for torch, because it has negative strides
    """
    cdef Request request = new_request(target_named(to, "to"), None)
    request.is_dry_run = True
    return Explanation(request.target.name, tuple(decide(x, "x", request).reasons()))


include "dlpack_export.pxi"
