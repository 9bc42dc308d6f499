from typing import Any

from .._array.types import DTypeLike
from .._nests.fields import Fields

CONVERT_OPTIONS: tuple[str, ...]

def collate(
    samples: Any, target: str, *, dtype: DTypeLike = None, device: object = None, fields: Fields | None = None
) -> Any: ...
