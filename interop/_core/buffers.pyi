from typing import Any, SupportsIndex

from .._types import DTypeLike, LayoutLike, ShapeLike
from .tensor import Tensor

def from_buffer(
    buffer: Any,
    dtype: DTypeLike,
    shape: ShapeLike | None = None,
    *,
    strides: ShapeLike | None = None,
    offset: SupportsIndex = 0,
    layout: LayoutLike | None = None,
) -> Tensor: ...
