"""Reads arrays that are described by Python's buffer protocol, by an array interface dict, or by the caller."""
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_IsContiguous, PyObject_CheckBuffer
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

from .._array.allocation cimport Allocation
from .._array.dtype cimport as_dtype, from_numpy_dtype
from .._array.layout cimport as_layout
from .._array.reach cimport check_description
from .._array.strides cimport Span, as_integers, check_span, checked_nbytes, set_row_major, span_of
from .._array.tensor cimport copy_axes, new_tensor, new_view, set_shape
from .devices cimport LEGACY_STREAM, import_if_on_device
from .dlpack cimport UNKNOWN_DEVICE
from .lookup cimport reader_of

import re

import numpy

from .._array.errors import no_numbers


cdef extern from "Python.h":
    Py_buffer* PyMemoryView_GET_BUFFER(object memory)
    Py_ssize_t Py_REFCNT(PyObject* item)

cnp.import_array()

# NumPy's letter for the kind of number that each format of the buffer protocol stands for.
cdef dict FORMAT_KINDS = {
    "?": "b",
    **dict.fromkeys("bhilqn", "i"),
    **dict.fromkeys("BHILQNc", "u"),
    **dict.fromkeys("efd", "f"),
    **dict.fromkeys(("Zf", "Zd"), "c"),
}


cdef Tensor tensor_with_shape(type cls, DType dtype, object shape, object strides, object owner, str name):
    """Check a shape and its byte strides, and return them as a `cls`. The caller fills in the address.

    If `strides` is None, they are row-major.
    """
    cdef tuple extents = as_integers(shape, "shape"), steps
    cdef Tensor tensor = new_tensor(cls, len(extents), dtype, owner)
    set_shape(tensor, extents)
    cdef int64_t nbytes = checked_nbytes(&tensor.axes, dtype.itemsize, name)
    if strides is None:
        set_row_major(&tensor.axes, dtype.itemsize)
    else:
        steps = as_integers(strides, "strides")
        if len(steps) != len(extents):
            raise ValueError(f"strides {steps} and shape {extents} differ in length")
        for axis in range(tensor.axes.ndim):
            tensor.axes.strides[axis] = steps[axis]
    if nbytes:
        check_span(&tensor.axes, dtype.itemsize, name)
    return tensor


cdef bint is_constant(object x) except -1:
    """Say whether nothing can write to the memory behind a NumPy array or a memoryview. Only its owner can tell."""
    cdef PyObject* base
    while True:
        if cnp.PyArray_Check(x):
            base = cnp.PyArray_BASE(<cnp.ndarray>x)
            # An array that alone holds an Allocation owns its memory, as one that NumPy has allocated does.
            if cnp.PyArray_CHKFLAGS(<cnp.ndarray>x, cnp.NPY_ARRAY_OWNDATA) or (
                base and Py_REFCNT(base) == 1 and type(<object>base) is Allocation
            ):
                return not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>x)
            x = <object>base if base else None
        elif isinstance(x, memoryview):
            x = x.obj
        elif isinstance(x, Tensor):
            return (<Tensor>x).constant
        else:
            return isinstance(x, bytes) or reader_of(x).has_constant_arrays


cdef Tensor read_buffer(object x, str name):
    """Return a view of an object that has the buffer protocol.

    Its owner is a memoryview, so that a bytearray cannot be resized, nor an mmap closed, while the view lives.
    """
    memory = memoryview(x)
    cdef Py_buffer* buffer = PyMemoryView_GET_BUFFER(memory)
    kind = FORMAT_KINDS.get(memory.format.lstrip("@=<>!"))
    # ctypes calls a packed struct a wide byte.
    if kind is None or buffer.suboffsets != NULL or (memory.format == "B" and buffer.itemsize > 1):
        raise TypeError(
            f"{name} is a {type(x).__name__} whose items, of {buffer.itemsize} bytes and format {memory.format!r}, are "
            "records or the like, not plain numbers; interop.from_buffer reads its bytes as any dtype"
        )
    dtype = from_numpy_dtype(numpy.dtype(f"{kind}{buffer.itemsize}"), name)
    cdef Tensor tensor = tensor_with_shape(Tensor, dtype, memory.shape, memory.strides, memory, name)
    tensor.data = <char*>buffer.buf
    tensor.readonly = buffer.readonly
    tensor.constant = tensor.readonly and is_constant(memory)
    tensor.swapped = buffer.itemsize > 1 and memory.format[0] in ">!"
    return tensor


