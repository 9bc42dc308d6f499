"""The properties of memory that may stop a library from sharing it."""
from libc.stdint cimport uintptr_t

from .._array.dtype cimport BOOL, UINT8
from .._array.strides cimport count_elements, has_negative_stride, is_dense_in_some_order, strides_divide_by
from .._array.tensor cimport HOST, is_row_major_tensor

cdef dict BY_NAME = {
    "negative strides": NEGATIVE_STRIDES,
    "gaps": NOT_DENSE,
    "not row-major": NOT_ROW_MAJOR,
    "read-only": READ_ONLY,
    "writable": WRITABLE,
    "misaligned": MISALIGNED,
    "not aligned to 64": NOT_ALIGNED_TO_64,
    "not aligned for XLA": NOT_ALIGNED_FOR_XLA,
    "loose bools": LOOSE_BOOLS,
    "on a GPU": ON_DEVICE,
    "on the host": ON_HOST,
}
cdef dict REASONS = {
    FOREIGN_ORDER: "it is in foreign byte order",
    NEGATIVE_STRIDES: "it has negative strides",
    NOT_DENSE: "it has gaps or zero strides",
    NOT_ROW_MAJOR: "it is not row-major",
    READ_ONLY: "it is read-only",
    WRITABLE: "it is writable, and might change before it is read",
    MISALIGNED: "it is misaligned: its address or a stride is not a multiple of the item size",
    NOT_ALIGNED_TO_64: "its address is not aligned to 64 bytes",
    NOT_ALIGNED_FOR_XLA: "its address is not aligned to 64 bytes, or on a GPU to 16",
    LOOSE_BOOLS: "it holds bools whose bytes are neither 0 nor 1",
    ON_DEVICE: "it is on a CUDA device",
    ON_HOST: "it is in host memory",
}


cdef int obstacles_named(object names) except -1:
    return sum([BY_NAME[name] for name in names])


cdef int find_obstacles(Tensor tensor, int refused) except -1:
    """Return those of the `refused` obstacles that this memory has."""
    cdef uintptr_t address = <uintptr_t>tensor.data
    cdef Py_ssize_t itemsize = tensor.dtype.itemsize
    cdef int found = (ON_HOST if tensor.device_index == HOST else ON_DEVICE) | FOREIGN_ORDER * tensor.swapped
    if count_elements(&tensor.axes) == 0:
        return found & refused
    found |= READ_ONLY if tensor.readonly else WRITABLE
    if address % 64:
        found |= NOT_ALIGNED_TO_64
        if address % 16 or tensor.device_index == HOST:
            found |= NOT_ALIGNED_FOR_XLA
    if address & (itemsize - 1):
        found |= MISALIGNED
    if not is_row_major_tensor(tensor):
        found |= NOT_ROW_MAJOR | obstacles_of_strides(tensor, refused)
    found &= refused
    # Any copy writes bools as 0 and 1, so the elements are looked at only if nothing else calls for one.
    if refused & LOOSE_BOOLS and not found and tensor.dtype.kind == BOOL and tensor.device_index == HOST:
        if tensor.reinterpret(UINT8).__array__().max() > 1:
            return LOOSE_BOOLS
    return found


cdef int obstacles_of_strides(Tensor tensor, int refused) noexcept:
    cdef int found = 0
    if refused & NEGATIVE_STRIDES and has_negative_stride(&tensor.axes):
        found |= NEGATIVE_STRIDES
    if refused & MISALIGNED and not strides_divide_by(&tensor.axes, tensor.dtype.itemsize):
        found |= MISALIGNED
    if refused & NOT_DENSE and not is_dense_in_some_order(&tensor.axes, tensor.dtype.itemsize):
        found |= NOT_DENSE
    return found


cdef list obstacle_reasons(int obstacles):
    return [reason for obstacle, reason in REASONS.items() if obstacles & obstacle]
