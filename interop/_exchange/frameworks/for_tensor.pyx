"""Reads our own Tensors, and any other object that has an array protocol. Results for these are Tensors.

Some producers answer with a copy of their memory. That is reported as CopyNeeded, so that the copy is neither written
as an `out` nor called shared.
"""
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.pycapsule cimport PyCapsule_CheckExact
from cpython.ref cimport PyObject
from libc.stdint cimport uintptr_t

from ..._array.axes cimport count_elements
from ..._array.tensor cimport HOST, Tensor, check_open
from ..devices cimport LEGACY_STREAM, UNKNOWN_STREAM, import_if_on_device
from ..dlpack cimport (DEVICE_CPU, DEVICE_CUDA, FLAG_COPIED, DLManagedTensorVersioned, DLPackExchangeAPI,
                       exchange_table_of, from_capsule, from_managed, is_flagged_as_copy, other_device_name)
from ..interface cimport TENSORS, VIEWING, Reader, Reading
from ..reading cimport ask_for_capsule, read_buffer, read_cuda_interface, read_interface, reader_of, with_gpu_in_mind

from collections.abc import Mapping
from functools import partial

import numpy

from ..._array.errors import no_numbers
from ..interface import CopyNeeded, on_other_device


cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject* item)

cnp.import_array()

cdef str COPIED = "its library hands out only a copy"


def _identity(array):
    """Return `array`, as the `resolve` of a CopyNeeded whose copy has been made already."""
    return array


cdef Tensor unless_copied(Tensor tensor, bint copied, Reading how):
    """Return `tensor`, or raise CopyNeeded if its producer has `copied` it and the values matter."""
    if copied and not how.ignores_values:
        raise CopyNeeded(COPIED, partial(_identity, tensor), tensor.dtype)
    return tensor


cdef Tensor read_capsule(object capsule, str name, Reading how):
    """Read a DLPack capsule that the user has passed. If it raises CopyNeeded, the capsule stays usable."""
    if is_flagged_as_copy(capsule) and not how.ignores_values:
        raise CopyNeeded(COPIED, partial(_take_capsule, capsule, name), from_capsule(capsule, False, name).dtype)
    return import_if_on_device(from_capsule(capsule, not how.describes_only, name), UNKNOWN_STREAM, None, how)


def _take_capsule(capsule, name):
    """Consume a capsule that holds a copy, once the caller has accepted that."""
    return import_if_on_device(from_capsule(capsule, True, name), UNKNOWN_STREAM, None, VIEWING)


cdef Tensor read_by_table(const DLPackExchangeAPI* table, object x, str name, Reading how):
    """Read `x` through DLPack's C exchange table.

    The table orders no streams, so any pending work is on the producer's current stream.
    """
    cdef DLManagedTensorVersioned* managed = NULL
    cdef void* stream = NULL
    table.managed_tensor_from_py_object_no_sync(<void*>x, &managed)
    if not managed:
        raise ValueError(f"{name} has a C exchange table that gave NULL for its tensor")
    cdef Tensor raw = from_managed(managed, name)
    if raw.device_index != HOST and not how.describes_only:
        table.current_work_stream(DEVICE_CUDA, max(raw.device_index, 0), &stream)
    cdef Tensor tensor = import_if_on_device(raw, <uintptr_t>stream or LEGACY_STREAM, None, how)
    return unless_copied(tensor, managed.flags & FLAG_COPIED, how)


cdef object call_array_method(object x):
    """Call `x.__array__`, and ask it not to copy if it takes that argument."""
    try:
        return x.__array__(copy=False)
    except TypeError:  # The producer is older than NumPy 2.
        return x.__array__()


cdef bint is_held_by_caller_alone(PyObject* array) noexcept:
    """Say whether the caller has the only reference to a NumPy array's memory, which is therefore a copy."""
    while Py_REFCNT(array) == 1 and cnp.PyArray_Check(<object>array):
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA):
            return True
        array = cnp.PyArray_BASE(<cnp.ndarray>array)
        if not array:
            break
    return False


cpdef Tensor read_by_array_method(object x, str name, Reading how):
    """Read `x` through its `__array__`, and raise CopyNeeded if that gives a copy.

    Many producers ignore `copy=False`. So the result counts as the producer's own memory only if something else holds
    it too, and a second call gives the same address.
    """
    try:
        array = call_array_method(x)
    except (ValueError, RuntimeError):
        dtype = getattr(x, "dtype", None)
        known = dtype if isinstance(dtype, numpy.dtype) else None
        raise CopyNeeded("its __array__ cannot avoid one", partial(numpy.array, x, subok=True), known) from None
    if not isinstance(array, numpy.ndarray):
        raise TypeError(f"{name} has an __array__ that returned {type(array).__name__}, not a NumPy array")
    cdef bint is_copy = is_held_by_caller_alone(<PyObject*>array)
    cdef Tensor tensor = reader_of(array).read(array, name, how)
    if how.ignores_values or count_elements(&tensor.axes) == 0:
        return tensor
    if is_copy:
        return unless_copied(tensor, True, how)
    again = call_array_method(x)
    if cnp.PyArray_Check(again) and cnp.PyArray_DATA(<cnp.ndarray>again) == <void*>tensor.data:
        return tensor
    raise CopyNeeded(COPIED, partial(numpy.array, array), tensor.dtype)


