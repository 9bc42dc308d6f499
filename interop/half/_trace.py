"""The record of what a fused function does while it is traced: its steps, numbers and reductions, and their limits."""

from typing import NamedTuple

from .._array.dtype import DType, as_dtype
from .._ops.operands import float32_bytes
from .._plan.route import FLOAT32
from .._plan.steps import Cast, Input, NotEqual, Number, Step, cast

BOOL = as_dtype("bool")

MAX_ARRAYS = 8
MAX_RESULTS = 4
MAX_STEPS = 256
MAX_INPUTS = 12  # arrays and reductions together: the operands that a Job can have, less the results
MAX_NUMBERS = 2 * MAX_STEPS + 8  # number arguments and constants together; every step may bring two


class Reduction(NamedTuple):
    """A reduction that a formula asks for. Equal ones are computed once."""

    statistic: str  # "sum", "mean", "var", "min" or "max"
    x: Step  # the float32 value that is reduced
    axes: tuple[int, ...]  # negative, so that they hold under broadcasting
    ddof: float  # what "var" subtracts from the count


class Trace:
    """Collects steps while a function runs. Asking twice for the same step gives one object, which is computed once.

    The Inputs are the array arguments, and then the results of the reductions.
    """

    def __init__(self) -> None:
        self.is_open = True  # until the function returns, after which its symbols may not be used
        self.inputs: list[Input] = []
        self.reductions: dict[Reduction, Input] = {}  # each with the Input that will hold its result
        self.numbers: list[bytes] = []  # as float32; one that is an argument is filled in for each call
        self.operations: set[Step] = set()  # the steps that the function asked for, without the casts around them
        self._constants: dict[bytes, Number] = {}  # by their float32 bytes
        self._steps: dict[tuple[object, ...], Step] = {}  # by their class and operands
        self._as_float32: dict[Step, Step] = {}  # for a bool step, the same value as 0 or 1

    def step(self, cls: type[Step], *operands: Step) -> Step:
        """Return the step `cls(*operands)`, which is made only the first time that it is asked for."""
        key = cls, *operands
        if key not in self._steps:
            self._steps[key] = cls(*operands)
        return self._steps[key]

    def count(self, operation: Step) -> None:
        """Count a step that the function asked for, and raise ValueError if there are now too many."""
        self.operations.add(operation)
        if len(self.operations) > MAX_STEPS:
            raise ValueError(f"the formula has more than {MAX_STEPS} steps; split it into several")

    def array(self, dtype: DType) -> Step:
        """Add an array argument, and return the step for its value: bool for a bool array, and otherwise float32."""
        if len(self.inputs) == MAX_ARRAYS:
            raise ValueError(
                f"a formula takes up to {MAX_ARRAYS} arrays, but this call has more; split it into several"
            )
        self.inputs.append(Input(len(self.inputs), dtype))
        value = cast(self.inputs[-1], FLOAT32)
        return self.as_bool(value) if dtype is BOOL else value

    def reduction(self, reduction: Reduction) -> Step:
        """Add a reduction unless it is there already, and return the Input that will hold its result."""
        if reduction not in self.reductions:
            if len(self.inputs) == MAX_INPUTS:
                raise ValueError(f"the formula has more than {MAX_INPUTS} arrays and reductions; split it into several")
            self.inputs.append(Input(len(self.inputs), FLOAT32))
            self.reductions[reduction] = self.inputs[-1]
        return self.reductions[reduction]

    def number(self, value: bytes = bytes(4)) -> Number:
        """Add a number that the Program gets at run time, as float32 bytes, and return the step that reads it."""
        if len(self.numbers) == MAX_NUMBERS:
            raise ValueError(f"the formula has more than {MAX_NUMBERS} numbers; split it into several")
        self.numbers.append(value)
        return Number(len(self.numbers) - 1)

    def constant(self, value: float) -> Number:
        """Return the step that reads a constant.

        The value is given at run time, so formulas that differ only in their constants share one Program.
        """
        rounded = float32_bytes(value)
        if rounded not in self._constants:
            self._constants[rounded] = self.number(rounded)
        return self._constants[rounded]

    def as_bool(self, zero_or_one: Step) -> Step:
        """Return the bool step for a float32 step that is known to be 0 or 1."""
        flag = self.step(NotEqual, zero_or_one, self.constant(0))
        self._as_float32[flag] = zero_or_one
        return flag

    def as_float(self, value: Step) -> Step:
        """Return a step's result as float32."""
        if value.dtype is FLOAT32:
            return value
        if value not in self._as_float32:
            self._as_float32[value] = Cast(value, FLOAT32)
        return self._as_float32[value]
