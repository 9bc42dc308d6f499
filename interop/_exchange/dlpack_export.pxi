# The part of handover.pyx that gives a Tensor to a consumer through DLPack.
#
# `Tensor.__dlpack__` and the C exchange table do not know their consumer, so they copy what any might mishandle.
# `streamless_capsule`, `lend` and `Offer` are for a Target, whose framework is known to take the memory as it lies.


cdef enum:
    # The obstacles that every export avoids. torch aborts on the first, and DLPack cannot express the second.
    ALWAYS_REFUSED = NEGATIVE_STRIDES | MISALIGNED

cdef Target ANY_CONSUMER = Target("DLPack")


cdef Tensor fit_for_export(Tensor tensor, int refused, object copy):
    """Return `tensor` itself, or one copy that has none of the `refused` obstacles."""
    cdef Request request = new_request(ANY_CONSUMER, copy)
    request.refused |= refused
    return carry_out(decide(tensor, "x", request))


def export_dlpack(Tensor tensor not None, stream, max_version, dl_device, copy):
    """Return a DLPack capsule of `tensor`, or of a copy if need be. The arguments are those of `__dlpack__`."""
    check_open(tensor)
    cdef bint versioned = max_version is not None and integer_pair(max_version, "max_version")[0] >= DLPACK_MAJOR
    cdef int refused = ALWAYS_REFUSED
    if not versioned:  # A legacy capsule has no read-only flag.
        refused |= READ_ONLY
    if dl_device is not None and integer_pair(dl_device, "dl_device") != tensor.__dlpack_device__():
        if tuple(dl_device) != (DEVICE_CPU, 0):
            raise BufferError(f"dl_device is {dl_device}, but a Tensor on {tensor.device} moves only to the CPU")
        refused |= ON_DEVICE
    if stream is not None:
        if not PyIndex_Check(stream):
            raise TypeError(f"stream must be an integer or None, got {type(stream).__name__}")
        if tensor.device_index == HOST or refused & ON_DEVICE:
            raise ValueError(f"stream must be None for memory on the CPU, got {stream}")
    cdef Tensor exported = fit_for_export(tensor, refused, copy)
    if exported.device_index != HOST:
        order_consumer(exported, stream)
    return make_capsule(exported, versioned, exported is not tensor)


cdef int order_consumer(Tensor tensor, object stream) except -1:
    """Check the `stream` argument of `__dlpack__`, and make that stream wait for the tensor's pending work."""
    if stream is not None and not (stream == NO_ORDERING or 0 < stream <= UINT64_MAX):
        raise ValueError(f"stream is {stream}; DLPack takes a stream handle, 1 or 2 for a default stream, or -1")
    if stream is None:
        return cuda().export_to(tensor, LEGACY_STREAM)
    if stream == NO_ORDERING:
        return cuda().export_to(tensor, UNKNOWN_STREAM)
    return cuda().export_to(tensor, stream)


cdef tuple integer_pair(object pair, str name):
    """Return the argument `name` as a tuple of two integers, or raise TypeError."""
    if not isinstance(pair, (tuple, list)) or len(pair) != 2 or not all([PyIndex_Check(item) for item in pair]):
        raise TypeError(f"{name} must be a pair of integers or None, got {pair!r}")
    return tuple(pair)


def streamless_capsule(Tensor tensor not None, device=None):
    """Return a legacy capsule for a framework that takes the memory as it lies, but names no stream.

    `device` is the framework's own number for the GPU, if that may differ from CUDA's.
    """
    if tensor.device_index != HOST:
        cuda().export_to_legacy_stream(tensor)
    return capsule_on(tensor, device)


cdef object capsule_on(Tensor tensor, object device):
    """Return a legacy capsule that gives the tensor's GPU the number `device`, unless that is None."""
    if device is not None:
        tensor = same_view(tensor)
        tensor.device_index = device
    return make_capsule(tensor, False)


def lend(Tensor tensor not None, borrow):
    """Return `borrow(offer)`, for a function that has finished with the Offer's memory by the time that it returns.

    So, unlike after any other export, the memory can be reused without a wait for the whole device.
    """
    cdef Offer offer = Offer(tensor)
    offer.is_loan = True
    if tensor.device_index != HOST:
        tensor.synchronize()
    try:
        return borrow(offer)
    except BaseException:
        if tensor.device_index != HOST:
            cuda().export_to(tensor, UNKNOWN_STREAM)
        raise


cdef class Offer:
    """A DLPack producer that exports a Tensor as it lies, to a framework that is known to take it."""

    cdef Tensor tensor
    cdef bint is_loan  # `lend` has made it, and has waited for the pending work, so no stream needs ordering

    def __init__(self, Tensor tensor not None):
        self.tensor = tensor

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def loan_capsule(self, int device):
        """Return a legacy capsule of a loan, for a framework whose own number for the GPU is `device`."""
        return capsule_on(self.tensor, device)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if self.tensor.device_index != HOST and not self.is_loan:
            order_consumer(self.tensor, stream)
        return make_capsule(self.tensor, max_version is not None)


# The C exchange table of Tensor


cdef int allocate(
    DLTensor* prototype, DLManagedTensorVersioned** out, void* context, DLPackErrorSetter set_error
) noexcept with gil:
    """Allocate a host tensor with the prototype's shape and dtype. Errors are reported through `set_error`."""
    cdef Tensor tensor
    try:
        tensor = blank_tensor(prototype, None, "the prototype")
        if prototype.device.device_type != DEVICE_CPU:
            raise BufferError("the exchange table allocates only on the CPU; interop_cuda.empty allocates on a device")
        allocate_elements(tensor)
        out[0] = to_managed(tensor, False)
    except Exception as error:
        kind, message = type(error).__name__.encode(), str(error).encode()
        set_error(context, kind, message)
        return -1
    return 0


cdef int from_object(void* x, DLManagedTensorVersioned** out) except -1:
    """Export the Tensor `x` as a managed tensor, through a copy if it has an obstacle."""
    cdef Tensor tensor = <Tensor?><object>x
    cdef Tensor exported = fit_for_export(tensor, ALWAYS_REFUSED, None)
    if exported.device_index != HOST:
        cuda().export_to_legacy_stream(exported)
    out[0] = to_managed(exported, exported is not tensor)
    return 0


cdef int to_object(DLManagedTensorVersioned* managed, void** out) except -1:
    """Take over a managed tensor, and give a new reference to a Tensor that views it."""
    cdef Tensor tensor = import_if_on_device(from_managed(managed, "the tensor"), LEGACY_STREAM, None, VIEWING)
    Py_INCREF(tensor)
    out[0] = <void*>tensor
    return 0


cdef int current_work_stream(int32_t device_type, int32_t device_id, void** out) except -1:
    """Give the stream that a consumer must work on, which is always the legacy default stream."""
    out[0] = NULL
    return 0


cdef DLPackExchangeAPI table
table.header.version = DLPackVersion(DLPACK_MAJOR, DLPACK_MINOR)
table.managed_tensor_allocator = allocate
table.managed_tensor_from_py_object_no_sync = from_object
table.managed_tensor_to_py_object_no_sync = to_object
table.dltensor_from_py_object_no_sync = NULL  # a borrowed description has nowhere to keep strides in elements
table.current_work_stream = current_work_stream

# A compiled class takes no new attributes, so this one goes straight into its dict.
cdef dict tensor_attributes = <dict>(<PyTypeObject*>Tensor).tp_dict
tensor_attributes["__dlpack_c_exchange_api__"] = PyCapsule_New(&table, "dlpack_exchange_api", NULL)
PyType_Modified(Tensor)
