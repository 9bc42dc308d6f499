from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, final, overload

from .._array.types import Array, DTypeLike

@final
class FusedFunction:
    def __call__(
        self, *arguments: Any, out: Array = None, seed: SupportsIndex | None = None, **keywords: Any
    ) -> Any: ...
    def __set_name__(self, owner: type, name: str) -> None: ...

@overload
def fuse(
    fn: Callable[..., Any], *, dtype: DTypeLike | Sequence[DTypeLike] = None, rounding: str = "nearest"
) -> FusedFunction: ...
@overload
def fuse(
    fn: None = None, *, dtype: DTypeLike | Sequence[DTypeLike] = None, rounding: str = "nearest"
) -> Callable[[Callable[..., Any]], FusedFunction]: ...
