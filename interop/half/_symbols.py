"""Symbols, which stand in for a fused function's arguments while it is traced, and the operations that they record."""

import math
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy

from .._plan import steps
from .._plan.steps import Step
from ._trace import BOOL, Reduction, Trace

MAX_EXPONENT = 16  # of `**`, in either sign
WHAT_TAKES_SYMBOLS = (
    "a formula can use + - * / **, abs, the comparisons, & | ~, and these functions of half: add subtract multiply "
    "divide fma abs negative reciprocal sqrt rsqrt fmin fmax floor ceil rint exp log tanh sigmoid erf gelu silu isnan "
    "isfinite where clip sum mean var min max"
)

# What `trace_call` records. It is either a class of step, whose operands are first made float32, or a function that
# gets the Trace and the operands' steps as they are, and returns the step of the result.
Operation = Callable[..., Step]


class NoSuchAttributeError(TypeError, AttributeError):
    """The error for any attribute of a symbol. It is an AttributeError too, so that `hasattr` answers False."""


def untraceable_error(action: str) -> TypeError:
    """Return the error for giving a symbol to another library."""
    return TypeError(f"half.fuse cannot trace {action}; pass every array as an argument. Also, {WHAT_TAKES_SYMBOLS}")


def _operator(operation: Operation, *, is_reflected: bool = False) -> Callable[..., "Symbol"]:
    """Return the method of Symbol that records `operation`. A reflected one, such as `__radd__`, swaps its operands."""
    if is_reflected:
        return lambda self, other: trace_call(operation, None, other, self)
    return lambda *operands: trace_call(operation, None, *operands)


def _unsupported(action: str, advice: str = WHAT_TAKES_SYMBOLS) -> Callable[..., NoReturn]:
    """Return a method of Symbol that raises TypeError, saying that `action` cannot be traced and what to do instead."""

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise TypeError(f"half.fuse cannot trace {action}; {advice}")

    return refuse


def _logical_operation(cls: type[Step]) -> Operation:
    """Return the Operation of `&`, `|` or `~`, which takes only bool operands."""

    def operation(trace: Trace, *operands: Step) -> Step:
        if any(operand.dtype is not BOOL for operand in operands):
            raise TypeError("& | and ~ take comparisons in a formula; put each in brackets, as in (x > 0) & (x < 1)")
        return trace.step(cls, *operands)

    return operation


