"""Breaks a cast that a backend lacks into casts that it has, so that the result is still rounded only once.

The route goes through float32, float64 or int64. Every backend follows it, and so gives the same bits.
"""

from collections.abc import Callable, Sequence

from .._array.dtype import DType, as_dtype
from .steps import Cast, Clamp, RoundToOdd, RoundToWhole, SaturatingCast, Step, rewritten

FLOAT32, FLOAT64, INT8, INT64 = map(as_dtype, ("float32", "float64", "int8", "int64"))

HasCast = Callable[[DType, DType], bool]  # says whether a backend casts the first dtype to the second in one step


def fits_float32(dtype: DType) -> bool:
    """Say whether float32 holds every value of `dtype`."""
    return dtype.itemsize <= 2 or dtype is FLOAT32


def expand_casts(results: Sequence[Step], has_cast: HasCast) -> tuple[Step, ...]:
    """Break each cast of some expressions into those that the backend has, and RoundToOdd, RoundToWhole and Clamp.

    A backend must cast each type that fits float32 to and from it (but float8_e8m0fnu is made from float64), each wider
    real type to and from float64, and each integer to and from int64. Any other cast that it has is a shortcut.
    """

    def expand(step: Step) -> Step:
        """Return `step`, or the steps that replace it if it is a cast that the backend lacks."""
        if isinstance(step, SaturatingCast):  # Clamping to the largest value before rounding is saturation.
            wide = FLOAT32 if fits_float32(step.x.dtype) and step.to is not FLOAT64 else FLOAT64
            clamped = Clamp(expand(_widened(step.x, wide, step.to)), step.to._largest)
            return expand(Cast(clamped, step.to))
        if not isinstance(step, Cast) or has_cast(step.x.dtype, step.to):
            return step
        if step.x.dtype is step.to:
            return step.x
        return expand(Cast(expand(_first_step(step.x, step.to, has_cast)), step.to))

    return rewritten(results, expand)


def _first_step(x: Step, result: DType, has_cast: HasCast) -> Step:
    """Return the first step of a cast that the backend cannot make in one."""
    source = x.dtype
    to_float = result._kind == "float"
    is_narrow = fits_float32(source) and source is not FLOAT32
    if source is FLOAT64:
        return RoundToOdd(x, FLOAT32) if to_float else RoundToWhole(x, FLOAT32)
    if is_narrow and has_cast(FLOAT32, result):
        return _widened(x, FLOAT32, result)
    if not to_float and source._kind != "float":
        return _widened(x, INT8 if result._bits < 8 else INT64, result)
    return _widened(x, FLOAT32 if is_narrow else FLOAT64, result)


def _widened(x: Step, wide: DType, result: DType) -> Step:
    """Widen `x` on its way to `result`. That is exact but for 64-bit integers, which are therefore rounded to odd."""
    is_64_bit_integer = x.dtype.itemsize == 8 and x.dtype._kind != "float"
    if is_64_bit_integer and wide is FLOAT64 and result is not FLOAT64:
        return RoundToOdd(x, wide)
    return Cast(x, wide)
