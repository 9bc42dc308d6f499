"""The operations that a tape can hold, and the steps that each of them becomes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .._array.dtype import DType, as_dtype, check_has_values, integer_limits
from .._cpu.folds import STATISTICS
from .._ops.operands import float32_bytes
from .._plan.route import FLOAT32
from .._plan.steps import Cast, Input, Number, Step, cast
from .._plan.work import FUNCTIONS

BOOL = as_dtype("bool")
MAX_INPUTS = 12  # arrays and reductions together: the operands that a Job can have, less the results


class Reduction(NamedTuple):
    """A reduction that a formula asks for. Equal ones are computed once."""

    x: Step  # the float32 value that is reduced
    statistic: str  # its name in STATISTICS
    axes: tuple[int, ...]  # negative, so that they hold under broadcasting
    option: float  # the statistic's further argument, such as `ddof`


class StepBuilder:
    """Makes the steps of one formula. Asking twice for the same step gives one object, which is computed once.

    The Inputs are the array arguments, and then the results of the reductions. The Numbers are the `number_count` that
    each call records, and then the constants that the operations themselves need.
    """

    def __init__(self, number_count: int) -> None:
        self.number_count = number_count
        self.inputs: list[Input] = []
        self.reductions: dict[Reduction, Input] = {}  # each with the Input that will hold its result
        self.constants: dict[bytes, Number] = {}  # by their float32 bytes
        self._steps: dict[tuple[object, ...], Step] = {}  # by their function and operands
        self._as_float32: dict[Step, Step] = {}  # for a bool step, the same value as 0 or 1

    def apply(self, function: str, *operands: Step | float) -> Step:
        """Return the step of a function, which is made only the first time that it is asked for.

        Each operand becomes float32, unless the function takes a bool there.
        """
        cls = FUNCTIONS[function]
        bools = cls.arity if "TAKES_BOOLS" in cls.properties else int(function == "where")
        steps: list[Any] = [*operands[:bools], *map(self.as_float, operands[bools:])]
        key = cls, *steps
        if key not in self._steps:
            self._steps[key] = cls(*steps)
        return self._steps[key]

    def array(self, dtype: DType) -> Step:
        """Add an array argument, and return the step for its value: bool for a bool array, and otherwise float32."""
        self.inputs.append(Input(len(self.inputs), dtype))
        value = cast(self.inputs[-1], FLOAT32)
        return self.as_bool(value) if dtype is BOOL else value

    def reduction(self, x: Step, detail: tuple[str, tuple[int, ...], float]) -> Step:
        """Add a reduction unless it is there already, and return the Input that will hold its result."""
        reduction = Reduction(self.as_float(x), *detail)
        if reduction not in self.reductions:
            if len(self.inputs) == MAX_INPUTS:
                raise ValueError(f"the formula has more than {MAX_INPUTS} arrays and reductions; split it into several")
            self.inputs.append(Input(len(self.inputs), FLOAT32))
            self.reductions[reduction] = self.inputs[-1]
        return self.reductions[reduction]

    def as_bool(self, zero_or_one: Step) -> Step:
        """Return the bool step for a float32 step that is known to be 0 or 1."""
        flag = self.apply("not_equal", zero_or_one, 0)
        self._as_float32[flag] = zero_or_one
        return flag

    def as_float(self, value: Step | float) -> Step:
        """Return a step's result, or a constant, as a float32 step."""
        if not isinstance(value, Step):
            return self.constants.setdefault(float32_bytes(value), Number(self.number_count + len(self.constants)))
        if value.dtype is FLOAT32:
            return value
        if value not in self._as_float32:
            self._as_float32[value] = Cast(value, FLOAT32)
        return self._as_float32[value]


def check_result_dtype(dtype: DType) -> None:
    """Raise TypeError unless a formula's value can be rounded to `dtype`."""
    check_has_values(dtype)
    if dtype._kind == "complex":
        raise TypeError(f"a formula's results are real, but one is to be {dtype}")


def _where(builder: StepBuilder, condition: Step, a: Step | float, b: Step | float) -> Step:
    """Choose between `a` and `b`. The result is bool if both choices are, and otherwise float32."""
    chosen = builder.apply("where", condition, a, b)
    are_bools = all(isinstance(choice, Step) and choice.dtype is BOOL for choice in (a, b))
    return builder.as_bool(chosen) if are_bools else chosen


