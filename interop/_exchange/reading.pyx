"""Reads any array as a Tensor: through the Reader for its type, a buffer, or an array interface dict.

`name` is what errors call the array, and `how` says what it is read for.
"""
cimport cython
cimport numpy as cnp
from cpython.buffer cimport (PyBUF_FULL_RO, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_CheckBuffer,
                             PyObject_GetBuffer)
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.ref cimport PyObject
from cpython.weakref cimport PyWeakref_NewRef
from libc.stdint cimport int64_t, uintptr_t

from .._array.axes cimport Span, as_integers, as_layout, check_span, checked_nbytes, set_row_major, span_of
from .._array.dtype cimport as_dtype, from_numpy_dtype
from .._array.reach cimport check_description
from .._array.tensor cimport HOST, Allocation, copy_axes, nbytes_of, new_tensor, new_view, note_copy, set_shape
from .._system.gil cimport HAS_GIL
from .devices cimport LEGACY_STREAM, NO_ORDERING, UNKNOWN_STREAM, cuda, import_if_on_device
from .dlpack cimport UNKNOWN_DEVICE, device_index_of, from_capsule
from .interface cimport DESCRIBING, WORKING

import re
import sys
import weakref
from importlib import import_module

import numpy

from .._array.errors import no_numbers
from . import frameworks, lazy
from .interface import CopyNeeded

cdef dict targets = {}  # each Target that has been loaded, by its name
cdef dict readers = {}  # the Reader for each live type seen so far, by a weak reference to that type
cdef Reader protocol_reader = None  # reads whatever no library's Reader claims

# A one-entry cache for `reader_of`, since most calls are for the same type as the call before.
cdef object last_type = None
cdef Reader last_reader = None


cdef object module_for(str library):
    """Import and return the module in `frameworks` for a library of the registry."""
    return import_module(f"interop._exchange.frameworks.for_{library}")


cdef Reader reader_named(str library):
    """Return the Reader of a library of the registry, after telling it its name there."""
    cdef Reader reader = module_for(library).READER
    reader.library = library
    return reader


cpdef Target target_named(object name, str argument):
    """Return the Target that the user has named in the parameter called `argument`."""
    if not isinstance(name, str) or (name not in targets and name not in frameworks.TARGETS):
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, frameworks.TARGETS))}, got {name!r}")
    if name not in targets:
        targets[name] = module_for(str(name)).TARGET
    return <Target>targets[name]


cpdef Reader reader_of(object x):
    """Return the Reader for `x`."""
    global last_type, last_reader
    if type(x) is not last_type:
        found = readers.get(PyWeakref_NewRef(type(x), None))
        if found is None:
            return classify(type(x))
        if HAS_GIL:  # Without the GIL, another thread could see one of the two set and not the other.
            evicted = last_type  # Freeing it may run Python code, so that waits until both are set.
            last_type, last_reader = type(x), <Reader>found
            del evicted
        return <Reader>found
    return last_reader


cpdef bint has_own_reader(object x) except -1:
    """Say whether `x` is an array of one of the libraries in the registry."""
    cdef Reader reader = reader_of(x)  # This also loads `protocol_reader`.
    return reader is not protocol_reader


cdef Reader classify(object cls):
    """Find, cache and return the Reader for a type.

    It goes by the modules of the type's base classes, so that no library is imported before the user has imported it.
    """
    global protocol_reader
    if protocol_reader is None:
        protocol_reader = reader_named("tensor")
    cdef Reader found = lazy.READER if issubclass(cls, lazy.LazyArray) else protocol_reader
    for base in cls.__mro__:
        library = frameworks.BY_PACKAGE.get(str(base.__module__).partition(".")[0])
        if library is not None and reader_named(library).claims(cls):
            found = reader_named(library)
            break
    key = weakref.ref(cls)
    weakref.finalize(cls, readers.pop, key, None).atexit = False  # Some programs make classes without end.
    return readers.setdefault(key, found)


