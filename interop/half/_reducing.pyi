from collections.abc import Callable, Sequence
from typing import Any

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike

def read_axes(tensor: Tensor, axis: AxisLike | Sequence[AxisLike] | None) -> tuple[int, ...]: ...
def restore_axes(values: Any, part: Tensor, axes: tuple[int, ...]) -> Tensor: ...
def reduce(
    x: Array,
    tensor: Tensor,
    axis: AxisLike | Sequence[AxisLike] | None,
    keepdims: bool,
    statistic: Callable[[Tensor, tuple[int, ...]], Sequence[Any]],
    *dtypes: DType,
) -> list[Any]: ...
