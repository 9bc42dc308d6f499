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
from ._reducing import spread
from ._symbols import Symbol, step_of, untraceable
from ._trace import BOOL, MAX_RESULTS, Reduction, Trace

MAX_PASSES = 64  # that a formula keeps


class Argument(NamedTuple):
    name: str  # for errors
    keyword: str | None  # by which it was given
    dtype: DType | None  # None for a number
    ndim: int
    is_flag: bool  # a number that is True or False


class Pass(NamedTuple):
    """A Program that makes some of a formula's results."""

    program: Program
    results: tuple[int, ...]
    inputs: tuple[int, ...]  # the operands that it reads
    reductions: tuple["Reducer", ...]  # all that it needs, each after those that it needs itself
    reduced_axes: frozenset[int]  # negative


class Formula:
    """What a function does with arguments of certain dtypes and ranks."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Argument]) -> None:
        trace = self.trace = Trace()
        # The numbers among the arguments come first, so that a call can put their values in front of the constants.
        numbers = [trace.number() for argument in arguments if argument.dtype is None]
        unread = iter(numbers)
        positional, keywords = [], {}
        for argument in arguments:
            step = next(unread) if argument.dtype is None else trace.array(_checked(argument.dtype, argument.name))
            symbol = Symbol(trace, trace.as_flag(step) if argument.is_flag else step, argument.ndim)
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
                raise untraceable("a call into another library") from error
            raise
        finally:
            trace.is_open = False

        self.constants = b"".join(trace.numbers[len(numbers) :])
        self.operands_of = tuple([self.operands_in([value]) for value in self.values])
        self.reducers = tuple(
            [Reducer(self, reduction, result.index) for reduction, result in trace.reductions.items()]
        )
        floats = (each.dtype for each in trace.inputs if describe_dtype(each.dtype).kind == "float")
        self.first_float = next(floats, FLOAT32)
        self.passes: dict[object, Pass] = {}

    def operands_in(self, values: Sequence[Step]) -> tuple[int, ...]:
        """Return the operands on which some steps depend directly."""
        return tuple(sorted(step.index for step in in_order(values) if isinstance(step, Input)))

    def default_dtypes(self, dtype: DType | tuple[DType, ...] | None) -> tuple[DType, ...]:
        """Return the dtypes of the results that have no `out`, given the `dtype` argument of `fuse`."""
        if not isinstance(dtype, tuple):
            return tuple([BOOL if value.dtype is BOOL else dtype or self.first_float for value in self.values])
        if len(dtype) != len(self.values):
            raise ValueError(f"dtype has {len(dtype)} entries, but the formula has {len(self.values)} results")
        return dtype

    def program_of(
        self, values: Sequence[Step], operands: Sequence[int], finish: Callable[..., Any], *more_inputs: DType
    ) -> Program:
        """Return a Program whose inputs are some operands, and then any more. `finish` gets the values, and those."""

        def build(*inputs: Step) -> Any:
            renumbered = dict(zip(operands, inputs, strict=False))
            steps = rewritten(values, lambda step: renumbered[step.index] if isinstance(step, Input) else step)
            return finish(*steps, *inputs[len(inputs) - len(more_inputs) :])

        # A job needs an input, so one that would have none gets a number that it does not read.
        dtypes = [self.trace.inputs[operand].dtype for operand in operands] or [FLOAT32]
        return Program.of([*dtypes, *more_inputs], build, is_transient=True)

    def pass_for(self, results: tuple[int, ...], dtypes: tuple[DType, ...], is_stochastic: bool) -> Pass:
        """Return the pass that makes some of the results. `dtypes` are those of all."""
        found = self.passes.get((results, dtypes))
        if found is not None:
            return found

        def round_results(*values: Step) -> tuple[Step, ...]:
            return tuple(
                _rounded(value, dtypes[result], result, is_stochastic)
                for result, value in zip(results, values, strict=True)
            )

        values = [self.values[result] for result in results]
        inputs = self.operands_in(values)
        needed = set(inputs)
        for reducer in reversed(self.reducers):
            if reducer.operand in needed:
                needed.update(reducer.inputs)
        reducers = tuple([reducer for reducer in self.reducers if reducer.operand in needed])
        axes = frozenset(axis for reducer in reducers for axis in reducer.axes)
        found = Pass(self.program_of(values, inputs, round_results), results, inputs, reducers, axes)
        if len(self.passes) >= MAX_PASSES:
            self.passes.clear()
        self.passes[results, dtypes] = found
        return found


class Reducer:
    """Computes one of a formula's reductions."""

    def __init__(self, formula: Formula, reduction: Reduction, operand: int) -> None:
        self.statistic, value, self.axes, self.ddof = reduction
        self.operand = operand  # which its result is
        # The first input's strides decide the order of the work, so it should be the largest array.
        ranks = dict(enumerate(formula.ranks))
        self.inputs = tuple(sorted(formula.operands_in([value]), key=lambda each: -ranks.get(each, -1)))
        fold = Range if self.statistic in ("min", "max") else Sum
        self.folding = formula.program_of([value], self.inputs, lambda x: fold(_as_stored(x)))
        if self.statistic == "var":
            self.deviating = formula.program_of([value], self.inputs, lambda *two: Sum(SquaredDeviation(*two)), FLOAT64)

    def compute(self, inputs: tuple[Tensor, ...], numbers: bytes) -> Tensor:
        """Return the result as float32, with all its axes. The first input has the shape of the whole."""
        whole = inputs[0]
        backend, shape = backend_of(whole, None), whole.shape
        axes = tuple([whole.ndim + axis for axis in self.axes])
        if self.statistic in ("min", "max"):
            ranges = backend.find_range(self.folding, inputs, axes, numbers)
            return spread(cast_tensor(ranges[..., int(self.statistic == "max")], FLOAT32), whole, axes)
        with DefaultFloatMode():
            totals, count = (
                backend.add_up(self.folding, inputs, axes, numbers),
                math.prod([shape[axis] for axis in axes]),
            )
            if self.statistic != "sum":
                totals = _divided(totals, count)
            if self.statistic == "var":
                squares = backend.add_up(self.deviating, (*inputs, spread(totals, whole, axes)), axes, numbers)
                totals = _divided(squares, count - self.ddof)
        return cast_tensor(spread(totals, whole, axes), FLOAT32)


def _divided(totals: Any, count: float) -> Any:
    return totals / count if count > 0 else numpy.full_like(totals, math.nan)


def _as_stored(x: Step) -> Step:
    """Leave out the widening of a 16-bit float, which folds read as it is."""
    return x.x if isinstance(x, Cast) and x.x.dtype in ("float16", "bfloat16") else x


def _checked(dtype: DType, name: str) -> DType:
    """Return the dtype of an array argument, if float32 holds all its values."""
    check_has_values(dtype)
    facts = describe_dtype(dtype)
    if facts.kind == "complex" or not 8 <= facts.bits <= (32 if facts.kind == "float" else 16):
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


def _rounded(value: Step, dtype: DType, stream: int, is_stochastic: bool) -> Step:
    """Return the steps that round a result once to its dtype."""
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
