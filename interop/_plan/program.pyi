from typing import Any, NamedTuple, final

from .._array.dtype import DType

class Step(NamedTuple):
    op: str
    slot: int
    source: DType
    result: DType
    constants: tuple[Any, ...] = ()

@final
class Program:
    @staticmethod
    def of(*inputs: DType) -> Program: ...
    def cast(self, result: DType, *, slot: int = 0, saturate: bool = False) -> Program: ...
    def then(
        self, op: str, result: DType | None = None, *, slot: int = 0, constants: tuple[Any, ...] = ()
    ) -> Program: ...
    @property
    def inputs(self) -> tuple[DType, ...]: ...
    @property
    def steps(self) -> tuple[Step, ...]: ...
    @property
    def slots(self) -> tuple[DType, ...]: ...
    @property
    def result(self) -> DType: ...
    @property
    def serial(self) -> int: ...
