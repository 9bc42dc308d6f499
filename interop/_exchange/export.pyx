"""A Tensor as a DLPack producer: `__dlpack__` and the C exchange table. Neither knows who the consumer is."""
from cpython.number cimport PyIndex_Check
from cpython.object cimport PyTypeObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from cpython.type cimport PyType_Modified
from libc.stdint cimport UINT64_MAX, int32_t

from .._array.allocation cimport allocate_elements
from .._array.tensor cimport HOST, Tensor, check_open
from .decision cimport Request, decide, new_request
from .devices cimport LEGACY_STREAM, NO_ORDERING, UNKNOWN_STREAM, adopt, cuda
from .dlpack cimport (DEVICE_CPU, DLPACK_MAJOR, DLPACK_MINOR, DLManagedTensorVersioned, DLPackErrorSetter,
                      DLPackExchangeAPI, DLPackVersion, DLTensor, blank_tensor, from_managed, make_capsule, to_managed)
from .handover cimport carry_out
from .reader cimport VIEWING
from .target cimport MISALIGNED, NEGATIVE_STRIDES, ON_DEVICE, READ_ONLY, Target

cdef enum:
    UNSAFE_FOR_SOME = NEGATIVE_STRIDES | MISALIGNED  # torch aborts on the first, and DLPack cannot say the second

cdef Target ANY_CONSUMER = Target("DLPack")


cdef Tensor fit_for_export(Tensor tensor, int refused, object copy):
    """Return `tensor` itself, or one copy that has none of the `refused` obstacles."""
    cdef Request request = new_request(ANY_CONSUMER, copy)
    request.refused |= refused
    return carry_out(decide(tensor, "x", request))


def export_dlpack(Tensor tensor not None, stream, max_version, dl_device, copy):
    check_open(tensor)
    cdef bint versioned = max_version is not None and integer_pair(max_version, "max_version")[0] >= DLPACK_MAJOR
    cdef int refused = UNSAFE_FOR_SOME if versioned else UNSAFE_FOR_SOME | READ_ONLY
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
    if stream is not None and not (stream == NO_ORDERING or 0 < stream <= UINT64_MAX):
        raise ValueError(f"stream is {stream}; DLPack takes a stream handle, 1 or 2 for a default stream, or -1")
    return cuda().export_to(tensor, UNKNOWN_STREAM if stream == NO_ORDERING else stream or LEGACY_STREAM)


cdef tuple integer_pair(object pair, str name):
    if not isinstance(pair, (tuple, list)) or len(pair) != 2 or not all([PyIndex_Check(item) for item in pair]):
        raise TypeError(f"{name} must be a pair of integers or None, got {pair!r}")
    return tuple(pair)


def settled_capsule(Tensor tensor not None):
    """A legacy capsule for a framework that is known to take the memory as it lies, but names no stream."""
    if tensor.device_index != HOST:
        cuda().export_through_table(tensor)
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
    """Offers a Tensor, as it lies, to a framework that is known to take it."""

    cdef Tensor tensor
    cdef bint is_loan

    def __init__(self, Tensor tensor not None):
        self.tensor = tensor

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if self.tensor.device_index != HOST and not self.is_loan:
            order_consumer(self.tensor, stream)
        return make_capsule(self.tensor, max_version is not None)


cdef int allocate(
    DLTensor* prototype, DLManagedTensorVersioned** out, void* context, DLPackErrorSetter set_error
) noexcept with gil:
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
    cdef Tensor tensor = <Tensor?><object>x
    cdef Tensor exported = fit_for_export(tensor, UNSAFE_FOR_SOME, None)
    if exported.device_index != HOST:
        cuda().export_through_table(exported)
    out[0] = to_managed(exported, exported is not tensor)
    return 0


cdef int to_object(DLManagedTensorVersioned* managed, void** out) except -1:
    cdef Tensor tensor = adopt(from_managed(managed, "the tensor"), LEGACY_STREAM, None, VIEWING)
    Py_INCREF(tensor)
    out[0] = <void*>tensor
    return 0


cdef int current_work_stream(int32_t device_type, int32_t device_id, void** out) except -1:
    """The legacy stream, which an export through this table makes the buffer's own."""
    out[0] = NULL
    return 0


cdef DLPackExchangeAPI table
table.header.version = DLPackVersion(DLPACK_MAJOR, DLPACK_MINOR)
table.managed_tensor_allocator = allocate
table.managed_tensor_from_py_object_no_sync = from_object
table.managed_tensor_to_py_object_no_sync = to_object
table.dltensor_from_py_object_no_sync = NULL  # a borrowed description has nowhere to keep strides in elements
table.current_work_stream = current_work_stream

cdef dict tensor_attributes = <dict>(<PyTypeObject*>Tensor).tp_dict
tensor_attributes["__dlpack_c_exchange_api__"] = PyCapsule_New(&table, "dlpack_exchange_api", NULL)
PyType_Modified(Tensor)
