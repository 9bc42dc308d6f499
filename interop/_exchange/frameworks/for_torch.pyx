"""Reads and makes torch tensors through torch's DLPack C exchange table, with the checks that the table skips."""
cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.ref cimport Py_DECREF
from libc.stdint cimport int64_t, uintptr_t

from ..._array.dtype cimport ALL_DTYPES, COMPLEX, FLOAT, OPAQUE, DType, as_dtype
from ..._array.tensor cimport HOST, Tensor, same_view
from ..devices cimport LEGACY_STREAM, cuda, import_from_framework
from ..dlpack cimport (DEVICE_CPU, DEVICE_CUDA, DLPackExchangeAPI, DLTensor, exchange_table_of, from_capsule,
                       from_trusted_dltensor, make_capsule, to_managed)
from ..interface cimport Reader, Reading, Target, has_form_of

import sys
from functools import partial

import numpy
import torch

from ..interface import CopyNeeded, on_other_device
from . import torch_internals

# Each read asks torch several questions, so these two skip Python's lookups and argument passing.
cdef extern from *:
    """
    static inline PyObject *call_method(PyObject *method, PyObject *self) {
        if (Py_IS_TYPE(method, &PyMethodDescr_Type)) {
            PyMethodDef *native = ((PyMethodDescrObject *)method)->d_method;
            if (native->ml_flags == METH_NOARGS) return native->ml_meth(self, NULL);
        }
        return PyObject_CallOneArg(method, self);
    }
    #define read_property(property, self) Py_TYPE(property)->tp_descr_get(property, self, NULL)
    """
    object call_method(object method, object self)  # method(self)
    object read_property(object property, object self)  # property.__get__(self)
    dict PyObject_GenericGetDict(object self, void* context)

cdef const DLPackExchangeAPI* table = exchange_table_of(torch.Tensor)  # torch has one from 2.10 on
# torch's dtype for each of ours, by its index; None where torch has none that we can exchange.
cdef tuple TORCH_DTYPES = tuple([
    getattr(torch, dtype.name, None) if (<DType>dtype).bits >= 8 else None for dtype in ALL_DTYPES
])
# The torch dtypes that `Tensor.numpy()` takes.
cdef set NUMPY_DTYPES = {getattr(torch, dtype.name, None) for dtype in ALL_DTYPES if hasattr(numpy, dtype.name)}
cdef object requires_grad = torch.Tensor.requires_grad
cdef object is_neg = torch.Tensor.is_neg
cdef object storage_of = torch.Tensor.untyped_storage
cdef object storage_offset = torch.Tensor.storage_offset
cdef object is_grad_enabled = torch.is_grad_enabled
cdef object is_tracing = torch_internals.is_jit_tracing
cdef object increment_versions = torch_internals.increment_versions
cdef dict dispatch_modes = torch_internals.dispatch_modes
cdef dict forward_mode = torch_internals.forward_mode
cdef dict cuda_devices = {}  # a torch.device for each CUDA ordinal that has been used
cdef uintptr_t LARGEST_STORAGE = 1ULL << 40  # in bytes, which bounds the false address of a tensor without memory
# An attribute of a storage that we have made unresizable: the two ends of its memory then, as raw addresses.
cdef str FIXED_SPAN = sys.intern("_interop_fixed_span")
# An attribute of a storage that we have made over the memory of another one: that other storage.
cdef str FIRST_STORAGE = sys.intern("_interop_first_storage")
cdef object Storage = torch.UntypedStorage


def _resolve(x):
    """Return a tensor whose memory holds the values of `x`, with no conjugate or negation pending."""
    return x.resolve_conj().resolve_neg().detach()


def _download(x):
    """Return a host tensor whose memory holds the values of `x`."""
    return _resolve(x.detach().cpu())


cdef int check_strided(object x, str name) except -1:
    """Raise TypeError unless `x` is an ordinary strided tensor, of a dtype that we can read."""
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError(f"{name} is a sparse or nested torch tensor; call .to_dense() or .to_padded_tensor() first")
    if x.is_quantized:
        raise TypeError(f"{name} is a quantized torch tensor; call .dequantize() or .int_repr() first")
    if x.is_meta:
        raise TypeError(f"{name} is a torch tensor on the meta device, so it has no elements to read")
    if as_dtype(x.dtype, f"the dtype of {name}").bits < 8:
        raise TypeError(f"{name} is {x.dtype}, which has no agreed layout; pass {name}.view(torch.uint8)")
    return 0


