"""Converts between Tensors and DLPack's structs and capsules. Whether sharing is safe is decided elsewhere."""
cimport cython
from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.mem cimport PyMem_Malloc
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyCapsule_SetName
from cpython.ref cimport PyObject, Py_INCREF
from libc.stdint cimport INT64_MAX, uintptr_t

from .._array.axes cimport MAX_RANK, checked_nbytes, count_elements, multiply_overflows, set_row_major
from .._array.dtype cimport OPAQUE, from_dlpack_dtype
from .._array.reach cimport check_description
from .._array.tensor cimport HOST, new_tensor, owner_of_open

import atexit

from .._system.processes import call_in_forked_children


cdef extern from "deleters.h" nogil:
    void release_export(void* block, void* owner)
    void stop_releasing()
    void forget_other_threads()

# The names of capsules. A consumer renames a capsule when it takes over the tensor inside.
cdef const char* LEGACY = "dltensor"
cdef const char* VERSIONED = "dltensor_versioned"
cdef const char* USED_LEGACY = "used_dltensor"
cdef const char* USED_VERSIONED = "used_dltensor_versioned"

# The names of some of DLPack's other device types, for errors.
cdef dict OTHER_DEVICES = {4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 14: "oneAPI", 15: "WebGPU"}


cdef void call_deleter(DLManagedTensor* legacy, DLManagedTensorVersioned* versioned) noexcept:
    """Call the deleter of whichever managed tensor is not NULL.

    A deleter may run Python code, so any exception that is being raised is set aside meanwhile.
    """
    cdef PyObject* kind
    cdef PyObject* value
    cdef PyObject* traceback
    PyErr_Fetch(&kind, &value, &traceback)
    if legacy and legacy.deleter:
        legacy.deleter(legacy)
    if versioned and versioned.deleter:
        versioned.deleter(versioned)
    PyErr_Restore(kind, value, traceback)


@cython.final
@cython.freelist(8)
@cython.internal
cdef class ManagedTensorOwner:
    """The owner of a producer's managed tensor, legacy or versioned. It calls the deleter when it is freed."""

    cdef DLManagedTensor* legacy
    cdef DLManagedTensorVersioned* versioned

    def __dealloc__(self):
        call_deleter(self.legacy, self.versioned)


cdef str other_device_name(int device_type, int device_id):
    """Name a DLPack device whose memory is neither the host's nor CUDA's. Return None for those two."""
    if device_type in (DEVICE_CPU, DEVICE_PINNED, DEVICE_CUDA, DEVICE_MANAGED):
        return None
    maker = OTHER_DEVICES.get(device_type)
    return f"DLPack device ({device_type}, {device_id})" if maker is None else f"{maker} device {device_id}"


cdef int device_index_of(int device_type, int device_id, str name) except? -1:
    """Return a Tensor's `device_index` for a DLPack device, or raise if that is neither the host nor CUDA."""
    if device_type == DEVICE_CPU or device_type == DEVICE_PINNED:
        return HOST
    if device_type == DEVICE_CUDA and device_id >= 0:
        return device_id
    if device_type == DEVICE_MANAGED:
        return UNKNOWN_DEVICE
    if device_type == DEVICE_CUDA:
        raise ValueError(f"{name} claims to be on CUDA device {device_id}")
    raise TypeError(
        f"{name} is on {other_device_name(device_type, device_id)}, and interop works only on the CPU and on CUDA "
        "devices; move it to one of those first"
    )


cdef Tensor blank_tensor(const DLTensor* described, object owner, str name):
    """Return a Tensor with the dtype, shape and device of a DLTensor, but no address or strides yet."""
    cdef int axis
    if not 0 <= described.ndim <= MAX_RANK:
        raise ValueError(f"{name} claims rank {described.ndim}; it must be between 0 and {<int>MAX_RANK}")
    if described.ndim and not described.shape:
        raise ValueError(f"{name} claims rank {described.ndim}, but its shape is NULL")
    dtype = from_dlpack_dtype(described.dtype.code, described.dtype.bits, described.dtype.lanes, name)
    cdef Tensor tensor = new_tensor(Tensor, described.ndim, dtype, owner)
    tensor.device_index = device_index_of(described.device.device_type, described.device.device_id, name)
    for axis in range(described.ndim):
        tensor.axes.shape[axis] = described.shape[axis]
    return tensor


