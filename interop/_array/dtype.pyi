from typing import Any, NamedTuple, Self, final

import numpy as np

from .types import DTypeLike

DTYPE_NAMES: tuple[str, ...]

@final
class DType:
    def __new__(cls, dtype: DTypeLike) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def numpy(self) -> np.dtype[Any]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

class Description(NamedTuple):
    kind: str
    bits: int
    mantissa_bits: int
    bias: int
    specials: str | None
    largest_code: int
    largest: float
    component: DType  # of a complex type; a real type is its own

def as_dtype(dtype: DTypeLike, name: str = "dtype") -> DType: ...
def describe_dtype(dtype: DTypeLike) -> Description: ...
def check_has_values(dtype: DType) -> int: ...
def integer_limits(dtype: DType) -> tuple[int, int]: ...