cdef inline int check_no_history(object x, str name, Reading how) except -1:
    """Refuse a tensor whose use torch is recording, since the record would silently miss what we do with it."""
    if how.ignores_grad:
        return 0
    if read_property(requires_grad, x) and is_grad_enabled():
        raise BufferError(
            f"{name} requires grad, and autograd cannot follow its data from here; pass {name}.detach(), "
            "call under torch.no_grad(), or keep the gradient by wrapping the function in interop.bridge"
        )
    if <long>forward_mode["_current_level"] >= 0 and torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
        raise BufferError(f"{name} has a forward-mode tangent, which cannot follow its data; pass {name}.detach()")
    if is_tracing():
        raise traced_error(name, "torch.jit.trace")
    if dispatch_modes["_is_in_torch_dispatch_mode"] and torch_internals.is_making_graph():
        raise traced_error(name, "make_fx or torch.export")
    return 0


cdef object traced_error(str name, str tracer):
    """Return the TypeError for a tensor that is being traced."""
    return TypeError(
        f"{name} is being traced by {tracer}, which would keep the result as a constant; "
        "call interop before or after the traced function"
    )


cdef inline int check_readable(object x, str name, bint is_complex, Reading how) except -1:
    """Raise if the values of `x` may not be read, or CopyNeeded if its memory does not hold them."""
    check_no_history(x, name, how)
    if call_method(is_neg, x) or (is_complex and x.is_conj()):
        raise CopyNeeded("torch has a lazy conjugate or negation pending on it", partial(_resolve, x), x.dtype)
    return 0


cdef inline int check_within_storage(object x, object storage, int64_t reach, int itemsize, str name) except -1:
    """Raise ValueError if the storage has been made too small for `x`, which spans `reach` bytes from its start."""
    if reach and <int64_t>call_method(storage_offset, x) * itemsize + reach > len(storage):
        raise ValueError(f"{name} reaches past its torch storage, which has been resized to {storage.nbytes()} bytes")
    return 0


cdef int check_has_memory(object x, str name) except -1:
    """Raise TypeError for a tensor without memory, which torch describes as lying at NULL plus its storage offset."""
    if x.numel() and x.data_ptr() in (0, x.storage_offset() * x.element_size()):
        raise TypeError(
            f"{name} is a torch {type(x).__name__} without memory of its own (fake, a wrapper, or its storage freed); "
            "pass the plain tensor that holds the elements"
        )
    return 0


cdef inline bint crosses_as_bytes(DType dtype) noexcept:
    """Say whether a capsule must pass `dtype` off as uint8, since an old torch's DLPack has no fp8."""
    return dtype.kind in (FLOAT, OPAQUE) and dtype.itemsize == 1


cdef str other_device_of(object x):
    """Name the device of `x`, or return None if that is the CPU or a CUDA GPU. ROCm builds call theirs "cuda" too."""
    device = x.device
    if device.type == "cuda":
        return f"ROCm device {device.index}" if torch.version.hip else None
    return None if device.type == "cpu" else str(device)


cdef inline bint lies_in_fixed_span(object storage, const char* data, int64_t reach) except -1:
    """Say whether these bytes lie in a storage that we have made unresizable. That spares three questions to torch."""
    span = PyObject_GenericGetDict(storage, NULL).get(FIXED_SPAN)
    if span is None:
        return False
    cdef const uintptr_t* ends = <const uintptr_t*>PyBytes_AS_STRING(span)
    return ends[0] <= <uintptr_t>data and <uintptr_t>data + reach <= ends[1]


