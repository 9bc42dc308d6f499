"""The steps that a call of a fused function recorded, and the Programs that run them.

A formula's *operands* are its array arguments, followed by the results of its reductions. Each reduction is a pass of
its own over the arrays, and then one pass makes all the results that have the same shape.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from .._array.dtype import DType, describe_dtype
from .._array.float_math import DefaultFloatMode
from .._array.tensor import Tensor
from .._exchange.devices import backend_of
from .._ops.operands import cast_tensor
from .._ops.rounding import is_narrow_float, stochastic_cast
from .._plan.program import Program
from .._plan.route import FLOAT32, FLOAT64
from .._plan.steps import (
    Cast,
    Input,
    Number,
    PositiveNan,
    Range,
    SquaredDeviation,
    Step,
    Sum,
    cast,
    in_order,
    rewritten,
)
from ._operations import BOOL, Recording, Reduction, StepBuilder, check_result_dtype
from ._reducing import restore_axes

MAX_PASSES = 64  # the most that one formula caches


class Pass(NamedTuple):
    """One pass over the operands, which makes those of a formula's results that have the same shape."""

    program: Program
    results: tuple[int, ...]  # the indices of the results that it makes
    inputs: tuple[int, ...]  # the indices of the operands that it reads
    reducers: tuple["Reducer", ...]  # the reductions that must run first, each after those that it depends on
    reduced_axes: frozenset[int]  # the axes of all those reductions, as negative indices


class Formula:
    """What one tape computes. It serves every call that records the same steps, whatever their numbers are.

    Attributes:
        inputs: The Input for each operand.
        ranks: The rank of each array argument.
        values: The step that computes each result, before it is rounded.
        dtypes: The dtype of each result that has no `out`.
        constants: The float32 bytes that must follow a call's own numbers.
        operands_by_result: For each result, the indices of the operands that it reads.
        reducers: A Reducer for each reduction, in the order in which the function asked for them.
        passes: The Passes that have been built, by their results and the dtypes.
    """

    def __init__(self, recording: Recording, dtype: DType | tuple[DType, ...] | None) -> None:
        """Turn a Recording into steps. `dtype` is the argument of `fuse`."""
        builder = StepBuilder(recording.number_count)
        values = [builder.array(stored_as) for stored_as, _ in recording.arrays]
        numbers = map(Number, itertools.count())

        def step_of(operand: int | type) -> Step:
            if isinstance(operand, int):
                return values[operand]
            return builder.as_bool(next(numbers)) if operand is bool else next(numbers)

        for operation, operands, detail in recording.operations:
            values.append(operation(builder, *map(step_of, operands), *detail))
        self.values = tuple(map(step_of, recording.results))
        self.inputs = builder.inputs
        self.ranks = [rank for _, rank in recording.arrays]
        floats = (each.dtype for each in self.inputs if describe_dtype(each.dtype).kind == "float")
        are_bools = [value.dtype is BOOL for value in self.values]
        self.dtypes = result_dtypes(next(floats, FLOAT32) if dtype is None else dtype, are_bools)
        self.constants = b"".join(builder.constants)
        self.operands_by_result = tuple([self.operands_in([value]) for value in self.values])
        self.reducers = tuple(
            [Reducer(self, reduction, result.index) for reduction, result in builder.reductions.items()]
        )
        self.passes: dict[object, Pass] = {}

    def operands_in(self, values: Sequence[Step]) -> tuple[int, ...]:
        """Return the indices of the operands that these steps read directly, and not through a reduction."""
        return tuple(sorted(step.index for step in in_order(values) if isinstance(step, Input)))

    def build_program(
        self, values: Sequence[Step], operands: Sequence[int], finish: Callable[..., Any], *more_inputs: DType
    ) -> Program:
        """Return a Program that computes `values` and passes them to `finish`, whose result is the Program's.

        Its inputs are the listed `operands`, numbered from 0, and then one of each dtype in `more_inputs`. `finish`
        gets those further inputs after the values.
        """

        def build(*inputs: Step) -> Any:
            renumbered = dict(zip(operands, inputs, strict=False))
            steps = rewritten(values, lambda step: renumbered[step.index] if isinstance(step, Input) else step)
            further_inputs = inputs[len(inputs) - len(more_inputs) :]
            return finish(*steps, *further_inputs)

        # A job needs an input, so one that would have none gets a number that it does not read.
        dtypes = [self.inputs[operand].dtype for operand in operands] or [FLOAT32]
        return Program.of([*dtypes, *more_inputs], build, is_transient=True)

    def build_pass(self, results: tuple[int, ...], dtypes: tuple[DType, ...], is_stochastic: bool) -> Pass:
        """Build and cache the Pass that makes the results at these indices. `dtypes` has an entry for every result."""

        def round_results(*values: Step) -> tuple[Step, ...]:
            return tuple(
                _round_result(value, dtypes[result], result, is_stochastic)
                for result, value in zip(results, values, strict=True)
            )

        values = [self.values[result] for result in results]
        inputs = self.operands_in(values)
        # A reduction can read only earlier ones, so one sweep from the last finds all that this pass depends on.
        needed = set(inputs)
        for reducer in reversed(self.reducers):
            if reducer.operand in needed:
                needed.update(reducer.inputs)
        reducers = tuple([reducer for reducer in self.reducers if reducer.operand in needed])
        axes = frozenset(axis for reducer in reducers for axis in reducer.axes)
        found = Pass(self.build_program(values, inputs, round_results), results, inputs, reducers, axes)
        if len(self.passes) >= MAX_PASSES:
            self.passes.clear()
        self.passes[results, dtypes] = found
        return found


