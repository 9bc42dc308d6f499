from collections.abc import Callable, Sequence
from typing import Any, final

from typing_extensions import disjoint_base

from .._array.dtype import DType
from .._array.tensor import Tensor
from .steps import Function, Step

FUNCTIONS: dict[str, type[Function]]

@final
class Program:
    @staticmethod
    def of(
        inputs: Sequence[DType], formula: Callable[..., Step | tuple[Step, ...]], *, is_transient: bool = False
    ) -> Program: ...
    def then(self, formula: Callable[..., Step], *more_inputs: DType) -> Program: ...
    @property
    def inputs(self) -> tuple[DType, ...]: ...
    @property
    def outputs(self) -> tuple[Step, ...]: ...
    @property
    def steps(self) -> tuple[Step, ...]: ...
    @property
    def result(self) -> DType: ...
    @property
    def number_count(self) -> int: ...
    @property
    def is_random(self) -> bool: ...

def copying(dtype: DType) -> Program: ...
def casting(source: DType, result: DType, saturate: bool) -> Program: ...

@disjoint_base
class Backend:
    @property
    def is_synchronous(self) -> bool: ...
    def cast(self, source: Tensor, dtype: DType) -> Tensor: ...
    def read_pinned_later(self) -> None: ...
    def end_upload(self, tensor: Tensor) -> None: ...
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
