from collections.abc import Callable
from typing import final

from typing_extensions import disjoint_base

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike
from .target import Target

class CopyNeeded(Exception):
    reason: str
    resolve: Callable[[], Array]
    dtype: DTypeLike | None
    is_download: bool
    def __init__(
        self, reason: str, resolve: Callable[[], Array], dtype: DTypeLike | None = None, *, is_download: bool = False
    ) -> None: ...

def on_other_device(
    name: str, device: object, download: Callable[[], Array], dtype: DTypeLike | None, how: Reading
) -> Exception: ...

@final
class Reading:
    def __init__(
        self,
        *,
        describes_only: bool = False,
        ignores_values: bool = False,
        ignores_grad: bool = False,
        for_export: bool = False,
        is_for_cast: bool = False,
        outlives_call: bool = False,
        downloads: bool = False,
        prefers_device: bool = False,
        stream: object = None,
    ) -> None: ...
    @property
    def describes_only(self) -> bool: ...
    @property
    def ignores_values(self) -> bool: ...
    @property
    def ignores_grad(self) -> bool: ...
    @property
    def for_export(self) -> bool: ...
    @property
    def is_for_cast(self) -> bool: ...
    @property
    def outlives_call(self) -> bool: ...
    @property
    def downloads(self) -> bool: ...
    @property
    def stream(self) -> object: ...

@disjoint_base
class Reader:
    def __init__(
        self,
        target: Target | None = None,
        *,
        makes_results: bool = False,
        has_views: bool = False,
        has_cheap_slices: bool = False,
        has_constant_arrays: bool = False,
        is_lazy: bool = False,
    ) -> None: ...
    @property
    def library(self) -> str | None: ...
    @property
    def is_lazy(self) -> bool: ...
    @property
    def target(self) -> Target | None: ...
    @property
    def results(self) -> Target: ...
    @property
    def has_cheap_slices(self) -> bool: ...
    def claims(self, cls: type) -> bool: ...
    def is_native(self, x: Array, name: str) -> bool: ...
    def read(self, x: Array, name: str, how: Reading) -> Tensor: ...
    def check_cast(self, x: Array, dtype: DType, name: str) -> None: ...
    def image_mode(self, x: object) -> str | None: ...
    def keep_in_place(self, x: Array, tensor: Tensor) -> int: ...
    def mark_written(self, x: Array) -> int: ...