class Symbol:
    """A placeholder for an array or a number while a function is traced, which records what is done to it.

    It holds the Trace that it belongs to, the float32 or bool step that computes it, and its rank.
    """

    __slots__ = ("ndim", "step", "trace")

    def __init__(self, trace: Trace, step: Step, ndim: int) -> None:
        self.trace, self.step, self.ndim = trace, step, ndim

    def __repr__(self) -> str:
        return f"<symbol for a {self.step.dtype} value of rank {self.ndim}>"

    __add__, __radd__ = _operator(steps.Add), _operator(steps.Add, is_reflected=True)
    __sub__, __rsub__ = _operator(steps.Subtract), _operator(steps.Subtract, is_reflected=True)
    __mul__, __rmul__ = _operator(steps.Multiply), _operator(steps.Multiply, is_reflected=True)
    __truediv__, __rtruediv__ = _operator(steps.Divide), _operator(steps.Divide, is_reflected=True)
    __neg__, __abs__, __pos__ = _operator(steps.Negative), _operator(steps.Abs), _operator(Trace.as_float)
    __lt__, __le__ = _operator(steps.Less), _operator(steps.LessEqual)
    __gt__, __ge__ = _operator(steps.Greater), _operator(steps.GreaterEqual)
    __eq__, __ne__ = _operator(steps.Equal), _operator(steps.NotEqual)  # type: ignore[assignment]
    __and__ = __rand__ = _operator(_logical_operation(steps.And))
    __or__ = __ror__ = _operator(_logical_operation(steps.Or))
    __invert__ = _operator(_logical_operation(steps.Not))
    __hash__ = object.__hash__

    def __pow__(self, exponent: object) -> "Symbol":
        """Record a power with a constant whole exponent."""
        if not isinstance(exponent, numbers.Real) or exponent not in range(-MAX_EXPONENT, MAX_EXPONENT + 1):
            raise TypeError(
                f"** in a formula needs a constant whole exponent from -{MAX_EXPONENT} to {MAX_EXPONENT}, got "
                f"{exponent!r}; write half.sqrt(x), half.rsqrt(x) or half.exp(y * half.log(x))"
            )
        return trace_call(lambda trace, x: _power(trace, trace.as_float(x), math.trunc(float(exponent))), None, self)

    # What cannot be traced fails with an error that says what to write instead.
    __bool__ = _unsupported(
        "a branch on a value, as with if, and, or, not, max or min",
        "write half.where(condition, a, b), half.fmax or half.fmin, and join comparisons with & | and ~",
    )
    __rpow__ = _unsupported("** with a symbol as the exponent", "write half.exp(x * math.log(base))")
    __float__ = __int__ = __index__ = __complex__ = _unsupported("code that needs an actual number, such as math's")
    __round__ = __floor__ = __ceil__ = __trunc__ = _unsupported("Python's rounding", "write half.rint, floor or ceil")
    __getitem__ = __setitem__ = __iter__ = __len__ = _unsupported(
        "indexing or iteration", "a formula works on all elements alike, so slice the arguments before the call"
    )
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _unsupported("// or %", "write them with half.floor(a / b)")
    __matmul__ = __rmatmul__ = _unsupported("@", "call half.matmul outside the formula")
    __xor__ = __rxor__ = _unsupported("^", "write a != b")
    __array__ = __array_function__ = _unsupported("this function")  # `half`'s untraceable functions end here too

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: object, **keywords: object) -> "Symbol":
        """Record an operator whose left operand is a NumPy scalar, which NumPy sends here. Refuse other ufuncs."""
        if ufunc not in _NUMPY_OPERATORS or method != "__call__" or keywords:
            raise TypeError(f"half.fuse cannot trace numpy.{ufunc.__name__}; {WHAT_TAKES_SYMBOLS}")
        # NumPy may have turned its scalar into an array of rank 0.
        left, right = (each.item() if isinstance(each, numpy.ndarray) and not each.ndim else each for each in operands)
        return trace_call(_NUMPY_OPERATORS[ufunc], None, left, right)

    @classmethod
    def __torch_function__(cls, function: Any, *arguments: object, **keywords: object) -> NoReturn:
        raise untraceable_error(f"torch's {function.__name__}")

    def __getattr__(self, name: str) -> NoReturn:
        raise NoSuchAttributeError(f"half.fuse cannot trace .{name}; {WHAT_TAKES_SYMBOLS}")


def has_symbols(operands: Iterable[object]) -> bool:
    """Return whether any of the operands is a Symbol, which means that a formula is being traced."""
    return Symbol in map(type, operands)


def step_of(trace: Trace, value: object) -> Step:
    """Return the step for a symbol of this trace, or for a constant."""
    if isinstance(value, Symbol):
        if value.trace is not trace or not trace.is_open:
            raise TypeError("a symbol was used outside the call of the fused function that it was given to")
        return value.step
    if isinstance(value, numpy.generic):
        value = value.item()
    if isinstance(value, bool):
        return trace.as_bool(trace.constant(value))
    if isinstance(value, int | float):
        return trace.constant(value)
    raise TypeError(
        f"a formula works on its arguments and on real numbers, but it used a {type(value).__name__}; "
        "pass every array to the fused function as an argument"
    )


def trace_call(operation: Operation, out: object, *operands: object) -> Symbol:
    """Record an operation on operands of which at least one is a symbol, and return the symbol for its result."""
    if out is not None:
        raise TypeError("half.fuse cannot trace out=; return the value, and give out= to the fused function")
    symbols = [operand for operand in operands if isinstance(operand, Symbol)]
    trace = symbols[0].trace
    values = [step_of(trace, operand) for operand in operands]
    if isinstance(operation, type):
        step = trace.step(operation, *map(trace.as_float, values))
    else:
        step = operation(trace, *values)
    trace.count(step)
    return Symbol(trace, step, max(symbol.ndim for symbol in symbols))


