from typing import Any

from typing_extensions import disjoint_base

from .._array.dtype import DType
from .._array.tensor import Tensor
from .program import Program

@disjoint_base
class Backend:
    @property
    def is_synchronous(self) -> bool: ...
    def cast(self, source: Tensor, dtype: DType) -> Tensor: ...
    def temporary_copy(self, source: Tensor) -> Tensor: ...
    def find_range(
        self, program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...], numbers: bytes | None
    ) -> Tensor: ...

def run_into(
    backend: Backend, program: Program, out: Tensor, inputs: tuple[Tensor, ...], table: Tensor | None, is_new: bool
) -> int: ...

BLOCK_FORMATS: dict[str, dict[str, Any]]

def code_blocks(
    backend: Backend,
    program: Program,
    operands: tuple[Tensor, ...],
    format: int,
    encodes: bool,
    rounds_up: bool,
    is_new: bool,
) -> None: ...
