"""Linear quantisation, as ONNX's QuantizeLinear and DequantizeLinear define it."""

from functools import cache

import numpy

from .._array.dtype import DType, as_dtype, describe_dtype
from .._array.kinds import keeps_kind
from .._array.layout import find_axis
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike, Coefficient, DTypeLike
from .._exchange.handover import to_numpy, view
from .._exchange.lookup import framework_of
from .._exchange.reading import read_array
from .._plan.program import Program
from .._plan.route import FLOAT32, FLOAT64, fits_float32
from .elementwise import compute, is_on_host
from .operands import cast_tensor, check_real, number_tensor, read_coefficient
from .reductions import find_range, slabs
from .result import Result

BOOL = as_dtype("bool")
# Between these, neither a scale nor its reciprocal is near the ends of float32.
TAME_SCALES = 2.0**-40, 2.0**40


@keeps_kind
def quantize(
    x: Array,
    dtype: DTypeLike,
    scale: Coefficient,
    zero_point: Coefficient = 0,
    *,
    axis: AxisLike | None = None,
    out: Array = None,
) -> Array:
    """`nearest(x / scale) + zero_point`, ties to even, saturating in `dtype`: an 8- to 32-bit integer or an fp8 type.

    `scale` and `zero_point` are each a number or a sequence along `axis`. The division is in float32, or in float64
    for a float64 or 32- or 64-bit integer `x`. A NaN gives the zero point; for fp8, whose zero point is 0, a NaN.
    """
    values, codes = _read_real(x, "x"), _quantized_dtype(as_dtype(dtype), "dtype")
    dividing = FLOAT32 if fits_float32(values.dtype) else FLOAT64
    shifting = dividing if fits_float32(codes) else FLOAT64
    along = _axis_of(values, axis)
    divisor, tame = _read_scale(scale, values, along, dividing)
    zero = _read_zero(zero_point, values, along, codes, shifting)
    program = _quantizing(values.dtype, divisor.dtype, zero.dtype, dividing, shifting, codes, tame)
    return compute(program, (values, divisor, zero), x, out)


@keeps_kind
def dequantize(
    q: Array,
    scale: Coefficient,
    zero_point: Coefficient = 0,
    *,
    axis: AxisLike | None = None,
    dtype: DTypeLike = "float32",
    out: Array = None,
) -> Array:
    """`float32(q - zero_point) * scale`, rounded to the float type `dtype`. `q` holds 8- to 32-bit integers or fp8.

    `scale` and `zero_point` are each a number or a sequence along `axis`.
    """
    codes, result = _read_real(q, "q"), as_dtype(dtype)
    _quantized_dtype(codes.dtype, "the dtype of q")
    if describe_dtype(result).kind != "float":
        raise TypeError(f"dtype must be a real float type, got {result}")
    shifting, along = FLOAT32 if fits_float32(codes.dtype) else FLOAT64, _axis_of(codes, axis)
    zero = _read_zero(zero_point, codes, along, codes.dtype, shifting)
    factor, _ = _read_scale(scale, codes, along, FLOAT32)
    return compute(
        _dequantizing(codes.dtype, zero.dtype, factor.dtype, shifting, result), (codes, zero, factor), q, out
    )


@keeps_kind
def quantization_scale(x: Array, dtype: DTypeLike, *, axis: AxisLike | None = None) -> Array:
    """The float32 scale that maps the largest magnitude in `x` to the largest value of `dtype`; 1 if all are zero.

    The result has rank 0, or one entry for each index of `axis`. It is not finite where `x` is not.
    """
    values, codes = _read_real(x, "x"), _quantized_dtype(as_dtype(dtype), "dtype")
    kept = None if axis is None else find_axis(axis, values.layout, values.ndim, "axis")
    result = Result(x, None)
    scales = result.prepare(() if kept is None else (values.shape[kept],), FLOAT32, None, (values,))
    axes = tuple(index for index in range(values.ndim) if index != kept)
    largest = number_tensor(describe_dtype(codes).largest, FLOAT64)
    for slab in slabs(values, axes):
        ranges = find_range(values[slab], axes, framework_of(x)) if values.size else view(numpy.zeros(2))
        part = scales[slab[kept]] if slab and kept is not None else scales
        result.write(_scaling(ranges.dtype), (ranges[..., 0], ranges[..., 1], largest), part=part)
    return result.finish()


