"""The one table through which a class reaches the layers above its own. `interop` fills it as it loads."""

from collections.abc import Callable
from typing import Any

to_numpy: Callable[..., Any]  # Tensor.__array__
export_dlpack: Callable[..., Any]  # Tensor.__dlpack__
reduce_tensor: Callable[..., Any]  # Tensor.__reduce_ex__
load_dtype: Callable[..., Any]  # DType.__reduce__
load_layout: Callable[..., Any]  # Layout.__reduce__
reduce_packed: Callable[..., tuple[Any, ...]]  # Packed.__reduce_ex__
load_handle: Callable[..., Any]  # a Packed's two forms in multiprocessing
load_inline: Callable[..., Any]
