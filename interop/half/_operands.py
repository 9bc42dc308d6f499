"""Reads the arguments of the 16-bit functions, and runs a function's kernel on them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy

from .._array.dtype import DType, as_dtype
from .._array.tensor import Tensor, check_on_host
from .._array.types import Array
from .._cpu.pipeline import Pipeline
from .._exchange.handover import to_numpy, view
from .._exchange.reading import mark_written, read_array
from .._ops.elementwise import check_out, compute, copy_elements, read_out
from .._ops.operands import number_tensor

BOOL, INT32, FLOAT32, FLOAT64 = (as_dtype(name) for name in ("bool", "int32", "float32", "float64"))
FLOAT16, BFLOAT16 = as_dtype("float16"), as_dtype("bfloat16")
# The candidates that NumPy tries before it assumes an overlap. Its stubs wrongly allow only -1 and 0.
OVERLAP_EFFORT: Any = 10_000

PipelineMaker = Callable[[str, DType], Pipeline]


def read_half(x: Array, name: str) -> Tensor:
    tensor = read_array(x, name)
    check_on_host(tensor, "interop.half")
    if tensor.dtype is not FLOAT16 and tensor.dtype is not BFLOAT16:
        raise TypeError(
            f"{name} has dtype {tensor.dtype}, but interop.half takes float16 or bfloat16; "
            f"use interop.convert({name}, 'bfloat16') first"
        )
    return tensor


def check_same_dtype(tensors: dict[str, Tensor]) -> DType:
    dtype, *others = [tensor.dtype for tensor in tensors.values()]
    for other in others:
        if other is not dtype:
            described = " and ".join(f"{name} is {tensor.dtype}" for name, tensor in tensors.items())
            raise TypeError(f"{described}, but operands must share one dtype; change one with interop.convert")
    return dtype


def read_operands(**operands: Array) -> tuple[tuple[Tensor, ...], Array]:
    """The operands as Tensors of one dtype, to which Python numbers are rounded, and the first that is an array."""
    arrays = {name: read_half(x, name) for name, x in operands.items() if not isinstance(x, (int, float))}
    if not arrays:
        raise TypeError(f"{' and '.join(operands)} are all Python numbers; one must be a float16 or bfloat16 array")
    dtype = check_same_dtype(arrays)
    tensors = tuple([arrays[name] if name in arrays else number_tensor(x, dtype) for name, x in operands.items()])
    return tensors, operands[next(iter(arrays))]


@cache
def arithmetic(name: str, dtype: DType) -> Pipeline:
    """For a function with a kernel for each format."""
    return Pipeline().kernel(f"{name}_{dtype}")


@cache
def on_bits(name: str, dtype: DType) -> Pipeline:
    """For a function with one kernel for both formats."""
    return Pipeline().kernel(name, dtype)


def unary(make: PipelineMaker, name: str, x: Array, out: Array, result: DType | None = None) -> Array:
    tensor = read_half(x, "x")
    return compute(make(name, tensor.dtype), (tensor,), result or tensor.dtype, x, out)


def binary(make: PipelineMaker, name: str, a: Array, b: Array, out: Array, result: DType | None = None) -> Array:
    tensors, like = read_operands(a=a, b=b)
    dtype = tensors[0].dtype
    return compute(make(name, dtype), tensors, result or dtype, like, out)


def deliver_pair(results: tuple[Array, Array], out: tuple[Array, Array] | None) -> tuple[Array, Array]:
    """Both results are computed, and both of `out` checked, before either is written."""
    if out is None:
        return results
    if not isinstance(out, tuple) or len(out) != 2:
        raise TypeError(f"out must be a tuple of two arrays, one for each result, got {type(out).__name__}")
    tensors = [view(result) for result in results]
    targets = [read_out(each) for each in out]
    for target, tensor in zip(targets, tensors, strict=True):
        check_out(target, tensor.shape, tensor.dtype)
    if numpy.may_share_memory(to_numpy(targets[0]), to_numpy(targets[1]), max_work=OVERLAP_EFFORT):
        raise ValueError("the two arrays of out overlap; give each result memory of its own")
    for each, target, tensor in zip(out, targets, tensors, strict=True):
        copy_elements(target, tensor)
        mark_written(each)
    return out
