from typing import final

from .._array.dtype import DType
from .._array.layout import Layout
from .._array.tensor import Tensor
from .._array.types import Array
from .._plan.backend import Backend
from .._plan.program import Program

@final
class Result:
    def __init__(self, like: Array, out: Array, to: str | None = None) -> None: ...
    @property
    def given(self) -> Tensor | None: ...
    @property
    def tensor(self) -> Tensor: ...
    @property
    def backend(self) -> Backend: ...
    def prepare(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        layout: Layout | None,
        inputs: tuple[Tensor, ...],
        is_elementwise: bool = False,
    ) -> Tensor: ...
    def write(
        self, program: Program, inputs: tuple[Tensor, ...], table: Tensor | None = None, part: Tensor | None = None
    ) -> None: ...
    def write_cast(self, source: Tensor, part: Tensor) -> None: ...
    def finish(self) -> Array: ...
