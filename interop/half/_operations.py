"""The operations that a tape can hold, and the steps that each of them becomes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._array.dtype import DType, as_dtype, check_has_values, describe_dtype, integer_limits
from .._ops.operands import float32_bytes
from .._plan import steps
from .._plan.route import FLOAT32
from .._plan.steps import Cast, Input, Number, Step, cast

BOOL = as_dtype("bool")
MAX_INPUTS = 12  # arrays and reductions together: the operands that a Job can have, less the results


class Reduction(NamedTuple):
    """A reduction that a formula asks for. Equal ones are computed once."""

    x: Step  # the float32 value that is reduced
    statistic: str  # "sum", "mean", "var", "min" or "max"
    axes: tuple[int, ...]  # negative, so that they hold under broadcasting
    ddof: float  # what "var" subtracts from the count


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
        self._steps: dict[tuple[object, ...], Step] = {}  # by their class and operands
        self._as_float32: dict[Step, Step] = {}  # for a bool step, the same value as 0 or 1

    def step(self, cls: type[Step], *operands: Step) -> Step:
        """Return the step `cls(*operands)`, which is made only the first time that it is asked for."""
        key = cls, *operands
        if key not in self._steps:
            self._steps[key] = cls(*operands)
        return self._steps[key]

    def float_step(self, cls: type[Step], *operands: Step | float) -> Step:
        """Return the step of class `cls` on these steps and constants, each as float32."""
        return self.step(cls, *map(self.as_float, operands))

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
        flag = self.float_step(steps.NotEqual, zero_or_one, 0)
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
    if describe_dtype(dtype).kind == "complex":
        raise TypeError(f"a formula's results are real, but one is to be {dtype}")


def _on_floats(cls: type[Step]) -> Callable[..., Step]:
    return lambda builder, *operands: builder.float_step(cls, *operands)


def _on_bools(cls: type[Step]) -> Callable[..., Step]:
    return lambda builder, *operands: builder.step(cls, *operands)


def _where(builder: StepBuilder, condition: Step, a: Step | float, b: Step | float) -> Step:
    """Choose between `a` and `b`. The result is bool if both choices are, and otherwise float32."""
    chosen = builder.step(steps.Where, condition, builder.as_float(a), builder.as_float(b))
    are_bools = all(isinstance(choice, Step) and choice.dtype is BOOL for choice in (a, b))
    return builder.as_bool(chosen) if are_bools else chosen


def _power(builder: StepBuilder, x: Step, exponent: int) -> Step:
    """Raise `x` to a whole power, by repeated squaring."""
    if exponent < 0:
        return builder.float_step(steps.Reciprocal, _power(builder, x, -exponent))
    if exponent == 0:  # the result is 1, but it must depend on x to get its shape
        return _where(builder, _is_nan(builder, x), 1, 1)
    if exponent == 1:
        return builder.as_float(x)
    root = _power(builder, x, exponent // 2)
    square = builder.float_step(steps.Multiply, root, root)
    return builder.float_step(steps.Multiply, square, x) if exponent % 2 else square


def _rsqrt(builder: StepBuilder, x: Step) -> Step:
    return builder.float_step(steps.Reciprocal, builder.float_step(steps.Sqrt, x))


def _is_nan(builder: StepBuilder, x: Step) -> Step:
    return builder.float_step(steps.NotEqual, x, x)


def _is_finite(builder: StepBuilder, x: Step) -> Step:
    return builder.float_step(steps.Less, builder.float_step(steps.Abs, x), math.inf)


def _round_to(builder: StepBuilder, x: Step, dtype: DType) -> Step:
    """Give `x` the value that a cast to `dtype` would, as float32 or bool.

    The interpreter's values stay in float32 registers, so this cannot be a pair of Casts.
    """
    facts = describe_dtype(dtype)
    if facts.kind == "bool":
        return builder.float_step(steps.NotEqual, x, 0)
    if facts.kind != "float":
        whole = builder.float_step(steps.Clip, builder.float_step(steps.Rint, x), *integer_limits(dtype))
        return _where(builder, _is_nan(builder, x), 0, _without_negative_zero(builder, whole))
    if facts.bits >= 32:
        return builder.as_float(x)

    # float8_e8m0fnu has no subnormals, so its lowest exponent is that of a normal number.
    smallest_normal = 2.0 ** (-facts.bias if facts.specials == "fnu" else 1 - facts.bias)
    rounded = builder.float_step(steps.RoundToPrecision, x, smallest_normal, 2.0 ** (23 - facts.mantissa_bits))
    if facts.specials == "none":  # without an infinity or a NaN, the format saturates
        saturated = builder.float_step(steps.Clip, rounded, -facts.largest, facts.largest)
        return _where(builder, _is_nan(builder, x), 0, saturated)
    if facts.specials == "ieee" and facts.bias == describe_dtype(FLOAT32).bias:  # it overflows where float32 does
        return rounded
    if facts.specials == "fnuz":
        rounded = _without_negative_zero(builder, rounded)
    elif facts.specials == "fnu":  # it holds only positive values
        positive = builder.float_step(steps.Fmax, rounded, smallest_normal)
        rounded = _where(builder, builder.float_step(steps.Greater, x, 0), positive, math.nan)
    overflows = builder.float_step(steps.Greater, builder.float_step(steps.Abs, rounded), facts.largest)
    beyond = builder.float_step(steps.Multiply, rounded, math.inf) if facts.specials == "ieee" else math.nan
    return _where(builder, overflows, beyond, rounded)


def _without_negative_zero(builder: StepBuilder, x: Step) -> Step:
    return builder.float_step(steps.Add, x, 0)


# Each gets a StepBuilder, the steps of its operands, and its detail if the tape has one. It returns its result's step.
Operation = Callable[..., Step]

# The element-wise functions of `half` that take symbols, by their names.
FUNCTIONS: dict[str, Operation] = {
    "add": _on_floats(steps.Add),
    "subtract": _on_floats(steps.Subtract),
    "multiply": _on_floats(steps.Multiply),
    "divide": _on_floats(steps.Divide),
    "fma": _on_floats(steps.Fma),
    "abs": _on_floats(steps.Abs),
    "negative": _on_floats(steps.Negative),
    "reciprocal": _on_floats(steps.Reciprocal),
    "sqrt": _on_floats(steps.Sqrt),
    "rsqrt": _rsqrt,
    "fmin": _on_floats(steps.Fmin),
    "fmax": _on_floats(steps.Fmax),
    "floor": _on_floats(steps.Floor),
    "ceil": _on_floats(steps.Ceil),
    "rint": _on_floats(steps.Rint),
    "exp": _on_floats(steps.Exp),
    "log": _on_floats(steps.Log),
    "tanh": _on_floats(steps.Tanh),
    "sigmoid": _on_floats(steps.Sigmoid),
    "erf": _on_floats(steps.Erf),
    "gelu": _on_floats(steps.Gelu),
    "silu": _on_floats(steps.Silu),
    "isnan": _is_nan,
    "isfinite": _is_finite,
    "where": _where,
    "clip": _on_floats(steps.Clip),
    "round_to": _round_to,
}
STATISTICS = ("sum", "mean", "var", "min", "max")  # the reductions of `half` that take symbols

# Every operation, including those that only an operator records. A tape holds their positions in this table.
OPERATIONS: dict[str, Operation] = {
    **FUNCTIONS,
    "reduce": StepBuilder.reduction,
    "power": _power,
    "positive": StepBuilder.as_float,
    "less": _on_floats(steps.Less),
    "less_equal": _on_floats(steps.LessEqual),
    "greater": _on_floats(steps.Greater),
    "greater_equal": _on_floats(steps.GreaterEqual),
    "equal": _on_floats(steps.Equal),
    "not_equal": _on_floats(steps.NotEqual),
    "and": _on_bools(steps.And),
    "or": _on_bools(steps.Or),
    "not": _on_bools(steps.Not),
}


class Recording(NamedTuple):
    """The contents of a tape. An operand is the index of a value, or `float` or `bool` for the call's next number.

    The values are the arrays, followed by the result of each operation.
    """

    arrays: list[tuple[DType, int]]  # the dtype and the rank of each array argument
    operations: list[tuple[Operation, list[int | type], tuple[Any, ...]]]  # each with its operands, and its detail
    results: list[int | type]
    number_count: int
