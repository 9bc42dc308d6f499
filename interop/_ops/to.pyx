"""`to`: every array of a nest to one framework, dtype and device."""
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from .._array.dtype cimport FLOAT, OPAQUE
from .._array.strides cimport MAX_RANK
from .._array.tensor cimport HOST, Tensor
from .._exchange.decision cimport KEEP, SHARE, Decision, Request, decide, new_request
from .._exchange.devices cimport cuda
from .._exchange.handover cimport carry_out, carry_out_all
from .._exchange.lookup cimport target_named
from .._exchange.obstacles cimport ON_DEVICE, ON_HOST, WRITABLE
from .nests cimport Nest, take_apart

import re
from collections.abc import Mapping

from .._array.errors import is_no_numbers
from .narrowing import casts_for, check_fits, without_narrowed_scalars


cdef int set_device(Request request, object device, object stream) except -1:
    """Check the `device` argument, and put it in the request."""
    match = re.fullmatch(r"cpu(?::0)?|(cuda)(?::(\d{1,9}))?", str(device))
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or a name such as 'cuda:1', got {device!r}")
    if request.refused & (ON_DEVICE if match[1] else ON_HOST):
        raise ValueError(f"device is {device!r}, where {request.target.name} has no arrays; leave it out")
    if match[1]:
        request.uploader = cuda().uploader(match[2] and int(match[2]), request.target, stream)
        request.device, request.always_uploads = request.uploader.device_index, stream is not None
    else:
        request.device = HOST
    return 0


cdef int check_values(Decision decision) except -1:
    """Refuse a cast that an integer would not survive."""
    if decision.action != KEEP and decision.dtype is not decision.source.dtype:
        check_fits(decision.source, decision.dtype, decision.name)
    return 0


cdef int check_not_quantized(Decision decision) except -1:
    """Refuse an fp8 or 4-bit leaf, whose scales are other leaves that a float dtype would round."""
    dtype = decision.dtype if decision.action == KEEP else decision.source.dtype
    if dtype.bits < 8 or dtype.kind == OPAQUE or (dtype.kind == FLOAT and dtype.itemsize == 1):
        raise ValueError(
            f"{decision.name} is {dtype}, so x looks quantised, and one dtype for all its floats would round its "
            "scales; say what to cast with a mapping such as dtype={'float16': 'bfloat16'}, or get the decoded weights "
            "of a published model from interop.checkpoints.open"
        )
    return 0


cdef object identity_of(Tensor tensor):
    """Return a key that is equal for views of the same elements, in the same order and with the same labels."""
    cdef int64_t numbers[4 + 2 * MAX_RANK]
    numbers[:4] = [<int64_t>tensor.data, tensor.device_index, tensor.dtype.index, tensor.swapped]
    memcpy(&numbers[4], tensor.axes.shape, 2 * tensor.axes.ndim * sizeof(int64_t))  # the strides follow the shape
    key = (<char*>numbers)[:(4 + 2 * tensor.axes.ndim) * sizeof(int64_t)]
    return key if tensor.layout is None else (key, tensor.layout.labels)


cdef dict convert_leaves(Nest nest, Request request, bint refuses_quantized):
    """Return the result for each leaf that is an array, by its place. All are checked before any is handed over."""
    cdef list decisions = []
    cdef dict results = {}
    cdef dict by_identity = {}, decision_of_leaf = {}  # both give places in `decisions`
    cdef Decision decision
    for index, name in enumerate(nest.names):
        try:
            decision = decide(nest.leaves[index], name, request)
            if refuses_quantized:
                check_not_quantized(decision)
            if decision.action == KEEP:
                results[index] = decision.x
                continue
            decision_of_leaf[index] = place = by_identity.setdefault(identity_of(decision.source), len(decisions))
            if place == len(decisions):
                check_values(decision)
                decisions.append(decision)
            elif decision.action != SHARE:  # of two views of one array, only one may be writable
                decisions[place] = decision
        except Exception as error:
            if is_no_numbers(error):
                continue
            if name not in str(error):
                error.add_note(f"interop.to was reading {name}")
            raise
    cdef list arrays = carry_out_all(decisions)
    for index, place in decision_of_leaf.items():
        results[index] = arrays[place]
    return results


def move(x, target, *, dtype=None, device=None, copy=None, stream=None, bint is_private=False):
    """`to`, with two more options for uploads that run ahead.

    With a `stream`, each array is copied to the device on it. `is_private` says that nobody else has the memory of `x`.
    """
    cdef Request request = new_request(target_named(target, "target"), copy)
    request.takes_stand_ins = True
    if is_private:
        request.refused &= ~WRITABLE
    if dtype is not None:
        request.casts = request.scalar_casts = casts_for(dtype)
    if device is not None:
        set_device(request, device, stream)

    cdef Nest nest = take_apart(x)
    cdef Decision decision
    if nest is None:
        decision = decide(x, "x", request)
        check_values(decision)
        return carry_out(decision)
    cdef bint casts_all_floats = dtype is not None and not isinstance(dtype, Mapping)
    if casts_all_floats:
        request.scalar_casts = without_narrowed_scalars(request.casts)
    return nest.rebuilt(convert_leaves(nest, request, casts_all_floats))


def to(x, target, *, dtype=None, device=None, copy=None):
    """Return `x`, an array or a nest of containers, with each array as the `target`'s kind.

    `target` is "numpy", "torch", "jax", "cupy", "tensorflow", "mlx", "onnxruntime", "arrow", "pillow" or "tensor".
    The containers are mappings, lists, tuples, deques, SimpleNamespaces, dataclasses, attrs classes, and the pytrees of
    JAX and torch. Each comes back with its type and its other state. What is no array of numbers passes unchanged, and
    leaves that are the same memory give one result.

    `dtype` is a float type for the 16- to 64-bit floats, or a mapping such as `{"int64": "int32"}`; an integer that
    does not fit is an OverflowError. `device` is "cpu", "cuda" or "cuda:1". `copy` is as in `to_numpy`.

        batch = interop.to({"pixels": pixels, "ids": ids}, "torch", dtype="bfloat16")
    """
    return move(x, target, dtype=dtype, device=device, copy=copy)
