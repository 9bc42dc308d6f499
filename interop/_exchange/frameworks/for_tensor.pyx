"""Our own Tensors, and any other object that speaks an array protocol. Results for these are Tensors."""
cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport uintptr_t

from ..._array.tensor cimport HOST, Tensor, check_open
from ..buffers cimport read_buffer, read_interface
from ..devices cimport LEGACY_STREAM, UNKNOWN_STREAM, adopt
from ..dlpack cimport (DEVICE_CUDA, DLManagedTensorVersioned, DLPackExchangeAPI, exchange_table_of, from_capsule,
                       from_managed)
from ..framework cimport Framework, Reading
from ..lookup cimport framework_of
from ..reading cimport read_dlpack

from functools import partial

import numpy

from ..framework import CopyNeeded


cdef Tensor read_by_table(const DLPackExchangeAPI* table, object x, str name, Reading how):
    """The table orders nothing: whatever is pending lies on the producer's current stream."""
    cdef DLManagedTensorVersioned* managed = NULL
    cdef void* stream = NULL
    table.managed_tensor_from_py_object_no_sync(<void*>x, &managed)
    if not managed:
        raise ValueError(f"{name} has a C exchange table that gave NULL for its tensor")
    cdef Tensor raw = from_managed(managed, name)
    if raw.device_index != HOST and not how.describes:
        table.current_work_stream(DEVICE_CUDA, max(raw.device_index, 0), &stream)
    return adopt(raw, <uintptr_t>stream or LEGACY_STREAM, None, how)


cdef Tensor read_by_array_method(object x, str name, Reading how):
    try:
        array = x.__array__(copy=False)
    except TypeError:  # a producer from before NumPy 2
        array = x.__array__()
    except (ValueError, RuntimeError):
        raise CopyNeeded(name, "its __array__ cannot avoid one", partial(numpy.array, x, subok=True)) from None
    if not isinstance(array, numpy.ndarray):
        raise TypeError(f"{name} has an __array__ that returned {type(array).__name__}, not a NumPy array")
    return framework_of(array).read(array, name, how)


cdef Tensor read_without_dlpack(object x, str name, Reading how):
    """None if there is no other protocol."""
    if PyObject_CheckBuffer(x):
        return read_buffer(x, name)
    interface = getattr(x, "__cuda_array_interface__", None)
    if interface is not None:
        raw = read_interface(x, interface, True, name)
        stream = interface.get("stream")
        if stream == 0:
            raise ValueError(
                f"{name}'s __cuda_array_interface__ names stream 0, which is forbidden; it must say 1 or 2"
            )
        return adopt(raw, stream or UNKNOWN_STREAM, None, how)
    interface = getattr(x, "__array_interface__", None)
    if interface is not None:
        return read_interface(x, interface, False, name)
    return read_by_array_method(x, name, how) if hasattr(x, "__array__") else None


@cython.final
@cython.internal
cdef class Protocols(Framework):
    cpdef Tensor read(self, object x, str name, Reading how):
        cdef Tensor tensor
        if isinstance(x, Tensor):
            check_open(<Tensor>x)
            return <Tensor>x
        if PyCapsule_CheckExact(x):
            return adopt(from_capsule(x, not how.describes, name), UNKNOWN_STREAM, None, how)
        if isinstance(x, type):
            raise TypeError(f"{name} must be an array, got the class {x.__name__}")
        cdef const DLPackExchangeAPI* table = exchange_table_of(type(x))
        if table and table.managed_tensor_from_py_object_no_sync:
            return read_by_table(table, x, name, how)
        if hasattr(x, "__dlpack__"):
            try:
                return read_dlpack(x, name, how)
            except BufferError:  # another protocol may say what DLPack cannot, such as a byte order
                tensor = read_without_dlpack(x, name, how)
                if tensor is None:
                    raise
                return tensor
        tensor = read_without_dlpack(x, name, how)
        if tensor is None:
            raise TypeError(
                f"{name} must be an array (with DLPack, the buffer protocol, an array interface or __array__), "
                f"got {type(x).__name__}; numpy.asarray makes one from a list or a number"
            )
        return tensor


FRAMEWORK = Protocols("a Tensor")
