"""The interface for reading one library's arrays as Tensors. `target` has the interface for making them."""
from .._array.dtype cimport DType
from .target cimport TENSORS

import numpy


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
        bint is_for_cast=False, bint outlives_call=False, bint downloads=False, bint prefers_device=False, stream=None,
    ):
        self.describes_only = describes_only
        self.ignores_values = ignores_values
        self.ignores_grad = ignores_grad
        self.for_export = for_export
        self.is_for_cast = is_for_cast
        self.outlives_call = outlives_call
        self.downloads = downloads
        self.prefers_device = prefers_device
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
        bint has_constant_arrays=False, bint is_lazy=False,
    ):
        self.target = target
        self.results = target if makes_results else TENSORS
        self.has_views = has_views
        self.has_cheap_slices = has_cheap_slices
        self.has_constant_arrays = has_constant_arrays
        self.is_lazy = is_lazy

    cpdef bint claims(self, object cls) except -1:
        """Say whether this reads the type `cls`, which derives from one in the library's package."""
        return False

    cpdef bint is_native(self, object x, str name) except -1:
        """Say whether `x`, of a claimed type, is already what `target` makes. Raise if it is unusable."""
        return False

    cpdef Tensor read(self, object x, str name, Reading how):
        """Return a view of `x`, or raise CopyNeeded. Errors call the array `name`."""
        raise NotImplementedError

    cdef int read_alike(self, list arrays, list tensors) except -1:
        """Read further arrays of a batch, for as long as that is quicker than reading each one alone.

        `tensors` holds the views of the first few `arrays`, for work that ends with the call, and this Reader has just
        made the last of them. It adds those of the next arrays. It stops at any that it is unsure of, and never raises
        for a bad one.
        """
        return 0

    def check_cast(self, x, DType dtype not None, str name not None):
        """Raise ValueError if casting the floats that `x` is read as to `dtype` would change integers among them."""

    def image_mode(self, x):
        """Return the Pillow mode that says what the pixels of `x` mean, or None for a plain array."""
        return None

    cpdef int keep_in_place(self, object x, Tensor tensor) except -1:
        """Stop the library from moving or freeing the memory of `x`, since its view `tensor` will outlive the call."""
        return 0

    cpdef int mark_written(self, object x) except -1:
        """Tell the library that the elements of `x` have been changed."""
        return 0
