"""Reads, checks and writes the header of a safetensors file."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from .._array.dtype import DType, as_dtype
from .file_kinds import PREFIX_BYTES, identify

MAX_JSON_BYTES = 100_000_000  # the format's own limit
MAX_JSON_MARKS = 4_000_000  # commas and opening brackets, of which a tensor takes about 8
_MAX_RANK = 64
_METADATA = "__metadata__"
_DTYPES = {
    code: as_dtype(name)
    for code, name in {
        **{"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64", "F4": "float4_e2m1fn_x2"},
        **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
        **{
            f"{code}{bits}": f"{name}{bits}" for code, name in (("I", "int"), ("U", "uint")) for bits in (8, 16, 32, 64)
        },
        **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu"},
        **{"F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz"},
    }.items()
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_SOME_TOKENS = re.compile(rb'(?:[^"]{1,256}+|%s){1,4096}+' % _STRING, re.DOTALL)


class Entry(NamedTuple):
    start: int  # in the file
    end: int
    dtype: DType
    shape: tuple[int, ...]


class Header(NamedTuple):
    entries: dict[str, Entry]
    metadata: dict[str, str]
    end: int  # of the last tensor


class Damage(ValueError):
    """Says what is wrong, but not yet with which file."""


def read_header(file: BinaryIO, size: int, name: object) -> Header:
    """Read the header of a file of `size` bytes, from its start. Errors call the file `name`."""
    prefix = file.read(8)
    length = int.from_bytes(prefix, "little")
    try:
        if len(prefix) < 8:
            raise Damage(f"it has only {len(prefix)} bytes")
        if length > MAX_JSON_BYTES:
            raise Damage(f"it starts with {prefix!r}, which claims a header of over {MAX_JSON_BYTES:,} bytes")
        if 8 + length > size:
            raise Damage(f"it is truncated: its header claims {length} bytes, but only {size - 8} follow")
        header = parse_object(file.read(length))
        notes = header.pop(_METADATA, None)
        if notes is not None and not is_text_to_text(notes):
            raise Damage(f"its metadata must map text to text, but is {notes!r:.80}")
        entries = {key: _read_entry(key, fields, 8 + length, name) for key, fields in header.items()}
        return Header(entries, notes or {}, _check_coverage(entries, 8 + length, size))
    except Damage as damage:
        file.seek(0)
        if kind := identify(file.read(PREFIX_BYTES), "safetensors"):
            raise ValueError(f"{name} is not a safetensors file: it is {kind}") from None
        raise ValueError(f"{name} is damaged, or not a safetensors file: {damage}") from None


def write_header(
    tensors: Mapping[str, tuple[DType, tuple[int, ...]]], metadata: Mapping[str, str] | None
) -> tuple[bytes, dict[str, Entry]]:
    """Return the header for tensors of these dtypes and shapes, and their entries in the order of their data."""
    header: dict[str, Any] = {} if metadata is None else {_METADATA: dict(metadata)}
    header |= {name: _describe(name, *described) for name, described in tensors.items()}
    # With the widest items first, every tensor is aligned.
    order, end = sorted(tensors, key=lambda name: -tensors[name][0].itemsize), 0
    for name in order:
        start, end = end, end + math.prod(tensors[name][1]) * tensors[name][0].itemsize
        header[name]["data_offsets"] = [start, end]
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > MAX_JSON_BYTES:
        raise ValueError(f"the names and metadata take {len(text):,} bytes, and the format allows {MAX_JSON_BYTES:,}")
    if _has_too_many_marks(text):
        raise ValueError(f"{len(tensors):,} tensors are too many for one file; save them in several")
    places = {name: [8 + len(text) + offset for offset in header[name]["data_offsets"]] for name in order}
    entries = {name: Entry(start, end, *tensors[name]) for name, (start, end) in places.items()}
    return len(text).to_bytes(8, "little") + text, entries


def is_text_to_text(mapping: object) -> bool:
    return isinstance(mapping, Mapping) and all(isinstance(text, str) for item in mapping.items() for text in item)


def check_name(name: object, mapping: str) -> str:
    """Return a tensor's name if a file can hold it. It is a key of the argument called `mapping`."""
    if not isinstance(name, str):
        raise TypeError(f"each key of {mapping} must be a str, got {name!r}")
    if name == _METADATA:
        raise ValueError(f"the format reserves the name {_METADATA!r}; pass text as metadata=")
    return name


