from typing import Any, NamedTuple

from typing_extensions import disjoint_base

from .._array.dtype import DType
from .._array.tensor import Tensor
from .program import Program

class StatisticsResult(NamedTuple):
    lowest: Any
    highest: Any
    nan: int
    inf: int
    overflow: int
    underflow: int

@disjoint_base
class Backend:
    @property
    def is_synchronous(self) -> bool: ...
    def check_reduces(self, operation: str) -> int: ...
    def cast(self, source: Tensor, dtype: DType) -> Tensor: ...
    def temporary_copy(self, source: Tensor) -> Tensor: ...
    def multiply_matrices(self, product: Tensor, a: Tensor, b: Tensor) -> int: ...
    def add_up(
        self, program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...], numbers: bytes | None
    ) -> Any: ...
    def find_range(
        self, program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...], numbers: bytes | None
    ) -> Tensor: ...
    def find_first(self, program: Program, inputs: tuple[Tensor, ...], axes: tuple[int, ...]) -> Any: ...
    def find_statistics(self, program: Program, x: Tensor) -> StatisticsResult: ...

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
