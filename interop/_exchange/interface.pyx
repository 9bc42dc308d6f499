"""What a framework's file implements: a Reader, which reads its arrays as Tensors, and a Target, which makes them."""
from libc.stdint cimport uintptr_t

from .._array.axes cimport count_elements, has_negative_stride, is_dense_in_some_order, strides_divide_by
from .._array.dtype cimport BOOL, OPAQUE, UINT8, DType
from .._array.tensor cimport HOST, is_row_major_tensor

import numpy

# The names by which a Target that is written in Python lists what it refuses.
cdef dict OBSTACLE_BY_NAME = {
    "negative strides": NEGATIVE_STRIDES,
    "gaps": NOT_DENSE,
    "not row-major": NOT_ROW_MAJOR,
    "read-only": READ_ONLY,
    "writable": WRITABLE,
    "misaligned": MISALIGNED,
    "not aligned to 64": NOT_ALIGNED_TO_64,
    "not aligned for XLA": NOT_ALIGNED_FOR_XLA,
    "noncanonical bools": NONCANONICAL_BOOLS,
    "on a GPU": ON_DEVICE,
    "on the host": ON_HOST,
}
# Each completes the sentence "It is copied, because".
cdef dict REASONS = {
    FOREIGN_ORDER: "it is in foreign byte order",
    NEGATIVE_STRIDES: "it has negative strides",
    NOT_DENSE: "it has gaps or zero strides",
    NOT_ROW_MAJOR: "it is not row-major",
    READ_ONLY: "it is read-only",
    WRITABLE: "its memory may be writable, and might change before it is read",
    MISALIGNED: "it is misaligned: its address or a stride is not a multiple of the item size",
    NOT_ALIGNED_TO_64: "its address is not aligned to 64 bytes",
    NOT_ALIGNED_FOR_XLA: "its address is not aligned to 64 bytes, or on a GPU to 16",
    NONCANONICAL_BOOLS: "it holds bools whose bytes are neither 0 nor 1",
    ON_DEVICE: "it is on a CUDA device",
    ON_HOST: "it is in host memory",
}


cdef int obstacles_named(object names) except -1:
    """Return the mask of the obstacles with these names."""
    return sum([OBSTACLE_BY_NAME[name] for name in names])


cdef int find_obstacles(Tensor tensor, int refused) except -1:
    """Return the mask of those `refused` obstacles that this memory has."""
    cdef uintptr_t address = <uintptr_t>tensor.data
    cdef Py_ssize_t itemsize = tensor.dtype.itemsize
    cdef int found = ON_HOST if tensor.device_index == HOST else ON_DEVICE
    if tensor.swapped:
        found |= FOREIGN_ORDER
    if count_elements(&tensor.axes) == 0:  # No other obstacle matters without elements.
        return found & refused
    if tensor.readonly:
        found |= READ_ONLY
    if not tensor.constant:
        found |= WRITABLE
    if address % 64:
        found |= NOT_ALIGNED_TO_64
        if address % 16 or tensor.device_index == HOST:
            found |= NOT_ALIGNED_FOR_XLA
    if address & (itemsize - 1):
        found |= MISALIGNED
    if not is_row_major_tensor(tensor):
        found |= NOT_ROW_MAJOR | obstacles_of_strides(tensor, refused)
    found &= refused
    # Any copy writes bools as 0 and 1, so the elements are looked at only if nothing else calls for one.
    if refused & NONCANONICAL_BOOLS and not found and tensor.dtype.kind == BOOL and tensor.device_index == HOST:
        if tensor.reinterpret(UINT8).__array__().max() > 1:
            return NONCANONICAL_BOOLS
    return found


cdef int obstacles_of_strides(Tensor tensor, int refused) noexcept:
    """Return the mask of those `refused` obstacles that lie in the strides of a Tensor that is not row-major."""
    cdef int found = 0
    if refused & NEGATIVE_STRIDES and has_negative_stride(&tensor.axes):
        found |= NEGATIVE_STRIDES
    if refused & MISALIGNED and not strides_divide_by(&tensor.axes, tensor.dtype.itemsize):
        found |= MISALIGNED
    if refused & NOT_DENSE and not is_dense_in_some_order(&tensor.axes, tensor.dtype.itemsize):
        found |= NOT_DENSE
    return found


cdef list obstacle_reasons(int obstacles):
    """List the reason for each obstacle in a mask."""
    return [reason for obstacle, reason in REASONS.items() if obstacles & obstacle]


