"""Functions of one 16-bit argument as tables of all 65,536 results, evaluated in float64 and rounded once.

A table is built on first use and never changes. There is no lock for a fork to catch held: threads that race each build
the same table.
"""

import math
from functools import cache
from typing import Protocol

import numpy

from .._array.dtype import DType, as_dtype
from .._array.float_math import DefaultFloatMode
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike
from .._exchange.handover import to_numpy
from .._exchange.views import view
from .._ops.elementwise import compute
from .._ops.operands import cast_tensor
from .._plan.program import Program
from .._plan.steps import LookUp, cast
from ._float64 import FORMULAS, Float64Function
from ._operands import BFLOAT16, FLOAT16, FLOAT64, read_half
from ._symbols import apply_in_formula, is_in_formula, refuse_in_formula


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
        results = numpy.where(numpy.isnan(results), math.nan, results)  # drops a NaN's sign
    return cast_tensor(view(results.astype(numpy.float64)), entries)


@cache
def table(name: str, dtype: DType) -> Tensor:
    """Return the table of the built-in function called `name`, for inputs and results of `dtype`."""
    return _build_table(FORMULAS[name], dtype, dtype)


@cache
def exponent_table(dtype: DType) -> Tensor:
    """Return the int16 table of the exponents that `frexp` gives for `dtype`."""
    return _build_table(lambda x: numpy.where(numpy.isfinite(x), numpy.frexp(x)[1], 0), dtype, as_dtype("int16"))


@cache
def lookup_program(dtype: DType, function: str | None = None) -> Program:
    """Return the Program that reads a table of `dtype`, which holds the built-in `function` if that is given."""
    return Program.of([dtype], lambda x: LookUp(x, dtype, function))


@cache
def exponent_lookup_program(dtype: DType) -> Program:
    """Return the Program that reads `exponent_table`, and gives int32."""
    return Program.of([dtype], lambda x: cast(LookUp(x, as_dtype("int16")), as_dtype("int32")))


def look_up(name: str, x: Array, out: Array) -> Array:
    """Run the built-in function called `name` through its table, or as a part of the running formula."""
    if is_in_formula(x):
        return apply_in_formula(name, out, x)
    tensor = read_half(x, "x", name)
    return compute(lookup_program(tensor.dtype, name), (tensor,), x, out, table(name, tensor.dtype))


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
    if half is not FLOAT16 and half is not BFLOAT16:
        raise TypeError(f"dtype must be float16 or bfloat16, got {half}")
    if not callable(fn):
        raise TypeError(f"fn must be a function of a float64 array, got {type(fn).__name__}")
    entries = _build_table(fn, half, half)

    def tabulated(x: Array, *, out: Array = None) -> Array:
        """Look up each element of `x` in the table that `tabulate` made."""
        refuse_in_formula("tabulate", x)
        tensor = read_half(x, "x", "tabulate")
        if tensor.dtype is not half:
            raise TypeError(f"x is {tensor.dtype}, but this table is for {half}; convert x, or tabulate for its dtype")
        return compute(lookup_program(half), (tensor,), x, out, entries)

    return tabulated
