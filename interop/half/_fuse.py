"""`fuse`, and `round_to`, which works only inside a formula."""

import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, overload

from .._array.types import DTypeLike
from ._fused import FusedFunction, run_round_to
from ._operations import FUSABLE_FUNCTIONS, FUSABLE_STATISTICS
from ._plans import implemented_by

_DTypes = DTypeLike | Sequence[DTypeLike]


@overload
def fuse(fn: Callable[..., Any], *, dtype: _DTypes = None, rounding: str = "nearest") -> FusedFunction: ...
@overload
def fuse(
    fn: None = None, *, dtype: _DTypes = None, rounding: str = "nearest"
) -> Callable[[Callable[..., Any]], FusedFunction]: ...
def fuse(fn: Callable[..., Any] | None = None, *, dtype: _DTypes = None, rounding: str = "nearest") -> Any:
    """Make a function that computes the formula `fn` in one pass, in float32, and rounds each result once.

    `fn` runs on every call, with symbols in place of its arrays, which only record what is done with them. So it
    cannot branch on an array's value, and must get every array as an argument. Its numbers are ordinary Python numbers.
    On symbols it may use `+ - * /`, `**` with a small whole exponent, the comparisons, `& | ~` on the results of
    comparisons, other fused functions, and these functions of `half`:

        {functions}
        {statistics} (with keepdims=True, and on the CPU only)

    Args:
        fn: A plain Python function of up to 8 arrays and any other arguments, which returns one value or a tuple of up
            to 4. If it is left out, `fuse` returns a decorator, as in `@half.fuse(dtype="float32")`.
        dtype: The dtype of the results, or a tuple with one for each. The default is the dtype of the first float
            array, or float32 if there is none. A comparison gives bool, unless such a tuple says otherwise.
        rounding: "nearest", or "stochastic" to round up or down at random, so that small updates survive on average.

    Returns:
        A function with the parameters of `fn`. It takes any framework's arrays, on the CPU or a GPU, of bool, 8- or
        16-bit integers, or floats of 8 to 32 bits. They broadcast, and the results are of the framework of the first.
        The function also takes `out=`, an array or a tuple with an array or None for each result, whose dtypes
        override `dtype`; and `seed=`, an integer that makes stochastic rounding repeatable.

    Example:
        >>> @half.fuse
        ... def average(old, new, decay):
        ...     return decay * old + (1 - decay) * new
        >>> old, new = np.float16([4, 8]), np.float16([0, 16])
        >>> average(old, new, 0.75).tolist()
        [3.0, 10.0]
        >>> average(old, new, 0.75, out=old) is old
        True
    """
    if fn is None:
        return partial(fuse, dtype=dtype, rounding=rounding)
    return FusedFunction(fuse, fn, dtype, rounding)


if fuse.__doc__:  # `python -OO` strips it.
    _indent = fuse.__doc__.partition("{functions}")[0].rpartition("\n")[2]
    _functions = f"\n{_indent}".join(textwrap.wrap(" ".join(FUSABLE_FUNCTIONS), 90))
    fuse.__doc__ = fuse.__doc__.format(functions=_functions, statistics=" ".join(FUSABLE_STATISTICS))


@implemented_by(run_round_to)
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
