from collections.abc import Sequence
from typing import Any, TypeVar

from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike, LayoutLike, ShapeLike

def view(x: Array, *, layout: LayoutLike | None = None) -> Tensor: ...
def is_row_major(x: Array) -> bool: ...
def is_column_major(x: Array) -> bool: ...
def may_share_memory(a: Array, b: Array) -> bool: ...
def split(x: Array) -> list[Array]: ...

_T = TypeVar("_T", bound=Tensor)

def arrow_values(capsule: object) -> tuple[int, int]: ...
def wrap_memory(
    cls: type[_T],
    address: int,
    shape: ShapeLike,
    strides: Sequence[int] | None,
    dtype: DTypeLike,
    *,
    layout: LayoutLike | None = None,
    readonly: bool = False,
    device: int,
    owner: object,
) -> _T: ...
def owner_of(tensor: Tensor) -> Any: ...