def _describe(name: str, dtype: DType, shape: tuple[int, ...]) -> dict[str, Any]:
    code = _CODES.get(dtype)
    if code is None:
        raise TypeError(
            f"arrays[{name!r}] has dtype {dtype}, which safetensors lacks; "
            "convert it, or pack a 4-bit type with interop.blocks.encode"
        )
    if code == "F4" and not shape:
        raise ValueError(f"arrays[{name!r}] is {dtype} of rank 0, and the file needs an axis for its two values")
    return {"dtype": code, "shape": [*shape[:-1], 2 * shape[-1]] if code == "F4" else shape}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the name {key!r:.80} is given twice")
    return fields


def _count_marks(text: bytes) -> int:
    return sum(map(text.count, (b",", b"[", b"{")))


def _has_too_many_marks(text: bytes) -> bool:
    """Say whether parsing would make too many objects. Marks within strings make none, and take longer to discount."""
    if len(text) <= MAX_JSON_MARKS or _count_marks(text) <= MAX_JSON_MARKS:
        return False
    marks = position = 0
    while marks <= MAX_JSON_MARKS and (tokens := _SOME_TOKENS.match(text, position)):
        marks += _count_marks(re.sub(_STRING, b"", memoryview(text)[position : tokens.end()], flags=re.DOTALL))
        position = tokens.end()
    return marks > MAX_JSON_MARKS


def parse_object(text: bytes, *, allows_repeats: bool = False) -> dict[str, Any]:
    """Parse a JSON object, or raise Damage. If it `allows_repeats` of a name, the last counts."""
    if _has_too_many_marks(text):
        raise Damage(f"its JSON header has over {MAX_JSON_MARKS:,} entries, the limit for some 500,000 tensors")
    try:
        parsed = json.loads(text.decode("utf-8-sig"), object_pairs_hook=dict if allows_repeats else _without_repeats)
    except (ValueError, RecursionError) as error:
        raise Damage(f"its JSON header cannot be read: {error}") from None
    if not isinstance(parsed, dict):
        raise Damage(f"its JSON header must be an object, but is {parsed!r:.80}")
    return parsed


def _read_entry(name: str, fields: Any, base: int, file: object) -> Entry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, end]} if all(
            type(size) is int and 0 <= size < 2**63 for size in (*shape, start, end)
        ):
            pass
        case _:
            raise Damage(f"tensor {name!r:.80} needs a dtype, a shape and two data offsets, but has {fields!r:.200}")
    if code in ("F6_E2M3", "F6_E3M2"):
        raise TypeError(f"{file} holds tensor {name!r} of dtype {code}, and 6-bit types are not supported")
    if code not in _DTYPES:
        raise Damage(f"tensor {name!r:.80} has the unknown dtype {code!r:.80}")
    dtype = _DTYPES[code]
    if len(shape) > _MAX_RANK or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise Damage(f"tensor {name!r:.80} has shape {shape!r:.80}, which is too large")
    if code == "F4":
        if math.prod(shape) % 2:
            raise Damage(f"tensor {name!r:.80} is F4 of shape {shape}, which does not fill whole bytes")
        if shape[-1] % 2 and math.prod(shape) == 2 * (end - start):
            raise ValueError(f"{file} holds F4 tensor {name!r} of shape {shape}, and odd rows of F4 are not supported")
        shape[-1] //= 2
    if (nbytes := math.prod(shape) * dtype.itemsize) != end - start:
        raise Damage(f"tensor {name!r:.80} needs {nbytes} bytes for its shape, but has the offsets {start} and {end}")
    return Entry(base + start, base + end, dtype, tuple(shape))


def _check_coverage(entries: dict[str, Entry], position: int, size: int) -> int:
    """Check that the tensors follow one another, and return where they end. Some tools leave bytes after that."""
    for name, entry in sorted(entries.items(), key=lambda item: item[1][:2]):
        if entry.end > size:
            raise Damage(
                f"it is truncated: the offsets of tensor {name!r:.80} end {entry.end - size} bytes past its end"
            )
        if entry.start != position:
            fault = "overlap those of another" if entry.start < position else "leave a gap before it"
            raise Damage(f"the offsets of tensor {name!r:.80} {fault}")
        position = entry.end
    return position
