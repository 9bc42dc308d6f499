"""`collate`: from samples to a batch on a device. Each field is one stack, and the small ones share a transfer."""

from collections.abc import Mapping
from typing import Any

from .._array.dtype import DType, as_dtype
from .._array.types import DTypeLike
from .._exchange.handover import wrap_new
from .._exchange.interface import Target
from .._exchange.reading import target_named
from .._nests.fields import Fields, check_fields, match_fields
from .._nests.narrowing import casts_for
from .._nests.to import move, to_like
from .._ops.operands import Result
from .dtypes import checked_dtype
from .samples import Field, take_apart
from .stacking import Batch, Members, plan_batch, read_members

_OPTIONS = dict.fromkeys(
    (
        *("dtype", "pad", "pad_side", "shape", "max_length", "pad_multiple", "mask"),
        *("layout", "channels", "subtract", "scale", "axis", "saturate", "resize", "rounding", "seed"),
    )
)
_SHARES_A_TRANSFER = 64 * 1024  # A field of up to this many bytes is stacked on the host, and uploaded with the others.


def collate(
    samples: Any, target: str, *, dtype: DTypeLike = None, device: object = None, fields: Fields | None = None
) -> Any:
    """Turn samples into one batch of a framework, on the host or a GPU, by stacking each of their fields.

    A field of arrays, images, numbers or lists of numbers becomes an array, and one of strings, bytes or other objects
    becomes a list. Python's numbers become bool, int64 or float64, or 32 bits wide for JAX without `jax_enable_x64`.
    Every sample is checked before anything is written. Under `functools.partial`, it is a DataLoader's `collate_fn`.

    Args:
        samples: A sequence of nests that all have one structure, such as dicts, tuples or dataclasses. It may also be
            an Arrow table or record batch, or a pandas or polars DataFrame, whose rows are the samples.
        target: The framework of the arrays: "numpy", "torch", "jax" or any other target of `interop.to`.
        dtype: A float type for the float fields, or a mapping such as `{"int64": "int32"}`, as in `interop.to`.
        device: "cpu", a name such as "cuda:1", or "cuda" for the GPU that the target would pick itself. Photos cross
            the bus as bytes, and small fields share one transfer.
        fields: Options of `stack` for some fields, each by its key, attribute name or index, or by a tuple of those
            for a deeper one. A field's `dtype` overrides the call's. With `pad`, the option `mask` names a new entry
            beside a field of a mapping, which is true where a sample's own entries are along its first axis.

    Returns:
        A nest like the first sample, or for a table a dict of its columns, with the samples on each array's first axis.

    Raises:
        OverflowError: An integer does not fit the dtype that the call or the target gives its field.
        ValueError: A field is missing, None or of another shape in some sample, which the message names with the field.
            Or `samples` is empty, or a key of `fields` matches nothing.

    Example:
        >>> samples = [{"ids": [5, 6, 7], "label": 1, "name": "a"}, {"ids": [8], "label": 0, "name": "b"}]
        >>> batch = interop.collate(samples, "numpy", fields={"ids": {"pad": 0, "mask": "mask"}})
        >>> batch["ids"].tolist(), batch["mask"].tolist()
        ([[5, 6, 7], [8, 0, 0]], [[True, True, True], [True, False, False]])
        >>> batch["label"], batch["name"]
        (array([1, 0]), ['a', 'b'])
    """
    maker = target_named(target, "target")
    uploads = target == "cupy" if device is None else Result(None, None, target, device).backend is not None
    casts = None if dtype is None else casts_for(dtype)
    float_dtype = None if dtype is None or isinstance(dtype, Mapping) else as_dtype(dtype)
    root, leaves = take_apart(samples)
    keys = {}
    if fields is not None:
        check_fields(fields, _OPTIONS)
        keys = match_fields(fields, [field.path for field in leaves])

    planned: list[tuple[Field, Batch, Field | None]] = []
    for index, field in enumerate(leaves):
        options = {} if fields is None or index not in keys else dict(fields[keys[index]])
        if field.holds_arrays():
            mask = _add_mask(field, options) if "mask" in options else None
            members = _read(field, options, dtype)
            if options.get("dtype") is None:
                options["dtype"] = _dtype_for(members, options, maker, casts, float_dtype)
            batch = plan_batch(members, **options)
            maker.check_dtype(batch.dtype, members.name_of(0))
            if mask is not None:
                mask.result = batch.mask()
            planned.append((field, batch, mask))
        else:
            field.result = field.as_list()
            if options:
                raise TypeError(
                    f"fields has options for {keys[index]!r}, but {field.prefix}[0]{field.suffix} is a "
                    f"{type(field.values[0]).__name__}, so that field becomes a list; leave them out"
                )

    together = []  # the fields that are on the host still, and are uploaded in one go
    for field, batch, mask in planned:
        if uploads and batch.is_on_host and batch.nbytes <= _SHARES_A_TRANSFER and not batch.widens_bytes:
            field.result = batch.write(Result(None, None, "tensor"))
            together.append(field)
        else:
            field.result = batch.write(Result(batch.members.first, None, target, device))
        if mask is None:
            continue
        if device is None and not batch.is_on_host:
            mask.result = move(to_like(mask.result, field.result), target)
        elif uploads:
            together.append(mask)
        else:
            mask.result = wrap_new(mask.result, maker, None)
    if together:
        uploaded = move([field.result for field in together], target, device=device)
        for field, array in zip(together, uploaded, strict=True):
            field.result = array
    return root.rebuilt()


