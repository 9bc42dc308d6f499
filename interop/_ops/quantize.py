"""Linear quantisation, as ONNX's QuantizeLinear and DequantizeLinear define it."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy

from .._array.dtype import DType, as_dtype, check_has_values, describe_dtype, integer_limits
from .._array.kinds import keeps_kind
from .._array.layout import find_axis
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike, Coefficient, DTypeLike
from .._exchange.devices import backend_of
from .._exchange.handover import to_numpy
from .._exchange.lookup import reader_of
from .._exchange.reading import read_array
from .._exchange.views import view
from .._plan.program import Program
from .._plan.route import FLOAT32, FLOAT64, fits_float32
from .._plan.steps import (
    Dequantize,
    DivideByScale,
    Normalize,
    RoundAndShift,
    ScaleForRange,
    ScaleForSpan,
    Step,
    ZeroPointForSpan,
    cast,
)
from .elementwise import compute
from .grids import Block, Grid
from .operands import cast_tensor, check_real, number_tensor, read_coefficient
from .reductions import find_range, slabs
from .result import Result

BOOL = as_dtype("bool")
# Between these, neither a scale nor its reciprocal is near the ends of float32.
MODERATE_SCALES = 2.0**-40, 2.0**40


Reader = Callable[[Coefficient, str], Tensor]


@keeps_kind
def quantize(
    x: Array,
    dtype: DTypeLike,
    scale: Coefficient,
    zero_point: Coefficient = 0,
    *,
    axis: AxisLike | None = None,
    block: Block | None = None,
    out: Array = None,
) -> Array:
    """`nearest(x / scale) + zero_point`, ties to even, saturating in `dtype`: a 4- to 32-bit integer, fp8 or fp4.

    `scale` and `zero_point` are each a number or a sequence along `axis`. With `block`, such as `(128, 128)` for the
    last two axes, they have one entry for each block, short ones at the edges included.

    The division is in float32, or in float64 for a float64 or 32- or 64-bit integer `x`. A NaN gives the zero point,
    which is 0 for a float type; but in fp8 it stays a NaN.
    """
    values, codes = _read_real(x, "x"), _quantized_dtype(as_dtype(dtype), "dtype")
    dividing = FLOAT32 if fits_float32(values.dtype) else FLOAT64
    shifting = dividing if fits_float32(codes) else FLOAT64
    grid, read = _reader_for(values, axis, block)
    divisor, is_moderate = _read_scale(scale, read, dividing, may_be_zero=False)
    zero = _read_zero(zero_point, read, codes, shifting)
    program = _quantizing(values.dtype, divisor.dtype, zero.dtype, dividing, shifting, codes, is_moderate)
    return _compute(program, (values, divisor, zero), grid, x, out)


@keeps_kind
def dequantize(
    q: Array,
    scale: Coefficient,
    zero_point: Coefficient = 0,
    *,
    axis: AxisLike | None = None,
    block: Block | None = None,
    dtype: DTypeLike = "float32",
    out: Array = None,
) -> Array:
    """`float32(q - zero_point) * scale`, rounded to the float type `dtype`.

    The other arguments are `quantize`'s, except that a scale may be zero, as that of a dead channel is.
    """
    codes, result = _read_real(q, "q"), as_dtype(dtype)
    _quantized_dtype(codes.dtype, "the dtype of q")
    if describe_dtype(result).kind not in ("float", "opaque"):
        raise TypeError(f"dtype must be a real float type, got {result}")
    shifting = FLOAT32 if fits_float32(codes.dtype) else FLOAT64
    grid, read = _reader_for(codes, axis, block)
    zero = _read_zero(zero_point, read, codes.dtype, shifting)
    factor, _ = _read_scale(scale, read, FLOAT32, may_be_zero=True)
    program = _dequantizing(codes.dtype, zero.dtype, factor.dtype, shifting, result)
    return _compute(program, (codes, zero, factor), grid, q, out)


@keeps_kind
def quantization_scale(
    x: Array, dtype: DTypeLike, *, axis: AxisLike | None = None, block: Block | None = None
) -> Array:
    """The float32 scale that maps the largest magnitude in `x` to the largest value of `dtype`; 1 if all are zero.

    The result has rank 0, or one entry for each index of `axis` or for each `block`. It is finite where `x` is.
    """
    return scale_for_peak(x, describe_dtype(_quantized_dtype(as_dtype(dtype), "dtype")).largest, axis, block)


def scale_for_peak(x: Array, peak: float, axis: AxisLike | None, block: Block | None) -> Array:
    """Return the scale that maps the largest magnitude in `x` to `peak`, as `quantization_scale` does."""
    result, largest = Result(x, None), number_tensor(peak, FLOAT64)
    for low, high, (scales,) in _ranges(x, axis, block, {result: FLOAT32}):
        result.write(scaling_for_range(low.dtype), (low, high, largest), part=scales)
    return result.finish()


def quantization_parameters(
    x: Array, dtype: DTypeLike, *, axis: AxisLike | None = None, block: Block | None = None
) -> tuple[Array, Array]:
    """The float32 scale and the zero point that map the range of `x`, and 0, onto all of the integer type `dtype`.

    They are those of ONNX's DynamicQuantizeLinear, and have the shape that `quantization_scale` gives.
    """
    codes = _quantized_dtype(as_dtype(dtype), "dtype")
    if describe_dtype(codes).kind == "float":
        raise TypeError(f"dtype is {codes}, which has no zero point; give an integer type, or use quantization_scale")
    lowest, highest = integer_limits(codes)
    first, steps = number_tensor(lowest, FLOAT32), number_tensor(highest - lowest, FLOAT32)
    scale, zero_point = Result(x, None), Result(x, None)
    for low, high, (scales, zeros) in _ranges(x, axis, block, {scale: FLOAT32, zero_point: codes}):
        scale.write(_spanning(ScaleForSpan, low.dtype, high.dtype, FLOAT32), (low, high, steps), part=scales)
        zero_point.write(_spanning(ZeroPointForSpan, low.dtype, FLOAT32, codes), (low, scales, first), part=zeros)
    return scale.finish(), zero_point.finish()


def _compute(program: Program, inputs: tuple[Tensor, ...], grid: Grid | None, like: Array, out: Array) -> Array:
    if grid is None:
        return compute(program, inputs, like, out)
    result, (source, *scales) = Result(like, out), inputs
    target = result.prepare(source.shape, program.result, source.layout, inputs, in_step=True)
    for region in grid.regions((source, target), scales):
        result.write(program, (region.arrays[0], *region.scales), part=region.arrays[1])
    return result.finish()


def _ranges(
    x: Array, axis: AxisLike | None, block: Block | None, results: dict[Result, DType]
) -> Iterator[tuple[Tensor, Tensor, list[Tensor]]]:
    """Prepares the results. Then gives, piece by piece, the ends of the ranges and each result's part."""
    values = _read_real(x, "x")
    if block is None:
        kept = None if axis is None else find_axis(axis, values.layout, values.ndim, "axis")
        shape = () if kept is None else (values.shape[kept],)
        targets = [result.prepare(shape, dtype, None, (values,)) for result, dtype in results.items()]
        axes = tuple(index for index in range(values.ndim) if index != kept)
        spread = [extent if index == kept else 1 for index, extent in enumerate(values.shape)]
        pieces = [(values, axes, [target.reshape(spread) for target in targets])]
    else:
        grid = Grid(values, block, axis)
        targets = [result.prepare(grid.shape, dtype, None, (values,)) for result, dtype in results.items()]
        pieces = [(region.arrays[0], region.within, region.scales) for region in grid.regions([values], targets)]
    for piece, axes, parts in pieces:
        for slab in slabs(piece, axes):
            ranges = find_range(piece[slab], axes, reader_of(x).results) if piece.size else view(numpy.zeros(2))
            yield ranges[..., 0], ranges[..., 1], [part[slab].squeeze() for part in parts]


