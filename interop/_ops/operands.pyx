"""Turns numbers, sequences and arrays into the Tensors that a Program takes as inputs.

A *coefficient* is an argument such as `subtract` or `scale`: a number, a sequence along one axis, or an array that
broadcasts.
"""
from libc.math cimport isfinite
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

from .._array.allocation cimport allocate_elements
from .._array.dtype cimport COMPLEX, FLOAT32, FLOAT64, check_has_values
from .._array.strides cimport count_elements
from .._array.tensor cimport is_row_major_tensor, new_tensor, new_view
from .._exchange.devices cimport backend_of
from .._exchange.reading cimport read_array

import numpy

cdef enum:
    MAX_SMALL_COEFFICIENT = 16 * 1024  # in elements; a larger one is cast tile by tile, with no temporary
    FLOAT64_PRECISION = 53  # the bits of a significand


cpdef Tensor cast_tensor(Tensor source, DType dtype):
    """Return `source` itself if it has `dtype` in native byte order, and otherwise a cast of it, as `copy_tensor`."""
    return source if source.dtype is dtype and not source.swapped else copy_tensor(source, dtype)


cpdef Tensor copy_tensor(Tensor source, DType dtype):
    """Return a new row-major Tensor of `dtype` on the device of `source`. The profiler does not count this copy."""
    return backend_of(source, None).cast(source, dtype)


cpdef Tensor number_tensor(object value, DType dtype):
    """Return a Python number, rounded once to `dtype`, as a host Tensor of rank 0."""
    cdef Tensor wide = new_tensor(Tensor, 0, FLOAT64, None)
    allocate_elements(wide)
    if isinstance(value, int) and value.bit_length() > FLOAT64_PRECISION and dtype is not FLOAT64:
        value = rounded_to_odd(value)
    (<double*>wide.data)[0] = value
    return cast_tensor(wide, dtype)


cdef object rounded_to_odd(object value):
    """Return an integer that float64 holds exactly, and that rounds to any narrower float just as `value` does.

    Rounding to the nearest float64 first could make a tie that `value` is not. So the bits that do not fit are cleared,
    and the last bit that fits is set if any of them was:

        value    1xxx...xx0 0010...0
        result   1xxx...xx1 0000...0
                 [ 53 bits ][ excess ]
    """
    magnitude = min(abs(value), 1 << <object>1000)  # Past this, every narrower float overflows anyway.
    excess = magnitude.bit_length() - FLOAT64_PRECISION
    kept = magnitude >> excess
    if kept << excess != magnitude:
        kept |= 1
    magnitude = kept << excess
    return magnitude if value > 0 else -magnitude


cpdef bytes float32_bytes(object value):
    """Return a Python number, rounded once to float32, as that float's bytes."""
    cdef Tensor rounded = number_tensor(value, FLOAT32)
    return rounded.data[:sizeof(float)]


cpdef Tensor float32_operand(object value, DType narrow):
    """Return a number, rounded to float32, as a Tensor: of dtype `narrow` if that holds it exactly, else of float32."""
    cdef Tensor wide = number_tensor(value, FLOAT32), narrowed = cast_tensor(wide, narrow)
    return narrowed if memcmp(cast_tensor(narrowed, FLOAT32).data, wide.data, sizeof(float)) == 0 else wide


cpdef Tensor check_real(Tensor tensor, str name):
    """Return `tensor`, after checking that its dtype holds real numbers. Errors call it `name`."""
    check_has_values(tensor.dtype)
    if tensor.dtype.kind == COMPLEX:
        raise TypeError(f"{name} has dtype {tensor.dtype}, but must be real")
    return tensor


cpdef Tensor read_coefficient(object value, str name, Tensor like, int axis):
    """Return the argument called `name` as a real Tensor that broadcasts to `like`.

    A sequence lies along `axis`, which is -1 if the call has not named one.
    """
    if isinstance(value, (int, float)):
        try:
            return number_tensor(value, FLOAT64)
        except OverflowError:
            raise OverflowError(f"{name} is an integer of {value.bit_length()} bits, too large for float64") from None
    if isinstance(value, (list, tuple, range, complex)):
        try:
            value = numpy.asarray(value)
        except ValueError:
            raise ValueError(f"{name} must be a number, a flat sequence or an array, got {value!r}") from None
    cdef Tensor tensor = read_array(value, name), spread
    cdef int index
    check_real(tensor, name)
    if tensor.axes.ndim == 0:
        return tensor
    if tensor.axes.ndim == like.axes.ndim:
        for index in range(like.axes.ndim):
            if tensor.axes.shape[index] not in (1, like.axes.shape[index]):
                raise ValueError(f"{name} has shape {tensor.shape}, which does not broadcast to shape {like.shape}")
        return tensor
    if tensor.axes.ndim != 1:
        raise ValueError(
            f"{name} has shape {tensor.shape}; it must be a number, a sequence along the axis, or an array of rank "
            f"{like.axes.ndim} that broadcasts to shape {like.shape}"
        )
    if tensor.axes.shape[0] != 1:
        if axis < 0:
            raise ValueError(f"{name} is a sequence, but along which axis? Give axis=, or a layout with a C in it")
        if tensor.axes.shape[0] != like.axes.shape[axis]:
            raise ValueError(f"{name} has {tensor.axes.shape[0]} entries, but axis {axis} has {like.axes.shape[axis]}")
    spread = new_view(tensor, like.axes.ndim)  # It has an extent of 1 on every axis but `axis`.
    for index in range(like.axes.ndim):
        spread.axes.shape[index] = tensor.axes.shape[0] if index == axis else 1
        spread.axes.strides[index] = tensor.axes.strides[0] if index == axis else 0
    return spread


cdef bint is_known_finite(Tensor coefficient) noexcept:
    """Say whether every element is known to be finite.

    It looks only where that is cheap, at a small, dense float32 coefficient on the host, and otherwise says no.
    """
    cdef int64_t count = count_elements(&coefficient.axes), index
    cdef float value
    if coefficient.dtype is not FLOAT32 or not backend_of(coefficient, None).is_synchronous:
        return False
    if count > MAX_SMALL_COEFFICIENT or not is_row_major_tensor(coefficient):
        return False
    for index in range(count):
        memcpy(&value, coefficient.data + index * sizeof(value), sizeof(value))
        if not isfinite(value):
            return False
    return True


cdef Tensor cast_if_cheap(Tensor coefficient, DType working):
    """Return a coefficient in the working dtype if casting it now is cheap, and otherwise as it is."""
    if count_elements(&coefficient.axes) > MAX_SMALL_COEFFICIENT or not backend_of(coefficient, None).is_synchronous:
        return coefficient
    return cast_tensor(coefficient, working)
