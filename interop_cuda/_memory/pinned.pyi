from typing import Any

from interop import Layout, Tensor

def pinned_empty(shape: Any, dtype: Any, *, layout: Layout | str | None = None) -> Tensor: ...
