from typing_extensions import disjoint_base

from .._array.dtype import DType
from .._array.tensor import Tensor
from .program import Program

@disjoint_base
class Backend:
    def fold(
        self, program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...], start: bytes, field: DType
    ) -> Tensor: ...
