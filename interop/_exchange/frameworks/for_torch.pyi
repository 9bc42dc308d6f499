from typing import Any

from ..._array.types import DTypeLike
from ..framework import Framework

FRAMEWORK: Framework

def to_torch_dtype(dtype: DTypeLike) -> Any: ...
def keep_compiler_out() -> None: ...