cdef dict modules = sys.modules
cdef bint is_hidden_from_compiler = False  # torch.compile has been told not to trace into interop


cdef inline Tensor read_in_place(Reader reader, object x, str name, Reading how):
    """Return a view of `x`, or raise BufferError if reading it would need a copy."""
    try:
        return reader.read(x, name, how)
    except CopyNeeded as need:
        raise BufferError(
            f"{name} cannot be shared without a copy, because {need.reason}; "
            f'interop.convert({name}, to="tensor") makes that copy'
        ) from None


cdef Tensor describe_array(object x, str name):
    """Read `x` for its address, shape and strides alone."""
    return read_in_place(reader_of(x), x, name, DESCRIBING)


cpdef Tensor view_array(object x, str name, Reading how):
    """Read `x` without a copy, as a Tensor that may outlive the call."""
    cdef Reader reader = reader_of(x)
    cdef Tensor tensor = read_in_place(reader, x, name, how)
    if tensor.swapped:
        raise BufferError(f"{name} is in foreign byte order, which no view can express; interop.convert swaps it")
    if tensor.may_move:
        reader.keep_in_place(x, tensor)
    return tensor


cpdef Tensor read_array(object x, str name, Reading how=None):
    """Read `x` for computing, through a copy if need be. The result may be in foreign byte order."""
    global is_hidden_from_compiler
    if not is_hidden_from_compiler and "torch._dynamo" in modules:
        is_hidden_from_compiler = True
        import_module("interop._exchange.frameworks.torch_internals").keep_compiler_out()
    return read_as(reader_of(x), x, name, WORKING if how is None else how)


cdef Tensor read_as(Reader reader, object x, str name, Reading how):
    """Read `x` as `read_array` does, for a caller that has found its Reader already."""
    try:
        return reader.read(x, name, how)
    except CopyNeeded as caught:
        need = caught
    return resolve_copy(need, name, how)  # Outside the handler, its errors do not mention CopyNeeded.


cdef Tensor resolve_copy(object need, str name, Reading how):
    """Make the copy that a CopyNeeded asks for, and read it."""
    made = need.resolve()
    cdef Tensor tensor = read_as(reader_of(made), made, name, how)
    if not how.describes_only:
        note_copy(nbytes_of(tensor), need.reason)
    return tensor


cdef object ask_for_capsule(object x, str name, Reading how, bint accepts_no_ordering):
    """Call `x.__dlpack__`, with the stream that a CUDA producer must order after its work.

    For a mere description no stream is needed. The producer is told so if it `accepts_no_ordering`, which is stream -1.
    """
    options = {}
    if hasattr(x, "__dlpack_device__"):
        device_type, device_id = x.__dlpack_device__()
        device = device_index_of(device_type, device_id, name)
        if device != HOST and not how.describes_only:
            options["stream"] = cuda().import_stream(device, how.stream)
        elif device != HOST and accepts_no_ordering:
            options["stream"] = NO_ORDERING
    try:
        return x.__dlpack__(max_version=(1, 3), **options)
    except TypeError:  # The producer is older than DLPack 1.0.
        return x.__dlpack__(**options)


def read_new_capsule(capsule, str name, Reading how not None, bint constant=False, keep=None, device=None):
    """Consume a new DLPack capsule, and return a view of its tensor.

    `constant` is for memory that is never written, although its capsule may not say so. `keep` is held with the view,
    for a capsule that does not keep its own memory alive. `device` is CUDA's index of the GPU that the capsule's
    library has numbered in its own way.
    """
    cdef Tensor raw = from_capsule(capsule, True, name)
    raw.readonly |= constant
    raw.constant = constant
    if keep is not None:
        raw.owner = (raw.owner, keep)
    if device is not None:
        raw.device_index = device
    return import_if_on_device(raw, UNKNOWN_STREAM, None, how)


