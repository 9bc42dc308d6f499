from .._array.tensor import Tensor
from .._array.types import Array
from .._plan.program import Program

def compute(
    program: Program, inputs: tuple[Tensor, ...], like: Array, out: Array, table: Tensor | None = None
) -> Array: ...
def compute_pair(
    programs: tuple[Program, Program],
    inputs: tuple[Tensor, ...],
    like: Array,
    out: tuple[Array, Array] | None,
    tables: tuple[Tensor | None, Tensor | None] = ...,
) -> tuple[Array, Array]: ...
