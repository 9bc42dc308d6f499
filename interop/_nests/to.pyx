"""`to`, which converts every array of a nest to one framework, dtype and device.

`pack`, `bridge` and the GPU's loader use its parts.
"""
cimport cython

from .._array.dtype cimport FLOAT, OPAQUE
from .._array.tensor cimport Tensor, nbytes_of, note_copy
from .._exchange.decision cimport (KEEP, LOAD, SHARE, Decision, Request, decide, follow_device_of, identity_of,
                                   new_request, set_device)
from .._exchange.devices cimport backend_of
from .._exchange.handover cimport carry_out, carry_out_all
from .._exchange.interface cimport READ_ONLY, WRITABLE
from .._exchange.reading cimport reader_of, target_named
from .nests cimport Nest, take_apart

from collections.abc import Mapping

from .._array.errors import is_no_numbers
from .._exchange.handover import upload_as_one
from .._exchange.lazy import LazyArray
from . import packed
from .narrowing import casts_for, check_fits, with_unscaled_fp8, without_narrowed_scalars

cdef object Packed = packed.Packed


cdef int check_values(Decision decision) except -1:
    """Raise if the decision casts an integer to a dtype that cannot hold it."""
    if decision.action != KEEP and decision.dtype is not decision.source.dtype:
        check_fits(decision.source, decision.dtype, decision.name)
        if decision.read_copy_reason is not None and decision.source.dtype.kind == FLOAT:
            reader_of(decision.x).check_cast(decision.x, decision.dtype, decision.name)
    return 0


cdef int check_not_quantized(Decision decision) except -1:
    """Raise ValueError for an fp8 or 4-bit leaf, whose scales are other leaves that a float dtype would round."""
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
    if decision.action not in (KEEP, SHARE) or decision.copy_reason is not None:
        return decision
    cdef Tensor leaf = decision.x
    note_copy(nbytes_of(leaf), "it is a small leaf of a large packed batch")
    return decide(backend_of(leaf, None).cast(leaf, leaf.dtype), decision.name, decision.request)


cdef list make_arrays(list decisions, list batches):
    """Return the target's array for each decision. The leaves of each of the unpacked `batches` upload together."""
    for batch in batches:
        upload_as_one(decisions, batch.elements)
    return carry_out_all(decisions)


cdef list borrow(list decisions):
    """Return a Tensor for each decision, for use only during the call. So its framework stays free to move it."""
    cdef Decision decision
    return [decision.source if decision.action == SHARE else carry_out(decision) for decision in decisions]


cdef dict convert_leaves(Nest nest, Request request, list batches, bint refuses_quantized, bint borrows):
    """Return the result for each leaf that is an array, by the leaf's index. All are checked before any is converted.

    `batches` are the unpacked batches that the nest holds. With `borrows`, the results are those of `borrow`.
    """
    cdef dict results = {}
    cdef list decisions = []  # one for each distinct array, so that leaves that are the same memory share a result
    cdef dict decision_of_identity = {}  # an index in `decisions` for each `identity_of`
    cdef dict decision_of_leaf = {}  # an index in `decisions` for each leaf's index
    cdef set copied_out = set()  # the ids of the leaves that must not share their batch's memory
    cdef Decision decision
    if request.copy is None and not borrows:
        copied_out = {id(leaf) for batch in batches for leaf in batch.small_leaves}
    for leaf_index, name in enumerate(nest.names):
        try:
            decision = decide(nest.leaves[leaf_index], name, request)
            if copied_out and id(decision.x) in copied_out:
                decision = without_sharing(decision)
            if refuses_quantized and decision.action != LOAD:
                check_not_quantized(decision)
            if decision.action == KEEP:
                results[leaf_index] = decision.x
                continue
            identity = decision.x._identity() if decision.action == LOAD else identity_of(decision.source)
            decision_index = decision_of_identity.setdefault(identity, len(decisions))
            decision_of_leaf[leaf_index] = decision_index
            if decision_index == len(decisions):
                check_values(decision)
                decisions.append(decision)
            elif decision.action != SHARE:  # Views of one array may differ in being writable, and a copy suits both.
                decisions[decision_index] = decision
        except Exception as error:
            if is_no_numbers(error):  # Such a leaf passes unchanged.
                continue
            error.add_note(f"interop.{'pack' if borrows else 'to'} was reading {name}")
            raise
    cdef list arrays = borrow(decisions) if borrows else make_arrays(decisions, batches)
    for leaf_index, decision_index in decision_of_leaf.items():
        results[leaf_index] = arrays[decision_index]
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
    results = convert_leaves(nest, request, batches, refuses_quantized=False, borrows=True)
    return nest.rebuilt(results), [results[index] for index in sorted(results)]


@cython.final
cdef class Converter:
    """Converts single arrays as `to` would, with options that are checked only once.

    With `nobody_writes`, the caller promises that neither the source nor the result will be changed. Memory is
    then shared, where the target can take it, whether or not it is writable.
    """

    cdef Request request

    def __init__(self, target, *, copy=None, bint nobody_writes=False):
        self.request = new_request(target_named(target, "target"), copy)
        self.request.allows_substitutes = True
        if nobody_writes:
            self.request.refused &= ~(READ_ONLY | WRITABLE)

    def __call__(self, x, str name not None, like=None):
        """Return the target's array for `x`, which errors call `name`, on the devices of any `like` of that kind."""
        cdef Request request = self.request
        if like is not None:
            request = new_request(self.request.target, self.request.copy)
            request.allows_substitutes = True
            request.refused = self.request.refused
            request.like = like
        cdef Decision decision = decide(x, name, request)
        check_values(decision)
        return carry_out(decision)


