"""The dtype that `to` gives each leaf, and the check that no integer is clamped on the way."""

from collections.abc import Mapping

import numpy

from .._array.dtype import DTYPE_NAMES, DType, as_dtype, check_has_values, describe_dtype
from .._array.tensor import Tensor
from .._array.types import DTypeLike
from .._exchange.handover import to_numpy
from .cast_report import cast_report
from .elementwise import is_on_host
from .reductions import find_range

_WIDE_FLOATS = [
    dtype for dtype in map(as_dtype, DTYPE_NAMES) if describe_dtype(dtype).kind == "float" and dtype.itemsize > 1
]


def casts_for(dtype: DTypeLike) -> dict[DType, DType]:
    if isinstance(dtype, Mapping):
        casts = {as_dtype(key, "a key of dtype"): as_dtype(value, f"dtype[{key!r}]") for key, value in dtype.items()}
        for source, result in casts.items():
            if describe_dtype(source).kind == "complex" != describe_dtype(result).kind:
                raise TypeError(f"dtype maps {source} to {result}, which would lose the imaginary part")
        return casts
    wanted = as_dtype(dtype)
    check_has_values(wanted)
    if describe_dtype(wanted).kind != "float":
        raise TypeError(f"dtype is {wanted}, but must be a float type, or a mapping such as {{'int64': '{wanted}'}}")
    return dict.fromkeys(_WIDE_FLOATS, wanted)


def check_fits(x: Tensor, dtype: DType) -> None:
    """For an integer `dtype`. With an array on a GPU, this waits for it."""
    if not x.size or (
        x.dtype.itemsize <= 8 and x.dtype.numpy.kind in "biu" and numpy.can_cast(x.dtype.numpy, dtype.numpy)
    ):
        return
    report = cast_report(x if is_on_host(x) else to_numpy(find_range(x, tuple(range(x.ndim)))), dtype)
    if report.overflow or report.inf or report.nan:
        held = "NaNs or infinities" if report.inf or report.nan else f"values from {report.min} to {report.max}"
        raise OverflowError(f"x holds {held}, which {dtype} cannot hold; interop.convert would clamp them")
