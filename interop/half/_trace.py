"""The record of what a function does with its symbols: steps, numbers and reductions."""

from typing import NamedTuple

from .._array.dtype import DType, as_dtype
from .._ops.operands import float32_bytes
from .._plan.route import FLOAT32
from .._plan.steps import Cast, Input, NotEqual, Number, Step, cast

BOOL = as_dtype("bool")

MAX_ARRAYS = 8
MAX_RESULTS = 4
MAX_STEPS = 256
MAX_INPUTS = 12  # arrays and reductions together: a job's operands, less the results
MAX_NUMBERS = 2 * MAX_STEPS + 8  # every step may bring two


class Reduction(NamedTuple):
    statistic: str  # "sum", "mean", "var", "min" or "max"
    x: Step
    axes: tuple[int, ...]  # negative, so that they hold under broadcasting
    ddof: float


class Trace:
    """Collects steps while a function runs. Asking twice for the same step gives one object, which is computed once.

    The Inputs are the array arguments, and then the results of the reductions.
    """

    def __init__(self) -> None:
        self.is_open = True
        self.inputs: list[Input] = []
        self.reductions: dict[Reduction, Input] = {}
        self.numbers: list[bytes] = []  # as float32; one that is an argument is filled in for each call
        self.operations: set[Step] = set()  # the steps that the function asked for, without the casts around them
        self._constants: dict[bytes, Number] = {}
        self._steps: dict[tuple[object, ...], Step] = {}
        self._floats: dict[Step, Step] = {}

    def step(self, cls: type[Step], *operands: Step) -> Step:
        """Return the step of a class on these operands."""
        key = cls, *operands
        if key not in self._steps:
            self._steps[key] = cls(*operands)
        return self._steps[key]

    def count(self, operation: Step) -> None:
        """Count a step against the limit."""
        self.operations.add(operation)
        if len(self.operations) > MAX_STEPS:
            raise ValueError(f"the formula has more than {MAX_STEPS} steps; split it into several")

    def array(self, dtype: DType) -> Step:
        """Add an array argument, and return its value as float32, or as the result of a test if it is a bool."""
        if len(self.inputs) == MAX_ARRAYS:
            raise ValueError(
                f"a formula takes up to {MAX_ARRAYS} arrays, but this call has more; split it into several"
            )
        self.inputs.append(Input(len(self.inputs), dtype))
        value = cast(self.inputs[-1], FLOAT32)
        return self.as_flag(value) if dtype is BOOL else value

    def reduction(self, reduction: Reduction) -> Step:
        """Return the Input that will hold a reduction's result."""
        if reduction not in self.reductions:
            if len(self.inputs) == MAX_INPUTS:
                raise ValueError(f"the formula has more than {MAX_INPUTS} arrays and reductions; split it into several")
            self.inputs.append(Input(len(self.inputs), FLOAT32))
            self.reductions[reduction] = self.inputs[-1]
        return self.reductions[reduction]

    def number(self, value: bytes = bytes(4)) -> Number:
        """Add a number."""
        if len(self.numbers) == MAX_NUMBERS:
            raise ValueError(f"the formula has more than {MAX_NUMBERS} numbers; split it into several")
        self.numbers.append(value)
        return Number(len(self.numbers) - 1)

    def constant(self, value: float) -> Number:
        """Return the Number for a constant. It is no part of the Program, which other constants can therefore share."""
        rounded = float32_bytes(value)
        if rounded not in self._constants:
            self._constants[rounded] = self.number(rounded)
        return self._constants[rounded]

    def as_flag(self, zero_or_one: Step) -> Step:
        """Return a float32 that is known to be 0 or 1 as a bool."""
        flag = self.step(NotEqual, zero_or_one, self.constant(0))
        self._floats[flag] = zero_or_one
        return flag

    def as_float(self, value: Step) -> Step:
        """Return a step's result as float32."""
        if value.dtype is FLOAT32:
            return value
        if value not in self._floats:
            self._floats[value] = Cast(value, FLOAT32)
        return self._floats[value]
