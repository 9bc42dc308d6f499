"""The pickled forms. Stored pickles name this module and what is in it, so they must never move or change."""

import functools
import importlib
import pickle
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ._array.dtype import DType, as_dtype
from ._array.layout import Layout
from ._array.tensor import Tensor
from ._exchange.buffers import from_buffer
from ._ops.cast_report import CastReport
from ._ops.convert import ChannelError, contiguous, convert

if TYPE_CHECKING:
    from ._ops.packed import Packed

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
ALIGNMENT = 64  # of every new array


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
    return _fit_for_use(tensor, payload)


def _fit_for_use(tensor: Tensor, payload: Any) -> Tensor:
    """Return a view of a pickle's payload, or its copy.

    Data from inside the pickle arrives as bytes or a bytearray, and becomes a writable, aligned array. Any other
    buffer has come out of band, and is shared as it is.
    """
    is_unfit = isinstance(payload, bytes) or (isinstance(payload, bytearray) and tensor.data_ptr % ALIGNMENT != 0)
    return convert(tensor) if is_unfit else tensor


# The functions for a Packed import what they need when they are called, to keep `import interop` quick.


def reduce_packed(memory: memoryview, protocol: int) -> tuple[Any, ...]:
    """Store a Packed's one buffer, out of band under protocol 5, with its size and its checksum."""
    import zlib

    payload = pickle.PickleBuffer(memory) if protocol >= 5 else bytes(memory)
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
    memory = _fit_for_use(stored, payload).as_bytes()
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
    return importlib.import_module("interop._ops.sending")


def load_dtype(name: str) -> DType:
    return as_dtype(name)


def load_layout(labels: str) -> Layout:
    return Layout(labels)


def publish(package: str, members: Iterable[object]) -> None:
    """Makes functions and classes pickle under their public names, so that their private modules are free to move."""
    for member in members:
        if getattr(member, "__module__", package) != package and callable(member):
            member.__module__ = package