def move(x, target, *, dtype=None, device=None, copy=None, stream=None, bint is_staged=False):
    """Convert a nest as `to` does, with two more options for a loader that uploads batches ahead of their use.

    With a `stream`, each array is copied to the device on it. `is_staged` says that `x` is such a copy, in
    temporary memory, which the target must not keep.
    """
    cdef Request request = new_request(target_named(target, "target"), True if is_staged else copy)
    request.allows_substitutes = True
    request.has_staged_sources = is_staged
    if dtype is not None:
        request.casts = request.scalar_casts = casts_for(dtype)
    if device is not None:
        set_device(request, device, stream)
    return convert_all(x, request, None if isinstance(dtype, Mapping) else dtype)


cdef object convert_all(object x, Request request, object float_dtype):
    """Carry out a request for an array, or for every array of a nest. `float_dtype` is any one for all floats."""
    cdef list batches = []
    cdef Nest nest = take_apart_unpacked(x, batches)
    cdef Decision decision
    cdef bint casts_all_floats = float_dtype is not None
    if casts_all_floats and (nest is not None or isinstance(x, LazyArray)):  # A nest's other fp8 leaves are refused.
        request.casts = request.scalar_casts = with_unscaled_fp8(request.casts, float_dtype)
    if nest is None:
        decision = decide(batches[0].nest if batches else x, "x", request)
        check_values(decision)
        return carry_out(decision)
    if casts_all_floats:
        request.scalar_casts = without_narrowed_scalars(request.casts)
    return nest.rebuilt(convert_leaves(nest, request, batches, refuses_quantized=casts_all_floats, borrows=False))


def to(x, target, *, dtype=None, device=None, copy=None):
    """Convert an array, or every array of a batch or a model, to one framework, dtype and device.

    Memory is shared where that is safe. Each container comes back with its type and its other state. Anything but an
    array of numbers passes unchanged, and leaves that are the same memory give one result, so tied weights stay tied.

    Args:
        x: An array of any framework, or a nest of mappings, lists, tuples, deques, SimpleNamespaces, dataclasses, attrs
            classes and the pytrees of JAX and torch. A `Packed`, alone or inside a nest, is unpacked.
        target: "numpy", "torch", "jax", "cupy", "tensorflow", "mlx", "onnxruntime", "arrow", "pillow" or "tensor".
        dtype: A float type for the 16- to 64-bit float arrays, or a mapping such as `{"int64": "int32"}`. A float type
            does not narrow a nest's arrays of rank 0 below float32.
        device: "cpu", a name such as "cuda:1", or "cuda" for the GPU that the target would pick itself. By default an
            array stays where it is, if the target has arrays there.
        copy: None shares the memory where that is safe, and otherwise copies it once. False raises BufferError instead
            of copying, and for JAX and TensorFlow is your promise not to write to `x`. True always copies.

    Returns:
        The target's array, or a nest like `x` that holds the target's arrays.

    Raises:
        BufferError: `copy=False` and a copy is needed, or a torch tensor requires grad.
        OverflowError: An integer does not fit its new dtype, which is 32 bits wide for JAX without `jax_enable_x64`.
        TypeError: The target lacks an array's dtype, or a container cannot be rebuilt.
        ValueError: `dtype` is a float type and the nest holds fp8 or 4-bit arrays, whose scales it would round.

    Example:
        >>> batch = {"pixels": np.zeros((2, 3)), "ids": np.int64([7, 8]), "names": ["a", "b"]}
        >>> moved = interop.to(batch, "torch", dtype="bfloat16")
        >>> moved["pixels"].dtype, moved["ids"].dtype, moved["names"]
        (torch.bfloat16, torch.int64, ['a', 'b'])
    """
    return move(x, target, dtype=dtype, device=device, copy=copy)


def to_like(x, other, *, copy=None):
    """Convert an array, or every array of a nest, to the framework and the device of another array.

    This is how a library hands its results back to its caller. It does what `to` does, so memory is shared where that
    is safe, and 64-bit integers are narrowed with a check for a JAX without `jax_enable_x64`.

    Args:
        x: An array of any framework, or a nest of them.
        other: An array whose framework and device the results take, and for JAX its sharding. Its elements are not
            read.
        copy: None shares the memory where that is safe, and otherwise copies it once. False raises BufferError instead
            of copying, and for JAX and TensorFlow is your promise not to write to `x`. True always copies.

    Returns:
        An array, or a nest like `x`. The arrays are of NumPy, torch, JAX, CuPy, TensorFlow or MLX if `other` is, and
        otherwise `Tensor`s.

    Raises:
        BufferError: `copy=False` and a copy is needed, or a torch tensor requires grad.
        OverflowError: An integer does not fit in JAX's 32 bits.
        TypeError: `other` is not an array of numbers, or its framework lacks an array's dtype.

    Example:
        >>> interop.to_like({"codes": bytearray(b"ab")}, np.zeros(1))
        {'codes': array([97, 98], dtype=uint8)}
    """
    cdef Request request = new_request(reader_of(other).results, copy)
    request.allows_substitutes = True
    follow_device_of(request, other)
    return convert_all(x, request, float_dtype=None)
