from typing import Self, final

from .._types import DTypeLike
from .tensor import Tensor

@final
class Pipeline:
    def cast(self, source: DTypeLike, result: DTypeLike, *, input: int = 0, saturate: bool = False) -> Self: ...
    def kernel(
        self,
        name: str,
        dtype: DTypeLike = None,
        *,
        table: Tensor | None = None,
        within: bytes | None = None,
        vanishing: bytes | None = None,
    ) -> Self: ...
