"""Every step that a Program can hold.

A step computes one value for each element. Its fields are its operands, which are other steps, and its constants. So a
step stands for the whole expression that ends in it, and the leaves of that expression are the `Leaf` steps.

Each backend has a table from these classes to its own kernels or formulas. Unless a step says otherwise, its result has
the dtype of its first operand, and a NaN that it makes is the positive quiet one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

from .._array.dtype import DType, as_dtype, check_has_values

_BOOL, _UINT16, _INT32, _FLOAT32, _FLOAT64 = map(as_dtype, ("bool", "uint16", "int32", "float32", "float64"))
_Class = TypeVar("_Class")


@dataclass_transform(frozen_default=True, eq_default=False)
def _with_fields(cls: type[_Class]) -> type[_Class]:
    """Make a step class a frozen dataclass. Steps compare by identity, since an expression may use one many times."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@_with_fields
class Step:
    """The base of all steps."""

    if TYPE_CHECKING:

        @property
        def values(self) -> dict[str, Any]:
            """The operands and the constants, by name."""

        @property
        def operands(self) -> tuple["Step", ...]:
            """The steps whose results this one reads, in the order of its fields."""

        @property
        def dtype(self) -> DType:
            """The dtype of the result."""

    def __post_init__(self) -> None:
        """Store `values`, `operands` and `dtype` now, so that a long expression needs no recursion to find them."""
        values = vars(self).copy()
        vars(self).update(values=values, operands=tuple([each for each in values.values() if isinstance(each, Step)]))
        vars(self).update(dtype=self.result_dtype())

    def result_dtype(self) -> DType:
        """Work out the dtype of the result, which is the first operand's unless a subclass says otherwise."""
        return self.operands[0].dtype


# Inputs and casts


class Leaf(Step):
    """The base of the steps that have no operands."""


@_with_fields
class Input(Leaf):
    """The element of the Program's input number `index`."""

    index: int
    stored_as: DType

    def result_dtype(self) -> DType:
        return self.stored_as


@_with_fields
class Number(Leaf):
    """The Job's float32 number at `index`, which is the same for every element."""

    index: int

    def result_dtype(self) -> DType:
        return _FLOAT32


@_with_fields
class RandomBits(Leaf):
    """16 random bits, as uint16. They depend on the Job's seed, the element's position, and the number `stream`."""

    stream: int

    def result_dtype(self) -> DType:
        return _UINT16


@_with_fields
class Unary(Step):
    """The base of the steps of one operand."""

    x: Step


class SwapBytes(Unary):
    """`x`, an input in foreign byte order, in native order."""


@_with_fields
class ChangeOfType(Unary):
    """The base of the steps that give `x` another dtype."""

    to: DType

    def result_dtype(self) -> DType:
        return self.to


class Cast(ChangeOfType):
    """`x` rounded once to the nearest value of `to`. Integers clamp, and a NaN keeps its sign."""


class SaturatingCast(ChangeOfType):
    """A Cast to a float type, in which overflow gives the largest finite value. `route` breaks it into other steps."""


class RoundToOdd(ChangeOfType):
    """A float64 as float32, or a 64-bit integer as float64, with the last bit set if any is lost.

    Rounding that result again to a narrower float is the same as rounding `x` once.
    """


class RoundToWhole(ChangeOfType):
    """The whole number nearest a float64, as float32, on the way to an integer of up to 16 bits."""


@_with_fields
class RoundStochastically(Unary):
    """One of the two neighbours of a float32 `x` in the float type `to`, as float32. The nearer one is the likelier.

    `random` is a RandomBits. A NaN, or an `x` outside the range of `to`, stays as it is, for a Cast to round.
    """

    random: Step
    to: DType


class PositiveNan(Unary):
    """A float32 `x`, with the positive quiet NaN in place of any other."""


@_with_fields
class Clamp(Unary):
    """A float32 or float64 `x`, limited to a magnitude of `largest`. A NaN becomes quiet and keeps its sign."""

    largest: float


# Normalising and quantising, in float32 or float64


@_with_fields
class Normalize(Step):
    """`(x - subtract) * scale`, with each operation rounded. `is_finite` promises that all three are."""

    x: Step
    subtract: Step
    scale: Step
    is_finite: bool = False


@_with_fields
class Dequantize(Step):
    """`float32(code - zero_point) * scale`, where the difference is taken in float64."""

    code: Step
    zero_point: Step
    scale: Step

    def result_dtype(self) -> DType:
        return _FLOAT32


@_with_fields
class DivideByScale(Step):
    """`x / scale`.

    `is_moderate` promises that the scale is far from both ends of float32, and that quotients near those ends need not
    be told apart. A backend may then multiply by the reciprocal and correct the product.
    """

    x: Step
    scale: Step
    is_moderate: bool


