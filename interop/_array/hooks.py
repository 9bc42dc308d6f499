"""The functions of higher layers that some classes' methods must call.

A layer may not import those above it, so `interop/__init__.py` assigns these as it loads. Each comment names the
caller.
"""

from collections.abc import Callable
from typing import Any

to_numpy: Callable[..., Any]  # Tensor.__array__
convert: Callable[..., Any]  # Tensor.__copy__
export_dlpack: Callable[..., Any]  # Tensor.__dlpack__
reduce_tensor: Callable[..., Any]  # Tensor.__reduce_ex__
load_dtype: Callable[..., Any]  # DType.__reduce__
load_layout: Callable[..., Any]  # Layout.__reduce__
reduce_packed: Callable[..., tuple[Any, ...]]  # Packed.__reduce_ex__
load_handle: Callable[..., Any]  # multiprocessing, for a Packed that is sent in shared memory
load_inline: Callable[..., Any]  # multiprocessing, for a Packed that is sent as bytes
