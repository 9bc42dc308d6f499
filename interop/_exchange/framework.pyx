"""What interop knows of a framework, how an array's is found, and the one decision whether memory can be shared."""
from libc.stdint cimport uintptr_t

from .._array.allocation cimport note_copy
from .._array.strides cimport count_elements, has_negative_stride, is_dense_in_some_order, strides_divide_by
from .._array.tensor cimport HOST, nbytes_of
from .dlpack cimport UNKNOWN_DEVICE, device_index_of, from_capsule

from importlib import import_module

from .frameworks import MODULE_BY_PACKAGE

cdef enum:
    MAX_CACHED_TYPES = 256  # some programs make classes without end

cdef dict REASONS = {
    FOREIGN_ORDER: "it is in foreign byte order",
    NEGATIVE_STRIDES: "it has negative strides",
    NOT_DENSE: "it has gaps or zero strides",
    READ_ONLY: "it is read-only",
    MISALIGNED: "it is misaligned: its address or a stride is not a multiple of the item size",
    NOT_ALIGNED_TO_64: "its address is not aligned to 64 bytes",
    ON_DEVICE: "it is on a CUDA device",
    ON_HOST: "it is in host memory",
}
cdef dict by_name = {}
cdef dict by_type = {}
cdef object last_type = None  # most calls are for the same type as the call before
cdef Framework last_framework = None


class CopyNeeded(BufferError):
    """Raised by a reader whose array has no strided form. `resolve()` gives a new array that has one.

    A reader that knows the `dtype` spares `explain` that copy.
    """

    def __init__(self, name, reason, resolve, dtype=None):
        super().__init__(f"{name} cannot be shared without a copy, because {reason}; interop.convert makes that copy")
        self.reason = reason
        self.resolve = resolve
        self.dtype = dtype

    def __reduce__(self):
        return BufferError, self.args


cdef class Framework:
    """How to read and make one framework's arrays. The flags say what memory it can be given as it lies."""

    def __init__(
        self, str name, *, bint negative_strides=True, bint gaps=True, bint readonly=True, bint misaligned=True,
        bint needs_64_byte_alignment=False, bint host=True, bint cuda=True, bint has_views=True,
    ):
        self.name = name
        self.has_views = has_views
        self.refuses = (
            FOREIGN_ORDER | NEGATIVE_STRIDES * (not negative_strides) | NOT_DENSE * (not gaps)
            | READ_ONLY * (not readonly) | MISALIGNED * (not misaligned) | NOT_ALIGNED_TO_64 * needs_64_byte_alignment
            | ON_HOST * (not host) | ON_DEVICE * (not cuda)
        )

    cpdef bint claims(self, object cls) except -1:
        """Whether to read this type, which derives from one in the framework's package."""
        return False

    cpdef bint holds(self, object x, str name) except -1:
        """Whether `x`, of a claimed type, is what `wrap` gives. Raises if it is no usable array."""
        return False

    cpdef Tensor read(self, object x, str name, bint describe_only):
        """A view of `x`, or CopyNeeded. With `describe_only`, its elements will not be touched."""
        raise NotImplementedError

    cpdef int check_dtype(self, DType dtype) except -1:
        """Raises TypeError if the framework cannot hold `dtype`."""
        return 0

    cpdef object wrap(self, Tensor tensor):
        """The framework's array over memory that it can take."""
        return tensor

    cpdef int mark_written(self, object x) except -1:
        """Called after the elements of `x` have been changed behind the framework's back."""
        return 0


cpdef Framework framework_named(str name):
    found = by_name.get(name)
    if found is None:
        found = by_name[name] = import_module(f"interop._exchange.frameworks.{name}").FRAMEWORK
    return <Framework>found


cpdef Framework framework_of(object x):
    global last_type, last_framework
    if type(x) is not last_type:
        found = by_type.get(type(x))
        if found is None:
            return classify(type(x))
        evicted = last_type  # freed only after both are set, since that may run Python code
        last_type, last_framework = type(x), <Framework>found
        del evicted
        return <Framework>found
    return last_framework