@cache
def _quantizing(
    source: DType, scale: DType, zero: DType, dividing: DType, shifting: DType, codes: DType, has_moderate_scale: bool
) -> Program:
    is_moderate = has_moderate_scale and describe_dtype(codes).specials != "fnu"  # whose range is all of float32's

    def formula(x: Step, divisor: Step, zero_point: Step) -> Step:
        quotient = DivideByScale(cast(x, dividing), cast(divisor, dividing), is_moderate)
        if describe_dtype(codes).kind == "float":
            return cast(quotient, codes, saturate=True)
        return cast(RoundAndShift(cast(quotient, shifting), cast(zero_point, shifting)), codes)

    return Program.of((source, scale, zero), formula)


@cache
def _dequantizing(codes: DType, zero: DType, scale: DType, shifting: DType, result: DType) -> Program:
    def formula(code: Step, zero_point: Step, factor: Step) -> Step:
        operands = cast(code, shifting), cast(zero_point, shifting), cast(factor, FLOAT32)
        return cast(Normalize(*operands) if shifting is FLOAT32 else Dequantize(*operands), result)

    return Program.of((codes, zero, scale), formula)


@cache
def scaling_for_range(ends: DType) -> Program:
    """Return the Program from the two ends of a range, and a float64 largest value, to the range's scale."""
    return Program.of(
        (ends, ends, FLOAT64),
        lambda low, high, largest: ScaleForRange(cast(low, FLOAT64), cast(high, FLOAT64), largest),
    )


