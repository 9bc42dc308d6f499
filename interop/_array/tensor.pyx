"""Tensor, the library's description of any array, with its views and its allocation on the host."""
cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t
from cpython.object cimport PyTypeObject, destructor
from cpython.ref cimport PyObject
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.stdint cimport uint64_t, uintptr_t

from .axes cimport (MAX_RANK, as_integers, as_layout, broadcast_strides, change_of, check_rank, checked_nbytes,
                    find_axis, make_layout, reshape_strides, resolve_unknown_extent, same_shape, set_row_major,
                    to_tuple)
from .dtype cimport OPAQUE, UINT8, as_dtype
from .naming cimport name_publicly
from .spares cimport MIN_BLOCK_BYTES, Block, Spares, free_block, keep_spare, new_block, remove_spare, take_spare

from .._system.processes import call_before_forks
from numbers import Integral

from . import hooks
from .float_math import DefaultFloatMode


cdef extern from *:
    """
    #define construct(cls, arguments) ((PyTypeObject *)(cls))->tp_new((PyTypeObject *)(cls), arguments, NULL)
    static PER_THREAD int constructing, nested_releases;
    """
    object construct(object cls, tuple arguments)
    Py_ssize_t Py_REFCNT(PyObject* item)
    int constructing  # not 0 while `allocate_tensor` runs, so that users cannot make a Tensor with unset fields
    int nested_releases  # how many calls of `free_tensor` are releasing an owner, one inside another

cdef enum:
    MAX_NESTED_RELEASES = 32
    DLPACK_CPU = 1  # DLPack's numbers for the two types of device
    DLPACK_CUDA = 2

DEVICE_GUARD = object()
cdef list postponed = []  # the owners that `free_tensor` has yet to release