def _power(builder: StepBuilder, x: Step, exponent: int) -> Step:
    """Raise `x` to a whole power, by repeated squaring."""
    if exponent < 0:
        return builder.apply("reciprocal", _power(builder, x, -exponent))
    if exponent == 0:  # The result is 1, but it must depend on x to get its shape.
        return _where(builder, builder.apply("isnan", x), 1, 1)
    if exponent == 1:
        return builder.as_float(x)
    root = _power(builder, x, exponent // 2)
    square = builder.apply("multiply", root, root)
    return builder.apply("multiply", square, x) if exponent % 2 else square


def _round_to(builder: StepBuilder, x: Step, dtype: DType) -> Step:
    """Give `x` the value that a cast to `dtype` would, as float32 or bool.

    The interpreter's values stay in float32 registers, so this cannot be a pair of Casts.
    """
    if dtype._kind == "bool":
        return builder.apply("not_equal", x, 0)
    if dtype._kind != "float":
        whole = builder.apply("clip", builder.apply("rint", x), *integer_limits(dtype))
        return _where(builder, builder.apply("isnan", x), 0, _without_negative_zero(builder, whole))
    if dtype._bits >= 32:
        return builder.as_float(x)

    # float8_e8m0fnu has no subnormals, so its lowest exponent is that of a normal number.
    smallest_normal = 2.0 ** (-dtype._bias if dtype._specials == "fnu" else 1 - dtype._bias)
    rounded = builder.apply("round_to_precision", x, smallest_normal, 2.0 ** (23 - dtype._mantissa_bits))
    if dtype._specials == "none":  # Without an infinity or a NaN, the format saturates.
        saturated = builder.apply("clip", rounded, -dtype._largest, dtype._largest)
        return _where(builder, builder.apply("isnan", x), 0, saturated)
    if dtype._specials == "ieee" and dtype._bias == FLOAT32._bias:  # It overflows where float32 does.
        return rounded
    if dtype._specials == "fnuz":
        rounded = _without_negative_zero(builder, rounded)
    elif dtype._specials == "fnu":  # The format holds only positive values.
        positive = builder.apply("fmax", rounded, smallest_normal)
        rounded = _where(builder, builder.apply("greater", x, 0), positive, math.nan)
    overflows = builder.apply("greater", builder.apply("abs", rounded), dtype._largest)
    beyond = builder.apply("multiply", rounded, math.inf) if dtype._specials == "ieee" else math.nan
    return _where(builder, overflows, beyond, rounded)


def _without_negative_zero(builder: StepBuilder, x: Step) -> Step:
    return builder.apply("add", x, 0)


def _apply(function: str, builder: StepBuilder, *operands: Step) -> Step:
    return builder.apply(function, *operands)


def functions_with(property: str) -> list[str]:
    """List the names of the functions that have a property, in the order of their rows."""
    return [name for name, function in FUNCTIONS.items() if property in function.properties]


# These functions and reductions of `half` take symbols.
FUSABLE_FUNCTIONS = [name for name in functions_with("FUSABLE") if name not in functions_with("UNLISTED")]
FUSABLE_FUNCTIONS.append("round_to")
FUSABLE_STATISTICS = [name for name, statistic in STATISTICS.items() if statistic.is_fusable]

# An operation gets a StepBuilder, the steps of its operands, and any detail. It returns its result's step.
Operation = Callable[..., Step]

# A tape holds each operation's position in this table.
OPERATIONS: dict[str, Operation] = {
    **{name: partial(_apply, name) for name in functions_with("FUSABLE")},
    "where": _where,
    "round_to": _round_to,
    "reduce": StepBuilder.reduction,
    "power": _power,
    "positive": StepBuilder.as_float,
}


class Recording(NamedTuple):
    """The contents of a tape. An operand is the index of a value, or `float` or `bool` for the call's next number.

    The values are the arrays, followed by the result of each operation.
    """

    arrays: list[tuple[DType, int]]  # the dtype and the rank of each array argument
    operations: list[tuple[Operation, list[int | type], tuple[Any, ...]]]  # each with its operands, and its detail
    results: list[int | type]
    number_count: int
