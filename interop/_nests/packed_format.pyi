from typing import Any, Self

from typing_extensions import disjoint_base

from .._array.tensor import Tensor

@disjoint_base
class Writer:
    def __new__(cls, nest: Any, tensors: list[Tensor]) -> Self: ...
    @property
    def nbytes(self) -> int: ...
    def write(self, memory: memoryview) -> None: ...

def read(memory: memoryview) -> tuple[Any, list[Tensor], Tensor]: ...
