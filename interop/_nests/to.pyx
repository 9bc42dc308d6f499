"""`to`, which converts every array of a nest to one framework, dtype and device.

`pack`, `bridge` and the GPU's loader use its parts.
"""
cimport cython
from libc.stdint cimport int64_t

from .._array.axes cimport count_elements
from .._array.dtype cimport (ALL_DTYPES, BOOL, COMPLEX, FLOAT, DType, as_dtype, check_has_values, is_integer,
                             is_quantized)
from .._array.tensor cimport Tensor, nbytes_of, note_copy
from .._exchange.decision cimport (KEEP, LOAD, SHARE, Decision, Request, decide, follow_device_of, identity_of,
                                   new_request, set_device)
from .._exchange.devices cimport backend_of
from .._exchange.handover cimport carry_out, carry_out_all
from .._exchange.interface cimport READ_ONLY, TENSORS, WORKING, WRITABLE, Reader, Reading
from .._exchange.reading cimport read_as, reader_of, target_named
from .._ops.convert cimport Conversion, Options, apply_image_mode, conversion_for, options_of_field
from .._ops.operands cimport Result, open_result
from .nests cimport Nest, take_apart

from collections.abc import Mapping

from .._array.errors import is_no_numbers
from .._exchange.handover import upload_as_one
from .._exchange.lazy import LazyArray
from . import packed
from .fields import CONVERT_OPTIONS, check_fields, match_fields
from .narrowing import casts_for, check_fits, with_unscaled_fp8, without_narrowed_scalars

cdef object Packed = packed.Packed
cdef str LEAF = "<leaf>"  # what errors call a leaf, until `name_leaf_in` has put its name there

cdef enum:
    MAX_SMALL_FIELD = 64 << 10  # in bytes. Up to this size, leaves share a transfer.
    MAX_ADDED_BY_WIDENING = 4 << 10  # in bytes. These cost less on the bus than a transfer and a kernel would.


cdef int check_values(Decision decision) except -1:
    """Raise if the decision casts an integer to a dtype that cannot hold it."""
    if decision.action != KEEP and decision.dtype is not decision.source.dtype:
        check_fits(decision.source, decision.dtype, decision.name)
        if decision.read_copy_reason is not None and decision.source.dtype.kind == FLOAT:
            reader_of(decision.x).check_cast(decision.x, decision.source, decision.dtype, decision.name)
    return 0


cdef int check_not_quantized(DType dtype) except -1:
    """Raise ValueError for an fp8 or 4-bit leaf, whose scales are other leaves that a float dtype would round."""
    if is_quantized(dtype):
        raise ValueError(
            f"{LEAF} is {dtype}, so x looks quantised, and one dtype for all its floats would round its "
            "scales; say what to cast with a mapping such as dtype={'float16': 'bfloat16'}, or get the decoded weights "
            "of a published model from interop.checkpoints.open"
        )
    return 0


cdef int name_leaf_in(object error, str name, str function) except -1:
    """Put the name of a leaf into an error that was raised for it. Naming every leaf beforehand would be slow."""
    if error.args and type(error.args[0]) is str:
        error.args = (error.args[0].replace(LEAF, name), *error.args[1:])
    error.add_note(f"interop.{function} was reading {name}")
    return 0


cdef Nest take_apart_unpacked(object x, list batches, bint unfolds=False):
    """Return the Nest for `x`, with each Packed in it replaced by its contents, which are also added to `batches`.

    The result is None if `x` is neither a container nor a Packed that holds one. `unfolds` is as for `take_apart`.
    """
    if type(x) is Packed:
        batches.append(packed.unpack(x, "x"))
        return take_apart(batches[0].nest, unfolds)
    cdef Nest nest = take_apart(x, unfolds)
    if nest is None:
        return None
    cdef list contents = None
    cdef Py_ssize_t index
    for index, leaf in enumerate(nest.leaves):
        if type(leaf) is Packed:
            batches.append(packed.unpack(leaf, nest.name_of_leaf(index)))
            contents = contents or [nest] * len(nest.leaves)
            contents[index] = batches[-1].nest
    return nest if contents is None else take_apart(nest.rebuilt(contents), unfolds)


cdef Decision without_sharing(Decision decision):
    """Return the decision for a copy of a packed leaf, if the result would otherwise hold the whole of its batch."""
    if decision.action not in (KEEP, SHARE) or decision.copy_reason is not None:
        return decision
    cdef Tensor leaf = decision.x
    note_copy(nbytes_of(leaf), "it is a small leaf of a large packed batch")
    return decide(backend_of(leaf, None).cast(leaf, leaf.dtype), decision.name, decision.request)


cdef list borrow(list decisions):
    """Return a Tensor for each decision, for use only during the call. So its framework stays free to move it."""
    cdef Decision decision
    return [decision.source if decision.action == SHARE else carry_out(decision) for decision in decisions]