@_with_fields
class RoundAndShift(Step):
    """The whole number nearest `x`, or 0 for a NaN, plus `zero_point`."""

    x: Step
    zero_point: Step


@_with_fields
class ScaleForRange(Step):
    """The float32 scale that maps the larger magnitude of `low` and `high` to `largest`; 1 if both are zero."""

    low: Step
    high: Step
    largest: Step

    def result_dtype(self) -> DType:
        return _FLOAT32


@_with_fields
class ScaleForSpan(Step):
    """The scale that cuts the range from `low` to `high`, widened to hold 0, into `intervals`; 1 if it is empty."""

    low: Step
    high: Step
    intervals: Step


@_with_fields
class ZeroPointForSpan(Step):
    """`lowest_code - min(low, 0) / scale`, not yet rounded."""

    low: Step
    scale: Step
    lowest_code: Step


@_with_fields
class InverseScale(Step):
    """`1 / peak * largest`, limited to the finite range; 1 if `peak` is zero."""

    peak: Step
    largest: Step


# Functions


@_with_fields
class Function(Step):
    """The base of the steps that the rows of `_kernels/functions.h` declare. `work.FUNCTIONS` has a class for each.

    A function means what C99's of its name does. Its result is rounded once, to the narrowest of its float operands.
    """

    arity: ClassVar[int]
    # These are the row's own properties, FUSABLE for a FUNCTION row, and ON_BITS if it has such a row too.
    properties: ClassVar[frozenset[str]]

    x: Step
    y: Step | None = None
    z: Step | None = None

    def result_dtype(self) -> DType:
        if "GIVES_BOOL" in self.properties:
            return _BOOL
        if "GIVES_INT32" in self.properties:
            return _INT32
        return min((each.dtype for each in self.operands if each.dtype is not _BOOL), key=lambda dtype: dtype.itemsize)


@_with_fields
class LookUp(ChangeOfType):
    """The entry for the bits of `x` in the Job's table of 65,536 items of dtype `to`.

    `function` names the built-in function that the table holds, if any, which a backend may compute instead.
    """

    function: str | None = None


# Reductions


class Fold(Step):
    """The base of the reductions, which combine many elements in one accumulator. One must be a Program's last step."""


class Range(Unary, Fold):
    """The lowest and the highest `x`, in its own dtype."""


@_with_fields
class CastStatistics(Unary, Fold):
    """The range of the finite `x`, and the counts of those that are NaN, infinite, outside `fitting` or in `vanishing`.

    Each of those two intervals is given as the bytes of its ends, in the dtype of `x`.
    """

    fitting: bytes
    vanishing: bytes


def cast(x: Step, dtype: DType, *, saturate: bool = False) -> Step:
    """Return the step that rounds a real `x` once to `dtype`, or `x` itself if that would change nothing."""
    kind = dtype._kind
    saturate &= kind == "float"  # Integers saturate without being asked.
    if x.dtype is dtype and not saturate and kind != "bool":  # A cast makes every true byte 1.
        return x
    check_has_values(x.dtype)
    check_has_values(dtype)
    return SaturatingCast(x, dtype) if saturate else Cast(x, dtype)


def in_order(
    results: Sequence[Step], operands_of: Callable[[Step], Sequence[Step]] = lambda step: step.operands
) -> list[Step]:
    """List each distinct step of some expressions, after its operands. Later operands are visited first.

    `operands_of` gives the steps that must come before a step. The walk keeps its own stack, since an expression may be
    deeper than Python's recursion limit.
    """
    found: dict[Step, None] = {}  # an ordered set
    pending = [(step, False) for step in reversed(results)]
    while pending:
        step, operands_are_listed = pending.pop()
        if operands_are_listed:
            found[step] = None
        elif step not in found:
            pending.append((step, True))
            pending += [(operand, False) for operand in operands_of(step)]
    return list(found)


def rewritten(
    results: Sequence[Step], change: Callable[[Step], Step], replaced: Mapping[Step, Step] | None = None
) -> tuple[Step, ...]:
    """Return expressions in which each step, once its operands have been rewritten, is replaced by `change(step)`.

    The steps in `replaced` give way to their entries there instead.
    """
    new = dict(replaced or {})
    for step in in_order(results):
        if step in new:
            continue
        if all(new[operand] is operand for operand in step.operands):
            new[step] = change(step)
        else:
            fields = [new[each] if isinstance(each, Step) else each for each in step.values.values()]
            new[step] = change(type(step)(*fields))
    return tuple([new[result] for result in results])


def step_classes(base: type[Step] = Step) -> Iterator[type[Step]]:
    """Yield every class of step that can be in a Program, as opposed to their bases. A class may come twice."""
    for cls in base.__subclasses__():
        if cls.__subclasses__():
            yield from step_classes(cls)
        else:
            yield cls
