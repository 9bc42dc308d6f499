from typing import Any, SupportsIndex

from .._array.tensor import Tensor
from .._array.types import DTypeLike, LayoutLike, ShapeLike

def from_buffer(
    buffer: Any,
    dtype: DTypeLike,
    shape: ShapeLike | None = None,
    *,
    strides: ShapeLike | None = None,
    offset: SupportsIndex = 0,
    layout: LayoutLike | None = None,
) -> Tensor: ...
