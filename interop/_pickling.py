"""The functions that pickle and load Tensors, dtypes, layouts and packed batches.

Stored pickles name this module, its `load_` functions and its two classes, so those must never move or change.

A Tensor is stored as `load_tensor(version, dtype, shape, layout, payload)`, where `dtype` is the full name, `layout` is
a string or None, and `payload` is the elements, row-major and little-endian. A Packed is stored as a call of
`load_packed` with its version, its buffer's size and CRC-32, and the buffer. A DType and a Layout are stored as their
text, a Resize as its five arguments by name, and a TensorBatch as the state `(version, capacity, members, attributes)`.
"""

import functools
import importlib
import pickle
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._array.axes import Layout
from ._array.dtype import DType, as_dtype
from ._array.tensor import ALIGNMENT, Tensor
from ._exchange.reading import from_buffer
from ._ops.convert import ChannelError, contiguous, convert

if TYPE_CHECKING:
    from ._nests.packed import Packed
    from ._ops.cast_report import CastReport

# The two classes reach users without having a public name, so they give this module as theirs.
__all__ = [
    "CastReport",
    "ChannelError",
    "load_dtype",
    "load_handle",
    "load_inline",
    "load_layout",
    "load_packed",
    "load_tensor",
    "publish",
    "reduce_packed",
    "reduce_tensor",
]

FORMAT_VERSION = 1
PACKED_FORMAT_VERSION = 1
OUT_OF_BAND_PROTOCOL = 5  # the first that can pass a buffer beside the pickle, with no copy

# The pickles of version 0.1 look for their classes in these modules, which are now aliases of this one.
OLD_MODULES = ("interop._batch", "interop._cast_report", "interop._core", "interop._core.convert", "interop._spec")
sys.modules.update(dict.fromkeys(OLD_MODULES, sys.modules[__name__]))

# The homes of the classes that are imported only when a pickle asks for them, to keep `import interop` quick.
_HOME_OF = {"CastReport": "interop._ops.cast_report", "TensorBatch": "interop", "TensorSpec": "interop"}

if not TYPE_CHECKING:  # A type checker would accept every misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOME_OF[name]), name)


def _as_payload(memory: memoryview, protocol: int) -> pickle.PickleBuffer | bytes:
    """Return `memory` in the form that this pickle protocol stores most cheaply."""
    return pickle.PickleBuffer(memory) if protocol >= OUT_OF_BAND_PROTOCOL else bytes(memory)


def reduce_tensor(tensor: Tensor, protocol: int) -> tuple[Any, ...]:
    """Return a Tensor's pickled form, which holds only its own elements, row-major and little-endian."""
    payload = _as_payload(contiguous(tensor).as_bytes(), protocol)
    labels = None if tensor.layout is None else str(tensor.layout)
    return load_tensor, (FORMAT_VERSION, tensor.dtype.name, tensor.shape, labels, payload)


def load_tensor(version: int, dtype: str, shape: tuple[int, ...], layout: str | None, payload: Any) -> Tensor:
    """Return the Tensor that `reduce_tensor` has stored, after checking its version and its size."""
    if version != FORMAT_VERSION:
        raise ValueError(f"this Tensor was pickled in format {version!r}; upgrade array-interop to load it")
    tensor = from_buffer(payload, dtype, shape, layout=layout)
    if tensor.nbytes != memoryview(payload).nbytes:
        raise ValueError(f"a pickled {tensor} holds {memoryview(payload).nbytes} bytes, not {tensor.nbytes}")
    return _copy_if_needed(tensor, payload)


def _copy_if_needed(tensor: Tensor, payload: Any) -> Tensor:
    """Return `tensor`, a view of a pickle's payload, or a copy of it where the view would not do.

    Data from inside the pickle arrives as bytes or a bytearray, and must become a writable, aligned array. Any other
    buffer has come out of band, and is shared as it is.
    """
    is_readonly = isinstance(payload, bytes)
    is_misaligned = isinstance(payload, bytearray) and tensor.data_ptr % ALIGNMENT != 0
    return convert(tensor) if is_readonly or is_misaligned else tensor


# The functions for a Packed import what they need when they are called, to keep `import interop` quick.


def reduce_packed(memory: memoryview, protocol: int) -> tuple[Any, ...]:
    """Return a Packed's pickled form, which holds its one buffer, with the size and the checksum of that."""
    import zlib

    payload = _as_payload(memory, protocol)
    return load_packed, (PACKED_FORMAT_VERSION, memory.nbytes, zlib.crc32(memory), payload)


def load_packed(version: int, *fields: Any) -> "Packed":
    """Return a stored Packed, after checking that its bytes are those that were stored."""
    import zlib

    if version != PACKED_FORMAT_VERSION:
        raise ValueError(f"this Packed was pickled in format {version!r}; upgrade array-interop to load it")
    nbytes, checksum, payload = fields
    stored = from_buffer(payload, "uint8")
    if stored.nbytes != nbytes:
        raise ValueError(f"this pickled Packed is damaged: it holds {stored.nbytes} bytes, not {nbytes}")
    memory = _copy_if_needed(stored, payload).as_bytes()
    if zlib.crc32(memory) != checksum:
        raise ValueError("this pickled Packed is damaged: its bytes have changed, and do not match their checksum")
    return _sending().from_bytes(memory)  # type: ignore[no-any-return]


def load_handle(*fields: Any) -> "Packed":
    """Return the Packed that another process has sent. A handle is never stored, so its fields have no version."""
    return _sending().from_handle(fields)  # type: ignore[no-any-return]


def load_inline(payload: bytes) -> "Packed":
    """Return the Packed that another process has sent as bytes. Those are never stored, so they need no checksum."""
    return _sending().from_bytes(convert(payload).as_bytes())  # type: ignore[no-any-return]


@functools.cache  # an import statement would take as long as loading a small batch
def _sending() -> ModuleType:
    """Return the module `_packing.sending`, which is imported on first use."""
    return importlib.import_module("interop._packing.sending")


def load_dtype(name: str) -> DType:
    """Return the DType that was pickled as its name."""
    return as_dtype(name)


def load_layout(labels: str) -> Layout:
    """Return the Layout that was pickled as its labels."""
    return Layout(labels)


def publish(package: str, members: Iterable[object]) -> None:
    """Make functions and classes pickle as members of `package`, so that their private modules are free to move."""
    for member in members:
        if getattr(member, "__module__", package) != package and callable(member):
            member.__module__ = package