cdef object bytes_of(object buffer):
    """Return a memoryview of the `buffer` argument, after checking that it has no gaps and holds no objects."""
    if isinstance(buffer, numpy.ndarray) and buffer.flags.forc and not buffer.dtype.hasobject:
        buffer = buffer.reshape(-1, order="A").view(numpy.uint8)  # NumPy exports no buffer for ml_dtypes' types
    if not PyObject_CheckBuffer(buffer):
        raise TypeError(
            f"buffer must be bytes, an mmap or another buffer, got {type(buffer).__name__}; "
            "interop.view(x).reinterpret(dtype) rereads an array"
        )
    memory = memoryview(buffer)
    if "O" in "".join(memory.format.split(":")[::2]):  # The names of a record's fields stand between colons.
        raise TypeError("buffer holds Python objects, whose bytes cannot be used as numbers")
    if not PyBuffer_IsContiguous(PyMemoryView_GET_BUFFER(memory), b"A"):
        raise ValueError(f"buffer must be contiguous, but has shape {memory.shape} and strides {memory.strides}")
    return memory


def from_buffer(buffer, dtype, shape=None, *, strides=None, offset=0, layout=None):
    """Return a Tensor that reads the bytes of a buffer as an array, with no copy.

    Args:
        buffer: A contiguous object with the buffer protocol, such as bytes, a bytearray or an mmap. The Tensor keeps it
            alive, and is read-only if it is.
        dtype: The element type, such as "bfloat16".
        shape: The extent of each axis. By default, the Tensor is a vector of all the bytes from `offset` on.
        strides: The step along each axis, in bytes. By default, the elements are row-major.
        offset: How many bytes into the buffer the first element lies. It need not be aligned.
        layout: One label for each axis, such as "HWC".

    Returns:
        A Tensor that shares the buffer's memory.

    Raises:
        ValueError: An element would lie outside the buffer, or no shape is given and the bytes are not a whole number
            of elements.

    Example:
        >>> data = bytes([255, 1, 2, 3, 4, 5, 6])
        >>> interop.from_buffer(data, "uint8", (2, 3), offset=1).tolist()
        [[1, 2, 3], [4, 5, 6]]
    """
    cdef DType element = as_dtype(dtype)
    memory = bytes_of(buffer)
    cdef Py_buffer* exported = PyMemoryView_GET_BUFFER(memory)
    if not PyIndex_Check(offset):
        raise TypeError(f"offset must be an integer, got {type(offset).__name__}")
    if not 0 <= PyNumber_Index(offset) <= exported.len:
        raise ValueError(f"offset {offset} is outside the buffer of {exported.len} bytes")
    cdef int64_t start = PyNumber_Index(offset)
    cdef int64_t remaining = exported.len - start
    if shape is None:
        if strides is not None:
            raise ValueError("strides need a shape to go with them")
        if remaining % element.itemsize:
            raise ValueError(f"buffer has {remaining} bytes after the offset, not a whole number of {element}s")
        shape = remaining // element.itemsize
    cdef Tensor tensor = tensor_with_shape(Tensor, element, shape, strides, memory, "the array")
    cdef Span span = span_of(&tensor.axes, element.itemsize)
    if span.low < -start or span.high > remaining:
        raise ValueError(
            f"shape {tensor.shape} of {element} with strides {tensor.strides} at offset {start} needs bytes "
            f"{start + span.low} to {start + span.high}, but the buffer has {exported.len}"
        )
    tensor.data = <char*>exported.buf + start
    tensor.readonly = exported.readonly
    tensor.constant = tensor.readonly and is_constant(memory)
    tensor.layout = as_layout(layout, tensor.axes.ndim)
    return tensor


