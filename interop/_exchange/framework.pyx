"""What interop knows of a framework."""
from .obstacles cimport (FOREIGN_ORDER, MISALIGNED, NARROWLY_ALIGNED, NEGATIVE_STRIDES, NOT_DENSE, NOT_ROW_MAJOR,
                         ON_DEVICE, ON_HOST, READ_ONLY)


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


cdef class Reading:
    """Why an array is read."""

    def __init__(
        self, *, bint describes=False, bint ignores_values=False, bint ignores_grad=False, bint hands_over=False,
        bint lasts=False, stream=None,
    ):
        self.describes, self.ignores_values, self.ignores_grad = describes, ignores_values, ignores_grad
        self.hands_over, self.lasts, self.stream = hands_over, lasts, stream


DESCRIBING, EXPLAINING = Reading(describes=True, ignores_values=True), Reading(describes=True, hands_over=True)
VIEWING, HANDING_OVER, WORKING = Reading(lasts=True), Reading(lasts=True, hands_over=True), Reading()


cdef class Framework:
    """How to read and make one framework's arrays. The flags say what memory it can be given as it lies."""

    def __init__(
        self, str name, *, bint negative_strides=True, bint gaps=True, bint readonly=True, bint misaligned=True,
        bint needs_wide_alignment=False, bint host=True, bint cuda=True, bint has_views=True,
        bint has_streams=False, bint any_order=True, Framework reader=None,
    ):
        self.name, self.reader = name, reader
        self.has_views, self.has_streams = has_views, has_streams
        self.refuses = (
            FOREIGN_ORDER | NEGATIVE_STRIDES * (not negative_strides) | NOT_DENSE * (not gaps)
            | READ_ONLY * (not readonly) | MISALIGNED * (not misaligned) | NARROWLY_ALIGNED * needs_wide_alignment
            | ON_HOST * (not host) | ON_DEVICE * (not cuda) | NOT_ROW_MAJOR * (not any_order)
        )

    cpdef bint claims(self, object cls) except -1:
        """Whether to read this type, which derives from one in the framework's package."""
        return False

    cpdef bint holds(self, object x, str name) except -1:
        """Whether `x`, of a claimed type, is what `wrap` gives. Raises if it is no usable array."""
        return False

    cpdef Tensor read(self, object x, str name, Reading how):
        """A view of `x`, or CopyNeeded."""
        raise NotImplementedError

    cpdef int check_dtype(self, DType dtype) except -1:
        """Raises TypeError if the framework cannot hold `dtype`."""
        return 0

    cpdef DType stand_in_for(self, DType dtype):
        """The dtype that `to` gives an array of `dtype`, after checking its values."""
        self.check_dtype(dtype)
        return dtype

    cpdef str own_copy(self, Tensor tensor):
        """Why `wrap` would copy this Tensor itself, or None. Raises if it would refuse the shape."""
        return None

    cpdef object wrap_like(self, Tensor tensor, object like):
        """`wrap`, for the result of a call on `like`."""
        return self.wrap(tensor)

    cpdef object wrap(self, Tensor tensor):
        """The framework's array over memory that it can take."""
        return tensor

    cpdef object empty_on_device(self, tuple shape, DType dtype, int device):
        """With `has_streams`: a new row-major array from its allocator, for use on its current stream."""
        raise NotImplementedError

    cpdef uintptr_t current_stream(self, int device) except? 0:
        """With `has_streams`: the driver's handle."""
        raise NotImplementedError

    cpdef int mark_written(self, object x) except -1:
        """Called after the elements of `x` have been changed behind the framework's back."""
        return 0
