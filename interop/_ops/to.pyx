"""`to`: every array of a nest to one framework, dtype and device."""
from .._array.dtype cimport FLOAT, OPAQUE
from .._exchange.decision cimport KEEP, LOAD, SHARE, Decision, Request, decide, identity_of, new_request, set_device
from .._exchange.handover cimport carry_out, carry_out_all
from .._exchange.lookup cimport target_named
from .nests cimport Nest, take_apart

from collections.abc import Mapping

from .._array.errors import is_no_numbers
from .narrowing import casts_for, check_fits, without_narrowed_scalars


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


cdef dict convert_leaves(Nest nest, Request request, bint refuses_quantized):
    """Return the result for each leaf that is an array, by its place. All are checked before any is handed over."""
    cdef list decisions = []
    cdef dict results = {}
    cdef dict by_identity = {}, decision_of_leaf = {}  # both give places in `decisions`
    cdef Decision decision
    for index, name in enumerate(nest.names):
        try:
            decision = decide(nest.leaves[index], name, request)
            if refuses_quantized and decision.action != LOAD:
                check_not_quantized(decision)
            if decision.action == KEEP:
                results[index] = decision.x
                continue
            identity = decision.x._identity() if decision.action == LOAD else identity_of(decision.source)
            decision_of_leaf[index] = place = by_identity.setdefault(identity, len(decisions))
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


def move(x, target, *, dtype=None, device=None, copy=None, stream=None, bint is_staged=False):
    """`to`, with two more options for uploads that run ahead.

    With a `stream`, each array is copied to the device on it. `is_staged` says that `x` is such a copy, in
    temporary memory, which the target must not keep.
    """
    cdef Request request = new_request(target_named(target, "target"), True if is_staged else copy)
    request.takes_stand_ins, request.has_staged_sources = True, is_staged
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
