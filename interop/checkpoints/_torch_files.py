"""Reads torch's own files through `torch.load`, which maps them and is told not to run their code."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._array.tensor import Tensor
from .._exchange.buffers import from_buffer
from .._exchange.reading import read_array
from .._ops.convert import contiguous, convert
from ._checkpoint import identity_key
from ._picklable import Picklable
from ._stored_tensors import File, Stored

_WRAPPERS = ("state_dict", "model_state_dict", "model", "module")  # under which trainers keep the weights
_MAX_DEPTH = 16  # of the nested containers that are searched for tensors


@dataclass(eq=False)
class TorchFile(Picklable):
    """A file that `torch.save` wrote."""

    file: File

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The file's tensors by name. After unpickling, they are mapped again on first use."""
        path = self.file.path
        try:
            import torch
        except ImportError:
            raise ImportError(f"{path} is one of torch's own files, so reading it needs torch; install it") from None
        try:
            # Files from before torch 1.6 are no archives, and cannot be mapped.
            contents = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except Exception as error:  # an unpickler can raise anything
            cause = " ".join(str(error).rpartition("WeightsUnpickler error:")[2].split())
            raise ValueError(f"{path} is damaged, or holds more than weights; torch says: {cause:.200}") from None
        if isinstance(contents, Mapping):
            contents = next((contents[key] for key in _WRAPPERS if isinstance(contents.get(key), Mapping)), contents)
        named = dict(_named_tensors(contents, torch.Tensor, prefix="", depth_left=_MAX_DEPTH, seen=set()))
        if not named:
            raise ValueError(f"{path} holds a {type(contents).__name__}, not a mapping from names to tensors")
        if packed := next((name for name, tensor in named.items() if tensor.is_quantized), None):
            raise ValueError(f"{path} holds {packed!r} in torch's own quantised form, which is not supported")
        return {name: read_array(tensor.detach(), f"tensor {name!r} of {path}") for name, tensor in named.items()}


def _named_tensors(
    contents: Any, tensor_type: type, prefix: str, depth_left: int, seen: set[int]
) -> Iterator[tuple[str, Any]]:
    """Yield the tensors in nested mappings and in their sequences, each named by its keys and indices joined by dots.

    `seen` holds the ids of the containers that have been visited, since a pickle may hold one twice, or inside itself.
    """
    is_container = isinstance(contents, Mapping) or (prefix != "" and isinstance(contents, list | tuple))
    if not is_container or depth_left == 0 or id(contents) in seen:
        return
    seen.add(id(contents))
    entries = contents.items() if isinstance(contents, Mapping) else enumerate(contents)
    for key, value in entries:
        if isinstance(value, tensor_type):
            yield f"{prefix}{key}", value
        else:
            yield from _named_tensors(value, tensor_type, f"{prefix}{key}.", depth_left - 1, seen)


@dataclass(eq=False)
class TorchTensor(Picklable):
    """One tensor of a TorchFile, as a ByteSource that holds just its elements in row-major order."""

    source: TorchFile
    name: str

    @property
    def path(self) -> str:
        return self.source.file.path

    @cached_property
    def _bytes(self) -> memoryview:
        """The tensor's elements in row-major order. They are a copy only if it is stored with other strides."""
        dense: Tensor = contiguous(self.source.tensors[self.name])
        return dense.as_bytes()

    def read(self, out: Tensor, offset: int, pitch: int) -> None:
        self.source.file.check()
        strides = pitch, out.dtype.itemsize
        convert(from_buffer(self._bytes, out.dtype, out.shape, strides=strides, offset=offset), out=out)


def read_torch_file(file: File) -> dict[str, Stored]:
    """Return the tensors of a torch file by name. Tied tensors get the same Stored object."""
    source = TorchFile(file)
    distinct: dict[object, Stored] = {}
    tensors = {}
    for name, tensor in source.tensors.items():
        stored = Stored(TorchTensor(source, name), offset=0, dtype=tensor.dtype, shape=tensor.shape)
        tensors[name] = distinct.setdefault(identity_key(tensor), stored)
    return tensors
