from typing import Any

from .._core.framework import Framework
from .._types import DTypeLike

FRAMEWORK: Framework

def to_torch_dtype(dtype: DTypeLike) -> Any: ...