@cache
def _spanning(step: type[ScaleForSpan | ZeroPointForSpan], first: DType, second: DType, result: DType) -> Program:
    return Program.of(
        (first, second, FLOAT32), lambda a, b, c: cast(step(cast(a, FLOAT32), cast(b, FLOAT32), c), result)
    )


def _read_real(x: Array, name: str) -> Tensor:
    return check_real(read_array(x, name), name)


def _quantized_dtype(dtype: DType, name: str) -> DType:
    kind = describe_dtype(dtype).kind
    check_has_values(dtype)
    if not ((kind in ("int", "uint") and dtype.itemsize <= 4) or (kind == "float" and dtype.itemsize == 1)):
        raise TypeError(f"{name} must be an 8- to 32-bit integer, fp8 or a 4-bit type, got {dtype}")
    return dtype


def _reader_for(like: Tensor, axis: AxisLike | None, block: Block | None) -> tuple[Grid | None, Reader]:
    if block is not None:
        grid = Grid(like, block, axis)
        return grid, lambda value, name: grid.read(value, name, like)
    if axis is not None:
        along = find_axis(axis, like.layout, like.ndim, "axis")
    else:
        along = -1 if like.layout is None else like.layout.find("C")
    return None, lambda value, name: read_coefficient(value, name, like, along)


def _read_scale(scale: Coefficient, read: Reader, working: DType, *, may_be_zero: bool) -> tuple[Tensor, bool]:
    """Return the scale, and whether it is known to be moderate. Checking one on a GPU would wait, so is not done."""
    tensor = read(scale, "scale")
    if tensor.dtype == "uint8":
        raise TypeError(
            "scale is a uint8 array, which is how files store float8_e8m0fnu exponents; if these are such, pass "
            "interop.view(scale).reinterpret('float8_e8m0fnu'), and otherwise convert them to float32"
        )
    if not backend_of(tensor, None).is_synchronous:
        return tensor, False
    tensor = cast_tensor(tensor, working)
    values = to_numpy(tensor)
    low, high = (values.item(),) * 2 if values.size == 1 else (values.min(initial=1), values.max(initial=1))
    if MODERATE_SCALES[0] <= low and high <= MODERATE_SCALES[1]:
        return tensor, True
    usable = numpy.isfinite(values) & (may_be_zero or to_numpy(cast_tensor(tensor, BOOL)))
    if not usable.all():
        wanted = "finite" if may_be_zero else "finite and not zero"
        raise ValueError(f"scale must be {wanted} in {working}, got {values[~usable][0]}")
    return tensor, False


def _read_zero(zero_point: Coefficient, read: Reader, codes: DType, working: DType) -> Tensor:
    if type(zero_point) is int and zero_point == 0:
        return number_tensor(0.0, working)
    tensor = read(zero_point, "zero_point")
    is_float = describe_dtype(codes).kind == "float"
    if not backend_of(tensor, None).is_synchronous or (tensor.dtype is codes and not is_float):
        return tensor
    tensor = cast_tensor(tensor, FLOAT64)
    given = to_numpy(tensor)
    wrong = given != (0 if is_float else to_numpy(cast_tensor(cast_tensor(tensor, codes), FLOAT64)))
    if wrong.any():
        wanted = f"0 for {codes}" if is_float else f"a whole number in the range of {codes}"
        raise ValueError(f"zero_point must be {wanted}, got {given[wrong][0]}")
    return cast_tensor(tensor, working)
