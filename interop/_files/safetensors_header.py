"""Reads, checks and writes the header of a safetensors file, which is laid out like this:

8 bytes   the length of the JSON, little-endian
JSON      for each tensor's name, its dtype, shape and data offsets; and any text under "__metadata__"
data      the tensors, one after another. The offsets count from here.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from .._array.dtype import DType, as_dtype
from .kinds import PREFIX_BYTES, identify

MAX_JSON_BYTES = 100_000_000  # the format's own limit
# The *marks* are the commas and opening brackets, whose number bounds that of the objects that parsing would make. A
# tensor takes about 8.
MAX_JSON_MARKS = 4_000_000
_LENGTH_BYTES = 8
_DATA_ALIGNMENT = 64  # of the data, in the files that we write
_MAX_RANK = 64
_METADATA = "__metadata__"
# The format's code for each dtype.
_DTYPE_NAMES = {
    "BOOL": "bool",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "F4": "float4_e2m1fn_x2",  # a file's shape counts the values, and ours counts the pairs
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "BF16": "bfloat16",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
}
_DTYPES = {code: as_dtype(name) for code, name in _DTYPE_NAMES.items()}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_STRING = rb'"(?:[^"\\]++|\\.)*+"'  # one JSON string, with its escapes
# A stretch of JSON that does not end inside a string: a bounded number of strings and of short runs between them.
_SOME_TOKENS = re.compile(rb'(?:[^"]{1,256}+|%s){1,4096}+' % _STRING, re.DOTALL)


class Entry(NamedTuple):
    """Where one tensor lies in a file, and what it is."""

    start: int  # in bytes from the start of the file, as `end` is
    end: int
    dtype: DType
    shape: tuple[int, ...]


class Header(NamedTuple):
    """A header that has been read and checked."""

    entries: dict[str, Entry]  # by the tensor's name
    metadata: dict[str, str]
    end: int  # of the last tensor


class DamageError(ValueError):
    """A fault in a file's contents. The message does not name the file, so a caller catches it and adds that."""


def read_header(file: BinaryIO, size: int, name: object) -> Header:
    """Read the header of a file of `size` bytes, from its start. Errors call the file `name`."""
    prefix = file.read(_LENGTH_BYTES)
    length = int.from_bytes(prefix, "little")
    data_start = _LENGTH_BYTES + length
    try:
        if len(prefix) < _LENGTH_BYTES:
            raise DamageError(f"it has only {len(prefix)} bytes")
        if length > MAX_JSON_BYTES:
            raise DamageError(f"it starts with {prefix!r}, which claims a header of over {MAX_JSON_BYTES:,} bytes")
        if data_start > size:
            raise DamageError(
                f"it is truncated: its header claims {length} bytes, but only {size - _LENGTH_BYTES} follow"
            )
        header = parse_object(file.read(length))
        metadata = header.pop(_METADATA, None)
        if metadata is not None and not is_str_to_str(metadata):
            raise DamageError(f"its metadata must map text to text, but is {metadata!r:.80}")
        entries = {key: _read_entry(key, fields, data_start, name) for key, fields in header.items()}
        return Header(entries, metadata or {}, _check_coverage(entries, data_start, size))
    except DamageError as damage:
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
    order = sorted(tensors, key=lambda name: -tensors[name][0].itemsize)
    offset = 0
    for name in order:
        dtype, shape = tensors[name]
        nbytes = math.prod(shape) * dtype.itemsize
        header[name]["data_offsets"] = [offset, offset + nbytes]
        offset += nbytes
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _DATA_ALIGNMENT)
    if len(text) > MAX_JSON_BYTES:
        raise ValueError(f"the names and metadata take {len(text):,} bytes, and the format allows {MAX_JSON_BYTES:,}")
    if _has_too_many_marks(text):
        raise ValueError(f"{len(tensors):,} tensors are too many for one file; save them in several")
    data_start = _LENGTH_BYTES + len(text)
    entries = {}
    for name in order:
        start, end = header[name]["data_offsets"]
        entries[name] = Entry(data_start + start, data_start + end, *tensors[name])
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text, entries


def is_str_to_str(mapping: object) -> bool:
    """Say whether `mapping` is a mapping whose keys and values are all strings."""
    return isinstance(mapping, Mapping) and all(isinstance(text, str) for item in mapping.items() for text in item)


def check_name(name: object, mapping: str) -> str:
    """Return a tensor's name if a file can hold it. It is a key of the argument called `mapping`."""
    if not isinstance(name, str):
        raise TypeError(f"each key of {mapping} must be a str, got {name!r}")
    if name == _METADATA:
        raise ValueError(f"the format reserves the name {_METADATA!r}; pass text as metadata=")
    return name