cdef Tensor from_trusted_dltensor(const DLTensor* described, object owner, str name):
    """Return a view of a DLTensor whose elements are known to lie in real memory.

    The shape and the strides are copied, since torch's change when its tensor does.
    """
    cdef Tensor tensor = blank_tensor(described, owner, name)
    cdef bint empty = checked_nbytes(&tensor.axes, tensor.dtype.itemsize, name) == 0
    cdef int axis
    if described.strides:
        for axis in range(described.ndim):
            if multiply_overflows(described.strides[axis], tensor.dtype.itemsize, &tensor.axes.strides[axis]):
                if described.shape[axis] > 1 and not empty:
                    raise OverflowError(f"{name} has a stride of {described.strides[axis]} elements, which overflows")
                tensor.axes.strides[axis] = 0
    else:
        set_row_major(&tensor.axes, tensor.dtype.itemsize)
    if described.data:
        tensor.data = <char*>(<uintptr_t>described.data + described.byte_offset)
        if described.byte_offset > INT64_MAX or <uintptr_t>tensor.data < <uintptr_t>described.data:
            raise OverflowError(f"{name} has byte offset {described.byte_offset}, which overflows the address")
    return tensor


cdef Tensor from_dltensor(const DLTensor* described, object owner, str name):
    """Return a view of any producer's DLTensor, after checking that real memory could match it."""
    cdef Tensor tensor = from_trusted_dltensor(described, owner, name)
    check_description(tensor, name)
    return tensor


cdef Tensor from_versioned(const DLManagedTensorVersioned* managed, object owner, str name):
    """Return a view of a versioned managed tensor that `owner` keeps alive, with its read-only flag."""
    if managed.version.major != DLPACK_MAJOR:
        raise BufferError(f"{name} uses DLPack {managed.version.major}.{managed.version.minor}; only 1.x is supported")
    cdef Tensor tensor = from_dltensor(&managed.dl_tensor, owner, name)
    tensor.readonly = managed.flags & FLAG_READ_ONLY
    return tensor


cdef Tensor from_managed(DLManagedTensorVersioned* managed, str name):
    """Return a view that owns a versioned managed tensor. The tensor is deleted if this raises."""
    cdef ManagedTensorOwner owner = ManagedTensorOwner.__new__(ManagedTensorOwner)
    owner.versioned = managed
    return from_versioned(managed, owner, name)


cdef Tensor from_capsule(object capsule, bint consume, str name):
    """Return a view of the tensor in a DLPack capsule.

    With `consume`, the view takes the tensor over. Otherwise the capsule stays usable, and the view is good only as a
    description.
    """
    cdef DLManagedTensorVersioned* versioned
    cdef DLManagedTensor* legacy
    cdef ManagedTensorOwner owner
    if PyCapsule_IsValid(capsule, VERSIONED):
        versioned = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, VERSIONED)
        if not consume:
            return from_versioned(versioned, capsule, name)
        PyCapsule_SetName(capsule, USED_VERSIONED)
        return from_managed(versioned, name)
    if PyCapsule_IsValid(capsule, LEGACY):
        legacy = <DLManagedTensor*>PyCapsule_GetPointer(capsule, LEGACY)
        if not consume:
            return from_dltensor(&legacy.dl_tensor, capsule, name)
        owner = ManagedTensorOwner.__new__(ManagedTensorOwner)
        PyCapsule_SetName(capsule, USED_LEGACY)
        owner.legacy = legacy
        return from_dltensor(&legacy.dl_tensor, owner, name)
    if PyCapsule_IsValid(capsule, USED_VERSIONED) or PyCapsule_IsValid(capsule, USED_LEGACY):
        raise ValueError(f"{name} is a DLPack capsule that has been consumed; each can be used only once")
    raise TypeError(f"{name} must be or give a DLPack capsule, got {capsule!r}")


cdef bint is_flagged_as_copy(object capsule) except -1:
    """Say whether a capsule's producer has flagged its tensor as a copy, made for this export."""
    if not PyCapsule_IsValid(capsule, VERSIONED):
        return False
    cdef DLManagedTensorVersioned* managed = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, VERSIONED)
    return managed.version.major == DLPACK_MAJOR and (managed.flags & FLAG_COPIED) != 0


cdef const DLPackExchangeAPI* exchange_table_of(object cls) except? NULL:
    """Return a type's C exchange table for our major version of DLPack, or NULL if it has none."""
    capsule = getattr(cls, "__dlpack_c_exchange_api__", None)
    if not PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        return NULL
    header = <DLPackExchangeAPIHeader*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
    while header and header.version.major != DLPACK_MAJOR:
        header = header.prev_api
    return <const DLPackExchangeAPI*>header


cdef void* allocate_export(Tensor tensor, object owner, size_t struct_size) except NULL:
    """Allocate a managed tensor's struct, followed by room for the shape and strides, and take a reference to `owner`.

    `release_export` undoes both.
    """
    if tensor.dtype.bits < 8:
        raise BufferError(
            f"no framework reads {tensor.dtype} through DLPack; pack it with interop.blocks.encode, "
            'or share its bytes with reinterpret("uint8")'
        )
    cdef void* block = PyMem_Malloc(struct_size + 2 * tensor.axes.ndim * sizeof(int64_t))
    if not block:
        raise MemoryError
    Py_INCREF(owner)
    return block


