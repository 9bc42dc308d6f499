from collections.abc import Sequence
from typing import SupportsIndex, final

from .._array.dtype import DType
from .._array.layout import Layout
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike, Coefficient, DTypeLike, LayoutLike

@final
class Conversion:
    def __init__(
        self,
        x: Array,
        dtype: DTypeLike = None,
        *,
        layout: LayoutLike | None = None,
        channels: Sequence[SupportsIndex] | None = None,
        subtract: Coefficient | None = None,
        scale: Coefficient | None = None,
        axis: AxisLike | None = None,
        saturate: bool = False,
        out: Array = None,
        stream: object = None,
    ) -> None: ...
    @property
    def source(self) -> Tensor: ...
    @property
    def source_swapped(self) -> bool: ...
    @property
    def channels(self) -> tuple[int, ...] | None: ...
    @property
    def channel_axis(self) -> int: ...
    @property
    def subtract(self) -> Tensor | None: ...
    @property
    def scale(self) -> Tensor | None: ...
    @property
    def working(self) -> DType: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def saturate(self) -> bool: ...
    @property
    def out(self) -> Tensor | None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def layout(self) -> Layout | None: ...
    def serves(self, members: list[Tensor]) -> bool: ...
    def run_stacked(self, batch: Tensor, members: list[Tensor]) -> None: ...
    def run(self, target: Tensor, start: Sequence[int] | None = None) -> None: ...

def convert(
    x: Array,
    dtype: DTypeLike = None,
    *,
    layout: LayoutLike | None = None,
    channels: Sequence[SupportsIndex] | None = None,
    subtract: Coefficient | None = None,
    scale: Coefficient | None = None,
    axis: AxisLike | None = None,
    saturate: bool = False,
    out: Array = None,
) -> Array: ...

class ChannelError(ValueError, IndexError): ...
