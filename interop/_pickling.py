"""The pickled forms. Stored pickles name this module and what is in it, so they must never move or change."""

import pickle
from collections.abc import Iterable
from typing import Any

from ._array.dtype import DType, as_dtype
from ._array.layout import Layout
from ._array.tensor import Tensor
from ._exchange.buffers import from_buffer
from ._ops.cast_report import CastReport
from ._ops.convert import ChannelError, contiguous, convert

# The two classes reach users without having a public name, so they give this module as theirs.
__all__ = ["CastReport", "ChannelError", "load_dtype", "load_layout", "load_tensor", "publish", "reduce_tensor"]

FORMAT_VERSION = 1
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
    # Data from inside the pickle arrives as bytes or a bytearray, and becomes a writable, aligned array. Any other
    # buffer has come out of band, and is shared as it is.
    is_unfit = isinstance(payload, bytes) or (isinstance(payload, bytearray) and tensor.data_ptr % ALIGNMENT != 0)
    return convert(tensor) if is_unfit else tensor


def load_dtype(name: str) -> DType:
    return as_dtype(name)


def load_layout(labels: str) -> Layout:
    return Layout(labels)


def publish(package: str, members: Iterable[object]) -> None:
    """Makes functions and classes pickle under their public names, so that their private modules are free to move."""
    for member in members:
        if getattr(member, "__module__", package) != package and callable(member):
            member.__module__ = package
