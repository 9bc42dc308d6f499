from typing import Any

from .._array.tensor import Tensor
from .backend import Backend
from .program import Program

BLOCK_FORMATS: dict[str, dict[str, Any]]

def code_blocks(
    backend: Backend,
    program: Program,
    operands: tuple[Tensor, ...],
    format: int,
    encodes: bool,
    rounds_up: bool,
    is_new: bool,
) -> None: ...
