"""Linear quantisation, as ONNX's QuantizeLinear and DequantizeLinear define it."""

from functools import cache

import numpy

from .._array.dtype import DType, as_dtype, describe_dtype
from .._array.float_mode import DefaultFloatMode
from .._array.layout import find_axis
from .._array.tensor import Tensor, check_on_host
from .._array.types import Array, AxisLike, Coefficient, DTypeLike
from .._cpu.pipeline import Pipeline, fits_float32
from .._exchange.handover import to_numpy
from .._exchange.lookup import framework_of
from .._exchange.reading import read_array
from .elementwise import compute
from .operands import cast_tensor, check_real, read_coefficient
from .reductions import find_range

BOOL, FLOAT32, FLOAT64 = as_dtype("bool"), as_dtype("float32"), as_dtype("float64")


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
    values, codes = _read_real(x, "x", "quantize"), _quantized_dtype(as_dtype(dtype), "dtype")
    dividing = FLOAT32 if fits_float32(values.dtype) else FLOAT64
    shifting = dividing if fits_float32(codes) else FLOAT64
    along = _axis_of(values, axis)
    inputs = values, _read_scale(scale, values, along, dividing), _read_zero(zero_point, values, along, codes, shifting)
    return compute(_quantizing(values.dtype, dividing, shifting, codes), inputs, codes, x, out)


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
    codes, result = _read_real(q, "q", "dequantize"), as_dtype(dtype)
    _quantized_dtype(codes.dtype, "the dtype of q")
    if describe_dtype(result).kind != "float":
        raise TypeError(f"dtype must be a real float type, got {result}")
    shifting, along = FLOAT32 if fits_float32(codes.dtype) else FLOAT64, _axis_of(codes, axis)
    zero = _read_zero(zero_point, codes, along, codes.dtype, shifting)
    inputs = codes, zero, _read_scale(scale, codes, along, FLOAT32)
    return compute(_dequantizing(codes.dtype, shifting, result), inputs, result, q, out)


def quantization_scale(x: Array, dtype: DTypeLike, *, axis: AxisLike | None = None) -> Array:
    """The float32 scale that maps the largest magnitude in `x` to the largest value of `dtype`; 1 if all are zero.

    The result has rank 0, or one entry for each index of `axis`. It is not finite where `x` is not.
    """
    values, codes = _read_real(x, "x", "quantization_scale"), _quantized_dtype(as_dtype(dtype), "dtype")
    kept = None if axis is None else find_axis(axis, values.layout, values.ndim, "axis")
    shape = () if kept is None else (values.shape[kept],)
    peak = numpy.zeros(shape)
    with DefaultFloatMode(), numpy.errstate(all="ignore"):
        if values.size:
            ranges = find_range(values, tuple(index for index in range(values.ndim) if index != kept))
            peak = numpy.abs(to_numpy(cast_tensor(ranges, FLOAT64))).max(axis=-1).reshape(shape)
        # A scale that vanished in float32 would be refused by quantize.
        scale = numpy.maximum(peak / describe_dtype(codes).largest, numpy.finfo(numpy.float32).smallest_subnormal)
        scale = numpy.where(peak == 0, 1.0, scale)
    return framework_of(x).wrap(cast_tensor(read_array(scale, "scale"), FLOAT32))


@cache
def _quantizing(source: DType, dividing: DType, shifting: DType, codes: DType) -> Pipeline:
    pipeline = Pipeline().cast(source, dividing).kernel(f"divide_{dividing}")
    if describe_dtype(codes).kind == "float":
        return pipeline.cast(dividing, codes, saturate=True)
    return pipeline.cast(dividing, shifting).kernel(f"round_and_shift_{shifting}").cast(shifting, codes)


@cache
def _dequantizing(codes: DType, shifting: DType, result: DType) -> Pipeline:
    kernel = "normalize_float32" if shifting is FLOAT32 else "dequantize_float64"
    return Pipeline().cast(codes, shifting).kernel(kernel).cast(FLOAT32, result)


def _read_real(x: Array, name: str, function: str) -> Tensor:
    tensor = read_array(x, name)
    check_on_host(tensor, function)
    return check_real(tensor, name)


def _quantized_dtype(dtype: DType, name: str) -> DType:
    kind = describe_dtype(dtype).kind
    if not ((kind in ("int", "uint") and dtype.itemsize <= 4) or (kind == "float" and dtype.itemsize == 1)):
        raise TypeError(f"{name} must be an 8- to 32-bit integer or an fp8 type, got {dtype}")
    return dtype


def _axis_of(tensor: Tensor, axis: AxisLike | None) -> int:
    if axis is not None:
        return find_axis(axis, tensor.layout, tensor.ndim, "axis")
    return -1 if tensor.layout is None else tensor.layout.find("C")


def _read_scale(scale: Coefficient, like: Tensor, axis: int, working: DType) -> Tensor:
    tensor = cast_tensor(read_coefficient(scale, "scale", like, axis), working)
    usable = numpy.isfinite(to_numpy(tensor)) & to_numpy(cast_tensor(tensor, BOOL))
    if not usable.all():
        raise ValueError(f"scale must be finite and not zero in {working}, got {to_numpy(tensor)[~usable][0]}")
    return tensor


def _read_zero(zero_point: Coefficient, like: Tensor, axis: int, codes: DType, working: DType) -> Tensor:
    tensor = cast_tensor(read_coefficient(zero_point, "zero_point", like, axis), FLOAT64)
    given, is_float = to_numpy(tensor), describe_dtype(codes).kind == "float"
    wrong = given != (0 if is_float else to_numpy(cast_tensor(tensor, codes)))
    if wrong.any():
        wanted = f"0 for {codes}" if is_float else f"a whole number in the range of {codes}"
        raise ValueError(f"zero_point must be {wanted}, got {given[wrong][0]}")
    return cast_tensor(tensor, working)