def _read(field: Field, options: dict[str, Any], dtype: DTypeLike) -> Members:
    """Read the values of a field as the members of a stack."""
    is_cast = dtype is not None or options.get("dtype") is not None
    try:
        return read_members(
            field.values, field.prefix, field.suffix, options.get("max_length"), is_cast, options.get("resize")
        )
    except TypeError:
        field.check_present()
        raise


def _dtype_for(
    members: Members,
    options: dict[str, Any],
    target: Target,
    casts: dict[DType, DType] | None,
    float_dtype: DType | None,
) -> DType | None:
    """Return the dtype of a field whose options give none, or None for `stack` to report that one is needed."""
    dtype = checked_dtype(members, target, casts)
    if dtype is None:
        return None
    normalizes = options.get("subtract") is not None or options.get("scale") is not None
    if normalizes and dtype._kind in ("bool", "int", "uint"):
        return float_dtype
    if float_dtype is not None and (dtype._bits < 8 or (dtype._kind == "float" and dtype.itemsize == 1)):
        if dtype in members.dtypes():
            raise ValueError(
                f"{members.name_of(0)} is {dtype}, so the samples look quantised, and one dtype for all their floats "
                "would round their scales; say what to cast with a mapping such as dtype={'float16': 'bfloat16'}"
            )
    return dtype


def _add_mask(field: Field, options: dict[str, Any]) -> Field | None:
    """Take the `mask` option out of `options`, and return the new Field that it asks for beside `field`."""
    name, parent, place = options.pop("mask"), field.parent, f"{field.prefix}[0]{field.suffix}"
    if name is None:
        return None
    if not isinstance(name, str):
        raise TypeError(f"mask must be the name of the new entry, such as 'attention_mask', got {name!r}")
    if options.get("pad") is None:
        raise ValueError(f"mask is {name!r}, but {place} is not padded; give that field pad=value too")
    if parent is None or not parent.takes_entries():
        raise TypeError(f"mask adds an entry beside {place}, which is not in a mutable mapping; put it in a dict")
    if name in parent.keys or name in parent.added:
        raise ValueError(
            f"mask is {name!r}, but there is an entry of that name beside {place} already; "
            "choose another name, or leave mask out and give that entry its own pad"
        )
    mask = parent.added[name] = Field(None, (), parent, "", "")
    return mask