@cython.no_gc  # Tracking would slow every view. NumPy's arrays are not tracked either.
@cython.freelist(16)
cdef class Tensor:
    """An immutable description of an array's memory, which it keeps alive.

    `interop.view`, `interop.from_buffer` and `interop.empty` make a Tensor; the class cannot be called. Indexing takes
    integers, slices, None and `...`, as NumPy's basic indexing does. Like the methods that change the shape, it returns
    a view and never copies.

    A Tensor has no arithmetic. To compute with one or to write to it, hand it to a framework, as with
    `interop.to_numpy`.

    Attributes:
        dtype: The element type, as a DType.
        layout: The labels of the axes as a Layout, or None if there are none.
        readonly: Whether the memory must not be written.

    Example:
        >>> image = interop.view(np.zeros((4, 6, 3), np.uint8), layout="HWC")
        >>> image.extent("W")
        6
        >>> image[:2].to_layout("CHW")
        Tensor(shape=(3, 2, 6), dtype=uint8, layout=CHW, strides=(1, 18, 3), device=cpu)
    """

    def __cinit__(self):
        if not constructing:
            raise TypeError("a Tensor cannot be made directly; use interop.view, interop.from_buffer or interop.empty")

    @property
    def shape(self):
        """The extent of each axis, as a tuple."""
        return to_tuple(self.axes.shape, self.axes.ndim)

    @property
    def strides(self):
        """The distance in bytes from one element to the next along each axis, as a tuple."""
        return to_tuple(self.axes.strides, self.axes.ndim)

    @property
    def ndim(self):
        """The number of axes."""
        return self.axes.ndim

    @property
    def size(self):
        """The number of elements."""
        return count_elements(&self.axes)

    @property
    def nbytes(self):
        """The number of bytes that the elements would take if they were dense."""
        return nbytes_of(self)

    @property
    def device(self):
        """Where the memory is: "cpu", or "cuda:0" and so on."""
        return "cpu" if self.device_index == HOST else f"cuda:{self.device_index}"

    @property
    def data_ptr(self):
        """The address of the first element, as an integer."""
        check_open(self)
        return <uintptr_t>self.data

    @property
    def is_row_major(self):
        """Whether the elements are dense with the last axis fastest, which is NumPy's C-contiguous flag."""
        return is_row_major_tensor(self)

    @property
    def is_column_major(self):
        """Whether the elements are dense with the first axis fastest, which is NumPy's F-contiguous flag."""
        return is_dense(&self.axes, self.dtype.itemsize, False)

    @property
    def num_samples(self):
        """The extent of the first axis if it is labelled N, and otherwise 1."""
        if self.layout is not None and self.layout.is_batch:
            return self.axes.shape[0]
        return 1

    def extent(self, label):
        """Return the extent of one axis.

        Args:
            label: The label of the axis, such as "W", or its index.
        """
        return self.axes.shape[find_axis(label, self.layout, self.axes.ndim, "label")]

    def stride(self, label):
        """Return the stride of one axis, in bytes.

        Args:
            label: The label of the axis, such as "W", or its index.
        """
        return self.axes.strides[find_axis(label, self.layout, self.axes.ndim, "label")]

    def __len__(self):
        if self.axes.ndim == 0:
            raise TypeError("a Tensor of rank 0 has no length")
        return self.axes.shape[0]

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key):
        return indexed(self, <tuple>key if isinstance(key, tuple) else (key,))

    @property
    def T(self):
        """A view with the axes reversed."""
        return with_axes(self, [self.axes.ndim - 1 - axis for axis in range(self.axes.ndim)])

    def transpose(self, *axes):
        """Return a view with the axes in another order. Each axis keeps its label.

        Args:
            axes: Every axis once, by index or label, as separate arguments or as one sequence. With none, the order is
                reversed.
        """
        if len(axes) == 1 and (isinstance(axes[0], (tuple, list, range)) or getattr(axes[0], "ndim", 0) == 1):
            axes = tuple(axes[0])
        elif not axes:
            return self.T
        cdef list order = [find_axis(axis, self.layout, self.axes.ndim, "axis") for axis in axes]
        if len(order) != self.axes.ndim or has_repeats(order):
            raise ValueError(f"axes {axes} must name each of the {self.axes.ndim} axes once")
        return with_axes(self, order)

    def to_layout(self, layout):
        """Return a view whose axes are reordered to match `layout`. The Tensor must be labelled.

        Args:
            layout: The labels of the result, such as "NCHW". A new label adds an axis of extent 1, and only an axis of
                extent 1 may be left out.

        Example:
            >>> interop.empty((4, 6, 3), "uint8", layout="HWC").to_layout("NCHW").shape
            (1, 3, 4, 6)
        """
        change = change_of(self.layout, Layout(layout))
        check_rank(change, self.axes.ndim)
        return rearranged(self, change)

    def with_layout(self, labels):
        """Return a view with other labels. Unlike `to_layout`, this moves no axis.

        Args:
            labels: One label for each axis, or None to remove the labels.
        """
        return relabelled(self, labels)

    def squeeze(self, axis=None):
        """Return a view without some axes of extent 1.

        Args:
            axis: The axis to remove, by index or label, or a tuple or list of them. By default, every axis of extent 1
                is removed.
        """
        if axis is None:
            return with_axes(self, [index for index in range(self.axes.ndim) if self.axes.shape[index] != 1])
        named = axis if isinstance(axis, (tuple, list)) else (axis,)
        cdef list dropped = [find_axis(each, self.layout, self.axes.ndim, "axis") for each in named]
        if has_repeats(dropped) or any([self.axes.shape[index] != 1 for index in dropped]):
            raise ValueError(f"axis {axis!r} must name axes of extent 1, once each, but the shape is {self.shape}")
        return with_axes(self, [index for index in range(self.axes.ndim) if index not in dropped])

    def expand_dims(self, axis):
        """Return an unlabelled view with a new axis of extent 1. To add a labelled axis, use `to_layout`.

        Args:
            axis: The index of the new axis in the result.
        """
        order = list(range(self.axes.ndim))
        order.insert(find_axis(axis, None, self.axes.ndim + 1, "axis"), None)
        return with_axes(self, order)

    def reshape(self, shape, *more):
        """Return a view of the same elements, in row-major order, with another shape.

        The result is unlabelled unless its shape is the same.

        Args:
            shape, more: The new extents, as one sequence or as separate arguments. One may be -1, and is then worked
                out from the others.

        Raises:
            ValueError: The number of elements differs, or the new shape would need a copy. `interop.contiguous` makes
                that copy.
        """
        extents = resolve_unknown_extent(as_integers((shape, *more) if more else shape, "shape"), self.size)
        cdef Tensor view = new_view(self, len(extents))
        set_shape(view, extents)
        if checked_nbytes(&view.axes, self.dtype.itemsize, "the result") != nbytes_of(self):
            raise ValueError(f"shape {extents} does not hold the {self.size} elements of shape {self.shape}")
        if not reshape_strides(&self.axes, &view.axes, self.dtype.itemsize):
            raise ValueError(
                f"shape {extents} needs a copy, given shape {self.shape} and strides {self.strides}; "
                "call interop.contiguous first"
            )
        if same_shape(&self.axes, &view.axes):
            view.layout = self.layout
        return view

    def broadcast_to(self, shape):
        """Return a read-only view that repeats the elements to fill `shape`, by NumPy's rules.

        Args:
            shape: The shape of the result. The labels are kept if the rank is the same.
        """
        return broadcast(self, as_integers(shape, "shape"), "the array")

    def reinterpret(self, dtype):
        """Return a view that reads the same bytes as another dtype. No value is converted.

        Args:
            dtype: The new element type. If its size differs, the last axis must be dense, and its extent changes to
                cover the same bytes.

        Example:
            >>> interop.view(np.float16([1, -2])).reinterpret("uint16").tolist()
            [15360, 49152]
        """
        cdef Tensor view = same_view(self)
        cdef int last = self.axes.ndim - 1
        view.dtype = as_dtype(dtype)
        if view.dtype.itemsize == self.dtype.itemsize:
            return view
        if last < 0 or (self.axes.shape[last] > 1 and self.size and self.axes.strides[last] != self.dtype.itemsize):
            raise ValueError(f"dtype {view.dtype} differs in size from {self.dtype}, which needs a dense last axis")
        cdef int64_t row_bytes = self.axes.shape[last] * self.dtype.itemsize
        if row_bytes % view.dtype.itemsize:
            raise ValueError(f"dtype {view.dtype} does not divide the {row_bytes} bytes of the last axis")
        view.axes.shape[last] = row_bytes // view.dtype.itemsize
        view.axes.strides[last] = view.dtype.itemsize
        checked_nbytes(&view.axes, view.dtype.itemsize, "the result")
        return view

    def tolist(self):
        """Return the elements as nested lists of Python numbers. The Tensor must be on the host."""
        check_on_host(self, "tolist")
        with DefaultFloatMode():  # Widening would flush subnormals, if the caller has asked for that.
            return self.__array__().tolist()

    def item(self):
        """Return the only element as a Python number. The Tensor must be on the host."""
        with DefaultFloatMode():
            return values_of(self).item()

    def __float__(self):
        with DefaultFloatMode():
            return float(values_of(self))

    def __int__(self):
        return int(values_of(self))

    def __complex__(self):
        with DefaultFloatMode():
            return complex(values_of(self))

    def __bool__(self):
        with DefaultFloatMode():
            return bool(values_of(self))

    def __eq__(self, other):
        return values_of(self) == other

    def __ne__(self, other):
        return values_of(self) != other

    def __hash__(self):
        return object.__hash__(self)

    def __contains__(self, value):
        return value in values_of(self)

    def __str__(self):
        if self.device_index != HOST or self.dtype.kind == OPAQUE:
            return repr(self)
        return str(self.__array__())

    def as_bytes(self):
        """Return a memoryview of the bytes of a host Tensor, with no copy.

        Raises:
            BufferError: The Tensor is not row-major. `interop.contiguous` makes it so.
        """
        check_on_host(self, "as_bytes")
        if not is_row_major_tensor(self):
            raise BufferError(f"as_bytes needs row-major memory, not strides {self.strides}; use interop.contiguous")
        return memoryview(self.reshape(self.size).reinterpret(UINT8).__array__())

    def __array__(self, dtype=None, copy=None):
        """Return a host Tensor as a NumPy array, which is how `numpy.asarray` reads one.

        Args:
            dtype: A NumPy dtype to cast to, or None to keep the Tensor's.
            copy: True to copy always, False to raise instead of copying, or None to copy only if necessary.
        """
        if self.device_index != HOST:  # CuPy's asarray also comes here, for a dtype that only DLPack can name
            raise TypeError(
                f"conversion to a NumPy array needs host memory, but the array is on {self.device}; call to_host() "
                "first, or give it to a GPU library through its from_dlpack, such as cupy.from_dlpack"
            )
        if dtype is None or dtype == self.dtype.numpy_dtype():
            return hooks.to_numpy(self, copy=copy)
        if copy is False:
            raise ValueError(f"dtype {dtype} differs from {self.dtype}, which needs a copy")
        return hooks.to_numpy(self).astype(dtype)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Return a DLPack capsule, as the array API standard describes. A framework's `from_dlpack` calls this.

        Memory that a consumer might mishandle, such as that with negative strides, is copied first.

        Args:
            stream: For device memory, the consumer's CUDA stream, which is made to wait for any pending work.
            max_version: The highest version of DLPack that the consumer reads, as (major, minor).
            dl_device: The device that the consumer wants, as (type, index). It must be the Tensor's own or the CPU.
            copy: True to copy always, False to raise BufferError instead of copying, or None to copy only if necessary.
        """
        return hooks.export_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        """Return DLPack's (type, index) for the device: (1, 0) for the host, and (2, index) for a CUDA GPU."""
        if self.device_index == HOST:
            return <int>DLPACK_CPU, 0
        return <int>DLPACK_CUDA, max(self.device_index, 0)

    def __reduce_ex__(self, protocol):
        check_on_host(self, "pickling")
        return hooks.reduce_tensor(self, protocol)

    def __copy__(self):
        check_on_host(self, "copying")
        return hooks.convert(self)

    def __deepcopy__(self, memo):
        return self.__copy__()

    def __sizeof__(self):
        return type(self).__basicsize__ + nbytes_of(self)

    def __repr__(self):
        parts = [f"shape={self.shape}", f"dtype={self.dtype}"]
        if self.layout is not None:
            parts.append(f"layout={self.layout}")
        if not is_row_major_tensor(self):
            parts.append(f"strides={self.strides}")
        parts.append(f"device={self.device}")
        if self.readonly:
            parts.append("readonly")
        if self.released:
            parts.append("closed")
        return f"{type(self).__name__}({', '.join(parts)})"


