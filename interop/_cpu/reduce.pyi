from .._array.dtype import DType
from .._array.tensor import Tensor
from .._plan.program import Program

def fold_in_parts(
    program: Program,
    inputs: tuple[Tensor, ...],
    axes: tuple[int, ...],
    start: bytes,
    field: DType,
    numbers: bytes | None = None,
) -> Tensor: ...
