from .._array.tensor import Tensor
from .._array.types import DTypeLike
from .pipeline import Pipeline

def fold(
    inputs: tuple[Tensor, ...],
    axes: tuple[int, ...],
    along: Pipeline,
    across: Pipeline | None,
    start: bytes,
    dtype: DTypeLike,
) -> Tensor: ...