name_publicly(Tensor, "interop.Tensor")


cdef object values_of(Tensor tensor):
    """Return a host Tensor as a NumPy array, so that comparisons and conversions behave and fail as NumPy's do."""
    check_on_host(tensor, "reading a value")
    return hooks.to_numpy(tensor)


cdef void free_tensor(PyObject* tensor) noexcept:
    """Free a Tensor, and then its owner if nothing else holds that. This replaces the class's `tp_dealloc`.

    An owner may hold a Tensor, and so on for every round trip that an array has made. Freeing such a chain recursively
    would exhaust the stack, so deeply nested owners wait in `postponed` for the outermost call.

    This is not a `__dealloc__`, because Cython would save the exception state around that, at a tenth of the cost of a
    view.
    """
    global nested_releases
    owner = (<Tensor>tensor).owner
    free_fields(tensor)
    if Py_REFCNT(<PyObject*>owner) > 1:
        return
    if nested_releases >= MAX_NESTED_RELEASES and postponed is not None:
        postponed.append(owner)
        return
    nested_releases += 1
    owner = None  # This frees it, which may call `free_tensor` again.
    if nested_releases == 1:
        while postponed:
            del postponed[-1:]  # Another thread may have emptied the list, which a slice tolerates.
    nested_releases -= 1


