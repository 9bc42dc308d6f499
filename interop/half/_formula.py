"""A function traced for one combination of arguments, and the Programs that run it.

A formula's *operands* are its array arguments, followed by the results of its reductions. Each reduction is a pass of
its own over the arrays, and then one pass makes all the results that have the same shape.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from .._array.dtype import DType, check_has_values, describe_dtype
from .._array.float_math import DefaultFloatMode
from .._array.tensor import Tensor
from .._exchange.devices import backend_of
from .._ops.operands import cast_tensor
from .._ops.rounding import is_narrow_float, stochastic_cast
from .._plan.program import Program
from .._plan.route import FLOAT32, FLOAT64
from .._plan.steps import Cast, Input, PositiveNan, Range, SquaredDeviation, Step, Sum, cast, in_order, rewritten
from ._reducing import restore_axes
from ._symbols import Symbol, step_of, untraceable_error
from ._trace import BOOL, MAX_RESULTS, Reduction, Trace

MAX_PASSES = 64  # the most that one formula caches


class Argument(NamedTuple):
    """All that tracing knows about one argument of a fused function."""

    name: str  # what errors call it
    keyword: str | None  # the keyword by which it was given, or None if it was given by position
    dtype: DType | None  # None for a number
    ndim: int  # 0 for a number
    is_bool: bool  # whether it is the number True or False


class Pass(NamedTuple):
    """One pass over the operands, which makes those of a formula's results that have the same shape."""

    program: Program
    results: tuple[int, ...]  # the indices of the results that it makes
    inputs: tuple[int, ...]  # the indices of the operands that it reads
    reducers: tuple["Reducer", ...]  # the reductions that must run first, each after those that it depends on
    reduced_axes: frozenset[int]  # the axes of all those reductions, as negative indices


class Formula:
    """What a function does with arguments of certain dtypes and ranks. Making one traces the function.

    Attributes:
        trace: The record of the function's steps, numbers and reductions.
        ranks: The rank of each array argument.
        returns_tuple: Whether the function returned a tuple or a list, and not a single value.
        values: The step that computes each result, before it is rounded.
        constants: The function's constants, as float32 bytes.
        operands_by_result: For each result, the indices of the operands that it reads.
        reducers: A Reducer for each reduction, in the order in which the function asked for them.
        first_float_dtype: The dtype of the first float array, or float32. It is the results' default dtype.
        passes: The Passes that have been built, by their results and the dtypes.
    """

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Argument]) -> None:
        trace = self.trace = Trace()
        # The numbers among the arguments come first, so that a call can put their values in front of the constants.
        numbers = [trace.number() for argument in arguments if argument.dtype is None]
        remaining_numbers = iter(numbers)
        positional, keywords = [], {}
        for argument in arguments:
            step: Step
            if argument.dtype is None:
                step = next(remaining_numbers)
            else:
                step = trace.array(_check_argument_dtype(argument.dtype, argument.name))
            symbol = Symbol(trace, trace.as_bool(step) if argument.is_bool else step, argument.ndim)
            if argument.keyword is None:
                positional.append(symbol)
            else:
                keywords[argument.keyword] = symbol
        self.ranks = [argument.ndim for argument in arguments if argument.dtype is not None]
        try:
            returned = function(*positional, **keywords)
            self.returns_tuple = isinstance(returned, tuple | list)
            self.values = _read_results(trace, returned if self.returns_tuple else [returned])
        except TypeError as error:
            if Symbol.__name__ in str(error):  # such as JAX's complaint about this unknown class
                raise untraceable_error("a call into another library") from error
            raise
        finally:
            trace.is_open = False

        self.constants = b"".join(trace.numbers[len(numbers) :])
        self.operands_by_result = tuple([self.operands_in([value]) for value in self.values])
        self.reducers = tuple(
            [Reducer(self, reduction, result.index) for reduction, result in trace.reductions.items()]
        )
        floats = (each.dtype for each in trace.inputs if describe_dtype(each.dtype).kind == "float")
        self.first_float_dtype = next(floats, FLOAT32)
        self.passes: dict[object, Pass] = {}

    def operands_in(self, values: Sequence[Step]) -> tuple[int, ...]:
        """Return the indices of the operands that these steps read directly, and not through a reduction."""
        return tuple(sorted(step.index for step in in_order(values) if isinstance(step, Input)))

    def default_dtypes(self, dtype: DType | tuple[DType, ...] | None) -> tuple[DType, ...]:
        """Return the dtypes of the results that have no `out`, given the `dtype` argument of `fuse`."""
        if not isinstance(dtype, tuple):
            float_dtype = dtype or self.first_float_dtype
            return tuple([BOOL if value.dtype is BOOL else float_dtype for value in self.values])
        if len(dtype) != len(self.values):
            raise ValueError(f"dtype has {len(dtype)} entries, but the formula has {len(self.values)} results")
        return dtype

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
        dtypes = [self.trace.inputs[operand].dtype for operand in operands] or [FLOAT32]
        return Program.of([*dtypes, *more_inputs], build, is_transient=True)

    def pass_for(self, results: tuple[int, ...], dtypes: tuple[DType, ...], is_stochastic: bool) -> Pass:
        """Return the Pass that makes the results at these indices. `dtypes` has an entry for every result."""
        found = self.passes.get((results, dtypes))
        if found is not None:
            return found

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
        self.statistic, value, self.axes, self.ddof = reduction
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


def _check_argument_dtype(dtype: DType, name: str) -> DType:
    """Return the dtype of an array argument, or raise TypeError unless it is one whose values all fit in float32."""
    check_has_values(dtype)
    facts = describe_dtype(dtype)
    most_bits = 32 if facts.kind == "float" else 16
    if facts.kind == "complex" or not 8 <= facts.bits <= most_bits:
        raise TypeError(
            f"{name} has dtype {dtype}, but a formula takes bool, 8- and 16-bit integers, and floats of 8 to 32 bits; "
            "convert it to one of those with interop.convert"
        )
    return dtype


def _read_results(trace: Trace, returned: Sequence[object]) -> tuple[Step, ...]:
    """Check what the function returned, and return its steps."""
    if not 1 <= len(returned) <= MAX_RESULTS:
        raise ValueError(f"a formula has 1 to {MAX_RESULTS} results, but this function returned {len(returned)}")
    for value in returned:
        if value is None or isinstance(value, dict | list | tuple):
            raise TypeError(
                f"a fused function must return a value or a flat tuple of them, got {type(value).__name__}; "
                "to update arrays in place, return their new values and pass the arrays as out="
            )
    return tuple([step_of(trace, value) for value in returned])


def _round_result(value: Step, dtype: DType, stream: int, is_stochastic: bool) -> Step:
    """Return the step that rounds a result once to `dtype`. `stream` gives each result random bits of its own."""
    check_has_values(dtype)
    kind = describe_dtype(dtype).kind
    if kind == "complex":
        raise TypeError(f"a formula's results are real, but one is to be {dtype}")
    if is_stochastic and kind in ("int", "uint"):
        raise TypeError(f"stochastic rounding needs a float result, but one is to be {dtype}")
    if value.dtype is BOOL and dtype is BOOL:
        return value
    value = PositiveNan(cast(value, FLOAT32))
    return stochastic_cast(value, dtype, stream) if is_stochastic and is_narrow_float(dtype) else cast(value, dtype)
