"""Reads and writes safetensors files as they are stored, whole or in shards. A file is replaced atomically."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ._array.tensor import Tensor, empty
from ._array.types import Array
from ._cpu.files import MappedFile, read_rows
from ._exchange.reading import from_buffer
from ._files.arrays import NamedArray, PathLike, Source, binary_file, is_path, write_bytes, write_elements, writing
from ._files.kinds import PREFIX_BYTES
from ._files.model_files import find_weights, is_index, read_index, read_tensors
from ._files.safetensors_header import (
    MAX_JSON_BYTES,
    Entry,
    Header,
    check_name,
    is_str_to_str,
    read_header,
    write_header,
)
from ._files.version import FileVersion
from ._ops.convert import convert
from ._system.memory import usable_memory

__all__ = ["load", "metadata", "save"]

_SURELY_FITS = 4 << 20  # Reading so few bytes is quicker than asking how much memory there is.


def load(path: Source, *, mmap: bool = False) -> dict[str, Tensor]:
    """Return the tensors that a safetensors file stores, by name.

    Each is read into aligned memory of its own, so nothing that later happens to the file changes it. `interop.to`
    hands them to a framework. The dtype `F4` becomes `float4_e2m1fn_x2`, with its last extent halved.

    To get a quantised model's decoded weights instead of its stored parts, use `interop.checkpoints.open`.

    Args:
        path: The path of a file, of a `*.index.json` that names shards, or of a model's folder. It may also be a file's
            bytes, or a binary file object.
        mmap: Whether to map the files copy-on-write, and read only their headers. The files must then stay as they are
            while the Tensors live. Bytes are viewed instead.

    Returns:
        A dict from each name to its Tensor.

    Raises:
        ValueError: A file is damaged or of another format, or the folder holds several checkpoints.
        MemoryError: The tensors exceed the machine's memory, and `mmap` is false.

    Example:
        >>> interop.safetensors.save("model.safetensors", {"bias": np.float32([1, 2])})
        >>> weights = interop.to(interop.safetensors.load("model.safetensors"), "numpy")
        >>> weights["bias"].tolist()
        [1.0, 2.0]
    """
    if is_path(path):
        given = Path(os.fsdecode(path))
        found = find_weights(given, only_safetensors=True)
        if mmap:
            return read_tensors(found, _map_file, whole_set=found != given)
        return _read_files(read_tensors(found, _list_file, whole_set=found != given), found)
    if mmap and not isinstance(path, bytes | bytearray | memoryview):
        raise ValueError("mmap=True needs a path or bytes; leave it out to read a file object")
    contents = _contents_of(path)
    views = _tensors_in(contents, _header_in(contents))
    return views if mmap else {name: convert(view) for name, view in views.items()}


def metadata(path: Source) -> dict[str, str]:
    """Return the text that a safetensors file stores beside its tensors.

    Args:
        path: The path of a file, of a `*.index.json`, or of a model's folder; or a file's bytes, or a binary file
            object.

    Returns:
        A dict from str to str, which is empty if there is no metadata. An index gives its own metadata, in which any
        value that is not text comes as JSON.

    Example:
        >>> interop.safetensors.save("noted.safetensors", {"bias": np.zeros(2)}, metadata={"step": "100"})
        >>> interop.safetensors.metadata("noted.safetensors")
        {'step': '100'}
    """
    if not is_path(path):
        return _header_in(_contents_of(path)).metadata
    found = find_weights(Path(os.fsdecode(path)), only_safetensors=True)
    if is_index(found):
        return read_index(found).metadata
    with open(found, "rb") as file:
        return read_header(file, os.fstat(file.fileno()).st_size, found).metadata


def save(path: PathLike | BinaryIO, arrays: Mapping[str, Array], *, metadata: Mapping[str, str] | None = None) -> None:
    """Write named arrays to a safetensors file.

    The arrays pass through a few MiB of memory, whatever their size. The file is replaced atomically, so a reader of
    `path` finds the old file or the new one, whole.

    Args:
        path: The path to write, or a binary file object.
        arrays: A mapping from names to arrays of any framework, strides and device.
        metadata: Text to store beside them, as a mapping from str to str.

    Raises:
        TypeError: An array has a dtype that the format lacks.

    Example:
        >>> interop.safetensors.save("layer.safetensors", {"weight": np.eye(2), "bias": np.zeros(2)})
        >>> sorted(interop.safetensors.load("layer.safetensors"))
        ['bias', 'weight']
    """
    if not isinstance(arrays, Mapping):
        raise TypeError(f"arrays must be a mapping from names to arrays, got {type(arrays).__name__}")
    if metadata is not None and not is_str_to_str(metadata):
        raise TypeError(f"metadata must be a mapping from str to str, got {metadata!r:.200}")
    if is_path(path) and is_index(Path(os.fsdecode(path))):
        raise ValueError(f"path is {os.fsdecode(path)!r}, which load would take for an index; end it in .safetensors")
    sources = {name: NamedArray(arrays, check_name(name, "arrays"), "arrays") for name in arrays}
    header, entries = write_header({name: (each.dtype, each.shape) for name, each in sources.items()}, metadata)
    with writing(path) as file:
        write_bytes(file, memoryview(header))
        for name, entry in entries.items():
            write_elements(file, sources[name].fetch(), entry.shape, entry.dtype)


def _contents_of(source: Any) -> memoryview:
    """Return all the bytes of a buffer or of a binary file object."""
    is_bytes = isinstance(source, bytes | bytearray | memoryview)
    return memoryview(source if is_bytes else binary_file(source, "read").read()).cast("B")


def _header_in(contents: memoryview) -> Header:
    """Read the header of a file that is in memory, copying only as much of it as `read_header` may look at."""
    length = min(int.from_bytes(contents[:8], "little"), MAX_JSON_BYTES)
    return read_header(io.BytesIO(contents[: 8 + max(length, PREFIX_BYTES)]), len(contents), "the file")


def _list_file(path: Path) -> dict[str, tuple[FileVersion, Entry]]:
    """Read the header of one file, and return where each of its tensors is."""
    with open(path, "rb") as file:
        version = FileVersion.of(file, path)
        return {name: (version, entry) for name, entry in read_header(file, version.size, path).entries.items()}


def _read_files(places: dict[str, tuple[FileVersion, Entry]], path: Path) -> dict[str, Tensor]:
    """Read the tensors at these places into new memory. `path` is the file or the index that lists them."""
    total = sum(entry.end - entry.start for _, entry in places.values())
    try:
        if total > _SURELY_FITS and total > usable_memory():
            raise MemoryError
        tensors = {name: empty(entry.shape, entry.dtype) for name, (_, entry) in places.items()}
    except MemoryError:
        raise MemoryError(
            f"{path} holds {total:,} bytes of tensors, which do not fit in memory; map them with mmap=True, or read "
            "them one by one from interop.checkpoints.open"
        ) from None
    reads: dict[FileVersion, list[tuple[int, Tensor]]] = {}
    for name, (version, entry) in places.items():
        if entry.end > entry.start:
            reads.setdefault(version, []).append((entry.start, tensors[name].reshape(1, -1)))
    for version, rows in reads.items():
        with version.opened() as file:
            for start, row in sorted(rows, key=lambda read: read[0]):  # in the file's order, which a disk reads ahead
                read_rows(row, file.fileno(), start, row.nbytes)
    return tensors


def _map_file(path: Path) -> dict[str, Tensor]:
    """Map one file, and return views of its tensors."""
    with open(path, "rb") as file:
        header = read_header(file, os.fstat(file.fileno()).st_size, path)
        return _tensors_in(MappedFile(file, header.end), header)


def _tensors_in(memory: Any, header: Header) -> dict[str, Tensor]:
    """Return a view of each tensor of `header` in `memory`, which holds the file from its start."""
    entries = header.entries.items()
    return {name: from_buffer(memory, each.dtype, each.shape, offset=each.start) for name, each in entries}
