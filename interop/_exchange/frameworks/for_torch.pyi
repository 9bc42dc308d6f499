from typing import Any

from ..._array.types import DTypeLike
from ..reader import Reader
from ..target import Target

READER: Reader
TARGET: Target

def to_torch_dtype(dtype: DTypeLike) -> Any: ...
