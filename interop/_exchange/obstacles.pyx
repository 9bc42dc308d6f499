"""The one decision whether memory can be shared as it lies."""
from libc.stdint cimport uintptr_t

from .._array.strides cimport count_elements, has_negative_stride, is_dense_in_some_order, strides_divide_by
from .._array.tensor cimport HOST, is_row_major_tensor

cdef dict REASONS = {
    FOREIGN_ORDER: "it is in foreign byte order",
    NEGATIVE_STRIDES: "it has negative strides",
    NOT_DENSE: "it has gaps or zero strides",
    NOT_ROW_MAJOR: "it is not row-major",
    READ_ONLY: "it is read-only",
    MISALIGNED: "it is misaligned: its address or a stride is not a multiple of the item size",
    NOT_ALIGNED_TO_64: "its address is not aligned to 64 bytes",
    NOT_ALIGNED_TO_16: "its address is not aligned to 16 bytes",
    ON_DEVICE: "it is on a CUDA device",
    ON_HOST: "it is in host memory",
}


cdef int find_obstacles(Tensor tensor, int refused) noexcept:
    """Which of the `refused` obstacles this memory has."""
    cdef uintptr_t address = <uintptr_t>tensor.data
    cdef Py_ssize_t itemsize = tensor.dtype.itemsize
    cdef int found = (ON_HOST if tensor.device_index == HOST else ON_DEVICE) | FOREIGN_ORDER * tensor.swapped
    if count_elements(&tensor.axes) == 0:
        return found & refused
    if tensor.readonly:
        found |= READ_ONLY
    if address % 64 and tensor.device_index == HOST:
        found |= NOT_ALIGNED_TO_64
    if address % 16 and tensor.device_index != HOST:
        found |= NOT_ALIGNED_TO_16
    if refused & NEGATIVE_STRIDES and has_negative_stride(&tensor.axes):
        found |= NEGATIVE_STRIDES
    if refused & MISALIGNED and (address & (itemsize - 1) or not strides_divide_by(&tensor.axes, itemsize)):
        found |= MISALIGNED
    if refused & NOT_DENSE and not is_dense_in_some_order(&tensor.axes, itemsize):
        found |= NOT_DENSE
    if refused & NOT_ROW_MAJOR and not is_row_major_tensor(tensor):
        found |= NOT_ROW_MAJOR
    return found & refused


cdef tuple obstacle_reasons(int obstacles):
    return tuple([reason for obstacle, reason in REASONS.items() if obstacles & obstacle])
