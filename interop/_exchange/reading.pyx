"""Any array as a Tensor."""
from .._array.allocation cimport note_copy
from .._array.tensor cimport HOST, nbytes_of
from .devices cimport NO_ORDERING, UNKNOWN_STREAM, adopt, cuda
from .dlpack cimport device_index_of, from_capsule
from .framework cimport DESCRIBING, WORKING
from .lookup cimport framework_of

from .framework import CopyNeeded


cdef Tensor describe_array(object x, str name):
    """For the address, shape and strides alone."""
    return framework_of(x).read(x, name, DESCRIBING)


cpdef Tensor view_array(object x, str name, Reading how):
    """Never copies."""
    cdef Tensor tensor = framework_of(x).read(x, name, how)
    if tensor.swapped:
        raise BufferError(f"{name} is in foreign byte order, which no view can express; interop.convert swaps it")
    return tensor


cpdef Tensor read_array(object x, str name):
    """For computing: the right values, by a copy if need be, and perhaps in foreign byte order."""
    return read_as(framework_of(x), x, name, WORKING)


cdef Tensor read_resolved(object x, str name, Reading how):
    return read_as(framework_of(x), x, name, how)


cdef Tensor read_as(Framework framework, object x, str name, Reading how):
    try:
        return framework.read(x, name, how)
    except CopyNeeded as need:
        tensor = read_resolved(need.resolve(), name, how)
        tensor.readonly = False
        note_copy(nbytes_of(tensor), need.reason)
        return tensor


cpdef Tensor read_dlpack(object x, str name, Reading how, bint readonly=False, bint takes_no_stream=True):
    """Reads `x` through `__dlpack__`. A framework may know that it is `readonly`, or that it mistakes stream -1."""
    options = {}
    if hasattr(x, "__dlpack_device__"):
        device_type, device_id = x.__dlpack_device__()
        device = device_index_of(device_type, device_id, name)
        if device != HOST and not how.describes:
            options["stream"] = cuda().import_stream(device, how.stream)
        elif device != HOST and takes_no_stream:
            options["stream"] = NO_ORDERING
    try:
        capsule = x.__dlpack__(max_version=(1, 3), **options)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = x.__dlpack__(**options)
    cdef Tensor raw = from_capsule(capsule, True, name)
    raw.readonly |= readonly
    return adopt(raw, UNKNOWN_STREAM, None, how)
