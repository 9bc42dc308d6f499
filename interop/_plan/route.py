"""The route by which any cast rounds only once, through float32, float64 or int64. Every backend follows it."""

from collections.abc import Callable, Iterable, Iterator

from .._array.dtype import DType, as_dtype, describe_dtype
from .program import Step

FLOAT32, FLOAT64, INT8, INT64 = map(as_dtype, ("float32", "float64", "int8", "int64"))

HasCast = Callable[[DType, DType], bool]


def fits_float32(dtype: DType) -> bool:
    return dtype.itemsize <= 2 or dtype is FLOAT32


def expand_casts(steps: Iterable[Step], has_cast: HasCast) -> Iterator[Step]:
    """Breaks each cast into those that the backend has, with the steps `to_odd`, `to_whole` and `clamp` between them.

    A backend must cast each type that fits float32 to and from it (but float8_e8m0fnu is made from float64), each wider
    real type to and from float64, and each integer to and from int64. Any other cast that it has is a shortcut.
    """
    for step in steps:
        if step.op == "saturate":
            yield from expand_casts(_saturating(step), has_cast)
        elif step.op != "cast" or has_cast(step.source, step.result):
            yield step
        elif step.source is not step.result:
            yield from expand_casts(_detour(step, has_cast), has_cast)


def _saturating(step: Step) -> list[Step]:
    """Clamping to the largest value before rounding is saturation."""
    wide = FLOAT32 if fits_float32(step.source) and step.result is not FLOAT64 else FLOAT64
    clamp = Step("clamp", step.slot, wide, wide, (describe_dtype(step.result).largest,))
    return [_widening(step, wide), clamp, Step("cast", step.slot, wide, step.result)]


def _detour(step: Step, has_cast: HasCast) -> list[Step]:
    source, result = step.source, step.result
    to_float = describe_dtype(result).kind == "float"
    if source is FLOAT64:
        first = Step("to_odd" if to_float else "to_whole", step.slot, FLOAT64, FLOAT32)
    elif fits_float32(source) and source is not FLOAT32 and has_cast(FLOAT32, result):
        first = _widening(step, FLOAT32)
    elif not to_float and describe_dtype(source).kind != "float":
        first = _widening(step, INT8 if describe_dtype(result).bits < 8 else INT64)
    else:
        first = _widening(step, FLOAT32 if fits_float32(source) and source is not FLOAT32 else FLOAT64)
    return [first, Step("cast", step.slot, first.result, result)]


def _widening(step: Step, wide: DType) -> Step:
    """Exact, but for 64-bit integers. Rounding those to odd leaves the next rounding as the only one."""
    is_long = step.source.itemsize == 8 and describe_dtype(step.source).kind != "float"
    op = "to_odd" if is_long and wide is FLOAT64 and step.result is not FLOAT64 else "cast"
    return Step(op, step.slot, step.source, wide)
