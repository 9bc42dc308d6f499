"""Functions of one 16-bit argument as tables of all 65,536 results, evaluated in float64 and rounded once.

A table is built on first use and never changes. There is no lock for a fork to catch held: threads that race each build
the same table.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

import numpy
from numpy.typing import NDArray

from .._array.dtype import DType, as_dtype
from .._array.float_math import DefaultFloatMode, apply_libm
from .._array.tensor import Tensor
from .._array.types import Array, DTypeLike
from .._exchange.handover import to_numpy
from .._exchange.views import view
from .._ops.elementwise import compute
from .._ops.operands import cast_tensor
from .._plan.program import Program
from .._plan.steps import LookUp, cast
from ._operands import BFLOAT16, FLOAT16, FLOAT64, read_half
from ._symbols import TABLE_FUNCTIONS, Symbol, trace_call

Doubles = NDArray[numpy.float64]
Formula = Callable[[Doubles], Any]


class TabulatedFunction(Protocol):
    def __call__(self, x: Array, *, out: Array = None) -> Array: ...


# exp2 and tgamma of some whole numbers are exact ties, which an error in libm's last place would tip.
def _exp2(x: Doubles) -> Doubles:
    whole = (x == numpy.rint(x)) & (abs(x) < 1000)
    return numpy.where(whole, numpy.ldexp(1.0, numpy.where(whole, x, 0).astype(numpy.int32)), numpy.exp2(x))


def _tgamma(x: Doubles) -> Doubles:
    result = apply_libm("tgamma", x)
    result[(result == 0) & (numpy.floor(x) % 2 == 1)] = -0.0  # Windows loses the sign of what underflows
    for whole in range(1, 20):
        result[x == whole] = math.factorial(whole - 1)
    return result


def _gated(x: Doubles, gate: Doubles) -> Doubles:
    """`x * gate`, for a gate that rises through 1/2 at 0.

    For the tiniest x, float64 loses the gate's slope, and x/2 can be a tie. The true value lies just above it.
    """
    product = numpy.where(x == -numpy.inf, -0.0, x * gate)
    return numpy.where((gate == 0.5) & (x != 0), numpy.nextafter(product, numpy.inf), product)


def _sigmoid(x: Doubles) -> Any:
    return 1 / (1 + numpy.exp(-x))


def _logb(x: Doubles) -> Doubles:
    return numpy.where(numpy.isfinite(x) & (x != 0), numpy.frexp(x)[1] - 1, numpy.log2(abs(x)))


FORMULAS: dict[str, Formula] = {
    **{name: getattr(numpy, name) for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{name: getattr(numpy, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(numpy, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: partial(apply_libm, name) for name in ("erf", "erfc", "lgamma")},
    "exp2": _exp2,
    "tgamma": _tgamma,
    "rsqrt": lambda x: 1 / numpy.sqrt(x),
    "sigmoid": _sigmoid,
    "gelu": lambda x: _gated(x, apply_libm("erfc", -x / math.sqrt(2)) / 2),
    "silu": lambda x: _gated(x, _sigmoid(x)),
    "logb": _logb,
    "significand": lambda x: numpy.frexp(x)[0],
    "fraction": lambda x: numpy.modf(x)[0],
}


def _evaluate(formula: Formula, dtype: DType, entries: DType) -> Tensor:
    inputs = to_numpy(cast_tensor(view(numpy.arange(2**16, dtype=numpy.uint16)).reinterpret(dtype), FLOAT64))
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
    return _evaluate(FORMULAS[name], dtype, dtype)


@cache
def exponent_table(dtype: DType) -> Tensor:
    """frexp's second result."""
    return _evaluate(lambda x: numpy.where(numpy.isfinite(x), numpy.frexp(x)[1], 0), dtype, as_dtype("int16"))


@cache
def looking_up(dtype: DType, function: str | None = None) -> Program:
    """Return the Program that reads a table of `dtype`, which holds the built-in `function` if that is given."""
    return Program.of([dtype], lambda x: LookUp(x, dtype, function))


@cache
def looking_up_exponents(dtype: DType) -> Program:
    """Return the Program that reads `exponent_table`, and gives int32."""
    return Program.of([dtype], lambda x: cast(LookUp(x, as_dtype("int16")), as_dtype("int32")))


def look_up(name: str, x: Array, out: Array) -> Array:
    """Run the built-in function of this name."""
    if type(x) is Symbol and name in TABLE_FUNCTIONS:
        return trace_call(TABLE_FUNCTIONS[name], out, x)
    tensor = read_half(x, "x")
    return compute(looking_up(tensor.dtype, name), (tensor,), x, out, table(name, tensor.dtype))


def tabulate(fn: Formula, dtype: DTypeLike) -> TabulatedFunction:
    """A function `f(x, *, out=None)` on arrays of `dtype` that is as fast as the built-in ones.

    `fn` is called once, now, with a float64 NumPy array of all 65,536 inputs, infinities and NaNs among them.
    Its results are rounded once.
    """
    half = as_dtype(dtype)
    if half is not FLOAT16 and half is not BFLOAT16:
        raise TypeError(f"dtype must be float16 or bfloat16, got {half}")
    if not callable(fn):
        raise TypeError(f"fn must be a function of a float64 array, got {type(fn).__name__}")
    entries = _evaluate(fn, half, half)

    def tabulated(x: Array, *, out: Array = None) -> Array:
        """Look up each element of `x` in the table that `tabulate` made."""
        tensor = read_half(x, "x")
        if tensor.dtype is not half:
            raise TypeError(f"x is {tensor.dtype}, but this table is for {half}; convert x, or tabulate for its dtype")
        return compute(looking_up(half), (tensor,), x, out, entries)

    return tabulated