cdef object interface_dtype(object x, object typestr, str name):
    """Return the NumPy dtype for the `typestr` of an array interface, or raise TypeError.

    A typestr cannot name bfloat16 or fp8, so for those the `dtype` attribute of `x` is used.
    """
    if not isinstance(typestr, str) or not re.fullmatch(r"[<>|=]\w+(\[\w+\])?", typestr):
        raise TypeError(f"{name} has typestr {typestr!r}, which names no supported dtype")
    own = getattr(x, "dtype", None)
    if isinstance(own, numpy.dtype) and own.str[1:] == typestr[1:] and own.type.__module__ == "ml_dtypes":
        return own
    if typestr[1] not in "biufc":
        message = f"{name} has typestr {typestr!r}, which names no supported dtype"
        if typestr[1] in "OSUMm":  # These are objects, strings, dates and durations.
            raise no_numbers(message)
        raise TypeError(message)
    return numpy.dtype(typestr)


cdef Tensor read_interface(object x, object interface, bint on_device, str name):
    """Return a view of `x` from its `__array_interface__`, or with `on_device` its `__cuda_array_interface__`."""
    cdef Tensor tensor
    if not isinstance(interface, dict) or "shape" not in interface or "typestr" not in interface:
        raise TypeError(f"{name} has an array interface that is not a dict with 'shape' and 'typestr'")
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is masked; fill in its masked elements first")
    described = interface_dtype(x, interface["typestr"], name)
    dtype = from_numpy_dtype(described, name)
    shape = interface["shape"]
    strides = interface.get("strides")
    data = interface.get("data")  # (address, read-only), a buffer, or None if `x` is the buffer
    if isinstance(data, (tuple, list)):
        if len(data) != 2 or not PyIndex_Check(data[0]) or not 0 <= PyNumber_Index(data[0]) < 2**64:
            raise ValueError(f"{name} has an array interface whose data, {data!r}, is not (address, read-only)")
        # For a NumPy scalar it is the dict that keeps the memory alive, so that is held too.
        tensor = tensor_with_shape(Tensor, dtype, shape, strides, (x, interface), name)
        tensor.data = <char*><uintptr_t>PyNumber_Index(data[0])
        tensor.readonly = data[1]
        check_description(tensor, name)
    elif on_device:
        raise TypeError(f"{name} has a CUDA array interface whose data is {type(data).__name__}, not a tuple")
    else:
        shape = as_integers(shape, "shape")
        offset = interface.get("offset", 0)
        tensor = from_buffer(x if data is None else data, dtype, shape, strides=strides, offset=offset)
    tensor.swapped = not described.isnative
    if on_device:
        if tensor.swapped:
            raise BufferError(f"{name} is device memory in foreign byte order, which is not supported")
        tensor.device_index = UNKNOWN_DEVICE
    return tensor


cdef Tensor read_cuda_interface(object x, object interface, str name, Reading how):
    """Return a view of `x` from its `__cuda_array_interface__`, with the work that is pending on its stream."""
    cdef Tensor raw = read_interface(x, interface, True, name)
    # Numba says None or 0 of its default stream, which is asynchronous, although None should mean that nothing is.
    return import_if_on_device(raw, interface.get("stream") or LEGACY_STREAM, None, how)


cdef Tensor with_gpu_in_mind(object x, Tensor on_host, str name, Reading how):
    """Return the Tensor for an array that the host can read, which may be a GPU's too, as managed memory is.

    It is then a view on the device, if `how` prefers that, and otherwise `on_host` once the GPU's work has ended.
    """
    if how.describes_only or not hasattr(type(x), "__cuda_array_interface__"):
        return on_host
    interface = getattr(x, "__cuda_array_interface__", None)
    while interface is None:  # A slice of Numba's has none, but its base has.
        x = getattr(x, "base", None)
        if x is None:
            return on_host
        interface = getattr(x, "__cuda_array_interface__", None)
    cdef Tensor whole = read_cuda_interface(x, interface, name, how)
    cdef Span span = span_of(&whole.axes, whole.dtype.itemsize)
    if not (how.prefers_device and span.low <= on_host.data - whole.data < span.high):
        whole.synchronize()
        return on_host
    cdef Tensor view = new_view(whole, on_host.axes.ndim)
    copy_axes(view, 0, on_host, 0, on_host.axes.ndim)
    view.data, view.dtype, view.readonly = on_host.data, on_host.dtype, on_host.readonly
    return view
