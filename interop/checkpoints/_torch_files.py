"""torch's own files, which `torch.load` maps without running their code."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._array.tensor import Tensor
from .._exchange.buffers import from_buffer
from .._exchange.reading import read_array
from .._ops.convert import contiguous, convert
from ._checkpoint import identity_of
from ._records import Record
from ._stored import File, Stored

_WRAPPERS = ("state_dict", "model_state_dict", "model", "module")  # under which trainers keep the weights
_MAX_DEPTH = 16


@dataclass(eq=False)
class TorchFile(Record):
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
        named = dict(_flattened(contents, torch.Tensor, "", _MAX_DEPTH, set()))
        if not named:
            raise ValueError(f"{path} holds a {type(contents).__name__}, not a mapping from names to tensors")
        if packed := next((name for name, tensor in named.items() if tensor.is_quantized), None):
            raise ValueError(f"{path} holds {packed!r} in torch's own quantised form, which is not supported")
        return {name: read_array(tensor.detach(), f"tensor {name!r} of {path}") for name, tensor in named.items()}


def _flattened(contents: Any, kind: type, prefix: str, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Yield the tensors in nested mappings and in their sequences, with the keys and indices joined by dots."""
    is_container = isinstance(contents, Mapping) or (bool(prefix) and isinstance(contents, list | tuple))
    if is_container and depth and id(contents) not in seen:
        seen.add(id(contents))
        for key, value in contents.items() if isinstance(contents, Mapping) else enumerate(contents):
            if isinstance(value, kind):
                yield f"{prefix}{key}", value
            else:
                yield from _flattened(value, kind, f"{prefix}{key}.", depth - 1, seen)


@dataclass(eq=False)
class TorchTensor(Record):
    """One tensor of a TorchFile, which stands for a file of its row-major bytes."""

    source: TorchFile
    name: str

    @property
    def path(self) -> str:
        return self.source.file.path

    @cached_property
    def _bytes(self) -> memoryview:
        dense: Tensor = contiguous(self.source.tensors[self.name])
        return dense.as_bytes()

    def read(self, out: Tensor, offset: int, pitch: int) -> None:
        self.source.file.check()
        strides = pitch, out.dtype.itemsize
        convert(from_buffer(self._bytes, out.dtype, out.shape, strides=strides, offset=offset), out=out)


def read_torch_file(file: File) -> dict[str, Stored]:
    """Return the tensors of a torch file. Tied ones are one Stored."""
    source, distinct = TorchFile(file), dict[object, Stored]()
    return {
        name: distinct.setdefault(identity_of(tensor), Stored(TorchTensor(source, name), 0, tensor.dtype, tensor.shape))
        for name, tensor in source.tensors.items()
    }
