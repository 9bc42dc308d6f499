"""Finds where the tensors of torch's own files lie, so that they are read as any other file's are.

`torch.load` parses a file, and is told not to run its code. It is given no chance to read the elements, and none of its
tensors is kept. Each tensor is a view of a *storage*, which is a run of bytes in the file.
"""

import io
import pickle
import pickletools
import re
import struct
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from .._array.dtype import as_dtype
from ._settings import FormatError
from ._stored_tensors import File, Stored
from ._strided import stored_with_strides

_WRAPPERS = ("state_dict", "model_state_dict", "model", "module")  # under which trainers keep the weights
_RUN_STATE = re.compile(r"optim|^opt$|sched|scaler|rng|random|callbacks|loops|loss|epoch|step|hyper_param|metric|^best")
_MAX_DEPTH = 32  # of the nested containers that are searched for tensors
_MAX_ENTRIES = 2_000_000  # in all of them. A small pickle can hold one container under very many names.
_ZIP_HEADER = struct.Struct("<26xHH")  # of an archive's member; it ends with the lengths of two fields that follow it
_COUNT_BYTES = 8  # in an older file, each storage follows the count of its elements


def read_torch_file(file: File, opened: BinaryIO, *, is_archive: bool) -> dict[str, Stored]:
    """Return the tensors of a torch file by name. Tied tensors get the same Stored object."""
    try:
        import torch
    except ImportError:
        raise ImportError(f"{file.path} is one of torch's own files, so reading it needs torch; install it") from None
    try:
        contents, offsets = _load_archive(file, opened) if is_archive else _load_older_file(file, opened)
    except FormatError as error:
        raise ValueError(f"{file.path} cannot be opened: {error}") from None
    except Exception as error:  # an unpickler can raise anything
        cause = " ".join(str(error).rpartition("WeightsUnpickler error:")[2].split())
        raise ValueError(f"{file.path} is damaged, or holds more than weights; torch says: {cause:.200}") from None
    file.check()
    tensors: dict[str, Stored] = {}
    distinct: dict[object, Stored] = {}
    try:
        for count, (name, value) in enumerate(_model_entries(contents)):
            if count == _MAX_ENTRIES:
                raise FormatError(f"it has over {_MAX_ENTRIES:,} entries, which is the limit")
            if not isinstance(value, torch.Tensor):
                continue
            if name in tensors:
                raise FormatError(f"two of its tensors have the name {name!r:.200}, once their keys are joined by dots")
            stored = _locate(name, value, offsets, file)
            identity = id(value.untyped_storage()), value.storage_offset(), stored.shape, value.stride(), stored.dtype
            tensors[name] = distinct.setdefault(identity, stored)
    except FormatError as error:
        raise ValueError(f"{file.path} cannot be opened: {error}") from None
    if not tensors:
        raise ValueError(f"{file.path} holds a {type(contents).__name__}, not a mapping from names to tensors")
    return tensors


def _load(source: str | BinaryIO) -> tuple[Any, list[Any]]:
    """Return what a file holds, and its storages in the order of their first use. A path is mapped, but not read."""
    import torch

    storages = []

    def note(storage: Any, device: str) -> Any:
        storages.append(storage)
        return storage

    return torch.load(source, map_location=note, weights_only=True, mmap=isinstance(source, str)), storages


def _load_archive(file: File, opened: BinaryIO) -> tuple[Any, dict[Any, int]]:
    """Return what a ZIP file holds, and the offset of each storage that is not empty."""
    places = []
    with zipfile.ZipFile(opened) as archive:
        for member in archive.infolist():
            name = member.filename.partition("/")[2]
            if name == "byteorder" and (member.file_size != len("little") or archive.read(member) != b"little"):
                raise FormatError("it is big-endian, which is not supported")
            if name.startswith("data/") and member.file_size:
                if member.compress_type != zipfile.ZIP_STORED:
                    raise FormatError("it has been compressed; load it with torch.load, and save it again")
                opened.seek(member.header_offset)
                start = member.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(opened.read(_ZIP_HEADER.size)))
                places.append((start, member.file_size))
    contents, storages = _load(file.path)
    # torch maps the whole file, so the storages lie in memory as the members do in the file.
    storages = sorted({storage for storage in storages if storage.nbytes()}, key=lambda storage: storage.data_ptr())
    pairs = list(zip(storages, sorted(places), strict=False))
    bases = {storage.data_ptr() - start for storage, (start, _) in pairs}
    if len(storages) != len(places) or len(bases) > 1 or any(each.nbytes() > size for each, (_, size) in pairs):
        raise FormatError("it is damaged: the members of its archive are not the storages that its tensors need")
    return contents, {storage: start for storage, (start, _) in pairs}


