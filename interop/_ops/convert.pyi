from collections.abc import Sequence
from typing import SupportsIndex, final

from .._array.axes import Layout
from .._array.dtype import DType
from .._array.kinds import keeps_kind
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike, Coefficient, DTypeLike, LayoutLike
from .operands import Result
from .resizing_options import ResizeLike

@final
class Options: ...

def options_of(
    layout: LayoutLike | None,
    channels: Sequence[SupportsIndex] | None,
    subtract: Coefficient | None,
    scale: Coefficient | None,
    axis: AxisLike | None,
    saturate: bool,
    resize: ResizeLike | None,
    rounding: str,
    seed: SupportsIndex | None,
) -> Options: ...
def upload_if_needed(result: Result, source: Tensor) -> int: ...

@final
class Conversion:
    @property
    def inputs(self) -> tuple[Tensor, ...]: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def axis(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def layout(self) -> Layout | None: ...

@keeps_kind
def contiguous(x: Array) -> Array: ...
@keeps_kind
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
    resize: ResizeLike | None = None,
    rounding: str = "nearest",
    seed: SupportsIndex | None = None,
    to: str | None = None,
    device: object = None,
    out: Array = None,
) -> Array: ...

class ChannelError(ValueError, IndexError): ...