cdef void fill_dltensor(Tensor tensor, DLTensor* described, int64_t* storage) noexcept:
    """Fill in a DLTensor for `tensor`. Its shape and strides are written to `storage`."""
    cdef bint empty = count_elements(&tensor.axes) == 0
    cdef int64_t itemsize = tensor.dtype.itemsize
    cdef int64_t dense = 1  # the stride that a row-major array would have, in elements
    cdef int axis, lanes = 2 if tensor.dtype.kind == OPAQUE else 1
    described.data = NULL if empty else tensor.data
    described.device.device_type = DEVICE_CPU if tensor.device_index == HOST else DEVICE_CUDA
    described.device.device_id = max(tensor.device_index, 0)
    described.ndim = tensor.axes.ndim
    described.dtype = DLDataType(tensor.dtype.dlpack_code, tensor.dtype.bits // lanes, lanes)
    described.shape = storage
    described.strides = storage + tensor.axes.ndim
    described.byte_offset = 0
    for axis in range(tensor.axes.ndim - 1, -1, -1):
        described.shape[axis] = tensor.axes.shape[axis]
        if empty or tensor.axes.shape[axis] == 1:
            # This stride is never used, so ours may be anything. Consumers fail on a negative one all the same.
            described.strides[axis] = dense
        else:
            described.strides[axis] = tensor.axes.strides[axis] // itemsize
        dense *= max(tensor.axes.shape[axis], 1)


cdef void delete_versioned(DLManagedTensorVersioned* managed) noexcept nogil:
    """Release a versioned export. This is the deleter that its consumer calls."""
    release_export(managed, managed.manager_ctx)


cdef void delete_legacy(DLManagedTensor* managed) noexcept nogil:
    """Release a legacy export. This is the deleter that its consumer calls."""
    release_export(managed, managed.manager_ctx)


cdef DLManagedTensorVersioned* to_managed(Tensor tensor, bint copied) except NULL:
    """Export `tensor`, whose strides must be whole elements, as a versioned managed tensor.

    `copied` flags it as a copy that was made for this export.
    """
    owner = owner_of_open(tensor)
    managed = <DLManagedTensorVersioned*>allocate_export(tensor, owner, sizeof(DLManagedTensorVersioned))
    managed.version = DLPackVersion(DLPACK_MAJOR, DLPACK_MINOR)
    managed.manager_ctx = <void*>owner
    managed.deleter = delete_versioned
    managed.flags = (FLAG_READ_ONLY if tensor.readonly else 0) | (FLAG_COPIED if copied else 0)
    fill_dltensor(tensor, &managed.dl_tensor, <int64_t*>(managed + 1))
    return managed


cdef DLManagedTensor* to_legacy(Tensor tensor) except NULL:
    """Export `tensor`, whose strides must be whole elements, as a legacy managed tensor, which has no flags."""
    owner = owner_of_open(tensor)
    managed = <DLManagedTensor*>allocate_export(tensor, owner, sizeof(DLManagedTensor))
    managed.manager_ctx = <void*>owner
    managed.deleter = delete_legacy
    fill_dltensor(tensor, &managed.dl_tensor, <int64_t*>(managed + 1))
    return managed


cdef void delete_unless_consumed(object capsule) noexcept:
    """Delete the tensor in a capsule of ours that is being freed, unless a consumer has taken it over."""
    if PyCapsule_IsValid(capsule, VERSIONED):
        call_deleter(NULL, <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, VERSIONED))
    elif PyCapsule_IsValid(capsule, LEGACY):
        call_deleter(<DLManagedTensor*>PyCapsule_GetPointer(capsule, LEGACY), NULL)


cpdef object make_capsule(Tensor tensor, bint versioned, bint copied=False):
    """Return a DLPack capsule that keeps the tensor's owner alive.

    The caller has checked that the memory is safe to share, and has ordered any streams.
    """
    if versioned:
        return PyCapsule_New(to_managed(tensor, copied), VERSIONED, delete_unless_consumed)
    return PyCapsule_New(to_legacy(tensor), LEGACY, delete_unless_consumed)


def stop_deleters():
    """Make the deleters of our exports do nothing from now on, because the interpreter is exiting."""
    with nogil:
        stop_releasing()


def reset_deleters():
    """Forget the deleters that other threads were running when this process was forked."""
    forget_other_threads()


atexit.register(stop_deleters)
call_in_forked_children(reset_deleters)
