"""What a function expects of an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, SupportsIndex, TypeAlias

from .._array.arguments import as_integer, as_integers
from .._array.dtype import DType, as_dtype
from .._array.layout import Layout
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike, LayoutLike
from .._exchange.reader import Reading
from .._exchange.reading import view_array

UNKNOWN = -1

_PartialShape: TypeAlias = SupportsIndex | Sequence[SupportsIndex | None]


@dataclass(frozen=True, init=False)
class TensorSpec:
    """An immutable shape, dtype and layout, any of which may be None for unknown.

    An unknown extent is given as None or -1, and reads back as -1.
    """

    shape: tuple[int, ...] | None
    dtype: DType | None
    layout: Layout | None

    def __init__(
        self, shape: _PartialShape | None = None, dtype: DTypeLike = None, layout: LayoutLike | None = None
    ) -> None:
        if isinstance(shape, Sequence):
            shape = [UNKNOWN if extent is None else extent for extent in shape]
        extents = None if shape is None else as_integers(shape, "shape", least=UNKNOWN)
        labels = None if layout is None else Layout(layout) or None
        if extents is not None and labels is not None and len(labels) != len(extents):
            raise ValueError(f"layout {str(labels)!r} has {len(labels)} labels, but shape {extents} needs one an axis")
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "dtype", None if dtype is None else as_dtype(dtype))
        object.__setattr__(self, "layout", labels)

    @classmethod
    def dynamic(cls, rank: SupportsIndex, dtype: DTypeLike = None, layout: LayoutLike | None = None) -> Self:
        """A spec of this rank whose extents are all unknown."""
        return cls((UNKNOWN,) * as_integer(rank, "rank", least=0), dtype, layout)

    @property
    def ndim(self) -> int | None:
        """The rank, if the shape or the layout gives it."""
        known = self.layout if self.shape is None else self.shape
        return None if known is None else len(known)

    @property
    def is_dynamic(self) -> bool:
        """Whether the shape, or any extent of it, is unknown."""
        return self.shape is None or UNKNOWN in self.shape

    def with_defaults(
        self, shape: _PartialShape | None = None, dtype: DTypeLike = None, layout: LayoutLike | None = None
    ) -> Self:
        """A spec whose unknown parts are taken from these. Known parts stay; a default of another rank is unused."""
        defaults = TensorSpec(shape, dtype, layout)
        if None not in (self.ndim, defaults.ndim) and self.ndim != defaults.ndim:
            defaults = TensorSpec(dtype=dtype)
        extents = defaults.shape if self.shape is None else self.shape
        if self.shape is not None and defaults.shape is not None:
            pairs = zip(self.shape, defaults.shape, strict=True)
            extents = tuple(default if own == UNKNOWN else own for own, default in pairs)
        return type(self)(extents, self.dtype or defaults.dtype, self.layout or defaults.layout)

    def check(self, x: Array) -> Tensor:
        """A view of `x`, which takes this layout if it has none. A ValueError lists everything that differs."""
        tensor = view_array(x, "x", Reading(lasts=True, ignores_grad=True))
        differences = []
        if self.ndim not in (None, tensor.ndim):
            differences.append(f"shape {tensor.shape} of rank {tensor.ndim}, not rank {self.ndim}")
        elif self.shape is not None:
            differences += [
                f"shape {tensor.shape}, whose axis {axis} has extent {given}, not {wanted}"
                for axis, (given, wanted) in enumerate(zip(tensor.shape, self.shape, strict=True))
                if wanted not in (UNKNOWN, given)
            ]
        if self.dtype not in (None, tensor.dtype):
            differences.append(f"dtype {tensor.dtype}, not {self.dtype}")
        if tensor.layout is not None and self.layout not in (None, tensor.layout):
            differences.append(f"layout {tensor.layout}, not {self.layout}")
        if differences:
            raise ValueError(f"x does not match {self}: it has {'; '.join(differences)}")
        return tensor if self.layout in (None, tensor.layout) else tensor.with_layout(self.layout)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype}, layout={self.layout})"
