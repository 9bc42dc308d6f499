"""The pickled forms. Stored pickles name this module and its `load_` functions, so they must never move or change."""

import pickle
from typing import Any

from ._core.buffers import from_buffer
from ._core.convert import convert
from ._core.dtype import DType, as_dtype
from ._core.exchange import contiguous
from ._core.layout import Layout
from ._core.tensor import Tensor

FORMAT_VERSION = 1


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
