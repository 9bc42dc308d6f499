# DLPack for Cython. dlpack_abi.h explains the structs, and dlpack.pyx documents each function.
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t, uint8_t

from .._array.tensor cimport Tensor


cdef extern from "dlpack_abi.h" nogil:
    enum:
        DLPACK_MAJOR
        DLPACK_MINOR
        DEVICE_CPU
        DEVICE_CUDA
        DEVICE_PINNED
        DEVICE_MANAGED
        FLAG_READ_ONLY
        FLAG_COPIED

    ctypedef struct DLPackVersion:
        uint32_t major
        uint32_t minor

    ctypedef struct DLDevice:
        int32_t device_type
        int32_t device_id

    ctypedef struct DLDataType:
        uint8_t code
        uint8_t bits
        uint16_t lanes

    ctypedef struct DLTensor:
        void* data
        DLDevice device
        int32_t ndim
        DLDataType dtype
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset

    ctypedef struct DLManagedTensor:
        DLTensor dl_tensor
        void* manager_ctx
        void (*deleter)(DLManagedTensor*) noexcept nogil

    ctypedef struct DLManagedTensorVersioned:
        DLPackVersion version
        void* manager_ctx
        void (*deleter)(DLManagedTensorVersioned*) noexcept nogil
        uint64_t flags
        DLTensor dl_tensor

    ctypedef struct DLPackExchangeAPIHeader:
        DLPackVersion version
        DLPackExchangeAPIHeader* prev_api

    ctypedef void (*DLPackErrorSetter)(void* context, const char* kind, const char* message) noexcept nogil

cdef extern from "dlpack_abi.h":
    ctypedef struct DLPackExchangeAPI:
        DLPackExchangeAPIHeader header
        int (*managed_tensor_allocator)(DLTensor*, DLManagedTensorVersioned**, void*, DLPackErrorSetter) noexcept nogil
        int (*managed_tensor_from_py_object_no_sync)(void*, DLManagedTensorVersioned**) except -1
        int (*managed_tensor_to_py_object_no_sync)(DLManagedTensorVersioned*, void**) except -1
        int (*dltensor_from_py_object_no_sync)(void*, DLTensor*) except -1
        int (*current_work_stream)(int32_t, int32_t, void**) except -1

cdef enum:
    UNKNOWN_DEVICE = -2  # the `device_index` of memory on some CUDA device, until the driver has been asked which

cdef str other_device_name(int device_type, int device_id)
cdef int device_index_of(int device_type, int device_id, str name) except? -1
cdef Tensor blank_tensor(const DLTensor* described, object owner, str name)
cdef Tensor from_trusted_dltensor(const DLTensor* described, object owner, str name)
cdef Tensor from_managed(DLManagedTensorVersioned* managed, str name)
cdef Tensor from_capsule(object capsule, bint consume, str name)
cdef const DLPackExchangeAPI* exchange_table_of(object cls) except? NULL
cdef DLManagedTensorVersioned* to_managed(Tensor tensor, bint copied) except NULL
cpdef object make_capsule(Tensor tensor, bint versioned, bint copied=*)
cdef bint is_flagged_as_copy(object capsule) except -1
