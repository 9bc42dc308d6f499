"""Reads the arguments of the 16-bit functions, and runs a function's kernel on them."""

from collections.abc import Callable
from functools import cache

import numpy

from .._array.dtype import DType, as_dtype, check_has_values
from .._array.tensor import Tensor
from .._array.types import Array
from .._exchange.devices import backend_of, leading_operand
from .._exchange.reading import read_array
from .._ops.elementwise import compute
from .._ops.operands import float32_operand, number_tensor
from .._plan.program import Program
from .._plan.steps import Step
from ._symbols import STEPS_ON_SYMBOLS, Symbol, trace_call

BOOL, INT32, FLOAT32, FLOAT64 = (as_dtype(name) for name in ("bool", "int32", "float32", "float64"))
FLOAT16, BFLOAT16 = as_dtype("float16"), as_dtype("bfloat16")


def read_half(x: Array, name: str) -> Tensor:
    """Return the argument called `name` as a Tensor, or raise TypeError unless it is float16 or bfloat16."""
    return _check_half(read_array(x, name), name)


def _check_half(tensor: Tensor, name: str) -> Tensor:
    """Return `tensor` if it is float16 or bfloat16, and otherwise raise a TypeError that says how to convert it."""
    if tensor.dtype is not FLOAT16 and tensor.dtype is not BFLOAT16:
        check_has_values(tensor.dtype)
        advice = f"round it first, with interop.convert({name}, 'float16') or interop.convert({name}, 'bfloat16')"
        if tensor.dtype is FLOAT32:  # as a reduction's result is
            advice += "; or, to keep its precision, write the whole formula as a function and give that to half.fuse"
        raise TypeError(f"{name} has dtype {tensor.dtype}, but this function takes float16 or bfloat16; {advice}")
    return tensor


def read_for_reducing(x: Array, name: str, function: str) -> Tensor:
    """Return a 16-bit argument of `function` as a Tensor, after checking that its device can run reductions."""
    tensor = read_half(x, name)
    backend_of(tensor, None).check_reduces(function)
    return tensor


def leading_argument(tensors: dict[str, Tensor], operands: dict[str, Array]) -> Array:
    """Return the user's argument whose framework and device the result takes: the first on a GPU, or else the first.

    `operands` holds the arguments as they came, and `tensors` describes those of them that are arrays.
    """
    return operands[list(tensors)[leading_operand(tuple(tensors.values()), tensors)]]


def check_same_dtype(tensors: dict[str, Tensor]) -> DType:
    """Return the dtype that all these arguments share, or raise TypeError if they differ."""
    dtype, *others = [tensor.dtype for tensor in tensors.values()]
    for other in others:
        if other is not dtype:
            described = " and ".join(f"{name} is {tensor.dtype}" for name, tensor in tensors.items())
            raise TypeError(f"{described}, but operands must share one dtype; change one with interop.convert")
    return dtype


def read_operands(**operands: Array) -> tuple[tuple[Tensor, ...], Array]:
    """Read arguments that share one 16-bit dtype, and round any numbers among them to it.

    Return a Tensor for each, and the argument whose framework and device the result takes.
    """
    arrays = _read_arrays(operands, (int, float))
    dtype = check_same_dtype({name: _check_half(tensor, name) for name, tensor in arrays.items()})
    tensors = tuple([arrays[name] if name in arrays else number_tensor(x, dtype) for name, x in operands.items()])
    return tensors, leading_argument(arrays, operands)


def read_mixed_operands(*, takes_float32_arrays: bool, **operands: Array) -> tuple[tuple[Tensor, ...], Array]:
    """Read arguments that mix one 16-bit dtype with float32, as which any numbers among them count.

    A float32 array of rank 0 is always accepted, and one of a higher rank only if `takes_float32_arrays`. Return a
    Tensor for each argument, and the argument whose framework and device the result takes.
    """
    arrays = _read_arrays(operands, (int, float, numpy.float32))
    if len(arrays) == len(operands) and {tensor.dtype for tensor in arrays.values()} in ({FLOAT16}, {BFLOAT16}):
        return tuple(arrays.values()), leading_argument(arrays, operands)  # the common case: nothing is mixed
    must_be_half = {
        name: tensor
        for name, tensor in arrays.items()
        if tensor.dtype is not FLOAT32 or (tensor.ndim > 0 and not takes_float32_arrays)
    }
    if not must_be_half:  # all are float32, which the check below refuses
        must_be_half = arrays
    dtype = check_same_dtype({name: _check_half(tensor, name) for name, tensor in must_be_half.items()})
    tensors = tuple([arrays[name] if name in arrays else float32_operand(x, dtype) for name, x in operands.items()])
    return tensors, leading_argument(arrays, operands)


def _read_arrays(operands: dict[str, Array], number_types: tuple[type, ...]) -> dict[str, Tensor]:
    """Return a Tensor for each operand that is not a number, or raise TypeError if all are numbers."""
    arrays = {name: read_array(x, name) for name, x in operands.items() if not isinstance(x, number_types)}
    if not arrays:
        raise TypeError(f"{' and '.join(operands)} are all Python numbers; one must be a float16 or bfloat16 array")
    return arrays


@cache
def single_step_program(step: Callable[..., Step], *dtypes: DType) -> Program:
    """Return the Program of one step, on inputs of these dtypes."""
    return Program.of(dtypes, step)


def run_unary(step: Callable[..., Step], x: Array, out: Array) -> Array:
    """Run a step on one 16-bit array, or record it if a formula is being traced."""
    if type(x) is Symbol and step in STEPS_ON_SYMBOLS:
        return trace_call(step, out, x)
    tensor = read_half(x, "x")
    return compute(single_step_program(step, tensor.dtype), (tensor,), x, out)


def run_binary(step: Callable[..., Step], a: Array, b: Array, out: Array) -> Array:
    """Run a step on two operands of one 16-bit dtype, or record it if a formula is being traced."""
    if (type(a) is Symbol or type(b) is Symbol) and step in STEPS_ON_SYMBOLS:
        return trace_call(step, out, a, b)
    tensors, like = read_operands(a=a, b=b)
    return compute(single_step_program(step, tensors[0].dtype, tensors[0].dtype), tensors, like, out)
