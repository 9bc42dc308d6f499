from typing import Self, final

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import DTypeLike

def fits_float32(dtype: DType) -> bool: ...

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
