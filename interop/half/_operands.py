"""Checks the dtypes of the arguments of the 16-bit functions.

`function` is the public name of the function that was called, and `name` is that of one of its arguments.
"""

from .._array.dtype import DType, as_dtype, check_has_values
from .._array.tensor import Tensor
from .._plan.route import FLOAT32
from ._operations import BOOL, FUSABLE_FUNCTIONS, functions_with

HALVES = as_dtype("float16"), as_dtype("bfloat16")


def check_half(tensor: Tensor, name: str, function: str) -> Tensor:
    """Return `tensor` if it is float16 or bfloat16, and otherwise raise a TypeError that says how to convert it."""
    if tensor.dtype not in HALVES:
        raise wrong_dtype_error(tensor, name, function, HALVES)
    return tensor


def wrong_dtype_error(tensor: Tensor, name: str, function: str, accepted: tuple[DType, ...]) -> TypeError:
    """Return the error for an argument that has none of the `accepted` dtypes, which says how to convert it."""
    advice = conversion_advice(name, tensor.dtype, *([FLOAT32] if FLOAT32 in accepted else accepted))
    if tensor.dtype is FLOAT32 and function in FUSABLE_FUNCTIONS:  # It may be the result of a reduction.
        advice += "; or, to keep its precision, write the whole formula as a function and give that to half.fuse"
    listed = " or ".join(map(str, accepted))
    return TypeError(f"{name} has dtype {tensor.dtype}, but half.{function} takes {listed}; {advice}")


def conversion_advice(name: str, dtype: DType, *accepted: DType) -> str:
    """Say how to give an argument of `dtype` one of the `accepted` dtypes."""
    check_has_values(dtype)
    is_complex = dtype._kind == "complex"
    calls = " or ".join(f"interop.convert({name}{'.real' * is_complex}, '{each}')" for each in accepted)
    return f"pass its real and imaginary parts one at a time, as in {calls}" if is_complex else f"use {calls} first"


def check_same_dtype(tensors: dict[str, Tensor]) -> DType:
    """Return the dtype that all these arguments share, or raise TypeError if they differ."""
    dtype, *others = [tensor.dtype for tensor in tensors.values()]
    for other in others:
        if other is not dtype:
            described = " and ".join(f"{name} is {tensor.dtype}" for name, tensor in tensors.items())
            raise TypeError(f"{described}, but operands must share one dtype; change one with interop.convert")
    return dtype


def check_operands(function: str, operands: dict[str, Tensor | None]) -> DType:
    """Check the operands of an element-wise function, of which the numbers are None. Return their 16-bit dtype."""
    values = {name: tensor for name, tensor in operands.items() if name not in ("condition", "exponent")}
    condition, exponent = operands.get("condition"), operands.get("exponent")
    if condition is not None and condition.dtype is not BOOL:
        raise TypeError(f"condition has dtype {condition.dtype}, but must be bool; compare it with something first")
    arrays = {name: tensor for name, tensor in values.items() if tensor is not None}
    if not arrays:
        raise TypeError(f"{' and '.join(values)} are all Python numbers; one must be a float16 or bfloat16 array")

    def may_be_float32(tensor: Tensor) -> bool:
        is_number = tensor.ndim == 0 and function in functions_with("TAKES_FLOAT32_NUMBERS")
        return is_number or function in functions_with("TAKES_FLOAT32_ARRAYS")

    # If all are float32, they all fail the check.
    halves = {name: x for name, x in arrays.items() if not (x.dtype is FLOAT32 and may_be_float32(x))} or arrays
    dtype = check_same_dtype({name: check_half(tensor, name, function) for name, tensor in halves.items()})
    if exponent is not None and exponent.dtype._kind not in ("int", "uint"):
        raise TypeError(f"exponent has dtype {exponent.dtype}, but must hold integers; pow takes other exponents")
    return dtype
