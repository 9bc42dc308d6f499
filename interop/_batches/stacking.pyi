from typing import Any, final

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike
from .._ops.operands import Result

@final
class Members:
    @property
    def first(self) -> Array: ...
    @property
    def count(self) -> int: ...
    @property
    def are_python(self) -> bool: ...
    def name_of(self, index: int) -> str: ...
    def describe(self, index: int) -> str: ...
    def source(self, index: int) -> Tensor: ...
    def dtypes(self) -> set[DType]: ...
    def check_fits(self, dtype: DType) -> None: ...

@final
class Batch:
    @property
    def members(self) -> Members: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def widens_bytes(self) -> bool: ...
    @property
    def is_on_host(self) -> bool: ...
    def shape_of(self, index: int) -> tuple[int, ...]: ...
    def mask(self) -> Tensor: ...
    def write(self, result: Result) -> Array: ...

def read_members(arrays: Any, prefix: str, suffix: str, max_length: Any, is_cast: bool, resize: Any) -> Members: ...
def plan_batch(
    members: Members,
    dtype: DTypeLike = None,
    pad: Any = None,
    pad_side: str = "right",
    shape: Any = None,
    max_length: Any = None,
    pad_multiple: Any = None,
    layout: Any = None,
    channels: Any = None,
    subtract: Any = None,
    scale: Any = None,
    axis: Any = None,
    saturate: bool = False,
    resize: Any = None,
    rounding: str = "nearest",
    seed: Any = None,
) -> Batch: ...
def stack_members(
    arrays: Any,
    dtype: DTypeLike,
    pad: Any,
    pad_side: str,
    shape: Any,
    max_length: Any,
    pad_multiple: Any,
    to: str | None,
    device: object,
    out: Array,
    layout: Any,
    channels: Any,
    subtract: Any,
    scale: Any,
    axis: Any,
    saturate: bool,
    resize: Any,
    rounding: str,
    seed: Any,
    /,
) -> Array: ...
