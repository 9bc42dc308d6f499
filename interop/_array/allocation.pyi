from collections.abc import Callable
from typing import final

from .tensor import Tensor
from .types import DTypeLike, LayoutLike, ShapeLike

ALIGNMENT: int

def empty(shape: ShapeLike, dtype: DTypeLike, *, layout: LayoutLike | None = None) -> Tensor: ...
def note_copy(nbytes: int, reason: str) -> int: ...
def set_copy_observer(observer: Callable[[int, str], object] | None) -> None: ...

@final
class Allocation: ...
