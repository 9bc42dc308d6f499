from collections.abc import Callable
from typing import Any, NamedTuple

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._plan.work import Program

__all__ = ["STATISTICS", "Statistic", "find_statistics", "reciprocal_of_total"]

class StatisticsResult(NamedTuple):
    lowest: Any
    highest: Any
    nan: int
    inf: int
    overflow: int
    underflow: int

class Statistic(NamedTuple):
    compute: Callable[..., Any]
    results: tuple[str, ...] = ...
    is_fusable: bool = ...
    needs_elements: bool = ...
    dtypes: tuple[DType, ...] = ...

STATISTICS: dict[str, Statistic]

def find_statistics(program: Program, x: Tensor) -> StatisticsResult: ...
def reciprocal_of_total(terms: Any) -> Any: ...
