"""`to`: every array of a nest to one framework, dtype and device."""
cimport cython
from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport uintptr_t

from .._array.allocation cimport note_copy
from .._array.dtype cimport INT, UINT, DType
from .._array.strides cimport same_shape, same_strides
from .._array.tensor cimport HOST, Tensor, nbytes_of
from .._exchange.devices cimport cuda
from .._exchange.framework cimport DESCRIBING, HANDING_OVER, WORKING, Framework
from .._exchange.handover cimport belongs_to, checked_copy, deliver, refusal
from .._exchange.lookup cimport framework_of, target_named
from .._exchange.obstacles cimport ON_DEVICE, ON_HOST
from .._exchange.reading cimport resolve_copy
from .._plan.backend cimport Backend, run_over
from .._plan.program cimport casting
from .nests cimport Nest, take_apart
from .operands cimport cast_tensor
from .result cimport Result, open_result

import re

from .._array.dtype import NoNumbers
from .._exchange.framework import CopyNeeded
from .narrowing import casts_for, check_fits

cdef enum:
    STAYS = -3
    CURRENT_DEVICE = -2


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(32)
cdef class Leaf:
    """One distinct array on its way."""

    cdef Py_ssize_t place  # of its first occurrence
    cdef Tensor source
    cdef bint is_copy  # made by the reading
    cdef DType dtype
    cdef int device
    cdef Leaf same_address
    cdef Result pending
    cdef object array


@cython.final
@cython.internal
cdef class Journey:
    cdef Framework target
    cdef dict casts
    cdef int device
    cdef object copy
    cdef object stream
    cdef dict by_address
    cdef dict by_identity
    cdef list leaves
    cdef Backend uploader
    cdef Py_ssize_t place  # of the leaf at hand, for errors

    cdef list run(self, list items, bint in_nest):
        """Everything is read and checked before anything is copied."""
        cdef list results = items.copy(), uploads = []
        cdef Leaf leaf
        for self.place in range(len(items)):
            item = items[self.place]
            try:
                if not (in_nest and (item is None or type(item) in (int, float, bool, complex, str, bytes))):
                    results[self.place] = self.plan(item)
            except NoNumbers:
                if not in_nest:
                    raise
        for leaf in self.leaves:
            self.place = leaf.place
            if leaf.device != HOST and (leaf.device != leaf.source.device_index or self.stream is not None):
                uploads.append(self.prepare_upload(leaf))
            else:
                leaf.array = self.carry(leaf)
        if uploads:
            self.uploader.run_copies([(leaf.pending.tensor, leaf.source) for leaf in uploads])
        for leaf in uploads:
            self.place = leaf.place
            leaf.array = leaf.pending.finish()
            note_copy(nbytes_of(leaf.pending.tensor), "upload")
        return [(<Leaf>result).array if type(result) is Leaf else result for result in results]

    cdef object plan(self, object x):
        """A Leaf, or `x` if it stays as it is."""
        cdef Framework source = framework_of(x)
        cdef Leaf leaf = Leaf.__new__(Leaf)
        if self.copy is not True and belongs_to(x, source, self.target) and self.is_at_home(x, source):
            return x
        if id(x) in self.by_identity:
            return self.by_identity[id(x)]
        try:
            leaf.source = source.read(x, "x", HANDING_OVER)
        except CopyNeeded as need:
            if self.copy is False:
                raise refusal(self.target.name, need.reason) from None
            leaf.source, leaf.is_copy = resolve_copy(need, "x", HANDING_OVER), True
            self.by_identity[id(x)] = leaf
        if PyCapsule_CheckExact(x):
            self.by_identity[id(x)] = leaf
        leaf.same_address = twin = self.by_address.get(<uintptr_t>leaf.source.data)
        while twin is not None:
            if is_same_array((<Leaf>twin).source, leaf.source):
                return twin
            twin = (<Leaf>twin).same_address
        self.choose(leaf)
        leaf.place = self.place
        self.by_address[<uintptr_t>leaf.source.data] = leaf
        self.leaves.append(leaf)
        return leaf

    cdef bint is_at_home(self, object x, Framework source) except -1:
        if self.casts is None and self.device == STAYS:
            return True
        cdef Tensor described
        try:
            described = source.read(x, "x", DESCRIBING)
        except CopyNeeded as need:
            described = resolve_copy(need, "x", DESCRIBING)
        return self.cast_of(described.dtype) is described.dtype and self.device_of(described) == described.device_index

    cdef inline DType cast_of(self, DType dtype):
        return dtype if self.casts is None else self.casts.get(dtype, dtype)

    cdef int device_of(self, Tensor source) except? -9:
        cdef int device = self.device
        if device == STAYS:
            if not self.target.refuses & (ON_HOST if source.device_index == HOST else ON_DEVICE):
                return source.device_index
            device = CURRENT_DEVICE if source.device_index == HOST else HOST
        if device != HOST and self.uploader is None:
            self.uploader = cuda().uploader(None if device == CURRENT_DEVICE else device, self.target, self.stream)
        return HOST if device == HOST else self.uploader.device_index

    cdef int choose(self, Leaf leaf) except -1:
        cdef Tensor source = leaf.source
        leaf.dtype, leaf.device = self.target.stand_in_for(self.cast_of(source.dtype)), self.device_of(source)
        if self.copy is False and leaf.dtype is not source.dtype:
            raise refusal(self.target.name, f"it must be cast from {source.dtype} to {leaf.dtype}")
        if self.copy is False and leaf.device != source.device_index:
            raise refusal(self.target.name, f"it must leave {source.device}")
        if leaf.dtype is not source.dtype and leaf.dtype.kind in (INT, UINT):
            check_fits(source, leaf.dtype)
        return 0

    cdef Leaf prepare_upload(self, Leaf leaf):
        leaf.pending = open_result(self.target, None, None, WORKING)
        leaf.pending.backend = self.uploader
        leaf.pending.prepare_for(&leaf.source.axes, leaf.dtype, leaf.source.layout, (), True)
        return leaf

    cdef object carry(self, Leaf leaf):
        """Within one device, or to the host. The narrower dtype crosses the bus."""
        cdef Tensor tensor = leaf.source
        cdef Result result
        cdef bint casts = leaf.dtype is not tensor.dtype
        if leaf.device != tensor.device_index:
            if leaf.dtype.itemsize < tensor.dtype.itemsize:
                tensor = cast_tensor(tensor, leaf.dtype)
            tensor = cuda().download(tensor)
        elif not casts and not (self.copy is True and tensor.device_index != HOST):
            return deliver(tensor, self.target, self.target.refuses, None if leaf.is_copy else self.copy)
        elif tensor.device_index != HOST:
            result = open_result(self.target, None, None, WORKING)
            result.prepare_for(&tensor.axes, leaf.dtype, tensor.layout, (tensor,), True)
            run_over(result.backend, casting(tensor.dtype, leaf.dtype, False), result.tensor, tensor, True)
            note_copy(nbytes_of(result.tensor), "convert")
            return result.finish()
        if leaf.dtype is not tensor.dtype:
            tensor = cast_tensor(tensor, leaf.dtype)
            note_copy(nbytes_of(tensor), "convert")
        tensor.layout = leaf.source.layout
        return deliver(tensor, self.target, self.target.refuses, None)