cdef int forbid_resizing(object x, object storage) except -1:
    """Make `resize_` raise instead of freeing a host storage's memory. Only `Tensor.numpy()` asks torch for that."""
    if type(x) is torch.Tensor and storage.resizable() and not is_tracing():
        try:  # a quick way, which fails for a tensor that requires grad, and under some modes
            if x.dtype in NUMPY_DTYPES:
                x.numpy()
            else:
                x.view(torch.int16 if x.element_size() == 2 else torch.uint8).numpy()
        except (RuntimeError, TypeError):
            pass
    if storage.resizable():
        torch_internals.forbid_resizing(storage)
    if not torch_internals.keeps_unresizable_storage():
        raise BufferError(f"torch {torch.__version__} could free the memory while it is shared; pass copy=True")
    cdef uintptr_t ends[2]  # for `lies_in_fixed_span`
    ends[0] = storage.data_ptr()
    ends[1] = ends[0] + len(storage)
    PyObject_GenericGetDict(storage, NULL)[FIXED_SPAN] = (<char*>ends)[:sizeof(ends)]
    return 0


def _check_not_moved(storage, uintptr_t address, int64_t nbytes):
    """Raise BufferError unless a storage on a GPU still has the memory that it had when a view of it was taken."""
    if storage.data_ptr() != address or len(storage) < nbytes:
        raise BufferError(
            "this array views a torch tensor whose memory has since been moved or freed, as by resize_; "
            "take a new view of the tensor"
        )


cdef inline object storage_under(Tensor raw):
    """Return the storage that a Tensor from `read_memory` holds. `read_slowly` pairs it with its capsule's owner."""
    return (<tuple>raw.owner)[1] if type(raw.owner) is tuple else raw.owner


cdef Tensor read_slowly(object x, str name, Reading how):
    """Describe `x` through a DLPack capsule, in a torch that has no table or for a tensor that the table refuses."""
    cdef Tensor raw
    check_strided(x, name)
    cdef DType dtype = as_dtype(x.dtype)
    device = other_device_of(x)
    if device is not None:
        if not how.ignores_values:
            check_no_history(x, name, how)
        raise on_other_device(name, device, partial(_download, x), dtype, how)
    if not how.ignores_values:
        check_readable(x, name, is_complex=True, how=how)
    try:
        storage = x.untyped_storage()
        check_has_memory(x, name)
        if x.numel():  # This is tested first, since `detach` fails in an old torch.
            last_element = sum([(size - 1) * stride for size, stride in zip(x.shape, x.stride())])
            check_within_storage(x, storage, (last_element + 1) * x.element_size(), x.element_size(), name)
        plain = x.detach().conj() if x.is_conj() else x.detach()  # DLPack refuses a pending conjugate
        capsule = torch.utils.dlpack.to_dlpack(plain.view(torch.uint8) if crosses_as_bytes(dtype) else plain)
    except RuntimeError as error:
        raise TypeError(f"{name} is a torch tensor without plain memory of its own: {error}") from None
    raw = from_capsule(capsule, True, name)
    raw.owner = (raw.owner, storage)
    raw.dtype = dtype
    raw.may_move = True
    return raw


cdef inline Tensor read_memory(object x, str name, Reading how):
    """Describe the memory of `x` as a Tensor that holds its storage. A GPU's streams are left to the caller."""
    cdef DLTensor described
    storage = describe_by_table(x, &described)
    if storage is None or described.device.device_type not in (DEVICE_CPU, DEVICE_CUDA):
        return read_slowly(x, name, how)
    if <uintptr_t>described.data < LARGEST_STORAGE:  # Real addresses are seldom this low, so most calls skip this.
        check_has_memory(x, name)
    cdef Tensor tensor = from_trusted_dltensor(&described, storage, name)
    cdef int64_t reach = reach_of(&described) * tensor.dtype.itemsize
    tensor.may_move = not (how.outlives_call and lies_in_fixed_span(storage, tensor.data, reach))
    if tensor.may_move:
        check_within_storage(x, storage, reach, tensor.dtype.itemsize, name)
    if tensor.dtype.itemsize == 1 and x.dtype is not TORCH_DTYPES[tensor.dtype.index]:
        check_strided(x, name)  # The table passes int4 and its like off as bytes.
    if not how.ignores_values:
        check_readable(x, name, tensor.dtype.kind == COMPLEX, how)
    return tensor


