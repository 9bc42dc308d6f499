"""The operands of an operation: its inputs as Tensors, and `Result`, with the rules for `out=`, overlap and labels.

A *coefficient* is an argument such as `subtract` or `scale`: a number, a sequence along one axis, or an array that
broadcasts.
"""
cimport cython
from libc.float cimport FLT_MAX
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

from .._array.axes cimport checked_nbytes, count_elements, may_overlap_itself, same_shape, same_strides, to_tuple
from .._array.dtype cimport COMPLEX, FLOAT32, FLOAT64, check_has_values
from .._array.reach cimport ranges_overlap
from .._array.tensor cimport (allocate_elements, describe_new, is_row_major_tensor, nbytes_of, new_tensor, new_view,
                              note_copy)
from .._exchange.decision cimport new_request, set_device
from .._exchange.devices cimport allocate_result, backend_for_work, backend_of, name_of_device
from .._exchange.handover cimport view_of_new, wrap_new
from .._exchange.interface cimport ON_DEVICE, ON_HOST, WORKING
from .._exchange.reading cimport read_array, reader_of, target_named
from .._plan.work cimport Program, casting, copying, run_into, run_unary

import numpy

from .._exchange.devices import on_host
from .._exchange.interface import CopyNeeded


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
    if coefficient.dtype is not FLOAT32 or not backend_of(coefficient, None).is_synchronous:
        return False
    if count_elements(&coefficient.axes) > MAX_SMALL_COEFFICIENT or not is_row_major_tensor(coefficient):
        return False
    return are_floats_within(coefficient, -FLT_MAX, FLT_MAX)


def lies_within(Tensor coefficient not None, float low, float high):
    """Say whether every element of a coefficient on the host, rounded to float32, lies from `low` to `high`."""
    if coefficient.dtype is not FLOAT32 or coefficient.swapped or not is_row_major_tensor(coefficient):
        coefficient = copy_tensor(coefficient, FLOAT32)
    return are_floats_within(coefficient, low, high)


cdef bint are_floats_within(Tensor floats, float low, float high) noexcept:
    """Say whether every element of a dense float32 Tensor on the host lies from `low` to `high`."""
    cdef const char* data = floats.data
    cdef int64_t index
    cdef int are_within = 1
    cdef float value
    for index in range(count_elements(&floats.axes)):  # With no early exit, the compiler vectorises this.
        memcpy(&value, data + index * sizeof(value), sizeof(value))
        are_within &= (value >= low) & (value <= high)
    return are_within


cdef Tensor cast_if_cheap(Tensor coefficient, DType working):
    """Return a coefficient in the working dtype if casting it now is cheap, and otherwise as it is."""
    if count_elements(&coefficient.axes) > MAX_SMALL_COEFFICIENT or not backend_of(coefficient, None).is_synchronous:
        return coefficient
    return cast_tensor(coefficient, working)


@cython.no_gc
@cython.freelist(4)
cdef class Result:
    """Where one operation's result goes: into the user's `out`, or into a new array.

    The new array is of the framework that `to` names, or else that of `like`. It is on `device`, or else where the work
    runs. To use a Result:

    1. Call `prepare` once the shape and the dtype are known.
    2. Write its `tensor`, with `write` or directly on its `backend`.
    3. Return `finish()` to the user.
    """

    def __init__(self, like, out, to=None, device=None):
        start_result_for(self, like, to, out, device)

    def prepare(self, shape, DType dtype not None, Layout layout, tuple inputs not None, bint is_elementwise=False):
        """Check `out` or allocate the result, and return the Tensor to write.

        `inputs` are all the Tensors that the operation reads, and the work runs where the first is. If `out` overlaps
        one, the Tensor is a temporary, which `finish` copies to `out`.

        `is_elementwise` says that each element of the result reads only the same element of each input. Then `out` may
        be one of the inputs without a temporary.
        """
        cdef Tensor prototype = describe_new(Tensor, shape, dtype, None)
        return self.prepare_for(&prototype.axes, dtype, layout, inputs, is_elementwise)

    def write(self, Program program not None, tuple inputs not None, Tensor table=None, Tensor part=None):
        """Run `program` into the result, or into the view `part` of it. The inputs broadcast.

        `table` is the table of the Program's LookUp step, if it has one.
        """
        cdef bint is_new = self.tensor is not self.given
        run_into(self.backend, program, self.tensor if part is None else part, inputs, table, is_new)

    def write_cast(self, Tensor source not None, Tensor part not None):
        """Cast `source` into the view `part` of the result."""
        run_unary(self.backend, casting(source.dtype, part.dtype, False), part, source, self.tensor is not self.given)

    cdef int check_given(self, const Axes* axes, DType dtype, Layout layout) except -1:
        """Raise ValueError unless `out` has this shape and dtype, and these labels if both have any."""
        cdef Tensor out = self.given
        if out.dtype is not dtype:
            raise ValueError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
        if not same_shape(&out.axes, axes):
            raise ValueError(f"out has shape {out.shape}, but the result has shape {to_tuple(axes.shape, axes.ndim)}")
        if out.layout is not None and layout is not None and out.layout.labels != layout.labels:
            raise ValueError(f"out has layout {out.layout}, but the result has layout {layout}")
        return 0

    cdef Tensor prepare_for(self, const Axes* axes, DType dtype, Layout layout, tuple inputs, bint is_elementwise):
        """Check `out` or allocate the result, and return the Tensor to write. This is `prepare` for C axes."""
        checked_nbytes(axes, dtype.itemsize, "the result")
        if self.given is None:
            self.target.check_dtype(dtype, "the result")
        else:
            self.check_given(axes, dtype, layout)
        # NumPy stands in for the target here, since a result that will be downloaded needs no memory of the target's.
        cdef Target owner = target_named("numpy", "target") if ends_on_host(self) else self.target
        if self.backend is None:
            self.backend = backend_for_work(inputs, self.given, owner)
        if self.given is None:
            self.array = allocate_result(owner, self.backend, axes, dtype)
            self.tensor = view_of_new(self.array, layout)
        elif would_overwrite_input(self.given, inputs, is_elementwise):
            self.tensor = self.backend.allocate_temporary(axes, dtype)
            self.tensor.layout = layout
        else:
            self.tensor = self.given
        return self.tensor

    cpdef object finish(self):
        """Return the array for the user: `out`, with any temporary copied into it, or the new array."""
        if self.placement is not None:
            return finish_on_device(self)
        if self.given is None:
            return wrap_new(self.tensor, self.target, self.like) if self.array is self.tensor else self.array
        if self.tensor is not self.given:
            run_unary(self.backend, copying(self.given.dtype), self.given, self.tensor, False)
            note_copy(nbytes_of(self.tensor), "out overlaps an input")
        self.out_reader.mark_written(self.array)
        return self.array


