"""The dtype that `to` gives each leaf, and the check that no integer overflows on the way."""

from collections.abc import Mapping

import numpy

from .._array.dtype import DTYPE_NAMES, DType, as_dtype, check_has_values
from .._array.tensor import Tensor
from .._array.types import DTypeLike
from .._exchange.devices import backend_of
from .._exchange.handover import to_numpy
from .._ops.cast_report import cast_report
from .._ops.reductions import find_range

# The floats of 16 bits or more, which are those that one float `dtype` applies to.
_WIDE_FLOATS = [dtype for dtype in map(as_dtype, DTYPE_NAMES) if dtype._kind == "float" and dtype.itemsize > 1]

# The types of a checkpoint's weights that were cast to 8 bits with no scale.
_UNSCALED_FP8 = [as_dtype(f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]


def casts_for(dtype: DTypeLike) -> dict[DType, DType]:
    """Check the `dtype` argument of `to`, and return the new dtype for each one that it changes."""
    if isinstance(dtype, Mapping):
        casts = {as_dtype(key, "a key of dtype"): as_dtype(value, f"dtype[{key!r}]") for key, value in dtype.items()}
        for source, result in casts.items():
            if source is not result:
                check_has_values(source)
                check_has_values(result)
            if source._kind == "complex" and result._kind != "complex":
                raise TypeError(f"dtype maps {source} to {result}, which would lose the imaginary part")
        return casts
    wanted = as_dtype(dtype)
    check_has_values(wanted)
    if wanted._kind != "float":
        raise TypeError(f"dtype is {wanted}, but must be a float type, or a mapping such as {{'int64': '{wanted}'}}")
    return dict.fromkeys(_WIDE_FLOATS, wanted)


def with_unscaled_fp8(casts: dict[DType, DType], dtype: DTypeLike) -> dict[DType, DType]:
    """Return the casts for one float `dtype` as they apply to a checkpoint, whose fp8 weights have no scales."""
    return casts | dict.fromkeys(_UNSCALED_FP8, as_dtype(dtype))


def without_narrowed_scalars(casts: dict[DType, DType]) -> dict[DType, DType]:
    """Return the casts between floats as they apply to leaves of rank 0, which are never narrowed below float32.

    Such a leaf is a step count or a global scale: it takes no room, and everything depends on its value.
    """
    float32 = as_dtype("float32")
    scalar_casts = {}
    for source, result in casts.items():
        if result.itemsize >= float32.itemsize:
            scalar_casts[source] = result
        elif source.itemsize >= float32.itemsize:
            scalar_casts[source] = float32
        else:
            scalar_casts[source] = source
    return scalar_casts


def may_overflow(source: DType, result: DType) -> bool:
    """Say whether a cast is from or to integers, and may meet a value that does not fit."""
    if source._kind not in ("int", "uint") and result._kind not in ("int", "uint"):
        return False
    are_numpys = source.numpy.kind in "biu" and result.numpy.kind in "iufc"
    return not (are_numpys and numpy.can_cast(source.numpy, result.numpy))


def check_fits(x: Tensor, dtype: DType, name: str) -> None:
    """Raise OverflowError if a cast from or to integers would overflow. With an array on a GPU, this waits for it."""
    if not (may_overflow(x.dtype, dtype) and x.size):
        return
    # Only the host can make the report. A GPU finds the range, whose two ends are enough to decide.
    surveyed = x if backend_of(x, None).is_synchronous else to_numpy(find_range(x, tuple(range(x.ndim))))
    report = cast_report(surveyed, dtype)
    if report.overflow or report.inf or report.nan:
        ends = [report.min, report.max]
        ends = ends if x.dtype._kind == "float" else [int(end or 0) for end in ends]  # A GPU gives floats.
        held = "NaNs or infinities" if report.inf or report.nan else f"values from {ends[0]} to {ends[1]}"
        raise OverflowError(f"{name} holds {held}, which {dtype} cannot hold; choose a wider dtype for it")