cdef class Target:
    """The base class of the objects that make one library's arrays from Tensors. It makes Tensors itself.

    `refuses` lists the kinds of memory that the library must not be given as they lie, by their names in
    OBSTACLE_BY_NAME. The .pxd file explains the other arguments.

    On a device, a library should own its arrays' memory, because ours could be reused only after a wait for the whole
    device. With `has_streams`, work uses its current stream and its allocator. Another library can override `copy_in`.
    """

    def __init__(
        self, str name, *, refuses=(), bint downloads=False, bint has_streams=False, bint has_graph_pools=False
    ):
        self.name = name
        self.downloads = downloads
        self.has_streams = has_streams
        self.has_graph_pools = has_graph_pools
        self.refuses = FOREIGN_ORDER | obstacles_named(refuses)
        overridden = {method for cls in type(self).__mro__ if cls is not Target for method in vars(cls)}
        self.may_copy = "copy_reason" in overridden
        self.copies_results = "copy_in" in overridden

    cpdef int check_dtype(self, DType dtype, str name) except -1:
        """Raise TypeError if the library cannot hold `dtype`, which the array called `name` would have."""
        return 0

    def missing_dtype_error(self, DType dtype not None, str name, str alternative):
        """Return the TypeError for a dtype that the library does not have. `alternative` is one that it has."""
        if dtype.kind == OPAQUE:
            return TypeError(
                f"{self.name} has no {dtype}, the dtype of {name}, which holds two values in each byte; "
                f'interop.blocks.decode reads them, and interop.view({name}).reinterpret("uint8") gives the bytes'
            )
        if dtype.bits < 8:
            return TypeError(
                f"{self.name} cannot hold {dtype}, the dtype of {name}, with one element in each byte; "
                "interop.blocks.encode packs it into uint8, and with interop.view(x) for the array, the result is a "
                "Tensor"
            )
        return TypeError(
            f"{self.name} has no {dtype}, the dtype of {name}; convert to a dtype that it has, such as {alternative!r}"
        )

    cpdef DType substitute_dtype(self, DType dtype, str name):
        """Return the dtype that `interop.to` gives an array of `dtype`, or raise TypeError if there is none.

        A library that lacks `dtype` may name a narrower one. `to` then checks that the values fit.
        """
        self.check_dtype(dtype, name)
        return dtype

    cpdef str copy_reason(self, Tensor tensor, str name):
        """Return the reason why `wrap` would itself copy `tensor`, or None. Raise if it would refuse the shape."""
        return None

    cpdef bint needs_row_major(self, Tensor tensor) except -1:
        """Say whether the library refuses `tensor`, which is not row-major, although it has no listed obstacle."""
        return False

    cpdef bint places_arrays(self, object like) except -1:
        """Say whether it is left to `wrap_like` to bring memory to the devices of `like`, as when there are several."""
        return False

    cpdef bint is_placed_like(self, object x, object like) except -1:
        """Say whether two arrays of this library are on the same devices, as far as a device's index cannot tell."""
        return True

    cpdef bint relocates(self, Tensor tensor, object like) except -1:
        """Say whether `wrap_like` would move `tensor` to other devices."""
        return False

    cpdef object wrap(self, Tensor tensor):
        """Return the library's array for memory that it does not refuse."""
        return tensor

    cpdef object wrap_like(self, Tensor tensor, object like):
        """Wrap `tensor`, and place it as `like`, an array of this library, is placed."""
        return self.wrap(tensor)

    def commit(self, array):
        """Return `array`, a result on a GPU that the user has named, such that the library will not move it unasked."""
        return array

    cpdef object copy_in(self, Tensor tensor, object like):
        """Return a finished copy of a device Tensor in the library's own memory, placed as any `like` is."""
        raise NotImplementedError

    cpdef object default_device(self):
        """Return the index of the GPU that the library would use now if it were given none, or None if it has none."""
        return None

    cpdef object empty_on_device(self, tuple shape, DType dtype, int device):
        """Return a new row-major array from the library's allocator, for its current stream. It needs `has_streams`."""
        raise NotImplementedError

    def has_started(self):
        """Say whether asking for the library's current stream would start nothing new. It needs `has_streams`."""
        return True

    cpdef tuple current_stream(self, int device):
        """Return the handle of the library's current stream, and what keeps that valid. It needs `has_streams`."""
        raise NotImplementedError


TENSORS = Target("a Tensor")