cpdef Tensor read_dlpack(object x, str name, Reading how, bint constant=False):
    """Read `x` through its `__dlpack__`, without ever passing stream -1, which some libraries misread."""
    capsule = ask_for_capsule(x, name, how, accepts_no_ordering=False)
    return read_new_capsule(capsule, name, how, constant)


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
cdef dict dtype_of_format = {}  # the DType that each of those formats, as bytes, has last stood for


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
    """Say whether nothing can write to the memory behind a NumPy array or a buffer. Only its owner can tell."""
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

    Its owner holds the export, so that a bytearray cannot be resized, nor an mmap closed, while the view lives.
    """
    # A memoryview is duplicated, so that the user can still release it.
    cdef Tensor tensor = view_of_buffer(memoryview(x) if isinstance(x, memoryview) else x, name)
    cdef PyObject* exporter = <PyObject*>(<HeldBuffer>tensor.owner).buffer.obj
    tensor.constant = tensor.readonly and exporter != NULL and is_constant(<object>exporter)
    return tensor


@cython.final
@cython.internal
@cython.no_gc
cdef class HeldBuffer:
    """The owner of an exported buffer. It costs far less than a memoryview."""

    cdef Py_buffer buffer

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)


cdef inline DType dtype_of_buffer(object x, const Py_buffer* buffer, str name):
    """Return the dtype of the buffer that `x` has exported, or raise TypeError."""
    cdef bytes code = <bytes>buffer.format if buffer.format else b"B"
    cdef DType dtype = dtype_of_format.get(code)
    if dtype is not None and dtype.itemsize == buffer.itemsize and buffer.suboffsets == NULL:
        return dtype
    kind = FORMAT_KINDS.get(code.decode().lstrip("@=<>!"))
    # ctypes calls a packed struct a wide byte.
    if kind is None or buffer.suboffsets != NULL or (code == b"B" and buffer.itemsize > 1):
        raise TypeError(
            f"{name} is a {type(x).__name__} whose items, of {buffer.itemsize} bytes and format {code.decode()!r}, are "
            "records or the like, not plain numbers; interop.from_buffer reads its bytes as any dtype"
        )
    dtype = dtype_of_format[code] = from_numpy_dtype(numpy.dtype(f"{kind}{buffer.itemsize}"), name)
    return dtype


cdef Tensor view_of_buffer(object x, str name):
    """Return the Tensor for the buffer of `x`, without a look at whether its memory is constant."""
    cdef HeldBuffer memory = HeldBuffer.__new__(HeldBuffer)
    cdef Py_buffer* buffer = &memory.buffer
    PyObject_GetBuffer(x, buffer, PyBUF_FULL_RO)
    cdef DType dtype = dtype_of_buffer(x, buffer, name)
    cdef Tensor tensor = new_tensor(Tensor, buffer.ndim, dtype, memory)
    cdef int axis
    for axis in range(buffer.ndim):
        tensor.axes.shape[axis] = buffer.shape[axis] if buffer.shape else buffer.len // buffer.itemsize
        tensor.axes.strides[axis] = buffer.strides[axis] if buffer.strides else 0
    cdef int64_t nbytes = checked_nbytes(&tensor.axes, dtype.itemsize, name)
    if not buffer.strides:  # ctypes gives none.
        set_row_major(&tensor.axes, dtype.itemsize)
    if nbytes:
        check_span(&tensor.axes, dtype.itemsize, name)
    tensor.data = <char*>buffer.buf
    tensor.readonly = buffer.readonly
    tensor.swapped = buffer.itemsize > 1 and buffer.format[0] in b">!"
    return tensor


cdef class ConstantBufferReader(Reader):
    """The base class for a library whose arrays never change, and mostly have the buffer protocol.

    That is far quicker than DLPack. A subclass has `read_without_buffer`, with the arguments of `read`, for the rest.
    """

    cpdef Tensor read(self, object x, str name, Reading how):
        cdef Tensor tensor = None
        try:
            tensor = view_of_buffer(x, name)
        except Exception:  # The other way has the better errors.
            pass
        if tensor is None:
            return self.read_without_buffer(x, name, how)
        tensor.readonly = tensor.constant = True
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
