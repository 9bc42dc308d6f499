"""The interface for making one library's arrays from Tensors. `reader` has the interface for reading them."""
from .._array.dtype cimport OPAQUE
from .obstacles cimport FOREIGN_ORDER, obstacles_named


cdef class Target:
    """Makes one library's arrays. The base class makes Tensors.

    `refuses` lists the kinds of memory that the library must not be given as they lie; `obstacles` has their names.
    With `downloads`, it also takes arrays that are on other makers' devices.

    On a device, a library should own its arrays' memory, because ours could be reused only after a wait for the whole
    device. With `has_streams`, work uses its current stream and its allocator. Another library can override `copy_in`.
    """

    def __init__(
        self, str name, *, refuses=(), bint downloads=False, bint has_streams=False, bint has_graph_pools=False
    ):
        self.name, self.downloads, self.has_streams = name, downloads, has_streams
        self.has_graph_pools = has_graph_pools
        self.refuses = FOREIGN_ORDER | obstacles_named(refuses)
        overridden = {method for cls in type(self).__mro__ if cls is not Target for method in vars(cls)}
        self.may_copy, self.copies_results = "own_copy" in overridden, "copy_in" in overridden

    cpdef int check_dtype(self, DType dtype, str name) except -1:
        """Raise TypeError if the library cannot hold `dtype`, which the array called `name` would have."""
        return 0

    def lacks(self, DType dtype not None, str name, str alternative):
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

    cpdef DType stand_in_for(self, DType dtype, str name):
        """Return the dtype that `interop.to` gives an array of `dtype`, whose values it then checks."""
        self.check_dtype(dtype, name)
        return dtype

    cpdef str own_copy(self, Tensor tensor, str name):
        """Return the reason why `wrap` would itself copy `tensor`, or None. Raise if it would refuse the shape."""
        return None

    cpdef bint relocates(self, Tensor tensor, object like) except -1:
        """Say whether `wrap_like` would move `tensor` to other devices."""
        return False

    cpdef object wrap(self, Tensor tensor):
        """Return the library's array for memory that it does not refuse."""
        return tensor

    cpdef object wrap_like(self, Tensor tensor, object like):
        """Wrap `tensor`, and place it as `like`, an array of this library, is placed."""
        return self.wrap(tensor)

    cpdef object copy_in(self, Tensor tensor, object like):
        """Return a finished copy of a device Tensor in the library's own memory, placed as any `like` is."""
        raise NotImplementedError

    cpdef object empty_on_device(self, tuple shape, DType dtype, int device):
        """With `has_streams`: return a new row-major array from its allocator, for use on its current stream."""
        raise NotImplementedError

    cpdef tuple current_stream(self, int device):
        """With `has_streams`: return the driver's handle for its current stream, and the object that keeps it valid."""
        raise NotImplementedError


TENSORS = Target("a Tensor")