cdef list find_ties(list decisions):
    """Remove each decision that gives what an earlier one does. Return the new index of each, or None if all stay."""
    cdef Decision decision
    if len(decisions) < 2 or len(decisions) == len({
        0 if decision.action == LOAD else <size_t>decision.source.data for decision in decisions
    }):
        return None
    cdef list distinct = [], indices = []
    cdef dict index_of_identity = {}
    for decision in decisions:
        if decision.action == LOAD:
            identity = reader_of(decision.x).identity(decision.x)
        else:
            identity = identity_of(decision.source)
        index = index_of_identity.setdefault((identity, decision.dtype.index), len(distinct))
        indices.append(index)
        if index == len(distinct):
            distinct.append(decision)
        elif decision.action != SHARE:  # Views of one array may differ in being writable, and a copy suits both.
            distinct[index] = decision
    decisions[:] = distinct
    return indices


cdef Request request_like(Request model):
    """Return a copy of a request, for the caller to change."""
    cdef Request request = new_request(model.target, model.copy)
    request.refused, request.allows_substitutes, request.like = model.refused, model.allows_substitutes, model.like
    request.device, request.names_gpu, request.uploader = model.device, model.names_gpu, model.uploader
    request.always_uploads, request.has_staged_sources = model.always_uploads, model.has_staged_sources
    return request


cdef Decision decide_cast(object x, DType dtype, Request request):
    """Return the decision for a field whose only option is `dtype`, and which is shared if it has that already."""
    request = request_like(request)
    request.casts = request.scalar_casts = dict.fromkeys(ALL_DTYPES, dtype)
    cdef Decision decision = decide(x, LEAF, request)
    if decision.action != KEEP and decision.source.dtype is not decision.dtype:
        check_has_values(decision.source.dtype)
        check_has_values(dtype)
        if decision.source.dtype.kind == COMPLEX and dtype.kind != COMPLEX:
            raise TypeError(f"{LEAF} is {decision.source.dtype}, and {dtype} would lose its imaginary part")
        if decision.dtype is not dtype or (is_integer(decision.source.dtype) and is_integer(dtype)):
            check_values(decision)
    return decision


cdef DType dtype_of_field(Tensor source, object dtype, Options options, Request request, object float_dtype):
    """Return the dtype of a field's result, given its own `dtype` or None. Return None if that is left to `convert`."""
    cdef bint normalizes = options.subtract is not None or options.scale is not None
    cdef dict casts = request.casts if source.axes.ndim else request.scalar_casts
    if dtype is None and casts is not None:
        dtype = casts.get(source.dtype)
    if dtype is None and normalizes and (is_integer(source.dtype) or source.dtype.kind == BOOL):
        return None if float_dtype is None else as_dtype(float_dtype)
    cdef DType wanted = source.dtype if dtype is None else as_dtype(dtype)
    if normalizes:
        return wanted
    cdef DType held = request.target.substitute_dtype(wanted, LEAF)
    if held is not wanted or (is_integer(source.dtype) and is_integer(held) and not options.saturate):
        check_fits(source, held, LEAF)
    return held


cdef bint is_small_upload(Conversion conversion, Request request) except -1:
    """Say whether a field is best converted on the host, so that it can share a transfer with other small leaves."""
    cdef int64_t nbytes = count_elements(&conversion.prototype.axes) * conversion.dtype.itemsize
    if request.uploader is None or nbytes > min(MAX_SMALL_FIELD, nbytes_of(conversion.origin) + MAX_ADDED_BY_WIDENING):
        return False
    return all([backend_of(tensor, None).is_synchronous for tensor in (conversion.origin, *conversion.inputs[1:])])


cdef object convert_field(object x, dict given, Request request, object float_dtype):
    """Convert a leaf with the options of `convert` that are `given`. Return its result, or the Decision for that."""
    if request.copy is False:
        raise BufferError(f"{LEAF} cannot be shared, because fields converts it; pass copy=None to allow a copy")
    cdef Reader reader = reader_of(x)
    cdef Reading how = Reading(downloads=request.downloads, prefers_device=request.uploader is not None, defers=True)
    cdef Tensor source = read_as(reader, x, LEAF, how)
    dtype = given.get("dtype")
    if source is not None and float_dtype is not None and dtype is None:
        check_not_quantized(source.dtype)
    cdef Options options = options_of_field(given)
    if source is None:  # Any option but a cast needs the whole of a lazy array.
        source = read_as(reader, x, LEAF, Reading(is_for_cast=True))
        if dtype is None and source.dtype is not x.dtype:  # It has been decoded into a wider type.
            dtype = (request.casts or {}).get(x.dtype, x.dtype)
    dtype = dtype_of_field(source, dtype, options, request, float_dtype)

    cdef Result result = open_result(request.target, None, None, WORKING)
    cdef Conversion conversion
    try:
        conversion = conversion_for(result, apply_image_mode(x, source, options), dtype, options)
    except (TypeError, ValueError) as error:
        error.args = (f"{error} (x stands for the field {LEAF})",)
        raise
    request.target.check_dtype(conversion.dtype, LEAF)
    cdef bint is_small = is_small_upload(conversion, request)
    if is_small:
        result.target = TENSORS
    elif request.places_results:
        result.placement, result.backend = request, request.uploader
    if reader.target is result.target and (reader.results is result.target or conversion.reordered_axis < 0):
        result.like = x  # A JAX result takes its sharding from it, and a Pillow result its mode.
    conversion.write_whole(result)
    note_copy(nbytes_of(result.tensor), "convert")
    if is_small:
        return decide(result.finish(), LEAF, request_like(request))
    result.backend.end_upload(result.tensor)
    return result.finish()