class Reducer:
    """Computes one of a formula's reductions.

    Attributes:
        statistic, axes, ddof: Those of the Reduction.
        operand: The index of the operand that holds its result.
        inputs: The indices of the operands that it reads.
        program: Finds the range of the reduced value for "min" and "max", and otherwise its sum.
        deviation_program: For "var" only. It takes the means as one more input, and sums the squared deviations.
    """

    def __init__(self, formula: Formula, reduction: Reduction, operand: int) -> None:
        value, self.statistic, self.axes, self.ddof = reduction
        self.operand = operand
        # The first input's strides decide the order of the work, so it should be the largest array. The inputs are
        # therefore sorted by falling rank, with the results of other reductions last.
        ranks = dict(enumerate(formula.ranks))
        self.inputs = tuple(sorted(formula.operands_in([value]), key=lambda each: -ranks.get(each, -1)))
        fold = Range if self.statistic in ("min", "max") else Sum
        self.program = formula.build_program([value], self.inputs, lambda x: fold(_without_widening(x)))
        if self.statistic == "var":
            self.deviation_program = formula.build_program(
                [value], self.inputs, lambda x, mean: Sum(SquaredDeviation(x, mean)), FLOAT64
            )

    def compute(self, inputs: tuple[Tensor, ...], numbers: bytes) -> Tensor:
        """Run the reduction, and return its result as float32, with the reduced axes kept at an extent of 1.

        The first of `inputs` must have the shape to which they all broadcast.
        """
        whole = inputs[0]
        backend, shape = backend_of(whole, None), whole.shape
        axes = tuple([whole.ndim + axis for axis in self.axes])
        if self.statistic in ("min", "max"):
            ranges = backend.find_range(self.program, inputs, axes, numbers)
            extremes = ranges[..., 1 if self.statistic == "max" else 0]
            return restore_axes(cast_tensor(extremes, FLOAT32), whole, axes)
        count = math.prod([shape[axis] for axis in axes])
        with DefaultFloatMode():
            result = backend.add_up(self.program, inputs, axes, numbers)
            if self.statistic in ("mean", "var"):
                result = _divide(result, count)
            if self.statistic == "var":
                means = restore_axes(result, whole, axes)
                squares = backend.add_up(self.deviation_program, (*inputs, means), axes, numbers)
                result = _divide(squares, count - self.ddof)
        return cast_tensor(restore_axes(result, whole, axes), FLOAT32)


def _divide(totals: Any, count: float) -> Any:
    """Return `totals / count`, or NaNs if `count` is not positive."""
    return totals / count if count > 0 else numpy.full_like(totals, math.nan)


def _without_widening(x: Step) -> Step:
    """Return the 16-bit float that `x` widens, which a reduction's kernels can read directly, or else `x`."""
    return x.x if isinstance(x, Cast) and x.x.dtype in ("float16", "bfloat16") else x


def result_dtypes(dtype: DType | tuple[DType, ...], are_bools: Sequence[bool]) -> tuple[DType, ...]:
    """Return a dtype for each result, given one for each already, or one for all those that are not bools."""
    if not isinstance(dtype, tuple):
        return tuple([BOOL if is_bool else dtype for is_bool in are_bools])
    if len(dtype) != len(are_bools):
        raise ValueError(f"dtype has {len(dtype)} entries, but the formula has {len(are_bools)} results")
    return dtype


def _round_result(value: Step, dtype: DType, stream: int, is_stochastic: bool) -> Step:
    """Return the step that rounds a result once to `dtype`. `stream` gives each result random bits of its own."""
    check_result_dtype(dtype)
    if is_stochastic and describe_dtype(dtype).kind in ("int", "uint"):
        raise TypeError(f"stochastic rounding needs a float result, but one is to be {dtype}")
    if value.dtype is BOOL and dtype is BOOL:
        return value
    value = PositiveNan(cast(value, FLOAT32))
    return stochastic_cast(value, dtype, stream) if is_stochastic and is_narrow_float(dtype) else cast(value, dtype)
