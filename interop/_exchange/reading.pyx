"""Any array as a Tensor."""
from .._array.allocation cimport note_copy
from .._array.tensor cimport HOST, nbytes_of
from .devices cimport NO_ORDERING, UNKNOWN_STREAM, adopt, cuda
from .dlpack cimport device_index_of, from_capsule
from .framework cimport DESCRIBING, WORKING
from .lookup cimport framework_of

import sys
from importlib import import_module

from .framework import CopyNeeded

cdef dict modules = sys.modules
cdef bint compiler_knows_us = False


cdef Tensor describe_array(object x, str name):
    """For the address, shape and strides alone."""
    return framework_of(x).read(x, name, DESCRIBING)


cpdef Tensor view_array(object x, str name, Reading how):
    """Never copies."""
    cdef Tensor tensor = framework_of(x).read(x, name, how)
    if tensor.swapped:
        raise BufferError(f"{name} is in foreign byte order, which no view can express; interop.convert swaps it")
    return tensor


cpdef Tensor read_array(object x, str name, Reading how=None):
    """For computing: the right values, by a copy if need be, and perhaps in foreign byte order."""
    global compiler_knows_us
    if not compiler_knows_us and "torch._dynamo" in modules:
        compiler_knows_us = True
        import_module("interop._exchange.frameworks.for_torch").keep_compiler_out()
    return read_as(framework_of(x), x, name, WORKING if how is None else how)


cdef Tensor read_as(Framework framework, object x, str name, Reading how):
    try:
        return framework.read(x, name, how)
    except CopyNeeded as need:
        return resolve_copy(need, name, how)


cdef Tensor resolve_copy(object need, str name, Reading how):
    made = need.resolve()
    cdef Tensor tensor = read_as(framework_of(made), made, name, how)
    if not how.describes:
        note_copy(nbytes_of(tensor), need.reason)
    return tensor


cdef object ask_for_capsule(object x, str name, Reading how, bint takes_no_stream):
    options = {}
    if hasattr(x, "__dlpack_device__"):
        device_type, device_id = x.__dlpack_device__()
        device = device_index_of(device_type, device_id, name)
        if device != HOST and not how.describes:
            options["stream"] = cuda().import_stream(device, how.stream)
        elif device != HOST and takes_no_stream:
            options["stream"] = NO_ORDERING
    try:
        return x.__dlpack__(max_version=(1, 3), **options)
    except TypeError:  # a producer from before DLPack 1.0
        return x.__dlpack__(**options)


cpdef Tensor read_dlpack(object x, str name, Reading how, bint readonly=False):
    """For a framework that mistakes stream -1, and may know that its memory is `readonly`."""
    cdef Tensor raw = from_capsule(ask_for_capsule(x, name, how, False), True, name)
    raw.readonly |= readonly
    return adopt(raw, UNKNOWN_STREAM, None, how)
