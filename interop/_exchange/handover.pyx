"""Views of any array, and hand-overs between frameworks."""
cimport cython
cimport numpy as cnp
from libc.stdint cimport uintptr_t

from .._array.allocation cimport note_copy
from .._array.dtype cimport as_dtype
from .._array.layout cimport Layout, make_layout
from .._array.reach cimport ranges_overlap
from .._array.strides cimport is_dense
from .._array.tensor cimport HOST, copy_axes, is_row_major_tensor, nbytes_of, new_view, relabelled
from .._plan.backend cimport Backend, run_over
from .._plan.program cimport casting
from .devices cimport backend_of, cuda
from .framework cimport DESCRIBING, EXPLAINING, HANDING_OVER, VIEWING, WORKING
from .lookup cimport framework_named, framework_of, target_named
from .obstacles cimport ON_DEVICE, ON_HOST, READ_ONLY, find_obstacles, obstacle_reasons
from .reading cimport describe_array, resolve_copy, view_array

import numpy

from .framework import CopyNeeded

cnp.import_array()

cdef Framework NUMPY = framework_named("numpy")
cdef Framework torch = None  # looked up once, since a call of to_torch is short enough for that to show


def view(x, *, layout=None):
    """A Tensor over the memory of any array. It never copies, and raises BufferError where it would have to."""
    cdef Tensor tensor = view_array(x, "x", VIEWING)
    return tensor if layout is None else relabelled(tensor, layout)


cdef inline bint is_plain_ndarray(object x) noexcept:
    return cnp.PyArray_CheckExact(x) and cnp.PyArray_TYPE(<cnp.ndarray>x) <= cnp.NPY_DOUBLE


def is_row_major(x):
    """Whether the strides of `x` are dense with the last axis fastest: exactly NumPy's C flag."""
    if is_plain_ndarray(x):
        return cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>x)
    return is_row_major_tensor(describe_array(x, "x"))


def is_column_major(x):
    """Whether the strides of `x` are dense with the first axis fastest: exactly NumPy's F flag."""
    cdef Tensor tensor = describe_array(x, "x")
    return is_dense(&tensor.axes, tensor.dtype.itemsize, False)


def may_share_memory(a, b):
    """Whether the byte ranges of two arrays, of any frameworks, overlap."""
    return ranges_overlap(describe_array(a, "a"), describe_array(b, "b"))


def split(x):
    """The list of views of `x` along axis 0. They are of its kind, except that JAX cannot hold views."""
    cdef Framework framework = framework_of(x)
    if not (framework.has_views and framework.holds(x, "x") and x.ndim):
        return split_tensor(view_array(x, "x", VIEWING))
    if isinstance(x, numpy.matrix):  # whose rows keep rank 2
        x = numpy.asarray(x)
    # The framework's own views carry what a Tensor cannot: autograd history, lazy bits and byte order.
    return [x[index, ...] for index in range(x.shape[0])]


cdef list split_tensor(Tensor source):
    if source.axes.ndim == 0:
        raise ValueError("x has rank 0, so there is no axis to split")
    cdef Layout layout = None if source.layout is None else make_layout(source.layout.labels[1:])
    cdef list views = [None] * source.axes.shape[0]
    cdef Tensor view
    cdef size_t index
    for index in range(<size_t>source.axes.shape[0]):
        view = new_view(source, source.axes.ndim - 1)
        copy_axes(view, 0, source, 1, view.axes.ndim)
        view.data = <char*>(<uintptr_t>view.data + index * <size_t>source.axes.strides[0])
        view.layout = layout
        views[index] = view
    return views


cdef Tensor share_or_copy(Tensor tensor, int refused, object copy, str consumer):
    """`tensor` itself, or one copy that has none of the `refused` obstacles."""
    cdef int obstacles = find_obstacles(tensor, refused)
    if copy is None and not obstacles:
        return tensor
    copy = checked_copy(copy)
    if not (copy or obstacles):
        return tensor
    reason = " and ".join(obstacle_reasons(obstacles)) or "copy=True"
    if copy is False:
        raise refusal(consumer, reason)
    if obstacles & ON_DEVICE:
        return cuda().download(tensor)
    cdef Backend backend = backend_of(tensor, None)
    cdef Tensor result = backend.allocate(&tensor.axes, tensor.dtype)
    result.layout = tensor.layout
    run_over(backend, casting(tensor.dtype, tensor.dtype, False), result, tensor, True)
    note_copy(nbytes_of(result), reason)
    return result


cdef object checked_copy(object copy):
    if copy is not None and not isinstance(copy, (bool, numpy.bool_)):
        raise TypeError(f"copy must be True, False or None, got {copy!r}")
    return copy if copy is None else bool(copy)


cdef object refusal(str consumer, str reason):
    return BufferError(f"x cannot be shared with {consumer}, because {reason}; pass copy=None to allow a copy")


