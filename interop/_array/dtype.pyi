from typing import Any, Self, final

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
    @property
    def _kind(self) -> str: ...  # "bool", "int", "uint", "float", "complex" or "opaque"
    @property
    def _bits(self) -> int: ...  # how many bits of an element are used
    @property
    def _mantissa_bits(self) -> int: ...  # of a float; otherwise 0
    @property
    def _bias(self) -> int: ...  # of a float's exponent; otherwise 0
    @property
    def _specials(self) -> str | None: ...  # a float's infinity and NaN: "ieee", "fn", "fnuz", "fnu" or "none"
    @property
    def _largest_code(self) -> int: ...  # the bits of a float's largest finite value; otherwise 0
    @property
    def _largest(self) -> float: ...  # the largest finite value of a real type
    @property
    def _component(self) -> DType: ...  # of a complex type; a real type is its own
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

def as_dtype(dtype: DTypeLike, name: str = "dtype") -> DType: ...
def check_has_values(dtype: DType) -> int: ...
def integer_limits(dtype: DType) -> tuple[int, int]: ...
