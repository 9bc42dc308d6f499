"""safetensors checkpoints, whole or sharded: mapped without a copy, and written atomically from any arrays."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, NamedTuple

from ._array.dtype import DType, as_dtype
from ._array.tensor import Tensor
from ._array.types import Array
from ._exchange.buffers import from_buffer
from ._system.files import replacing
from ._system.mapping import MappedFile
from ._toolkit.files import Deferred

__all__ = ["load", "metadata", "save"]

_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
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


class _Entry(NamedTuple):
    start: int  # in the file
    end: int
    dtype: DType
    shape: tuple[int, ...]


class _Damage(ValueError):
    """Says what is wrong, but not yet with which file."""


def load(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Map a file, or the shards that a `*.index.json` names, and return its Tensors by name. Only headers are read.

    The mapping is copy-on-write: the Tensors may be written, and the file never changes. `interop.to` hands them to a
    framework. `F4` becomes `float4_e2m1fn_x2`, with its last extent halved.
    """
    file = Path(os.fsdecode(path))
    if file.suffix != ".json":
        return _map_tensors(file)
    homes, _ = _read_index(file)
    shards = {home: _map_tensors(file.parent / home) for home in dict.fromkeys(homes.values())}
    for name, home in homes.items():
        if name not in shards[home]:
            raise ValueError(f"{file} is damaged: it puts tensor {name!r} in {home}, which has none of that name")
    return {name: shards[home][name] for name, home in homes.items()}


def metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    """The text that a file or a `*.index.json` holds beside its tensors. An index's numbers come as their JSON."""
    file = Path(os.fsdecode(path))
    if file.suffix == ".json":
        return _read_index(file)[1]
    with open(file, "rb") as opened:
        return _read_header(opened, file)[1]


def save(
    path: str | os.PathLike[str], arrays: Mapping[str, Array], *, metadata: Mapping[str, str] | None = None
) -> None:
    """Write named arrays of any framework, strides and device, through a few MiB of memory.

    A reader of `path` finds the old file or the new, whole.
    """
    if not isinstance(arrays, Mapping):
        raise TypeError(f"arrays must be a mapping from names to arrays, got {type(arrays).__name__}")
    if metadata is not None and not _is_text_to_text(metadata):
        raise TypeError(f"metadata must be a mapping from str to str, got {metadata!r:.200}")
    if os.fsdecode(path).endswith(".json"):
        raise ValueError(f"path is {os.fsdecode(path)!r}, which load would take for an index; end it in .safetensors")
    sources = {_checked_name(name): Deferred(array, f"arrays[{name!r}]") for name, array in arrays.items()}
    header: dict[str, Any] = {} if metadata is None else {_METADATA: dict(metadata)}
    header |= {name: _describe(name, source) for name, source in sources.items()}
    # With the widest items first, every tensor is aligned.
    order, end = sorted(sources, key=lambda name: -sources[name].dtype.itemsize), 0
    for name in order:
        start, end = end, end + math.prod(sources[name].shape) * sources[name].dtype.itemsize
        header[name]["data_offsets"] = [start, end]
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > _MAX_HEADER_BYTES:
        raise ValueError(
            f"the names and metadata take {len(text):,} bytes, and the format allows {_MAX_HEADER_BYTES:,}"
        )
    with replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in order:
            sources[name].write_to(file)


def _is_text_to_text(mapping: object) -> bool:
    return isinstance(mapping, Mapping) and all(isinstance(text, str) for item in mapping.items() for text in item)


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"each key of arrays must be a str, got {name!r}")
    if name == _METADATA:
        raise ValueError(f"the format reserves the name {_METADATA!r}; pass text as metadata=")
    return name


def _describe(name: str, source: Deferred) -> dict[str, Any]:
    code, shape = _CODES.get(source.dtype), source.shape
    if code is None:
        raise TypeError(
            f"arrays[{name!r}] has dtype {source.dtype}, which safetensors lacks; "
            "convert it, or pack a 4-bit type with interop.blocks.encode"
        )
    if code == "F4" and not shape:
        raise ValueError(f"arrays[{name!r}] is {source.dtype} of rank 0, and the file needs an axis for its two values")
    return {"dtype": code, "shape": [*shape[:-1], 2 * shape[-1]] if code == "F4" else shape}


def _map_tensors(path: Path) -> dict[str, Tensor]:
    with open(path, "rb") as file:
        entries, _ = _read_header(file, path)
        memory = MappedFile(file, max([file.tell(), *(entry.end for entry in entries.values())]))
    return {name: from_buffer(memory, each.dtype, each.shape, offset=each.start) for name, each in entries.items()}


