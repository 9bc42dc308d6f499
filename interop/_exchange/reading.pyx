"""Reads any array as a Tensor, through the Reader for its type.

`name` is what errors call the array, and `how` says what it is read for.
"""
from .._array.allocation cimport note_copy
from .._array.tensor cimport HOST, nbytes_of
from .devices cimport NO_ORDERING, UNKNOWN_STREAM, cuda, import_if_on_device
from .dlpack cimport device_index_of, from_capsule
from .lookup cimport reader_of
from .reader cimport DESCRIBING, WORKING

import sys
from importlib import import_module

from .reader import CopyNeeded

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
