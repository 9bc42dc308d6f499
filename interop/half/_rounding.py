"""`round_to`, the one function of `half` that works only inside a formula."""

from typing import Any

from .._array.dtype import as_dtype, describe_dtype
from .._array.types import DTypeLike
from ._symbols import is_in_formula, rounded_to


def round_to(x: Any, dtype: DTypeLike) -> Any:
    """Round a value inside a formula to the nearest one that a narrower float can hold, with ties to even.

    A formula keeps every value in float32 until it stores its results. Use this where a later step must see what will
    really be stored, as in Kahan summation. The value is the one that `interop.convert` gives, also on overflow.

    Args:
        x: A symbol or a number, inside a function that `fuse` runs.
        dtype: A float dtype.

    Returns:
        The rounded value, which later steps still take as float32. It does not change the dtype of a result.

    Example:
        >>> @half.fuse(dtype="float32")
        ... def rounding_error(x):
        ...     return x - half.round_to(x, "bfloat16")
        >>> rounding_error(np.float32([256, 257, 259])).tolist()
        [0.0, 1.0, -1.0]
    """
    narrow = as_dtype(dtype)
    if describe_dtype(narrow).kind != "float":
        raise TypeError(f"dtype must be a float type, got {narrow}; half.rint rounds to whole numbers")
    if not is_in_formula(x):
        raise TypeError(
            f"x must be a value inside a function that half.fuse runs, got {type(x).__name__}; "
            f"to round an array, use interop.convert(x, '{narrow}')"
        )
    return rounded_to(x, narrow)
