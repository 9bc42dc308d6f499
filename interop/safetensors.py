"""Reads and writes safetensors files as they are stored, whole or in shards.

Files are mapped without a copy, and replaced atomically.
"""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ._array.tensor import Tensor
from ._array.types import Array
from ._exchange.buffers import from_buffer
from ._system.mapping import MappedFile
from ._toolkit.file_kinds import PREFIX_BYTES
from ._toolkit.files import DeferredArray, PathLike, Source, binary_file, is_path, write_bytes, writing
from ._toolkit.model_files import find_weights, is_index, read_index, read_tensors
from ._toolkit.safetensors_header import MAX_JSON_BYTES, Header, check_name, is_str_to_str, read_header, write_header

__all__ = ["load", "metadata", "save"]


def load(path: Source) -> dict[str, Tensor]:
    """Return the tensors that a safetensors file stores, by name.

    Only headers are read. The files are mapped copy-on-write, so the Tensors may be written and the files never change.
    `interop.to` hands them to a framework. The dtype `F4` becomes `float4_e2m1fn_x2`, with its last extent halved.

    To get a quantised model's decoded weights instead of its stored parts, use `interop.checkpoints.open`.

    Args:
        path: The path of a file, of a `*.index.json` that names shards, or of a model's folder. It may also be a file's
            bytes, which the Tensors then view, or a binary file object.

    Returns:
        A dict from each name to its Tensor.

    Raises:
        ValueError: A file is damaged or of another format, or the folder holds several checkpoints.

    Example:
        >>> interop.safetensors.save("model.safetensors", {"bias": np.float32([1, 2])})
        >>> weights = interop.to(interop.safetensors.load("model.safetensors"), "numpy")
        >>> weights["bias"].tolist()
        [1.0, 2.0]
    """
    if is_path(path):
        return read_tensors(find_weights(Path(os.fsdecode(path)), only_safetensors=True), _map_file)
    contents = _contents_of(path)
    return _tensors_in(contents, _header_in(contents))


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
    sources = {check_name(name, "arrays"): DeferredArray(array, f"arrays[{name!r}]") for name, array in arrays.items()}
    header, entries = write_header({name: (each.dtype, each.shape) for name, each in sources.items()}, metadata)
    with writing(path) as file:
        write_bytes(file, memoryview(header))
        for name in entries:
            sources[name].write_to(file)


def _contents_of(source: Any) -> memoryview:
    """Return all the bytes of a buffer or of a binary file object."""
    is_bytes = isinstance(source, bytes | bytearray | memoryview)
    return memoryview(source if is_bytes else binary_file(source, "read").read()).cast("B")


def _header_in(contents: memoryview) -> Header:
    """Read the header of a file that is in memory, copying only as much of it as `read_header` may look at."""
    length = min(int.from_bytes(contents[:8], "little"), MAX_JSON_BYTES)
    return read_header(io.BytesIO(contents[: 8 + max(length, PREFIX_BYTES)]), len(contents), "the file")


def _map_file(path: Path) -> dict[str, Tensor]:
    """Map one file, and return views of its tensors."""
    with open(path, "rb") as file:
        header = read_header(file, os.fstat(file.fileno()).st_size, path)
        return _tensors_in(MappedFile(file, header.end), header)


def _tensors_in(memory: Any, header: Header) -> dict[str, Tensor]:
    """Return a view of each tensor of `header` in `memory`, which holds the file from its start."""
    entries = header.entries.items()
    return {name: from_buffer(memory, each.dtype, each.shape, offset=each.start) for name, each in entries}
