from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, final

from typing_extensions import disjoint_base

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike, DTypeLike
from .._ops.elementwise import CallPlan

__all__ = [
    "ElementwiseFunction",
    "FusedFunction",
    "HalfFunction",
    "ReducingFunction",
    "read_on_host",
    "run_dot",
    "run_round_to",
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

@final
class FusedFunction:
    def __new__(
        cls,
        fuse: Callable[..., Any],
        function: Callable[..., Any],
        dtype: DTypeLike | Sequence[DTypeLike],
        rounding: str,
    ) -> FusedFunction: ...
    def __call__(
        self, *arguments: Any, out: Array = None, seed: SupportsIndex | None = None, **keywords: Any
    ) -> Any: ...
    def __set_name__(self, owner: type, name: str) -> None: ...

def run_round_to(x: Any, dtype: DTypeLike) -> Any: ...
def run_dot(a: Array, b: Array) -> float: ...
def run_softmax(x: Array, axis: AxisLike, out: Array) -> Array: ...
def run_top_k(x: Array, k: SupportsIndex, axis: AxisLike) -> tuple[Array, Array]: ...
def read_on_host(x: Array, name: str, function: str, dtypes: tuple[DType, ...] = ...) -> Tensor: ...
