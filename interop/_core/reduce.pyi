from .._types import DTypeLike
from .pipeline import Pipeline
from .tensor import Tensor

def fold(
    inputs: tuple[Tensor, ...],
    axes: tuple[int, ...],
    along: Pipeline,
    across: Pipeline | None,
    start: bytes,
    dtype: DTypeLike,
) -> Tensor: ...
