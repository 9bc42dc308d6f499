"""Type aliases for the arguments that may be given in several forms."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

from .axes import Layout

# Arrays and dtypes come from frameworks that need not be installed, so these two cannot be narrower.
Array: TypeAlias = Any
DTypeLike: TypeAlias = Any
LayoutLike: TypeAlias = str | Layout
AxisLike: TypeAlias = SupportsIndex | str
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Coefficient: TypeAlias = float | Sequence[float] | Array
