from collections.abc import Callable
from typing import final

from typing_extensions import disjoint_base

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike

class CopyNeeded(BufferError):
    reason: str
    resolve: Callable[[], Array]
    dtype: DTypeLike | None
    def __init__(
        self, name: str, reason: str, resolve: Callable[[], Array], dtype: DTypeLike | None = None
    ) -> None: ...

@final
class Reading:
    def __init__(
        self,
        *,
        describes: bool = False,
        ignores_values: bool = False,
        ignores_grad: bool = False,
        hands_over: bool = False,
        lasts: bool = False,
        stream: object = None,
    ) -> None: ...
    @property
    def describes(self) -> bool: ...
    @property
    def ignores_values(self) -> bool: ...
    @property
    def ignores_grad(self) -> bool: ...
    @property
    def hands_over(self) -> bool: ...
    @property
    def lasts(self) -> bool: ...
    @property
    def stream(self) -> object: ...

@disjoint_base
class Framework:
    def __init__(
        self,
        name: str,
        *,
        negative_strides: bool = True,
        gaps: bool = True,
        readonly: bool = True,
        misaligned: bool = True,
        needs_wide_alignment: bool = False,
        host: bool = True,
        cuda: bool = True,
        has_views: bool = True,
        has_streams: bool = False,
        any_order: bool = True,
        reader: Framework | None = None,
    ) -> None: ...
    @property
    def name(self) -> str: ...
    def claims(self, cls: type) -> bool: ...
    def holds(self, x: Array, name: str) -> bool: ...
    def read(self, x: Array, name: str, how: Reading) -> Tensor: ...
    def check_dtype(self, dtype: DType) -> int: ...
    def stand_in_for(self, dtype: DType) -> DType: ...
    def own_copy(self, tensor: Tensor) -> str | None: ...
    def wrap_like(self, tensor: Tensor, like: Array) -> Array: ...
    def wrap(self, tensor: Tensor) -> Array: ...
    def empty_on_device(self, shape: tuple[int, ...], dtype: DType, device: int) -> Array: ...
    def current_stream(self, device: int) -> int: ...
    def mark_written(self, x: Array) -> int: ...
