from typing import Any, NamedTuple, final

from .._array.tensor import Tensor
from .._plan.work import Program

__all__ = ["STATISTICS", "Statistic", "find_range", "find_statistics"]

class StatisticsResult(NamedTuple):
    lowest: Any
    highest: Any
    nan: int
    inf: int
    overflow: int
    underflow: int

@final
class Statistic:
    def __new__(cls, row: int) -> Statistic: ...
    @property
    def name(self) -> str: ...
    @property
    def is_fusable(self) -> bool: ...
    @property
    def adds_terms(self) -> bool: ...

STATISTICS: dict[str, Statistic]

def find_range(program: Program, x: Tensor, axes: tuple[int, ...]) -> Tensor: ...
def find_statistics(program: Program, x: Tensor) -> StatisticsResult: ...