class CopyNeeded(Exception):
    """Raised by a Reader for an array that no Tensor can describe where it lies. Users never see this class.

    `resolve()` makes a new array that can be read, and `reason` completes the sentence "It is copied, because".
    A Reader that knows the `dtype` spares `explain` the copy. `is_download` says that the copy is in host memory,
    while the array is not.
    """

    def __init__(self, reason, resolve, dtype=None, *, is_download=False):
        super().__init__(reason)
        if isinstance(dtype, numpy.dtype) and not dtype.isnative:
            dtype = dtype.newbyteorder("=")
        self.reason = reason
        self.resolve = resolve
        self.dtype = dtype
        self.is_download = is_download


def on_other_device(str name, device, download, dtype, Reading how not None):
    """Return the exception for an array on a device that is neither the host nor a CUDA GPU.

    `download()` copies the array to the host, which is the only thing that can be done with it.
    """
    if how.downloads:
        return CopyNeeded(f"it is on {device}", download, dtype, is_download=True)
    return TypeError(
        f"{name} is on {device}, and interop works only on the CPU and on CUDA devices; "
        "download it with interop.to_numpy, or with interop.to and device='cpu'"
    )


cdef class Reading:
    """The options that tell a Reader what an array is read for. The .pxd file explains each field."""

    def __init__(
        self, *, bint describes_only=False, bint ignores_values=False, bint ignores_grad=False, bint for_export=False,
        bint is_for_cast=False, bint outlives_call=False, bint downloads=False, bint prefers_device=False,
        bint defers=False, stream=None,
    ):
        self.describes_only = describes_only
        self.ignores_values = ignores_values
        self.ignores_grad = ignores_grad
        self.for_export = for_export
        self.is_for_cast = is_for_cast
        self.outlives_call = outlives_call
        self.downloads = downloads
        self.prefers_device = prefers_device
        self.defers = defers
        self.stream = stream


DESCRIBING = Reading(describes_only=True, ignores_values=True)
VIEWING = Reading(outlives_call=True)
WORKING = Reading()


cdef class Reader:
    """The base class of the objects that read one library's arrays as Tensors.

    `target` makes that library's arrays. With `makes_results`, it also makes the results of operations on them, which
    are otherwise Tensors. The .pxd file explains the other arguments.
    """

    def __init__(
        self, Target target=None, *, bint makes_results=False, bint has_views=False, bint has_cheap_slices=False,
        bint has_constant_arrays=False,
    ):
        self.target = target
        self.results = target if makes_results else TENSORS
        self.has_views = has_views
        self.has_cheap_slices = has_cheap_slices
        self.has_constant_arrays = has_constant_arrays

    cpdef bint claims(self, object cls) except -1:
        """Say whether this reads the type `cls`, which derives from one in the library's package."""
        return False

    cpdef bint is_native(self, object x, str name) except -1:
        """Say whether `x`, of a claimed type, is already what `target` makes. Raise if it is unusable."""
        return False

    cpdef Tensor read(self, object x, str name, Reading how):
        """Return a view of `x`, or raise CopyNeeded. Errors call the array `name`."""
        raise NotImplementedError

    cdef Py_ssize_t locate_alike(
        self, list arrays, Py_ssize_t start, Tensor model, char** addresses, int64_t* lengths, list owners
    ) except -1:
        """Find the memory of a batch's arrays from index `start` on, and return the index of the first that is left.

        This Reader has just read the array before `start` as `model`, for work that ends with the call. It goes on
        while the arrays are on the host, and have the type of that one, its dtype and, by `has_form_of`, its form. It
        stores the address and the first extent (1 at rank 0) of each, by its index, and adds to `owners` whatever the
        caller must hold beside the array. It stops at any that it is unsure of, and never raises for a bad one.
        """
        return start

    def check_cast(self, x, Tensor source not None, DType dtype not None, str name not None):
        """Raise ValueError if casting `source`, the floats that `x` has been read as, would change integers of `x`."""

    def known_device(self, x):
        """Return HOST or a GPU's ordinal if `x` tells where it is even when its memory cannot be read, or else None."""
        return None

    def image_mode(self, x):
        """Return the Pillow mode that says what the pixels of `x` mean, or None for a plain array."""
        return None

    cpdef int keep_in_place(self, object x, Tensor tensor) except -1:
        """Stop the library from moving or freeing the memory of `x`, since its view `tensor` will outlive the call."""
        return 0

    cpdef int mark_written(self, object x) except -1:
        """Tell the library that the elements of `x` have been changed."""
        return 0
