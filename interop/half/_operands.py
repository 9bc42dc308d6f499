"""Reads the arguments of the 16-bit functions, and runs a function's kernel on them.

`function` is the public name of the function that was called, and `name` is that of one of its arguments.
"""

from collections.abc import Callable
from functools import cache

import numpy

from .._array.dtype import DType, as_dtype, check_has_values, describe_dtype
from .._array.tensor import Tensor
from .._array.types import Array
from .._exchange.devices import backend_of, leading_operand
from .._exchange.reading import read_array
from .._ops.elementwise import compute
from .._ops.operands import float32_operand, number_tensor
from .._plan.program import Program
from .._plan.steps import Step
from ._operations import FUNCTIONS
from ._symbols import apply_in_formula, is_in_formula, refuse_in_formula

BOOL, INT32, FLOAT32, FLOAT64 = (as_dtype(name) for name in ("bool", "int32", "float32", "float64"))
FLOAT16, BFLOAT16 = as_dtype("float16"), as_dtype("bfloat16")


def read_half(x: Array, name: str, function: str) -> Tensor:
    """Return an argument as a Tensor, or raise TypeError unless it is float16 or bfloat16."""
    return _check_half(read_array(x, name), name, function)


def _check_half(tensor: Tensor, name: str, function: str) -> Tensor:
    """Return `tensor` if it is float16 or bfloat16, and otherwise raise a TypeError that says how to convert it."""
    if tensor.dtype is not FLOAT16 and tensor.dtype is not BFLOAT16:
        advice = conversion_advice(name, tensor.dtype, FLOAT16, BFLOAT16)
        if tensor.dtype is FLOAT32 and function in FUNCTIONS:  # a reduction's result is float32
            advice += "; or, to keep its precision, write the whole formula as a function and give that to half.fuse"
        raise TypeError(f"{name} has dtype {tensor.dtype}, but half.{function} takes float16 or bfloat16; {advice}")
    return tensor


def conversion_advice(name: str, dtype: DType, *accepted: DType) -> str:
    """Say how to give an argument of `dtype` one of the `accepted` dtypes."""
    check_has_values(dtype)
    is_complex = describe_dtype(dtype).kind == "complex"
    calls = " or ".join(f"interop.convert({name}{'.real' * is_complex}, '{each}')" for each in accepted)
    return f"pass its real and imaginary parts one at a time, as in {calls}" if is_complex else f"use {calls} first"


def read_for_reducing(x: Array, name: str, function: str) -> Tensor:
    """Return a 16-bit argument as a Tensor, after checking that its device can run reductions."""
    refuse_in_formula(function, x)
    tensor = read_half(x, name, function)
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


def read_operands(function: str, **operands: Array) -> tuple[tuple[Tensor, ...], Array]:
    """Read arguments that share one 16-bit dtype, and round any numbers among them to it.

    Return a Tensor for each, and the argument whose framework and device the result takes.
    """
    arrays = _read_arrays(operands, (int, float))
    dtype = check_same_dtype({name: _check_half(tensor, name, function) for name, tensor in arrays.items()})
    tensors = tuple([arrays[name] if name in arrays else number_tensor(x, dtype) for name, x in operands.items()])
    return tensors, leading_argument(arrays, operands)


def read_mixed_operands(function: str, **operands: Array) -> tuple[tuple[Tensor, ...], Array]:
    """Read arguments that mix one 16-bit dtype with float32, as which any numbers among them count.

    A float32 array of rank 0 is always accepted, and one of a higher rank except in `fma` and `pow`. Return a
    Tensor for each argument, and the argument whose framework and device the result takes.
    """
    arrays = _read_arrays(operands, (int, float, numpy.float32))
    if len(arrays) == len(operands) and {tensor.dtype for tensor in arrays.values()} in ({FLOAT16}, {BFLOAT16}):
        return tuple(arrays.values()), leading_argument(arrays, operands)  # the common case: nothing is mixed
    must_be_half = {
        name: tensor
        for name, tensor in arrays.items()
        if tensor.dtype is not FLOAT32 or (tensor.ndim > 0 and function in ("fma", "pow"))
    }
    if not must_be_half:  # all are float32, which the check below refuses
        must_be_half = arrays
    dtype = check_same_dtype({name: _check_half(tensor, name, function) for name, tensor in must_be_half.items()})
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


def run_unary(function: str, step: Callable[..., Step], x: Array, out: Array) -> Array:
    """Run a step on one 16-bit array, or as a part of the running formula."""
    if is_in_formula(x):
        return apply_in_formula(function, out, x)
    tensor = read_half(x, "x", function)
    return compute(single_step_program(step, tensor.dtype), (tensor,), x, out)


def run_binary(function: str, step: Callable[..., Step], a: Array, b: Array, out: Array) -> Array:
    """Run a step on two operands of one 16-bit dtype, or as a part of the running formula."""
    if is_in_formula(a, b):
        return apply_in_formula(function, out, a, b)
    tensors, like = read_operands(function, a=a, b=b)
    return compute(single_step_program(step, tensors[0].dtype, tensors[0].dtype), tensors, like, out)