def trace_reduction(statistic: str, x: Symbol, axis: Any, keepdims: bool, ddof: float = 0) -> Symbol:
    """Record a reduction of a symbol, and return the symbol for its result."""
    if not keepdims:
        raise TypeError(f"half.{statistic} in a formula needs keepdims=True, so that its result broadcasts")
    if not isinstance(ddof, numbers.Real):
        raise TypeError(f"ddof must be a constant number in a formula, got {ddof!r}")
    given: Iterable[Any]
    if axis is None:
        given = range(x.ndim)
    elif isinstance(axis, tuple | list | range):
        given = axis
    else:
        given = [axis]
    try:
        indices = [operator.index(each) for each in given]
    except TypeError:
        raise TypeError(f"axis must be a constant integer in a formula, or a tuple of them, got {axis!r}") from None
    if not all(-x.ndim <= index < x.ndim for index in indices):
        raise numpy.exceptions.AxisError(f"axis {axis} is out of range for a value of rank {x.ndim}")
    axes = tuple(sorted({index % x.ndim - x.ndim for index in indices}))  # counted from the end, so all are negative
    if len(axes) != len(indices):
        raise ValueError(f"axis {axis} names an axis twice")
    value = x.trace.as_float(step_of(x.trace, x))
    return Symbol(x.trace, x.trace.reduction(Reduction(statistic, value, axes, float(ddof))), x.ndim)


def trace_where(trace: Trace, condition: Step, a: Step, b: Step) -> Step:
    """Record `half.where`. The result is bool if both choices are, and otherwise float32."""
    if condition.dtype is not BOOL:
        raise TypeError("the condition of half.where must be a bool; compare it with something, as in x != 0")
    chosen = trace.step(steps.Where, condition, trace.as_float(a), trace.as_float(b))
    return trace.as_bool(chosen) if a.dtype is BOOL and b.dtype is BOOL else chosen


def _power(trace: Trace, x: Step, exponent: int) -> Step:
    """Record a whole power of `x`, by repeated squaring."""
    if exponent < 0:
        return trace.step(steps.Reciprocal, _power(trace, x, -exponent))
    if exponent == 0:  # the result is 1, but it must depend on x to get its shape
        return trace.step(steps.Where, _is_nan(trace, x), trace.constant(1), trace.constant(1))
    if exponent == 1:
        return x
    root = _power(trace, x, exponent // 2)
    square = trace.step(steps.Multiply, root, root)
    return trace.step(steps.Multiply, square, x) if exponent % 2 else square


def _rsqrt(trace: Trace, x: Step) -> Step:
    return trace.step(steps.Reciprocal, trace.step(steps.Sqrt, trace.as_float(x)))


def _is_nan(trace: Trace, x: Step) -> Step:
    return trace.step(steps.NotEqual, trace.as_float(x), trace.as_float(x))


def _is_finite(trace: Trace, x: Step) -> Step:
    return trace.step(steps.Less, trace.step(steps.Abs, trace.as_float(x)), trace.constant(math.inf))


# The next three tables list the element-wise functions of `half` that take symbols, beside `where` and `clip`.
# These record the same step that they run on arrays.
STEPS_ON_SYMBOLS: set[Operation] = {
    *(steps.Add, steps.Subtract, steps.Multiply, steps.Divide, steps.Fma, steps.Fmin, steps.Fmax),
    *(steps.Abs, steps.Negative, steps.Reciprocal, steps.Sqrt, steps.Floor, steps.Ceil, steps.Rint),
}
# These are looked up in a table for arrays, but are computed in a formula, whose values are float32.
TABLES_ON_SYMBOLS: dict[str, Operation] = {
    "rsqrt": _rsqrt,
    "exp": steps.Exp,
    "log": steps.Log,
    "tanh": steps.Tanh,
    "sigmoid": steps.Sigmoid,
    "erf": steps.Erf,
    "gelu": steps.Gelu,
    "silu": steps.Silu,
}
# These test the bits of an array, but compare floats in a formula.
PREDICATES_ON_SYMBOLS: dict[str, Operation] = {"isnan": _is_nan, "isfinite": _is_finite}

# The ufuncs that NumPy calls for an operator between one of its scalars and a symbol.
_NUMPY_OPERATORS: dict[numpy.ufunc, Operation] = {
    numpy.add: steps.Add,
    numpy.subtract: steps.Subtract,
    numpy.multiply: steps.Multiply,
    numpy.divide: steps.Divide,
    numpy.less: steps.Less,
    numpy.less_equal: steps.LessEqual,
    numpy.greater: steps.Greater,
    numpy.greater_equal: steps.GreaterEqual,
    numpy.equal: steps.Equal,
    numpy.not_equal: steps.NotEqual,
    numpy.bitwise_and: _logical_operation(steps.And),
    numpy.bitwise_or: _logical_operation(steps.Or),
}