@cache
def _quantizing(
    source: DType, scale: DType, zero: DType, dividing: DType, shifting: DType, codes: DType, tame: bool
) -> Program:
    """The division's constant says that the scale is tame, and that only quotients in a tame range are told apart."""
    program = Program.of(source, scale, zero).cast(dividing, slot=1).cast(shifting, slot=2).cast(dividing)
    program = program.then("divide", constants=(tame and describe_dtype(codes).specials != "fnu",))
    if describe_dtype(codes).kind == "float":
        return program.cast(codes, saturate=True)
    return program.cast(shifting).then("round_and_shift").cast(codes)


@cache
def _dequantizing(codes: DType, zero: DType, scale: DType, shifting: DType, result: DType) -> Program:
    program = Program.of(codes, zero, scale).cast(shifting, slot=1).cast(FLOAT32, slot=2).cast(shifting)
    if shifting is FLOAT32:
        return program.then("normalize", constants=(False,)).cast(result)
    return program.then("dequantize", FLOAT32).cast(result)


@cache
def _scaling(ends: DType) -> Program:
    return Program.of(ends, ends, FLOAT64).cast(FLOAT64, slot=1).cast(FLOAT64).then("scale_for_range", FLOAT32)


def _read_real(x: Array, name: str) -> Tensor:
    return check_real(read_array(x, name), name)


def _quantized_dtype(dtype: DType, name: str) -> DType:
    kind = describe_dtype(dtype).kind
    if not ((kind in ("int", "uint") and dtype.itemsize <= 4) or (kind == "float" and dtype.itemsize == 1)):
        raise TypeError(f"{name} must be an 8- to 32-bit integer or an fp8 type, got {dtype}")
    return dtype


def _axis_of(tensor: Tensor, axis: AxisLike | None) -> int:
    if axis is not None:
        return find_axis(axis, tensor.layout, tensor.ndim, "axis")
    return -1 if tensor.layout is None else tensor.layout.find("C")


def _read_scale(scale: Coefficient, like: Tensor, axis: int, working: DType) -> tuple[Tensor, bool]:
    """The scale, and whether it is known to be tame. One on a GPU is not checked, as that would wait for the GPU."""
    tensor = read_coefficient(scale, "scale", like, axis)
    if not is_on_host(tensor):
        return tensor, False
    tensor = cast_tensor(tensor, working)
    values = to_numpy(tensor)
    low, high = (values.item(),) * 2 if values.size == 1 else (values.min(initial=1), values.max(initial=1))
    if TAME_SCALES[0] <= low and high <= TAME_SCALES[1]:
        return tensor, True
    usable = numpy.isfinite(values) & to_numpy(cast_tensor(tensor, BOOL))
    if not usable.all():
        raise ValueError(f"scale must be finite and not zero in {working}, got {values[~usable][0]}")
    return tensor, False


def _read_zero(zero_point: Coefficient, like: Tensor, axis: int, codes: DType, working: DType) -> Tensor:
    if type(zero_point) is int and zero_point == 0:
        return number_tensor(0.0, working)
    tensor = read_coefficient(zero_point, "zero_point", like, axis)
    if not is_on_host(tensor):
        return tensor
    tensor = cast_tensor(tensor, FLOAT64)
    given, is_float = to_numpy(tensor), describe_dtype(codes).kind == "float"
    wrong = given != (0 if is_float else to_numpy(cast_tensor(tensor, codes)))
    if wrong.any():
        wanted = f"0 for {codes}" if is_float else f"a whole number in the range of {codes}"
        raise ValueError(f"zero_point must be {wanted}, got {given[wrong][0]}")
    return cast_tensor(tensor, working)
