"""`TensorSpec`: what a function expects of an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, SupportsIndex, TypeAlias

from .._array.arguments import as_integer, as_integers
from .._array.axes import Layout
from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike, LayoutLike
from .._exchange.interface import Reading
from .._exchange.reading import view_array

UNKNOWN = -1

_PartialShape: TypeAlias = SupportsIndex | Sequence[SupportsIndex | None]


@dataclass(frozen=True, init=False)
class TensorSpec:
    """The shape, dtype and layout that a function expects of an array, any of which may be left open.

    It is a frozen dataclass, so it is immutable and hashable, and each argument is also an attribute. `check` compares
    an array with it.

    Args:
        shape: The extents, or None for any shape. An extent of None or -1 is unknown, and reads back as -1.
        dtype: The dtype, or None for any.
        layout: One label for each axis, such as "NCHW", or None for any layout.

    Example:
        >>> spec = interop.TensorSpec((None, 3), "float32")
        >>> spec.check(np.zeros((8, 3), np.float32)).shape
        (8, 3)
        >>> spec.check(np.zeros((8, 3)))
        Traceback (most recent call last):
        ValueError: x does not match TensorSpec(...): it has dtype float64, not float32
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
        labels = None if layout is None else Layout(layout)
        if not labels:  # An empty layout says nothing.
            labels = None
        if extents is not None and labels is not None and len(labels) != len(extents):
            raise ValueError(f"layout {str(labels)!r} has {len(labels)} labels, but shape {extents} needs one an axis")
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "dtype", None if dtype is None else as_dtype(dtype))
        object.__setattr__(self, "layout", labels)

    @classmethod
    def dynamic(cls, rank: SupportsIndex, dtype: DTypeLike = None, layout: LayoutLike | None = None) -> Self:
        """Return a spec of a known rank whose extents are all unknown.

        Args:
            rank: The number of axes.
            dtype: The dtype, or None for any.
            layout: One label for each axis, or None for any layout.

        Example:
            >>> interop.TensorSpec.dynamic(2).shape
            (-1, -1)
        """
        return cls((UNKNOWN,) * as_integer(rank, "rank", least=0), dtype, layout)

    @property
    def ndim(self) -> int | None:
        """The rank, if the shape or the layout gives it, and otherwise None."""
        known = self.layout if self.shape is None else self.shape
        return None if known is None else len(known)

    @property
    def is_dynamic(self) -> bool:
        """Whether the shape, or any extent of it, is unknown."""
        return self.shape is None or UNKNOWN in self.shape

    def with_defaults(
        self, shape: _PartialShape | None = None, dtype: DTypeLike = None, layout: LayoutLike | None = None
    ) -> Self:
        """Return a spec whose unknown parts are filled in from some defaults. Its known parts stay.

        If the defaults have another rank than this spec, only their dtype is used.

        Args:
            shape: The default for an unknown shape, or for each unknown extent.
            dtype: The default for an unknown dtype.
            layout: The default for an unknown layout.

        Example:
            >>> interop.TensorSpec((None, 3)).with_defaults((1, 5), "float32")
            TensorSpec(shape=(1, 3), dtype=float32, layout=None)
        """
        defaults = TensorSpec(shape, dtype, layout)
        if None not in (self.ndim, defaults.ndim) and self.ndim != defaults.ndim:
            defaults = TensorSpec(dtype=dtype)
        extents = defaults.shape if self.shape is None else self.shape
        if self.shape is not None and defaults.shape is not None:
            pairs = zip(self.shape, defaults.shape, strict=True)
            extents = tuple(default if own == UNKNOWN else own for own, default in pairs)
        return type(self)(extents, self.dtype or defaults.dtype, self.layout or defaults.layout)

    def check(self, x: Array) -> Tensor:
        """Check that an array matches this spec, and return a view of it.

        Args:
            x: An array of any framework. One without labels matches any layout of its rank.

        Returns:
            A Tensor that views `x`. It has this spec's layout if `x` has none.

        Raises:
            ValueError: `x` does not match. The message lists every difference.
        """
        tensor = view_array(x, "x", Reading(outlives_call=True, ignores_grad=True))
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
