"""Turns the steps that a call of a fused function recorded into the plan that runs them.

A formula's *operands* are its array arguments, followed by the results of its reductions, and then by the values that
depend on those alone, which are computed once for each line. One pass makes all the results that have the same shape.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from .._array.dtype import DType
from .._cpu.folds import STATISTICS
from .._ops.elementwise import CallPlan, Pass, Reducer
from .._ops.rounding import is_narrow_float, stochastic_cast
from .._plan.route import FLOAT32
from .._plan.steps import Cast, Input, Number, PositiveNan, Step, cast, in_order, rewritten
from .._plan.work import FUNCTIONS, Program
from ._operations import BOOL, MAX_INPUTS, Recording, Reduction, StepBuilder, check_result_dtype


def plan_formula(recording: Recording, dtype: DType | tuple[DType, ...] | None, is_stochastic: bool) -> CallPlan:
    """Return the plan for every call that records these steps, whatever its numbers are. `dtype` is that of `fuse`."""
    formula = Formula(recording, is_stochastic)
    floats = (stored_as for stored_as, _ in recording.arrays if stored_as._kind == "float")
    are_bools = [value.dtype is BOOL for value in formula.values]
    return CallPlan.of_formula(
        result_dtypes(next(floats, FLOAT32) if dtype is None else dtype, are_bools),
        tuple([_operands_in([value]) for value in formula.values]),
        formula.build_passes,
        formula.reducers,
        formula.constants,
    )


class Formula:
    """The steps that one tape computes.

    Attributes:
        inputs: The Input for each operand.
        reductions: The Input for the result of each Reduction.
        values: The step that computes each result, before it is rounded.
        constants: The float32 bytes that must follow a call's own numbers.
        reducers: A Reducer for each reduction, in the order in which the function asked for them.
    """

    def __init__(self, recording: Recording, is_stochastic: bool) -> None:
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
        self.inputs, self.reductions = builder.inputs, builder.reductions
        self.constants = b"".join(builder.constants)
        self.is_stochastic = is_stochastic
        ranks = {index: rank for index, (_, rank) in enumerate(recording.arrays)}
        self.reducers = tuple(
            [self.build_reducer(reduction, result.index, ranks) for reduction, result in builder.reductions.items()]
        )
        self.compute_once_for_each_line({result: reduction.axes for reduction, result in builder.reductions.items()})

    def compute_once_for_each_line(self, axes_of: dict[Step, tuple[int, ...]]) -> None:
        """Make an operand of each value that has only numbers and reductions over the same axes behind it.

        Otherwise, `rsqrt(mean + eps)` would be computed anew for each element. `axes_of` has the reductions' axes.
        """
        constants: set[Step] = set()
        wanted: dict[Step, None] = {}  # an ordered set
        for step in in_order(self.values) if axes_of else ():
            varying = [operand for operand in step.operands if operand not in constants]
            if isinstance(step, Input):
                continue
            if not varying:
                constants.add(step)
            elif len(axes := {axes_of.get(operand) for operand in varying}) == 1 and None not in axes:
                axes_of[step] = axes_of[varying[0]]
            else:
                wanted |= {each: None for each in varying if each in axes_of and _is_computed_float(each)}

        operand_for: dict[Step, Step] = {}
        for step in list(wanted)[: MAX_INPUTS - len(self.inputs)]:
            inputs = _operands_in([step])
            program = self.build_program([step], inputs, is_transient=True)
            self.reducers += (Reducer(None, 0, (), program, inputs, len(self.inputs)),)
            self.inputs.append(Input(len(self.inputs), FLOAT32))
            operand_for[step] = self.inputs[-1]
        self.values = rewritten(self.values, lambda step: step, operand_for)

    def build_program(self, results: Sequence[Step], operands: Sequence[int], *, is_transient: bool) -> Program:
        """Return the Program of these steps, whose inputs are the listed `operands`, numbered from 0."""

        def build(*inputs: Step) -> tuple[Step, ...]:
            renumbered = dict(zip(operands, inputs, strict=False))
            return rewritten(results, lambda step: renumbered[step.index] if isinstance(step, Input) else step)

        # A job needs an input, so one that would have none gets a number that it does not read.
        dtypes = [self.inputs[operand].dtype for operand in operands] or [FLOAT32]
        return Program.of(dtypes, build, is_transient=is_transient)

    def build_reducer(self, reduction: Reduction, operand: int, ranks: dict[int, int]) -> Reducer:
        """Return the Reducer whose result is this operand. `ranks` has the rank of each array argument."""
        x, statistic, axes, option = reduction
        squares = STATISTICS[statistic].adds_terms and type(x) is FUNCTIONS["multiply"] and len(set(x.operands)) == 1
        if squares:  # The fold can square them on its way.
            x = x.operands[0]
        if isinstance(x, Cast) and x.x.dtype in ("float16", "bfloat16"):  # The folds read these without a cast.
            x = x.x
        # The first input's strides decide the order of the work, so it should be the largest array. The inputs are
        # therefore sorted by falling rank, with the results of other reductions last.
        inputs = tuple(sorted(_operands_in([x]), key=lambda each: -ranks.get(each, -1)))
        # This may be the Program of a plain copy, which must not be marked as transient.
        value = self.build_program([x], inputs, is_transient=False)
        return Reducer(STATISTICS[statistic], option, axes, value, inputs, operand, squares)

    def sharing_means(self, reducers: list[Reducer]) -> tuple[Reducer, ...]:
        """Let a variance find the mean of the same terms too, at the place of whichever comes first."""
        by_operand = {reducer.operand: reducer for reducer in reducers}
        for reduction, variance in self.reductions.items():
            mean = self.reductions.get(reduction._replace(statistic="mean", option=0))
            if reduction.statistic == "var" and mean and {mean.index, variance.index} <= by_operand.keys():
                first, second = sorted((mean.index, variance.index))
                if by_operand[mean.index].operand == mean.index:  # Otherwise another variance has taken it.
                    by_operand[first] = by_operand[variance.index].with_mean(mean.index)
                    del by_operand[second]
        return tuple(by_operand.values())

    def build_passes(self, groups: tuple[tuple[int, ...], ...], dtypes: tuple[DType, ...]) -> tuple[Pass, ...]:
        """Return a Pass for each group of results, which are given by their indices. Each result has a dtype."""
        passes = []
        for group in groups:
            results = [_round_result(self.values[k], dtypes[k], k, self.is_stochastic) for k in group]
            inputs = _operands_in(results)
            # A reduction can read only earlier ones, so one sweep from the last finds all that this pass depends on.
            needed = set(inputs)
            for reducer in reversed(self.reducers):
                if reducer.operand in needed:
                    needed.update(reducer.inputs)
            reducers = self.sharing_means([reducer for reducer in self.reducers if reducer.operand in needed])
            passes.append(Pass(self.build_program(results, inputs, is_transient=True), group, inputs, None, reducers))
        return tuple(passes)


def _is_computed_float(step: Step) -> bool:
    return step.dtype is FLOAT32 and not isinstance(step, Input)


def _operands_in(values: Sequence[Step]) -> tuple[int, ...]:
    """Return the indices of the operands that these steps read directly, and not through a reduction."""
    return tuple(sorted(step.index for step in in_order(values) if isinstance(step, Input)))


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
    if is_stochastic and dtype._kind in ("int", "uint"):
        raise TypeError(f"stochastic rounding needs a float result, but one is to be {dtype}")
    if value.dtype is BOOL and dtype is BOOL:
        return value
    value = PositiveNan(cast(value, FLOAT32))
    return stochastic_cast(value, dtype, stream) if is_stochastic and is_narrow_float(dtype) else cast(value, dtype)


def as_method(fused: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a fused function in a Python function, which binds to an instance.

    A compiled `__get__` would be quicker, but torch.compile does not call one.
    """

    @wraps(fused)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return fused(*arguments, **keywords)

    return method