cdef Result open_result(Target target, object like, object out, Reading how):
    """Return the Result that fills `out`, or else makes an array of `target`'s framework on the device of `like`."""
    cdef Result result = Result.__new__(Result)
    start_result(result, target, like, out, how)
    return result


cdef Result result_for(object x, object to, object out, object device=None):
    """Return the Result of an operation on `x`, given the user's `to`, `out` and `device` arguments."""
    cdef Result result = Result.__new__(Result)
    start_result_for(result, x, to, out, device)
    return result


cdef inline int start_result_for(Result result, object x, object to, object out, object device) except -1:
    """Initialise `result` from the user's arguments. Without `to` or `out`, it follows the framework of `x`."""
    cdef Target own_target = reader_of(x).results
    cdef Target target = own_target if to is None else target_named(to, "to")
    if to is not None and out is not None:
        raise ValueError(f"to is {to!r}, but out is what is returned; give only one of them")
    start_result(result, target, x if target is own_target else None, out, WORKING)
    return 0 if device is None else place_result(result, device, to is not None)


cdef int place_result(Result result, object device, bint target_is_named) except -1:
    """Apply the `device` argument. A framework that has no arrays there gives way to Tensor, unless `to` names it."""
    cdef str name = name_of_device(device)
    if result.given is not None:
        place = str(result.given.device)
        if name not in (place, place.partition(":")[0]):
            raise ValueError(f"device is {device!r}, but out is on {place}; leave device out")
        return 0
    if not target_is_named and result.target.refuses & (ON_DEVICE if name.startswith("cuda") else ON_HOST):
        result.target = target_named("tensor", "target")
    result.placement = new_request(result.target, None)
    set_device(result.placement, device, None)
    result.backend = result.placement.uploader
    return 0


cdef inline bint ends_on_host(Result result) noexcept:
    """Say whether the `device` argument asks for the host."""
    return result.placement is not None and result.placement.uploader is None


cdef object finish_on_device(Result result):
    """Return the new array of a Result that was given a `device`."""
    if result.array is not result.tensor:
        return result.array
    cdef Tensor tensor = on_host(result.tensor) if ends_on_host(result) else result.tensor
    # Where a framework has devices, `like` would only move the result back to its own.
    array = wrap_new(tensor, result.target, result.like if result.target.refuses & ON_DEVICE else None)
    return result.target.commit(array) if result.placement.names_gpu else array


cdef inline int start_result(Result result, Target target, object like, object out, Reading how) except -1:
    """Initialise `result`. If there is an `out`, its framework takes the place of `target`."""
    if out is None:
        result.target, result.like = target, like
    else:
        result.out_reader = reader_of(out)
        result.target, result.array = result.out_reader.results, out
        result.given = writable_view(result.out_reader, out, how)
    return 0


cdef Tensor writable_view(Reader reader, object out, Reading how):
    """Return the Tensor for `out`, or raise ValueError if a result cannot be written straight into it."""
    cdef Tensor tensor
    try:
        tensor = reader.read(out, "out", how)
    except CopyNeeded as need:
        raise ValueError(
            f"out cannot be written in place, because {need.reason}; give a plain array, or leave it out"
        ) from None
    if tensor.swapped:
        raise ValueError("out is in foreign byte order, but results are in native order; give a native array")
    if tensor.readonly:
        raise ValueError("out is read-only; give a writable array, or leave it out to get a new one")
    if may_overlap_itself(&tensor.axes, tensor.dtype.itemsize):
        raise ValueError(
            f"out has shape {tensor.shape} and strides {tensor.strides}, so its elements may overlap one another; "
            "give an array in which each has its own place"
        )
    return tensor


cdef bint would_overwrite_input(Tensor out, tuple inputs, bint is_elementwise) noexcept:
    """Say whether writing `out` could change an element of an input before it is read."""
    cdef Tensor source
    for item in inputs:
        source = <Tensor>item
        if ranges_overlap(out, source) and not (is_elementwise and is_same_memory(out, source)):
            return True
    return False


cdef inline bint is_same_memory(Tensor a, Tensor b) noexcept:
    """Say whether each element of `a` takes exactly the bytes of the same element of `b`."""
    return (
        a.data == b.data and a.dtype.itemsize == b.dtype.itemsize
        and same_shape(&a.axes, &b.axes) and same_strides(&a.axes, &b.axes)
    )