cdef dict options_by_leaf(Nest nest, object fields):
    """Return the options that `fields` has for each leaf, by the leaf's index, without those that are None."""
    cdef list paths = [], links = []
    if nest is not None:
        nest.list_items(nest.met[0], (), paths, links)
    cdef dict found = {}
    for index, key in match_fields(fields, paths).items():
        given = {name: value for name, value in fields[key].items() if value is not None}
        if given and links[index] is None:
            raise TypeError(
                f"fields has options for {key!r}, which holds Python's own values and not an array; "
                "numpy.asarray makes one from a list or a number"
            )
        if given:
            found[links[index]] = given
    return found


cdef list convert_leaves(Nest nest, Request request, list batches, object float_dtype, dict fields, bint borrows):
    """Return the results for the leaves, as `Nest.rebuilt` takes them. All are checked before any is shared.

    `batches` are the unpacked batches that the nest holds, and `fields` is from `options_by_leaf`, or None. With
    `borrows`, the results are those of `borrow`.
    """
    cdef list results = [nest] * len(nest.leaves)  # A Decision stands here until it has been carried out.
    cdef list decisions = []
    cdef set copied_out = None  # the ids of the leaves that must not share their batch's memory
    cdef Decision decision
    cdef Py_ssize_t index
    if batches and request.copy is None and not borrows:
        copied_out = {id(leaf) for batch in batches for leaf in batch.small_leaves}
    for index, leaf in enumerate(nest.leaves):
        given = None if fields is None else fields.get(index)
        try:
            if given is None:
                decision = decide(leaf, LEAF, request)
                if float_dtype is not None and decision.action != LOAD:
                    check_not_quantized(decision.dtype if decision.action == KEEP else decision.source.dtype)
                check_values(decision)
            elif given.keys() == {"dtype"}:
                decision = decide_cast(leaf, as_dtype(given["dtype"]), request)
            else:
                results[index] = converted = convert_field(leaf, given, request, float_dtype)
                if type(converted) is not Decision:
                    continue
                decision = converted
            if copied_out and id(decision.x) in copied_out:
                decision = without_sharing(decision)
        except Exception as error:
            if given is None and is_no_numbers(error):  # Such a leaf passes unchanged.
                continue
            name_leaf_in(error, nest.name_of_leaf(index), "pack" if borrows else "to")
            raise
        if decision.action == KEEP:
            results[index] = decision.x
        else:
            results[index] = decision
            decisions.append(decision)

    cdef list ties = find_ties(decisions)
    if not (borrows or fields):  # A field that has been converted would cross the bus twice.
        for batch in batches:
            upload_as_one(decisions, batch.elements)
    cdef list arrays = borrow(decisions) if borrows else carry_out_all(decisions)
    cdef Py_ssize_t turn = 0
    for index in range(len(results)):
        if type(results[index]) is Decision:
            results[index] = arrays[turn if ties is None else <Py_ssize_t>ties[turn]]
            turn += 1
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
    results = convert_leaves(nest, request, batches, float_dtype=None, fields=None, borrows=True)
    return nest.rebuilt(results), [result for result in results if result is not nest]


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
            request = request_like(request)
            request.like = like
        cdef Decision decision = decide(x, name, request)
        check_values(decision)
        return carry_out(decision)


cdef Request request_for(object target, object device, object copy, object stream):
    """Check these arguments of `to`, and return them as a Request. Uploads run on `stream`, unless that is None."""
    cdef Request request = new_request(target_named(target, "target"), copy)
    request.allows_substitutes = True
    if device is not None:
        set_device(request, device, stream)
    return request


