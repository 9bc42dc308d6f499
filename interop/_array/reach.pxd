# Checks on the range of addresses that a Tensor's elements occupy.
from libc.stdint cimport int64_t, uintptr_t

from .axes cimport Span, check_span, checked_nbytes, span_of
from .tensor cimport Tensor


cdef inline int check_description(Tensor tensor, str name) except -1:
    """Raise if the address, shape and strides that another library has given cannot describe real memory."""
    if checked_nbytes(&tensor.axes, tensor.dtype.itemsize, name) == 0:
        return 0
    check_span(&tensor.axes, tensor.dtype.itemsize, name)
    if not tensor.data:
        raise ValueError(f"{name} has shape {tensor.shape}, but its elements are at address NULL")
    cdef Span span = span_of(&tensor.axes, tensor.dtype.itemsize)
    cdef uintptr_t address = <uintptr_t>tensor.data
    if address <= <uintptr_t>(-span.low) or address + <uintptr_t>span.high < address:
        raise OverflowError(f"{name} has strides {tensor.strides}, which from {address:#x} leave the address space")
    return 0


cdef inline bint ranges_overlap(Tensor a, Tensor b) noexcept:
    """Say whether the address ranges of two Tensors overlap on one device. An empty Tensor overlaps nothing."""
    cdef Span first = span_of(&a.axes, a.dtype.itemsize)
    cdef Span second = span_of(&b.axes, b.dtype.itemsize)
    cdef int64_t distance = <int64_t>(<uintptr_t>b.data - <uintptr_t>a.data)
    return (
        a.device_index == b.device_index and first.high > 0 and second.high > 0
        and first.low - second.high < distance < first.high - second.low
    )
