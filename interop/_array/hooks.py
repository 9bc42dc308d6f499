"""The one table through which this layer's classes reach the layers above it. `interop` fills it as it loads."""

from collections.abc import Callable
from typing import Any

to_numpy: Callable[..., Any]  # Tensor.__array__
export_dlpack: Callable[..., Any]  # Tensor.__dlpack__
reduce_tensor: Callable[..., Any]  # Tensor.__reduce_ex__
load_dtype: Callable[..., Any]  # DType.__reduce__
load_layout: Callable[..., Any]  # Layout.__reduce__