def move(
    x, target, *, dtype=None, device=None, fields=None, copy=None, stream=None, bint non_blocking=False,
    bint is_staged=False,
):
    """Convert a nest as `to` does, with more options for a loader that uploads batches ahead of their use.

    With a `stream`, each array is copied to the device on it, and with `non_blocking` a pinned one may be read later.
    `is_staged` says that `x` is such a copy, in temporary memory, which the target must not keep.
    """
    cdef Request request = request_for(target, device, True if is_staged else copy, stream)
    request.has_staged_sources = is_staged
    if non_blocking:
        request.uploader.read_pinned_later()
    return convert_to(x, request, dtype, fields)


cdef object convert_to(object x, Request request, object dtype, object fields):
    """Check the `dtype` and `fields` arguments of `to`, and carry out the request with them."""
    if dtype is not None:
        request.casts = request.scalar_casts = casts_for(dtype)
    if fields is not None:
        check_fields(fields, CONVERT_OPTIONS)
    return convert_all(x, request, None if dtype is None or isinstance(dtype, Mapping) else dtype, fields or None)


cdef object convert_all(object x, Request request, object float_dtype, object fields):
    """Carry out a request for an array, or for every array of a nest. `float_dtype` is any one for all floats."""
    cdef list batches = []
    cdef Nest nest = take_apart_unpacked(x, batches, unfolds=fields is not None)
    cdef dict options = None if fields is None else options_by_leaf(nest, fields)
    cdef Decision decision
    # A checkpoint's fp8 weights have no scales. A nest's other fp8 leaves are refused.
    if float_dtype is not None and (nest is not None or isinstance(x, LazyArray)):
        request.casts = request.scalar_casts = with_unscaled_fp8(request.casts, float_dtype)
    if nest is None:
        decision = decide(batches[0].nest if batches else x, "x", request)
        check_values(decision)
        return carry_out(decision)
    if float_dtype is not None:
        request.scalar_casts = without_narrowed_scalars(request.casts)
    return nest.rebuilt(convert_leaves(nest, request, batches, float_dtype, options, borrows=False))


def to(x, target, *, dtype=None, device=None, fields=None, copy=None):
    """Convert an array, or every array of a batch or a model, to one framework, dtype and device.

    Memory is shared where that is safe. Each container comes back with its type and its other state. Anything but an
    array of numbers passes unchanged, and leaves that are the same memory give one result, so tied weights stay tied.

    Args:
        x: An array of any framework, or a nest of mappings, lists, tuples, deques, SimpleNamespaces, dataclasses, attrs
            classes and the pytrees of JAX and torch. A `Packed`, alone or inside a nest, is unpacked. An Arrow table
            or record batch becomes a dict of its columns.
        target: "numpy", "torch", "jax", "cupy", "tensorflow", "mlx", "onnxruntime", "arrow", "pillow" or "tensor".
        dtype: A float type for the 16- to 64-bit float arrays, or a mapping such as `{"int64": "int32"}`. A float type
            does not narrow a nest's arrays of rank 0 below float32.
        device: "cpu", a name such as "cuda:1", or "cuda" for the GPU that the target would pick itself. By default an
            array stays where it is, if the target has arrays there.
        fields: Options of `interop.convert` for single arrays of the nest, by key, attribute name or index, or by a
            tuple of those for a deeper one. A field's `dtype` overrides the call's. On the way to a GPU the narrower
            dtype crosses the bus. Integers that do not fit a narrower integer type are clamped only with `saturate`.
        copy: None shares the memory where that is safe, and otherwise copies it once. False raises BufferError instead
            of copying, and for JAX and TensorFlow is your promise not to write to `x`. True always copies.

    Returns:
        The target's array, or a nest like `x` that holds the target's arrays.

    Raises:
        BufferError: `copy=False` and a copy is needed, or a torch tensor requires grad.
        OverflowError: An integer does not fit its new dtype, which is 32 bits wide for JAX without `jax_enable_x64`.
        TypeError: The target lacks an array's dtype, or a container cannot be rebuilt.
        ValueError: `dtype` is a float type and the nest holds fp8 or 4-bit arrays, whose scales it would round.
            Or a key of `fields` matches nothing.

    Example:
        >>> batch = {"pixels": np.zeros((2, 3)), "ids": np.int64([7, 8]), "names": ["a", "b"]}
        >>> moved = interop.to(batch, "torch", dtype="bfloat16")
        >>> moved["pixels"].dtype, moved["ids"].dtype, moved["names"]
        (torch.bfloat16, torch.int64, ['a', 'b'])
        >>> photos, labels = np.zeros((8, 32, 32, 3), np.uint8), np.arange(8)
        >>> photo = dict(dtype="float16", layout="NHWC->NCHW", scale=1 / 255)
        >>> images, labels = interop.to((photos, labels), "torch", fields={0: photo})
        >>> images.shape, images.dtype
        (torch.Size([8, 3, 32, 32]), torch.float16)
    """
    return convert_to(x, request_for(target, device, copy, None), dtype, fields)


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
    return convert_all(x, request, float_dtype=None, fields=None)
