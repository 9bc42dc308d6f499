from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, final

from .._array.types import Array, DTypeLike

__all__ = ["FusedFunction", "run_round_to"]

@final
class FusedFunction:
    def __new__(
        cls,
        fuse: Callable[..., Any],
        function: Callable[..., Any],
        dtype: DTypeLike | Sequence[DTypeLike],
        rounding: str,
    ) -> FusedFunction: ...
    def __call__(
        self, *arguments: Any, out: Array = None, seed: SupportsIndex | None = None, **keywords: Any
    ) -> Any: ...
    def __set_name__(self, owner: type, name: str) -> None: ...

def run_round_to(x: Any, dtype: DTypeLike) -> Any: ...
