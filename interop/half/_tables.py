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
from ._symbols import TABLES_ON_SYMBOLS, Symbol, trace_call

Doubles = NDArray[numpy.float64]
Float64Function = Callable[[Doubles], Any]


class TabulatedFunction(Protocol):
    """The type of the function that `tabulate` returns."""

    def __call__(self, x: Array, *, out: Array = None) -> Array: ...


def _exp2(x: Doubles) -> Doubles:
    """Return `2**x`, exactly where `x` is whole.

    Such a result can lie halfway between two 16-bit values, where an error in libm's last place would change it.
    """
    whole = (x == numpy.rint(x)) & (abs(x) < 1000)
    return numpy.where(whole, numpy.ldexp(1.0, numpy.where(whole, x, 0).astype(numpy.int32)), numpy.exp2(x))


def _tgamma(x: Doubles) -> Doubles:
    """Return the gamma function, exactly at small whole numbers, where a result can be a tie in 16 bits."""
    result = apply_libm("tgamma", x)
    result[(result == 0) & (numpy.floor(x) % 2 == 1)] = -0.0  # Windows loses the sign of what underflows
    for whole in range(1, 20):
        result[x == whole] = math.factorial(whole - 1)
    return result


def _gated(x: Doubles, gate: Doubles) -> Doubles:
    """Return `x * gate`, for a gate that rises from 0 to 1 and is 1/2 at 0, as those of `gelu` and `silu` do.

    For the tiniest `x`, the gate is exactly 1/2 in float64, and `x / 2` can lie halfway between two 16-bit values. The
    true product is just above that, so the result is moved up by one step to round the right way.
    """
    product = numpy.where(x == -numpy.inf, -0.0, x * gate)
    return numpy.where((gate == 0.5) & (x != 0), numpy.nextafter(product, numpy.inf), product)


def _sigmoid(x: Doubles) -> Any:
    return 1 / (1 + numpy.exp(-x))


def _logb(x: Doubles) -> Doubles:
    """Return the binary exponent. For a zero, an infinity or a NaN, `log2` gives what C's `logb` does."""
    return numpy.where(numpy.isfinite(x) & (x != 0), numpy.frexp(x)[1] - 1, numpy.log2(abs(x)))


# The float64 function behind each built-in table. The last two are the first results of `frexp` and `modf`.
FORMULAS: dict[str, Float64Function] = {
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
    """Run the built-in function called `name` through its table, or record it if a formula is being traced."""
    if type(x) is Symbol and name in TABLES_ON_SYMBOLS:
        return trace_call(TABLES_ON_SYMBOLS[name], out, x)
    tensor = read_half(x, "x")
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
        tensor = read_half(x, "x")
        if tensor.dtype is not half:
            raise TypeError(f"x is {tensor.dtype}, but this table is for {half}; convert x, or tabulate for its dtype")
        return compute(lookup_program(half), (tensor,), x, out, entries)

    return tabulated
