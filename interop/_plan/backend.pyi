from typing import Any

from typing_extensions import disjoint_base

from .._array.dtype import DType
from .._array.tensor import Tensor
from .program import Program

@disjoint_base
class Backend:
    def cast(self, source: Tensor, dtype: DType) -> Tensor: ...
    def multiply_matrices(self, product: Tensor, a: Tensor, b: Tensor) -> int: ...
    def suppress_boxes(self, boxes: Tensor, scores: Tensor, overlap: float, limit: int, class_limit: int) -> Any: ...
    def fold(
        self, program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...], start: bytes, field: DType
    ) -> Tensor: ...

def run_into(backend: Backend, program: Program, out: Tensor, inputs: tuple[Tensor, ...]) -> None: ...