cdef inline bint is_alike(const DLTensor* described, Tensor model) noexcept:
    """Say whether a DLTensor is in host memory, and has the dtype and the form of `model`."""
    return (
        described.device.device_type == DEVICE_CPU and described.ndim == model.axes.ndim and not described.byte_offset
        and described.dtype.code == model.dtype.dlpack_code and described.dtype.bits == 8 * model.dtype.itemsize
        and described.dtype.lanes == 1 and has_form_of(model, described.shape, described.strides, model.dtype.itemsize)
    )


cdef inline int64_t reach_of(const DLTensor* described) noexcept:
    """Return how many elements a torch tensor spans, from its first to its last. torch has no negative strides."""
    cdef int64_t reach = 1
    cdef int axis
    for axis in range(described.ndim):
        if described.shape[axis] == 0:
            return 0
        reach += (described.shape[axis] - 1) * described.strides[axis]
    return reach


cdef inline object describe_by_table(object x, DLTensor* described):
    """Fill in the DLTensor of `x` and return its storage, or return None if the table cannot describe it."""
    if not table or not table.dltensor_from_py_object_no_sync:
        return None
    try:
        # The storage outlives `set_` and `.data =`, which the tensor itself would follow.
        storage = call_method(storage_of, x)
        table.dltensor_from_py_object_no_sync(<void*>x, described)
    except (RuntimeError, BufferError):
        return None
    return storage


cdef Py_ssize_t locate_tensors(
    list arrays, Py_ssize_t start, Tensor model, char** addresses, int64_t* lengths, list owners
) except -1:
    """Find the memory of further tensors of a batch, as `Reader.locate_alike` describes.

    Each call of torch takes 30 to 60 ns. So this skips the questions that reading `model` has answered, and asks for a
    storage's bounds only once if the tensors are slices of it.
    """
    cdef DLTensor described
    first = arrays[start - 1]
    if type(first) is not torch.Tensor or model.device_index != HOST or model.dtype.kind == COMPLEX:
        return start
    if <long>forward_mode["_current_level"] >= 0:
        return start
    cdef int itemsize = model.dtype.itemsize
    cdef bint follows_grad = is_grad_enabled()
    cdef uintptr_t address, storage_start, storage_end = 0
    cdef int64_t reach
    cdef Py_ssize_t index = start
    last_storage = None
    while index < len(arrays):
        x = arrays[index]
        storage = describe_by_table(x, &described) if type(x) is type(first) else None
        if storage is None or not is_alike(&described, model):
            break
        address, reach = <uintptr_t>described.data, reach_of(&described) * itemsize
        addresses[index], lengths[index] = <char*>address, described.shape[0] if described.ndim else 1
        if reach and storage is not last_storage:
            storage_start = address - <uintptr_t>call_method(storage_offset, x) * itemsize
            storage_end = storage_start + len(storage) if storage_start else 0  # A tensor without memory starts at 0.
            last_storage = storage
            owners.append(storage)
        if (reach and address + reach > storage_end) or (itemsize == 1 and x.dtype is not first.dtype):
            break
        if call_method(is_neg, x) or (follows_grad and read_property(requires_grad, x)):
            break
        index += 1
    return index


cdef object cuda_device(int index):
    """Return the torch.device for a GPU. This starts torch's CUDA state, which neither its table nor a capsule does."""
    found = cuda_devices.get(index)
    if found is None:
        torch.cuda.init()
        found = torch.device("cuda", index)
        cuda_devices[index] = found
    return found


cdef object new_torch_tensor(Tensor tensor):
    """Return a torch tensor that shares the memory of `tensor`."""
    cdef void* made = NULL
    if not table and crosses_as_bytes(tensor.dtype):
        as_bytes = torch.from_dlpack(make_capsule(tensor.reinterpret("uint8"), False))
        return as_bytes.view(TORCH_DTYPES[tensor.dtype.index])
    if not table:
        return torch.from_dlpack(make_capsule(tensor, False))
    table.managed_tensor_to_py_object_no_sync(to_managed(tensor, False), &made)
    result = <object>made
    Py_DECREF(result)  # The table gave us a reference, and the cast has added another.
    return result


