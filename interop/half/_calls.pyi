from collections.abc import Callable
from typing import Any, SupportsIndex, final

from typing_extensions import disjoint_base

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike
from .._ops.elementwise import CallPlan

__all__ = [
    "ElementwiseFunction",
    "HalfFunction",
    "ReducingFunction",
    "read_on_host",
    "run_dot",
    "run_softmax",
    "run_top_k",
]

@disjoint_base
class HalfFunction:
    def __init__(self, declaration: Callable[..., Any], implementation: Callable[..., Any] | None = None) -> None: ...
    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None, /) -> HalfFunction: ...

@final
class ElementwiseFunction(HalfFunction):
    def __init__(
        self,
        declaration: Callable[..., Any],
        name: str,
        plan_for: Callable[[dict[str, Tensor | None], tuple[DType, ...]], CallPlan],
        takes_float32: bool,
    ) -> None: ...

@final
class ReducingFunction(HalfFunction):
    def __init__(self, declaration: Callable[..., Any]) -> None: ...

def run_dot(a: Array, b: Array) -> float: ...
def run_softmax(x: Array, axis: AxisLike, out: Array) -> Array: ...
def run_top_k(x: Array, k: SupportsIndex, axis: AxisLike) -> tuple[Array, Array]: ...
def read_on_host(x: Array, name: str, function: str, dtypes: tuple[DType, ...] = ...) -> Tensor: ...