def _read_header(file: BinaryIO, path: Path) -> tuple[dict[str, _Entry], dict[str, str]]:
    size, prefix = os.fstat(file.fileno()).st_size, file.read(8)
    length = int.from_bytes(prefix, "little")
    try:
        if len(prefix) < 8:
            raise _Damage(f"it has only {len(prefix)} bytes")
        if length > _MAX_HEADER_BYTES:
            raise _Damage(f"it starts with {prefix!r}, which claims a header of over {_MAX_HEADER_BYTES:,} bytes")
        if 8 + length > size:
            raise _Damage(f"it is truncated: its header claims {length} bytes, but only {size - 8} follow")
        header = _parse(file.read(length))
        notes = header.pop(_METADATA, None)
        if notes is not None and not _is_text_to_text(notes):
            raise _Damage(f"its metadata must map text to text, but is {notes!r:.80}")
        entries = {name: _read_entry(name, fields, 8 + length, path) for name, fields in header.items()}
        _check_coverage(entries, 8 + length, size)
    except _Damage as damage:
        raise ValueError(f"{path} is damaged, or not a safetensors file: {damage}") from None
    return entries, notes or {}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the name {key!r:.80} is given twice")
        fields[key] = value
    return fields


def _parse(text: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(text.decode("utf-8-sig"), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise _Damage(f"its JSON header cannot be read: {error}") from None
    if not isinstance(parsed, dict):
        raise _Damage(f"its JSON header must be an object, but is {parsed!r:.80}")
    return parsed


def _are_sizes(values: object) -> bool:
    return isinstance(values, list) and all(type(value) is int and 0 <= value < 2**63 for value in values)


def _read_entry(name: str, fields: Any, base: int, path: Path) -> _Entry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, end]} if _are_sizes(
            [*shape, start, end]
        ):
            pass
        case _:
            raise _Damage(f"tensor {name!r:.80} needs a dtype, a shape and two data offsets, but has {fields!r:.200}")
    if code in ("F6_E2M3", "F6_E3M2"):
        raise TypeError(f"{path} holds tensor {name!r} of dtype {code}, and 6-bit types are not supported")
    if code not in _DTYPES:
        raise _Damage(f"tensor {name!r:.80} has the unknown dtype {code!r:.80}")
    if len(shape) > _MAX_RANK or math.prod(filter(None, shape)) * _DTYPES[code].itemsize >= 2**63:
        raise _Damage(f"tensor {name!r:.80} has shape {shape!r:.80}, which is too large")
    if code == "F4":
        if not shape or shape[-1] % 2:
            raise _Damage(f"tensor {name!r:.80} is F4 of shape {shape}, whose rows do not fill whole bytes")
        shape[-1] //= 2
    if (nbytes := math.prod(shape) * _DTYPES[code].itemsize) != end - start:
        raise _Damage(f"tensor {name!r:.80} needs {nbytes} bytes for its shape, but has the offsets {start} and {end}")
    return _Entry(base + start, base + end, _DTYPES[code], tuple(shape))


def _check_coverage(entries: dict[str, _Entry], position: int, size: int) -> None:
    """The format has the tensors fill the file, so that nothing else can hide in it."""
    for name, entry in sorted(entries.items(), key=lambda item: item[1][:2]):
        if entry.end > size:
            raise _Damage(
                f"it is truncated: the offsets of tensor {name!r:.80} end {entry.end - size} bytes past its end"
            )
        if entry.start != position:
            fault = "overlap those of another" if entry.start < position else "leave a gap before it"
            raise _Damage(f"the offsets of tensor {name!r:.80} {fault}")
        position = entry.end
    if position != size:
        raise _Damage(f"its last {size - position} bytes belong to no tensor")


def _read_index(path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each tensor's shard, and the metadata."""
    try:
        if path.stat().st_size > _MAX_HEADER_BYTES:
            raise _Damage(f"it has over {_MAX_HEADER_BYTES:,} bytes")
        index = _parse(path.read_bytes())
        homes, notes = index.get("weight_map"), index.get("metadata") or {}
        if not _is_text_to_text(homes) or not isinstance(notes, dict):
            raise _Damage("it needs a weight_map from names to files, and any metadata must be an object")
        # By name alone, since a download cache makes each shard a link to another folder.
        for home in set(index["weight_map"].values()):
            if (place := PureWindowsPath(home)).anchor or ".." in place.parts or not place.parts or "\0" in home:
                raise _Damage(f"the shard {home!r:.200} is outside its folder")
    except _Damage as damage:
        raise ValueError(f"{path} is damaged, or not a safetensors index: {damage}") from None
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for key, value in notes.items()
    }
    return index["weight_map"], texts
