"""`to`: every array of a nest to one framework, dtype and device."""
from .._array.allocation cimport note_copy
from .._array.dtype cimport FLOAT, OPAQUE
from .._array.tensor cimport Tensor, nbytes_of
from .._exchange.decision cimport KEEP, LOAD, SHARE, Decision, Request, decide, identity_of, new_request, set_device
from .._exchange.devices cimport backend_of
from .._exchange.handover cimport carry_out, carry_out_all
from .._exchange.lookup cimport target_named
from .nests cimport Nest, take_apart

from collections.abc import Mapping

from .._array.errors import is_no_numbers
from .._exchange.handover import upload_as_one
from . import packed
from .narrowing import casts_for, check_fits, without_narrowed_scalars

cdef object Packed = packed.Packed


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


cdef Nest take_apart_unpacked(object x, list batches):
    """Return the Nest for `x`, with each Packed in it replaced by its contents, which are also added to `batches`.

    The result is None if `x` is neither a container nor a Packed that holds one.
    """
    if type(x) is Packed:
        batches.append(packed.unpack(x, "x"))
        return take_apart(batches[0].nest)
    cdef Nest nest = take_apart(x)
    if nest is None:
        return None
    cdef dict contents = {}
    for index, leaf in enumerate(nest.leaves):
        if type(leaf) is Packed:
            batches.append(packed.unpack(leaf, nest.names[index]))
            contents[index] = batches[-1].nest
    return take_apart(nest.rebuilt(contents)) if contents else nest


cdef Decision without_sharing(Decision decision):
    """Return the decision for a copy of a packed leaf, if the result would otherwise hold the whole of its batch."""
    if decision.action not in (KEEP, SHARE) or decision.own_copy is not None:
        return decision
    cdef Tensor leaf = decision.x
    note_copy(nbytes_of(leaf), "it is a small leaf of a large packed batch")
    return decide(backend_of(leaf, None).cast(leaf, leaf.dtype), decision.name, decision.request)


cdef list hand_over(list decisions, list batches):
    """Return the target's array for each decision. The leaves of each of the unpacked `batches` upload together."""
    for batch in batches:
        upload_as_one(decisions, batch.elements)
    return carry_out_all(decisions)


cdef list borrow(list decisions):
    """Return a Tensor for each decision. It does not outlive the call, so its framework stays free to move it."""
    cdef Decision decision
    return [decision.source if decision.action == SHARE else carry_out(decision) for decision in decisions]


cdef dict convert_leaves(Nest nest, Request request, list batches, bint refuses_quantized, bint borrows):
    """Return the result for each leaf that is an array, by its place. All are checked before any is handed over."""
    cdef list decisions = []
    cdef dict results = {}
    cdef dict by_identity = {}, decision_of_leaf = {}  # both give places in `decisions`
    cdef set copied_out = set()  # the ids of the leaves that must not share their batch's memory
    cdef Decision decision
    if request.copy is None and not borrows:
        copied_out = {id(leaf) for batch in batches for leaf in batch.small_leaves}
    for index, name in enumerate(nest.names):
        try:
            decision = decide(nest.leaves[index], name, request)
            if copied_out and id(decision.x) in copied_out:
                decision = without_sharing(decision)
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
                error.add_note(f"interop.{'pack' if borrows else 'to'} was reading {name}")
            raise
    cdef list arrays = borrow(decisions) if borrows else hand_over(decisions, batches)
    for index, place in decision_of_leaf.items():
        results[index] = arrays[place]
    return results


def borrow_on_host(x):
    """Return `x` with each array as a host Tensor for `pack` to read, and the list of those Tensors."""
    cdef Request request = new_request(target_named("tensor", "target"), None)
    set_device(request, "cpu", None)
    cdef list batches = []
    cdef Nest nest = take_apart_unpacked(x, batches)
    if nest is None:
        tensors = borrow([decide(batches[0].nest if batches else x, "x", request)])
        return tensors[0], tensors
    results = convert_leaves(nest, request, batches, False, True)
    return nest.rebuilt(results), [results[index] for index in sorted(results)]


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

    cdef list batches = []
    cdef Nest nest = take_apart_unpacked(x, batches)
    cdef Decision decision
    if nest is None:
        decision = decide(batches[0].nest if batches else x, "x", request)
        check_values(decision)
        return carry_out(decision)
    cdef bint casts_all_floats = dtype is not None and not isinstance(dtype, Mapping)
    if casts_all_floats:
        request.scalar_casts = without_narrowed_scalars(request.casts)
    return nest.rebuilt(convert_leaves(nest, request, batches, casts_all_floats, False))


def to(x, target, *, dtype=None, device=None, copy=None):
    """Return `x`, an array or a nest of containers, with each array as the `target`'s kind.

    `target` is "numpy", "torch", "jax", "cupy", "tensorflow", "mlx", "onnxruntime", "arrow", "pillow" or "tensor".
    The containers are mappings, lists, tuples, deques, SimpleNamespaces, dataclasses, attrs classes, and the pytrees of
    JAX and torch. Each comes back with its type and its other state. What is no array of numbers passes unchanged, and
    leaves that are the same memory give one result. A `Packed`, alone or inside a nest, is unpacked.

    `dtype` is a float type for the 16- to 64-bit floats, or a mapping such as `{"int64": "int32"}`; an integer that
    does not fit is an OverflowError. `device` is "cpu", "cuda" or "cuda:1". `copy` is as in `to_numpy`.

        batch = interop.to({"pixels": pixels, "ids": ids}, "torch", dtype="bfloat16")
    """
    return move(x, target, dtype=dtype, device=device, copy=copy)
