from collections.abc import Iterable, Sequence
from typing import SupportsIndex, final

from .._array.kinds import keeps_members_kind
from .._array.types import Array, AxisLike, Coefficient, DTypeLike, LayoutLike
from .._ops.resizing_options import ResizeLike

@final
class Members:
    @property
    def count(self) -> int: ...
    def name_of(self, index: int) -> str: ...
    def describe(self, index: int) -> str: ...

@final
class Batch:
    @property
    def members(self) -> Members: ...
    def shape_of(self, index: int) -> tuple[int, ...]: ...

@keeps_members_kind
def stack(
    arrays: Iterable[Array],
    dtype: DTypeLike = None,
    *,
    pad: complex | Sequence[complex] | None = None,
    pad_side: str = "right",
    shape: SupportsIndex | Sequence[SupportsIndex | None] | None = None,
    max_length: SupportsIndex | None = None,
    pad_multiple: SupportsIndex | None = None,
    to: str | None = None,
    device: object = None,
    out: Array = None,
    layout: LayoutLike | None = None,
    channels: Sequence[SupportsIndex] | None = None,
    subtract: Coefficient | None = None,
    scale: Coefficient | None = None,
    axis: AxisLike | None = None,
    saturate: bool = False,
    resize: ResizeLike | None = None,
    rounding: str = "nearest",
    seed: SupportsIndex | None = None,
) -> Array: ...
