"""The pickled forms. Stored pickles name this module and what is in it, so they must never move or change."""

import importlib
import pickle
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from ._array.dtype import DType, as_dtype
from ._array.layout import Layout
from ._array.tensor import Tensor
from ._exchange.buffers import from_buffer
from ._ops.convert import contiguous, convert

FORMAT_VERSION = 1

# Types that reach users without having a public name. They give this module as theirs.
_UNLISTED = {"CastReport": "interop._ops.cast_report", "ChannelError": "interop._ops.convert"}
# Pickles of version 0.1 name these modules.
_FORMER_MODULES = [
    *("_batch", "_cast_report", "_core", "_quantize", "_spec", "_stack", "_torch_dtype"),
    *(f"_core.{name}" for name in ("buffers", "convert", "dtype", "exchange", "layout", "memory", "runtime", "tensor")),
]


def reduce_tensor(tensor: Tensor, protocol: int) -> tuple[Any, ...]:
    """Only the tensor's own elements are stored: row-major and little-endian, and out of band under protocol 5."""
    elements = contiguous(tensor).as_bytes()
    payload = pickle.PickleBuffer(elements) if protocol >= 5 else bytes(elements)
    labels = None if tensor.layout is None else str(tensor.layout)
    return load_tensor, (FORMAT_VERSION, tensor.dtype.name, tensor.shape, labels, payload)


def load_tensor(version: int, dtype: str, shape: tuple[int, ...], layout: str | None, payload: Any) -> Tensor:
    if version != FORMAT_VERSION:
        raise ValueError(f"this Tensor was pickled in format {version!r}; upgrade array-interop to load it")
    tensor = from_buffer(payload, dtype, shape, layout=layout)
    if tensor.nbytes != memoryview(payload).nbytes:
        raise ValueError(f"a pickled {tensor} holds {memoryview(payload).nbytes} bytes, not {tensor.nbytes}")
    # Bytes from inside the pickle become a writable array. An out-of-band buffer is shared as it is.
    return convert(tensor) if isinstance(payload, bytes) else tensor


def load_dtype(name: str) -> DType:
    return as_dtype(name)


def load_layout(labels: str) -> Layout:
    return Layout(labels)


def publish(package: str, members: Iterable[object]) -> None:
    """Makes functions and classes pickle under their public names, so that their private modules are free to move."""
    for member in members:
        if getattr(member, "__module__", package) != package and callable(member):
            member.__module__ = package


def _find(name: str) -> object:
    home = importlib.import_module(_UNLISTED.get(name, "interop"))
    if name not in _UNLISTED and name not in home.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(home, name)


def stand_in_for(module: ModuleType, former_names: Iterable[str]) -> None:
    sys.modules.update(dict.fromkeys(former_names, module))


__getattr__ = _find
stand_in_for(sys.modules[__name__], [f"interop.{name}" for name in _FORMER_MODULES])