cdef destructor free_fields = (<PyTypeObject*>Tensor).tp_dealloc
(<PyTypeObject*>Tensor).tp_dealloc = free_tensor


cdef inline Tensor allocate_tensor(type cls, int ndim):
    """Return a new `cls` with room for the shape and strides of `ndim` axes, and no other field set."""
    global constructing
    cdef Tensor tensor
    constructing += 1
    try:
        tensor = <Tensor>(Tensor.__new__(Tensor) if cls is Tensor else construct(cls, ()))
    finally:
        constructing -= 1
    if ndim <= INLINE_RANK:
        tensor.axes.shape = tensor.inline_axes
    elif ndim > MAX_RANK:
        raise ValueError(f"the array would have rank {ndim}; the limit is {<int>MAX_RANK}")
    else:
        tensor.spilled_axes = bytearray(2 * ndim * sizeof(int64_t))
        tensor.axes.shape = <int64_t*><char*>tensor.spilled_axes
    tensor.axes.strides = tensor.axes.shape + ndim
    tensor.axes.ndim = ndim
    return tensor


cdef Tensor new_tensor(type cls, int ndim, DType dtype, object owner):
    """Return a writable, unlabelled host Tensor of class `cls`. The caller fills in the address, shape and strides."""
    cdef Tensor tensor = allocate_tensor(cls, ndim)
    tensor.dtype = dtype
    tensor.owner = owner
    tensor.device_index = HOST
    return tensor


include "indexing.pxi"


cdef int set_shape(Tensor tensor, tuple shape) except -1:
    """Copy `shape`, which has one integer for each axis, into a Tensor that is being made."""
    cdef int axis
    for axis in range(tensor.axes.ndim):
        tensor.axes.shape[axis] = shape[axis]
    return 0


cpdef int check_on_host(Tensor tensor, str operation) except -1:
    """Raise a TypeError that names `operation`, unless `tensor` is in host memory."""
    if tensor.device_index != HOST:
        raise TypeError(
            f"{operation} needs host memory, but the array is on {tensor.device}; "
            "call to_host() first, or interop.to_numpy for another library's array"
        )
    return 0


include "allocation.pxi"