cdef Framework classify(object cls):
    """Goes by the modules of the base classes, so that no framework is imported before the user has done so."""
    cdef Framework found = None
    for base in cls.__mro__:
        module = MODULE_BY_PACKAGE.get(str(base.__module__).partition(".")[0])
        if module is not None and framework_named(module).claims(cls):
            found = framework_named(module)
            break
    if len(by_type) >= MAX_CACHED_TYPES:
        by_type.clear()
    return by_type.setdefault(cls, found or framework_named("for_protocols"))


cdef Tensor describe_array(object x, str name):
    """For the address, shape and strides alone."""
    return framework_of(x).read(x, name, True)


cdef Tensor view_array(object x, str name):
    """Never copies."""
    cdef Tensor tensor = framework_of(x).read(x, name, False)
    if tensor.swapped:
        raise BufferError(f"{name} is in foreign byte order, which no view can express; interop.convert swaps it")
    return tensor


cpdef Tensor read_array(object x, str name):
    """For computing: the right values, by a copy if need be, and perhaps in foreign byte order."""
    return read_as(framework_of(x), x, name)


cdef Tensor read_as(Framework framework, object x, str name):
    try:
        return framework.read(x, name, False)
    except CopyNeeded as need:
        tensor = read_array(need.resolve(), name)
        tensor.readonly = False
        note_copy(nbytes_of(tensor), need.reason)
        return tensor


cdef int find_obstacles(Tensor tensor, int refused) noexcept:
    """Which of the `refused` obstacles this memory has."""
    cdef uintptr_t address = <uintptr_t>tensor.data
    cdef Py_ssize_t itemsize = tensor.dtype.itemsize
    cdef int found = (ON_HOST if tensor.device_index == HOST else ON_DEVICE) | FOREIGN_ORDER * tensor.swapped
    if count_elements(&tensor.axes) == 0:
        return found & refused
    if tensor.readonly:
        found |= READ_ONLY
    if address % 64 and tensor.device_index == HOST:
        found |= NOT_ALIGNED_TO_64
    if refused & NEGATIVE_STRIDES and has_negative_stride(&tensor.axes):
        found |= NEGATIVE_STRIDES
    if refused & MISALIGNED and (address & (itemsize - 1) or not strides_divide_by(&tensor.axes, itemsize)):
        found |= MISALIGNED
    if refused & NOT_DENSE and not is_dense_in_some_order(&tensor.axes, itemsize):
        found |= NOT_DENSE
    return found & refused


cdef tuple obstacle_reasons(int obstacles):
    return tuple([reason for obstacle, reason in REASONS.items() if obstacles & obstacle])


cpdef object cuda_backend():
    """The only way from interop to interop_cuda."""
    return import_module("interop_cuda._backend")


cdef Tensor adopt(Tensor raw, object producer_stream):
    """Every Tensor on a device is a CudaBuffer, which knows of the work pending on its memory."""
    if raw.device_index == HOST:
        return raw
    device = None if raw.device_index == UNKNOWN_DEVICE else raw.device_index
    return cuda_backend().adopt(raw, device, producer_stream)


cpdef Tensor read_dlpack(object x, str name, bint readonly=False, object keep=None):
    """Reads `x` through `__dlpack__`. A framework may know that it is `readonly`, or what else to `keep` alive."""
    options = {}
    if hasattr(x, "__dlpack_device__"):
        device_type, device_id = x.__dlpack_device__()
        device = device_index_of(device_type, device_id, name)
        if device != HOST:
            options["stream"] = cuda_backend().import_stream(max(device, -1))
    try:
        capsule = x.__dlpack__(max_version=(1, 3), **options)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = x.__dlpack__(**options)
    cdef Tensor raw = from_capsule(capsule, True, name)
    raw.readonly |= readonly
    if keep is not None:
        raw.owner = (raw.owner, keep)
    return adopt(raw, None)


def mark_written(x):
    """Tells the framework of `x`, an `out` argument, that its elements have changed."""
    framework_of(x).mark_written(x)