def _load_older_file(file: File, opened: BinaryIO) -> tuple[Any, dict[Any, int]]:
    """Return what a file from before torch 1.6 holds, and the offset of each storage.

    Such a file has three pickles about itself, one of its contents, one that lists the storages' keys, and then the
    storages in that order. torch is shown the file with an empty list, so that it reads none of them.
    """
    opened.seek(0)
    for _ in range(4):
        texts = _strings_of_pickle(opened)
    contents_end = opened.tell()
    keys = _strings_of_pickle(opened)
    position = opened.tell()
    opened.seek(0)
    contents, storages = _load(io.BytesIO(opened.read(contents_end) + pickle.dumps([], protocol=2)))
    listed = set(keys)
    storage_of = dict(zip(dict.fromkeys(text for text in texts if text in listed), storages, strict=True))
    offsets = {}
    for key in keys:
        offsets[storage_of[key]] = position + _COUNT_BYTES
        position += _COUNT_BYTES + storage_of[key].nbytes()
    if position > file.size:
        raise FormatError(f"it is truncated or damaged: its tensors end {position - file.size:,} bytes past its end")
    return contents, offsets


def _strings_of_pickle(opened: BinaryIO) -> list[str]:
    """Skip the next pickle in a file without loading it, and return the strings that it spells out."""
    return [argument for _, argument, _ in pickletools.genops(opened) if isinstance(argument, str)]


def _model_entries(contents: Any) -> Iterator[tuple[str, Any]]:
    """Yield a file's entries by name.

    Where a trainer has put the weights under a key, their names do not start with it, and the state of the run is left
    out. Anything else beside them, such as averaged weights, keeps its whole name.
    """
    if not isinstance(contents, Mapping):
        return
    wrapper = next((key for key in _WRAPPERS if isinstance(contents.get(key), Mapping)), None)
    if wrapper is not None:
        yield from _entries(contents[wrapper], (), (id(contents),))
        contents = {key: each for key, each in contents.items() if key != wrapper and not _RUN_STATE.search(str(key))}
    yield from _entries(contents, (), ())


def _entries(container: Any, keys: tuple[str, ...], outer: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    """Yield all that is in nested mappings and sequences, each named by its keys and indices joined by dots.

    `keys` lead to `container`, through the containers whose ids are `outer`. A pickle may hold one inside itself.
    """
    if len(keys) == _MAX_DEPTH:
        raise FormatError(f"its containers are nested over {_MAX_DEPTH} deep, which is the limit")
    outer = (*outer, id(container))
    for key, value in container.items() if isinstance(container, Mapping) else enumerate(container):
        path = (*keys, str(key))
        yield ".".join(path), value
        if isinstance(value, Mapping | list | tuple) and id(value) not in outer:
            yield from _entries(value, path, outer)


def _locate(name: str, tensor: Any, offsets: dict[Any, int], file: File) -> Stored:
    """Return where a tensor's elements are, or raise FormatError if they are not simply its values."""
    import torch

    if tensor.is_quantized:
        raise FormatError(f"it holds {name!r} in torch's own quantised form, which is not supported")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_conj() or tensor.is_neg():
        raise FormatError(f"its tensor {name!r} is sparse, nested, without data, or lazily conjugated or negated")
    try:
        dtype, shape = as_dtype(tensor.dtype), tuple(tensor.shape)
    except TypeError:
        raise FormatError(f"its tensor {name!r} has the dtype {tensor.dtype}, which is not supported") from None
    if not tensor.numel():
        return Stored(file, 0, dtype, shape)
    if tensor.untyped_storage() not in offsets:
        raise FormatError(f"its tensor {name!r} is not stored as plain elements")
    offset = offsets[tensor.untyped_storage()] + tensor.storage_offset() * dtype.itemsize
    if tensor.is_contiguous():
        return Stored(file, offset, dtype, shape)
    return stored_with_strides(file, offset, dtype, shape, tuple(tensor.stride()))