def _describe(name: str, dtype: DType, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the header's JSON object for one tensor, without its offsets."""
    code = _CODES.get(dtype)
    if code is None:
        raise TypeError(
            f"arrays[{name!r}] has dtype {dtype}, which safetensors lacks; "
            "convert it, or pack a 4-bit type with interop.blocks.encode"
        )
    if code == "F4" and not shape:
        raise ValueError(f"arrays[{name!r}] is {dtype} of rank 0, and the file needs an axis for its two values")
    if code == "F4":
        shape = (*shape[:-1], 2 * shape[-1])
    return {"dtype": code, "shape": shape}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs of a JSON object as a dict, or raise ValueError if a name is repeated."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the name {key!r:.80} is given twice")
    return fields


def _count_marks(text: bytes) -> int:
    return sum(map(text.count, (b",", b"[", b"{")))


def _has_too_many_marks(text: bytes) -> bool:
    """Say whether parsing `text` would make too many objects.

    Marks inside strings make none. Leaving those out is slow, so it is done only if the plain count is too high.
    """
    if len(text) <= MAX_JSON_MARKS or _count_marks(text) <= MAX_JSON_MARKS:
        return False
    marks = position = 0
    while marks <= MAX_JSON_MARKS:
        tokens = _SOME_TOKENS.match(text, position)
        if tokens is None:  # the end, or a string that is never closed
            break
        marks += _count_marks(re.sub(_STRING, b"", memoryview(text)[position : tokens.end()], flags=re.DOTALL))
        position = tokens.end()
    return marks > MAX_JSON_MARKS


def parse_object(text: bytes, *, allows_repeats: bool = False) -> dict[str, Any]:
    """Parse a JSON object, or raise DamageError. If it `allows_repeats` of a name, the last counts."""
    if _has_too_many_marks(text):
        raise DamageError(f"its JSON has over {MAX_JSON_MARKS:,} entries, the limit for some 500,000 tensors")
    try:
        parsed = json.loads(text.decode("utf-8-sig"), object_pairs_hook=dict if allows_repeats else _without_repeats)
    except (ValueError, RecursionError) as error:
        raise DamageError(f"its JSON cannot be read: {error}") from None
    if not isinstance(parsed, dict):
        raise DamageError(f"its JSON must be an object, but is {parsed!r:.80}")
    return parsed


def _read_entry(name: str, fields: Any, data_start: int, file: object) -> Entry:
    """Check the JSON `fields` of the tensor `name`, and return its Entry. `file` is what errors call the file."""
    try:
        code, shape, (start, end) = fields["dtype"], fields["shape"], fields["data_offsets"]
        is_well_formed = type(code) is str and type(shape) is list
    except (LookupError, TypeError, ValueError):
        is_well_formed = False
    if is_well_formed:
        for size in (*shape, start, end):
            is_well_formed = is_well_formed and type(size) is int and 0 <= size < 2**63
    if not is_well_formed:
        raise DamageError(f"tensor {name!r:.80} needs a dtype, a shape and two data offsets, but has {fields!r:.200}")
    if code in ("F6_E2M3", "F6_E3M2"):
        raise TypeError(f"{file} holds tensor {name!r} of dtype {code}, and 6-bit types are not supported")
    if code not in _DTYPES:
        raise DamageError(f"tensor {name!r:.80} has the unknown dtype {code!r:.80}")
    dtype = _DTYPES[code]
    if len(shape) > _MAX_RANK or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise DamageError(f"tensor {name!r:.80} has shape {shape!r:.80}, which is too large")
    if code == "F4":
        if math.prod(shape) % 2:
            raise DamageError(f"tensor {name!r:.80} is F4 of shape {shape}, which does not fill whole bytes")
        if shape[-1] % 2 and math.prod(shape) == 2 * (end - start):
            raise ValueError(f"{file} holds F4 tensor {name!r} of shape {shape}, and odd rows of F4 are not supported")
        shape[-1] //= 2
    if (nbytes := math.prod(shape) * dtype.itemsize) != end - start:
        raise DamageError(
            f"tensor {name!r:.80} needs {nbytes} bytes for its shape, but has the offsets {start} and {end}"
        )
    return Entry(data_start + start, data_start + end, dtype, tuple(shape))


def _check_coverage(entries: dict[str, Entry], position: int, size: int) -> int:
    """Check that the tensors follow one another from `position` on, and return where they end.

    That may be before the file's `size`, since some tools leave bytes after the last tensor.
    """
    for name, entry in sorted(entries.items(), key=lambda item: item[1][:2]):
        if entry.end > size:
            raise DamageError(
                f"it is truncated: the offsets of tensor {name!r:.80} end {entry.end - size} bytes past its end"
            )
        if entry.start != position:
            fault = "overlap those of another" if entry.start < position else "leave a gap before it"
            raise DamageError(f"the offsets of tensor {name!r:.80} {fault}")
        position = entry.end
    return position
