from collections.abc import Callable
from typing import final

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array
from .._cpu.folds import Statistic
from .._plan.work import Program

__all__ = ["CallPlan", "Pass", "Reducer", "compute"]

@final
class Reducer:
    def __init__(
        self,
        statistic: Statistic | None,
        option: float,
        axes: tuple[int, ...],
        value: Program,
        inputs: tuple[int, ...],
        operand: int,
        squares: bool = False,
    ) -> None: ...
    @property
    def inputs(self) -> tuple[int, ...]: ...
    @property
    def operand(self) -> int: ...
    def with_mean(self, operand: int) -> Reducer: ...

@final
class Pass:
    def __init__(
        self,
        program: Program,
        results: tuple[int, ...],
        inputs: tuple[int, ...],
        table: Tensor | None = None,
        reducers: tuple[Reducer, ...] = (),
    ) -> None: ...

@final
class CallPlan:
    @staticmethod
    def of_passes(passes: tuple[Pass, ...]) -> CallPlan: ...
    @staticmethod
    def of_formula(
        dtypes: tuple[DType, ...],
        operands_by_result: tuple[tuple[int, ...], ...],
        build_passes: Callable[[tuple[tuple[int, ...], ...], tuple[DType, ...]], tuple[Pass, ...]],
        reducers: tuple[Reducer, ...],
        constants: bytes,
    ) -> CallPlan: ...

def compute(program: Program, inputs: tuple[Tensor, ...], like: Array, out: Array) -> Array: ...
