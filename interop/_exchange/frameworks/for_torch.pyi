from typing import Any

from ..._array.types import DTypeLike
from ..interface import Reader, Target

READER: Reader
TARGET: Target

def to_torch_dtype(dtype: DTypeLike) -> Any: ...