cdef inline bint is_same_array(Tensor a, Tensor b) noexcept:
    return (
        a.dtype is b.dtype and a.device_index == b.device_index and a.swapped == b.swapped and a.layout is b.layout
        and same_shape(&a.axes, &b.axes) and same_strides(&a.axes, &b.axes)
    )


cdef int parse_place(object device, Framework target) except? -9:
    if device is None:
        return STAYS
    match = re.fullmatch(r"cpu(?::0)?|(cuda)(?::(\d{1,9}))?", str(device))
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or a name such as 'cuda:1', got {device!r}")
    if target.refuses & (ON_DEVICE if match[1] else ON_HOST):
        raise ValueError(f"device is {device!r}, where {target.name} has no arrays; leave it out")
    return HOST if not match[1] else int(match[2]) if match[2] else CURRENT_DEVICE


def move(x, target, dtype, device, copy, stream):
    """`to`. With a `stream`, each array is copied to the device on it."""
    cdef Journey journey = Journey.__new__(Journey)
    cdef list items = []
    journey.target = target_named(target, "target")
    journey.device, journey.copy, journey.stream = parse_place(device, journey.target), checked_copy(copy), stream
    journey.casts = None if dtype is None else casts_for(dtype)
    journey.by_address, journey.by_identity, journey.leaves = {}, {}, []
    cdef Nest nest = take_apart(x, items, [])
    if nest is None:
        return journey.run([x], False)[0]
    try:
        results = journey.run(items, True)
    except (TypeError, ValueError, OverflowError, BufferError) as error:
        path = f"x{nest.path_to(journey.place)}"
        message, count = re.subn(r"\bx\b(?=[ .])", path.replace("\\", "\\\\"), str(error))
        error.args = (message if count else f"{path}: {message}",)
        raise
    return nest.rebuilt(results)


def to(x, target, *, dtype=None, device=None, copy=None):
    """`x`, an array or a nest of mappings, lists, tuples and dataclasses, with each array as the `target`'s kind.

    `target` is "numpy", "torch", "jax", "cupy", "tensorflow", "mlx", "onnxruntime", "arrow", "pillow" or "tensor".
    What is no array of numbers passes unchanged, and leaves that are the same memory give one result.

    `dtype` is a float type for the 16- to 64-bit floats, or a mapping such as `{"int64": "int32"}`; an integer that
    does not fit is an OverflowError. `device` is "cpu", "cuda" or "cuda:1". `copy` is as in `to_numpy`.
    """
    return move(x, target, dtype, device, copy, None)
