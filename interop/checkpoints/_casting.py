"""Decides which weights `dtype` casts, and checks that a cast makes no finite value infinite."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from .._array.dtype import DType
from .._array.tensor import Tensor
from .._array.types import Array
from .._exchange.lazy import LazyArray
from .._files.arrays import NamedArray, pieces_of, read_piece
from .._ops.cast_report import cast_report
from ._layer import MODEL_FLOATS, UNSCALED_FP8
from ._weight import Weight


def saved_dtypes(sources: Mapping[str, NamedArray], wanted: DType | None, named: DType | None) -> dict[str, DType]:
    """Return the dtype in which `save` stores each array, given its `dtype` argument and the source config's type.

    A model's authors keep a tensor wide for a reason, as with a router's bias, whose last bits choose the experts. So
    vectors, which take no room, and tensors that are wider than the rest of their model are only ever widened.
    """
    if wanted is None:
        return {name: source.dtype for name, source in sources.items()}
    own_size = _own_float_size(sources, named)

    def is_cast(source: NamedArray) -> bool:
        if source.dtype not in MODEL_FLOATS:
            return source.dtype in UNSCALED_FP8
        if wanted.itemsize > source.dtype.itemsize:
            return True
        return len(source.shape) >= 2 and (source.dtype.itemsize <= own_size or _is_quantized(source.fetch()))

    return {name: wanted if is_cast(source) else source.dtype for name, source in sources.items()}


def _own_float_size(sources: Mapping[str, NamedArray], named: DType | None) -> int:
    """Return the item size of the model's own float type.

    That is the type of most of its matrices' elements, or the type that its config has `named`, if that is narrower and
    some matrix has it. A config alone is not enough, since one is often saved beside weights of another type.
    """
    elements: Counter[int] = Counter()
    for source in sources.values():
        if source.dtype in MODEL_FLOATS and len(source.shape) >= 2:
            elements[source.dtype.itemsize] += math.prod(source.shape)
    commonest = max(sorted(elements), key=elements.__getitem__, default=0)
    return min(commonest, named.itemsize) if named is not None and named.itemsize in elements else commonest


def _is_quantized(array: Array) -> bool:
    """Return whether an array is a quantised Weight, whose dtype is only a default."""
    return isinstance(array, Weight) and array._is_quantized


def exact_dtype_of(array: Array, dtype: DType) -> DType:
    """Return the dtype that holds the values of an array of `dtype` before any rounding."""
    return array._exact_dtype if isinstance(array, LazyArray) else dtype


def may_overflow(source: DType, target: DType) -> bool:
    """Return whether a cast between two floats, or to complex numbers, might not keep some finite value finite."""
    if source is target or source._kind not in ("float", "complex"):
        return False
    is_wider = target.itemsize > source.itemsize and target in MODEL_FLOATS and source != "float8_e8m0fnu"
    return not is_wider and (source.name, target.name) != ("float16", "bfloat16")


def check_stays_finite(piece: Tensor, dtype: DType, name: str) -> None:
    """Raise OverflowError if `piece`, which is a part of the weight `name`, has a finite value beyond `dtype`."""
    report = cast_report(piece, dtype)
    if report.overflow:
        extreme = max(report.min or 0, report.max or 0, key=abs)
        raise OverflowError(f"{name} holds {extreme:g}, which {dtype} cannot hold; choose a wider dtype")


def checked_pieces(source: NamedArray, dtype: DType) -> Iterator[Tensor]:
    """Yield an array's elements in row-major order, as small host Tensors that `dtype` can hold."""
    array = source.fetch()
    exact = exact_dtype_of(array, source.dtype)
    is_checked = may_overflow(exact, dtype)
    for part in pieces_of(array, source.shape, max(exact.itemsize, dtype.itemsize)):
        piece = read_piece(part, exact if is_checked else dtype)
        if is_checked:
            check_stays_finite(piece, dtype, f"weights[{source.name!r}]")
        yield piece