cdef object not_an_array_error(object x, str name):
    """Return the TypeError for an object with no array protocol, with advice that suits its type."""
    if hasattr(x, "toarray") or hasattr(x, "todense"):
        method = "toarray" if hasattr(x, "toarray") else "todense"
        return TypeError(f"{name} is a sparse {type(x).__name__}; call .{method}() first")
    if isinstance(x, Mapping):
        advice = "pass one of its values, or give the whole of it to interop.to"
    elif (type(x).__module__, type(x).__name__) == ("interop", "Packed"):  # This layer cannot import it.
        advice = f'unpack it with interop.to({name}, "torch"), or with another target'
    elif hasattr(x, "state_dict"):
        advice = f"give {name}.state_dict() to interop.to"
    else:
        advice = "numpy.asarray makes one from a list or a number"
    return no_numbers(
        f"{name} must be an array (with DLPack, the buffer protocol, an array interface or __array__), "
        f"got {type(x).__name__}; {advice}"
    )


cdef Tensor read_other_protocols(object x, str name, Reading how):
    """Read `x` through the buffer protocol, an array interface or `__array__`. Return None if it has none."""
    if PyObject_CheckBuffer(x):
        return with_gpu_in_mind(x, read_buffer(x, name), name, how)
    interface = getattr(x, "__cuda_array_interface__", None)
    if interface is not None:
        return read_cuda_interface(x, interface, name, how)
    interface = getattr(x, "__array_interface__", None)
    if interface is not None:
        return read_interface(x, interface, False, name)
    return read_by_array_method(x, name, how) if hasattr(x, "__array__") else None


cdef Tensor read_by_dlpack(object x, str name, Reading how):
    """Read `x` through its `__dlpack__`.

    If that fails, the other protocols are tried, since they can express what DLPack cannot, such as a byte order.
    """
    cdef Tensor tensor
    cdef bint copied
    try:
        capsule = ask_for_capsule(x, name, how, accepts_no_ordering=True)
    except Exception:
        tensor = read_other_protocols(x, name, how)
        if tensor is None:
            raise
        return tensor
    copied = is_flagged_as_copy(capsule)
    tensor = from_capsule(capsule, True, name)
    tensor.owner = (tensor.owner, x)  # Some capsules do not keep their memory alive.
    return unless_copied(import_if_on_device(tensor, UNKNOWN_STREAM, None, how), copied, how)


cdef int check_not_on_other_device(object x, str name, Reading how) except -1:
    """Raise if `x` is on a device that is neither the CPU nor a CUDA GPU. See `on_other_device`."""
    try:
        device_type, device_id = x.__dlpack_device__()
    except Exception:  # The protocols that are tried next will say what is wrong.
        return 0
    device = other_device_name(device_type, device_id)
    if device is not None:
        raise on_other_device(name, device, partial(_download, x, name), None, how)
    return 0


def _download(x, name):
    """Ask a producer on another maker's device for its values in host memory of their own."""
    try:
        capsule = x.__dlpack__(max_version=(1, 3), dl_device=(DEVICE_CPU, 0), copy=True)
    except (TypeError, BufferError) as error:
        if hasattr(x, "__array__"):
            return numpy.array(x)
        raise TypeError(f"{name} is on a device that its library cannot download from through DLPack") from error
    return from_capsule(capsule, True, name)


cdef class ProtocolReader(Reader):
    """Reads whatever speaks an array protocol. The Readers of several libraries add their own checks to it."""

    cpdef Tensor read(self, object x, str name, Reading how):
        if isinstance(x, Tensor):
            check_open(<Tensor>x)
            return <Tensor>x
        if PyCapsule_CheckExact(x):
            return read_capsule(x, name, how)
        if isinstance(x, type):
            raise no_numbers(f"{name} must be an array, got the class {x.__name__}")
        if hasattr(x, "__dlpack_device__"):
            check_not_on_other_device(x, name, how)
        cdef const DLPackExchangeAPI* table = exchange_table_of(type(x))
        if table and table.managed_tensor_from_py_object_no_sync:
            return read_by_table(table, x, name, how)
        if hasattr(x, "__dlpack__"):
            return read_by_dlpack(x, name, how)
        tensor = read_other_protocols(x, name, how)
        if tensor is None:
            raise not_an_array_error(x, name)
        return tensor


TARGET = TENSORS
READER = ProtocolReader()
