"""The decorators that turn a declaration into a compiled function of `half`, and the plans of the element-wise ones.

A function of one argument may be a table of all 65,536 results, evaluated in float64 and rounded once. A table is built
on first use and never changes. It has no lock, which a fork could catch held, so threads that race each build it.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol, TypeVar, cast

import numpy

from .._array.dtype import DType, as_dtype
from .._array.float_math import DefaultFloatMode
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike
from .._exchange.handover import to_numpy
from .._exchange.views import view
from .._ops.elementwise import CallPlan, Pass
from .._ops.operands import cast_tensor
from .._plan import steps
from .._plan.route import FLOAT64
from .._plan.work import FUNCTIONS, Program
from ._calls import ElementwiseFunction, HalfFunction, ReducingFunction
from ._float64 import TABULATED, Float64Function
from ._operands import HALVES, check_operands
from ._operations import functions_with

_Declaration = TypeVar("_Declaration", bound=Callable[..., Any])

INT16, INT32 = as_dtype("int16"), as_dtype("int32")

# Each of these functions has two results, which these tables or rows compute.
PAIRS = {"frexp": ("significand", "exponent"), "modf": ("fraction", "trunc"), "remquo": ("remainder", "quotient_bits")}


def elementwise(declaration: _Declaration) -> _Declaration:
    """Return the function that a `def` declares. Its name is one in TABULATED, in PAIRS or in `functions.h`."""
    name = declaration.__name__
    takes_float32 = name in functions_with("TAKES_FLOAT32_NUMBERS") + functions_with("TAKES_FLOAT32_ARRAYS")
    return cast(_Declaration, ElementwiseFunction(declaration, name, partial(_plan, name), takes_float32))


def reduction(declaration: _Declaration) -> _Declaration:
    """Return the reduction that a `def` declares. Its name is one in `STATISTICS`."""
    return cast(_Declaration, ReducingFunction(declaration))


def implemented_by(implementation: Callable[..., Any]) -> Callable[[_Declaration], _Declaration]:
    """Return a decorator that gives a compiled function the name, the signature and the docstring of a `def`."""

    def decorate(declaration: _Declaration) -> _Declaration:
        return cast(_Declaration, HalfFunction(declaration, implementation))

    return decorate


def _plan(function: str, operands: dict[str, Tensor | None], dtypes: tuple[DType, ...]) -> CallPlan:
    """Check a call's operands, and return the plan for their dtypes."""
    check_operands(function, operands)
    names = PAIRS.get(function, (function,))
    return CallPlan.of_passes(tuple([_pass(name, dtypes, result) for result, name in enumerate(names)]))


def _pass(name: str, dtypes: tuple[DType, ...], result: int) -> Pass:
    """Return the Pass that makes one result from a table, or else from a row. A table is correctly rounded."""
    table = _table(name, dtypes[0]) if name in TABULATED else None

    def build(x: steps.Step, *others: steps.Step) -> steps.Step:
        if name == "ldexp":
            others = (steps.cast(others[0], INT32),)
        if table is None:
            return FUNCTIONS[name](x, *others)
        entry = steps.LookUp(x, table.dtype, name)
        return steps.cast(entry, INT32) if table.dtype is INT16 else entry

    return Pass(Program.of(dtypes, build), (result,), tuple(range(len(dtypes))), table)


class TabulatedFunction(Protocol):
    """The type of the function that `tabulate` returns."""

    def __call__(self, x: Array, *, out: Array = None) -> Array: ...


def _build_table(formula: Float64Function, dtype: DType, entries: DType) -> Tensor:
    """Return the results of `formula` for every value of `dtype`, cast to `entries` and indexed by the input's bits."""
    every_value = view(numpy.arange(2**16, dtype=numpy.uint16)).reinterpret(dtype)
    inputs = to_numpy(cast_tensor(every_value, FLOAT64))
    with DefaultFloatMode(), numpy.errstate(all="ignore"):
        results = numpy.asarray(formula(inputs))
        if results.shape != inputs.shape:
            raise ValueError(f"fn must give one result for each input, but shape {inputs.shape} gave {results.shape}")
        if results.dtype.kind not in "biuf":
            raise TypeError(f"fn must give real numbers, got dtype {results.dtype}")
        results = numpy.where(numpy.isnan(results), math.nan, results)  # This drops a NaN's sign.
    return cast_tensor(view(results.astype(numpy.float64)), entries)


@cache
def _table(name: str, dtype: DType) -> Tensor:
    """Return the table called `name` for inputs of `dtype`. Its entries have 16 bits, so exponents are int16."""
    return _build_table(TABULATED[name], dtype, INT16 if name == "exponent" else dtype)


def tabulate(fn: Float64Function, dtype: DTypeLike) -> TabulatedFunction:
    """Turn a function of float64 into a function of a 16-bit dtype, by storing all its 65,536 results in a table.

    Args:
        fn: A vectorised function. It is called once, now, with a float64 NumPy array of all 65,536 inputs, infinities
            and NaNs among them, and must return a real number for each. Those are rounded once to `dtype`.
        dtype: The dtype of the new function's input and result: float16 or bfloat16.

    Returns:
        A function `f(x, *, out=None)` that looks up each element of any framework's array of `dtype`.

    Example:
        >>> cube = half.tabulate(lambda x: x * x * x, "float16")
        >>> cube(np.float16([-2, 0.5])).tolist()
        [-8.0, 0.125]
    """
    half = as_dtype(dtype)
    if half not in HALVES:
        raise TypeError(f"dtype must be float16 or bfloat16, got {half}")
    if not callable(fn):
        raise TypeError(f"fn must be a function of a float64 array, got {type(fn).__name__}")
    program = Program.of([half], lambda x: steps.LookUp(x, half))
    plan = CallPlan.of_passes((Pass(program, (0,), (0,), _build_table(fn, half, half)),))

    def plan_for(operands: dict[str, Tensor | None], _: tuple[DType, ...]) -> CallPlan:
        if (given := check_operands("tabulate", operands)) is not half:
            raise TypeError(f"x is {given}, but this table is for {half}; convert x, or tabulate for its dtype")
        return plan

    def tabulated(x: Array, *, out: Array = None) -> Array:
        """Look up each element of `x` in the table that `tabulate` made."""

    return ElementwiseFunction(tabulated, "tabulate", plan_for, False)