cdef bint belongs_to(object x, Framework source, Framework target) except -1:
    return (source is target or source is target.reader) and target.holds(x, "x")


cdef object deliver(Tensor tensor, Framework target, int refused, object copy):
    """The target's array, for a Tensor of a dtype that it has."""
    cdef Backend uploader
    cdef Tensor uploaded
    if (target.reader is not None or tensor.dtype.bits < 8) and (reason := target.own_copy(tensor)) is not None:
        if copy is False:
            raise refusal(target.name, reason)
        note_copy(nbytes_of(tensor), reason)
        copy = None
    if refused & ON_HOST and tensor.device_index == HOST and copy is not False:
        uploader = cuda().uploader(None, target, None)
        array = target.empty_on_device(tensor.shape, tensor.dtype, uploader.device_index)
        uploaded = target.read(array, "the result", WORKING)
        uploader.run_copies([(uploaded, tensor)])
        note_copy(nbytes_of(tensor), "upload")
        return array
    return target.wrap(share_or_copy(tensor, refused, copy, target.name))


cdef object hand_over(object x, Framework target, int refused, object copy):
    cdef Framework source = framework_of(x)
    cdef Tensor tensor
    if copy is not None:
        copy = checked_copy(copy)
    if source is target and copy is not True and target.holds(x, "x"):
        return x
    try:
        tensor = source.read(x, "x", HANDING_OVER)
    except CopyNeeded as need:
        if copy is False:
            raise refusal(target.name, need.reason) from None
        tensor = resolve_copy(need, "x", HANDING_OVER)
        copy = copy if tensor.readonly else None
    target.check_dtype(tensor.dtype)
    return deliver(tensor, target, refused, copy)


def to_numpy(x, *, copy=None):
    """`x` as a NumPy array, with bfloat16 and fp8 as ml_dtypes' types. Device memory is downloaded.

    `copy=None` shares where that is safe, `copy=False` raises BufferError where it is not, and `copy=True` copies.
    """
    return hand_over(x, NUMPY, NUMPY.refuses, copy)


def to_torch(x, *, copy=None, share_readonly=False):
    """`x` as a torch tensor on the same device; `copy` is as in `to_numpy`.

    torch has no read-only tensors, so read-only memory is copied, unless `share_readonly` promises not to write it.
    """
    global torch
    if torch is None:
        torch = framework_named("torch")
    return hand_over(x, torch, torch.refuses & ~READ_ONLY if share_readonly else torch.refuses, copy)


def to_jax(x, *, copy=None):
    """`x` as a JAX array on the same device; `copy` is as in `to_numpy`.

    JAX reads shared memory asynchronously, so a buffer that will be refilled needs `copy=True`.
    """
    cdef Framework jax = framework_named("jax")
    return hand_over(x, jax, jax.refuses, copy)


def to_cupy(x, *, copy=None):
    """`x` as a CuPy array; `copy` is as in `to_numpy`. Host memory is uploaded."""
    cdef Framework cupy = framework_named("cupy")
    return hand_over(x, cupy, cupy.refuses, copy)


def to_like(x, other, *, copy=None):
    """`x` as the kind of array that `other` is: NumPy, torch, JAX or CuPy, and a Tensor for anything else."""
    cdef Framework target = framework_of(other)
    if not target.holds(other, "other"):
        try:
            target.read(other, "other", DESCRIBING)
        except CopyNeeded:
            pass
    return hand_over(x, target, target.refuses, copy)


@cython.final
cdef class Explanation:
    """What a hand-over would do: `zero_copy`, or else the `reasons` for its copy."""

    cdef str target
    cdef readonly tuple reasons

    def __cinit__(self, str target not None, tuple reasons not None):
        self.target, self.reasons = target, reasons

    @property
    def zero_copy(self):
        return not self.reasons

    def __str__(self):
        if not self.reasons:
            return f"shared with {self.target}, with no copy"
        return f"copied for {self.target}, because {' and '.join(self.reasons)}"

    def __repr__(self):
        return f"<Explanation: {self}>"


def explain(x, to):
    """Whether handing `x` to a framework would share or copy it, and why.

    `to` is one of the targets of `interop.to`. What the hand-over would refuse raises the same error here.
    """
    cdef Framework source = framework_of(x), target = target_named(to, "to")
    cdef Tensor tensor
    if belongs_to(x, source, target):
        return Explanation(target.name, ())
    try:
        tensor = source.read(x, "x", EXPLAINING)
    except CopyNeeded as need:
        target.check_dtype(resolve_copy(need, "x", DESCRIBING).dtype if need.dtype is None else as_dtype(need.dtype))
        return Explanation(target.name, (need.reason,))
    target.check_dtype(tensor.dtype)
    reasons, own = obstacle_reasons(find_obstacles(tensor, target.refuses)), target.own_copy(tensor)
    return Explanation(target.name, reasons if own is None else (*reasons, own))