cdef object take_back(Tensor tensor):
    """Return a torch tensor for host memory that has come from torch, so that round trips build no chain of owners."""
    first = PyObject_GenericGetDict(tensor.owner, NULL).get(FIRST_STORAGE)
    if first is not None and lies_in_fixed_span(first, tensor.data, 0):
        tensor = same_view(tensor)
        tensor.owner = first
    result = new_torch_tensor(tensor)
    PyObject_GenericGetDict(call_method(storage_of, result), NULL)[FIRST_STORAGE] = tensor.owner
    return result


@cython.final
@cython.internal
cdef class TorchReader(Reader):
    """Reads torch tensors, and keeps their storages from being freed under a view."""

    def known_device(self, x):
        return HOST if x.is_cpu else x.device.index if x.is_cuda and not torch.version.hip else None

    cpdef bint claims(self, object cls) except -1:
        return issubclass(cls, torch.Tensor)

    cpdef bint is_native(self, object x, str name) except -1:
        check_strided(x, name)
        return True

    cpdef Tensor read(self, object x, str name, Reading how):
        cdef Tensor raw = read_memory(x, name, how)
        if raw.device_index == HOST:
            return raw
        cdef Tensor buffer = import_from_framework(self.target, raw, how)
        if how.outlives_call:  # torch has no way to make a storage on a GPU unresizable.
            storage = storage_under(raw)
            cuda().watch(buffer, partial(_check_not_moved, storage, storage.data_ptr(), len(storage)))
        return buffer

    cdef Py_ssize_t locate_alike(
        self, list arrays, Py_ssize_t start, Tensor model, char** addresses, int64_t* lengths, list owners
    ) except -1:
        return locate_tensors(arrays, start, model, addresses, lengths, owners)

    cpdef int keep_in_place(self, object x, Tensor tensor) except -1:
        if tensor.device_index == HOST and tensor.data:
            storage = storage_under(tensor)
            if not lies_in_fixed_span(storage, tensor.data, 0):
                forbid_resizing(x, storage)
        return 0

    cpdef int mark_written(self, object x) except -1:
        increment_versions((x,))
        return 0


@cython.final
@cython.internal
cdef class TorchTarget(Target):
    """Makes torch tensors, and offers torch's allocator and current stream for work on a GPU."""

    cpdef int check_dtype(self, DType dtype, str name) except -1:
        if TORCH_DTYPES[dtype.index] is None:
            raise self.missing_dtype_error(dtype, name, "bfloat16")
        return 0

    cpdef object wrap(self, Tensor tensor):
        if tensor.device_index != HOST:
            cuda().export_to(tensor, self.current_stream(tensor.device_index)[0] or LEGACY_STREAM)
        return take_back(tensor) if type(tensor.owner) is Storage else new_torch_tensor(tensor)

    cpdef object default_device(self):
        return torch.cuda.current_device()

    cpdef object empty_on_device(self, tuple shape, DType dtype, int device):
        # Not the table's allocator, on whose memory `record_stream` does nothing.
        return torch.empty(shape, dtype=TORCH_DTYPES[dtype.index], device=cuda_device(device))

    def has_started(self):
        return torch.cuda.is_initialized()

    cpdef tuple current_stream(self, int device):
        """Return the handle of torch's current stream, and None for its keeper: torch never destroys a stream."""
        cdef void* stream = NULL
        place = cuda_device(device)
        if not table:
            return torch.cuda.current_stream(place).cuda_stream, None
        table.current_work_stream(DEVICE_CUDA, device, &stream)
        return <uintptr_t>stream, None


TARGET = TorchTarget(
    "torch", refuses=["negative strides", "read-only", "misaligned"], has_streams=True, has_graph_pools=True
)
READER = TorchReader(TARGET, makes_results=True, has_views=True, has_cheap_slices=True)


def to_torch_dtype(dtype):
    """Return the `torch.dtype` for any spelling of a dtype, or raise TypeError if torch has none."""
    cdef DType known = as_dtype(dtype)
    TARGET.check_dtype(known, "the argument")
    return TORCH_DTYPES[known.index]
