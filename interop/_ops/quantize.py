"""Linear quantisation, as ONNX's QuantizeLinear and DequantizeLinear define it.

The quantised values are called *codes*. A code stands for the real number `(code - zero_point) * scale`.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy

from .._array.axes import find_axis
from .._array.dtype import DType, as_dtype, check_has_values, integer_limits
from .._array.kinds import keeps_kind
from .._array.tensor import Tensor
from .._array.types import Array, AxisLike, Coefficient, DTypeLike
from .._exchange.devices import backend_of
from .._exchange.handover import to_numpy
from .._exchange.reading import read_array, reader_of
from .._exchange.views import view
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
from .._plan.work import Program
from .elementwise import compute
from .grids import Block, Grid, grid_over
from .operands import Result, cast_tensor, check_real, lies_within, number_tensor, read_coefficient
from .reductions import find_range, slabs

BOOL, UINT8 = as_dtype("bool"), as_dtype("uint8")
ZEROS = {working: number_tensor(0.0, working) for working in (FLOAT32, FLOAT64)}
# A scale between these is *moderate*: neither it nor its reciprocal is near the ends of float32. A backend may then
# multiply by the reciprocal and correct the product, in place of dividing.
MODERATE_SCALES = 2.0**-40, 2.0**40

# Takes `scale` or `zero_point` and that argument's name, and returns a Tensor.
CoefficientReader = Callable[[Coefficient, str], Tensor]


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
    """Quantise an array, as `nearest(x / scale) + zero_point`, with ties to even and saturation.

    This is ONNX's QuantizeLinear. The division is in float32, or in float64 if `x` is float64 or a 32- or 64-bit
    integer. A NaN gives the zero point, except that in fp8 it stays a NaN.

    Args:
        x: An array of real numbers, of any framework, on the host or a GPU.
        dtype: The result's dtype: a 4- to 32-bit integer, an fp8 type or "float4_e2m1fn".
        scale: The real value of one step, which is finite and not zero: a number, a sequence along `axis`, or an array
            with one entry for each `block`. `quantization_scale` and `quantization_parameters` find one.
        zero_point: The quantised value that stands for 0, in any of the forms of `scale`. It is a whole number in the
            range of `dtype`, and must be 0 for a float type.
        axis: The axis along which `scale` and `zero_point` vary, as an index or a label. It defaults to the one
            labelled C.
        block: The extents, on the last axes, of the blocks that share a scale, such as `(128, 128)`. Blocks at the
            edges may be short, and have their own entries. It excludes `axis`.
        out: A writable array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework and shape as `x`, or `out` if it is given.

    Raises:
        ValueError: `scale` or `zero_point` has the wrong shape, or a value that is not allowed. Values that are on a
            GPU are not checked.

    Example:
        >>> interop.quantize(np.float32([-1, 0.26, 100]), "int8", 0.25).tolist()
        [-4, 1, 127]
        >>> interop.quantize(np.float32([[1, 2], [10, 20]]), "uint8", [0.5, 5], 128, axis=0).tolist()
        [[130, 132], [130, 132]]
    """
    values, codes = _read_real(x, "x"), _quantized_dtype(as_dtype(dtype), "dtype")
    division_dtype = FLOAT32 if fits_float32(values.dtype) else FLOAT64
    shift_dtype = division_dtype if fits_float32(codes) else FLOAT64
    grid, read = _grid_and_reader(values, axis, block)
    divisor, is_moderate = _read_scale(scale, read, division_dtype, may_be_zero=False)
    zero = _read_zero_point(zero_point, read, codes, shift_dtype)
    program = _quantize_program(
        values.dtype, divisor.dtype, zero.dtype, division_dtype, shift_dtype, codes, is_moderate
    )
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
    """Turn quantised values back into floats, as `float32(q - zero_point) * scale`.

    This is ONNX's DequantizeLinear.

    Args:
        q: An array of 4- to 32-bit integers, fp8 or fp4, of any framework, on the host or a GPU.
        scale: The real value of one step: a number, a sequence along `axis`, or an array with one entry for each
            `block`. It must be finite. It may be zero, as that of an unused channel is.
        zero_point: The quantised value that stands for 0, in any of the forms of `scale`. It is a whole number in the
            range of the dtype of `q`, and must be 0 for a float type.
        axis: The axis along which `scale` and `zero_point` vary, as an index or a label. It defaults to the one
            labelled C.
        block: The extents, on the last axes, of the blocks that share a scale, such as `(128, 128)`. Blocks at the
            edges may be short, and have their own entries. It excludes `axis`.
        dtype: The real float type that the product is rounded to.
        out: A writable array of the result's shape and dtype to write to.

    Returns:
        A new array of the same framework and shape as `q`, or `out` if it is given.

    Raises:
        ValueError: `scale` or `zero_point` has the wrong shape, or a value that is not allowed. Values that are on a
            GPU are not checked.

    Example:
        >>> interop.dequantize(np.uint8([126, 128, 132]), 0.5, 128).tolist()
        [-1.0, 0.0, 2.0]
        >>> interop.dequantize(np.int8([1, 2, 3]), [0.5, 10], block=2).tolist()
        [0.5, 1.0, 30.0]
    """
    codes, result = _read_real(q, "q"), as_dtype(dtype)
    _quantized_dtype(codes.dtype, "the dtype of q")
    if result._kind not in ("float", "opaque"):
        raise TypeError(f"dtype must be a real float type, got {result}")
    shift_dtype = FLOAT32 if fits_float32(codes.dtype) else FLOAT64
    grid, read = _grid_and_reader(codes, axis, block)
    zero = _read_zero_point(zero_point, read, codes.dtype, shift_dtype)
    factor, is_moderate = _read_scale(scale, read, FLOAT32, may_be_zero=True)
    is_finite = is_moderate and codes.dtype is UINT8  # Only the kernels for uint8 gain by knowing that.
    program = _dequantize_program(codes.dtype, zero.dtype, factor.dtype, shift_dtype, result, is_finite)
    return _compute(program, (codes, zero, factor), grid, q, out)


@keeps_kind
def quantization_scale(
    x: Array, dtype: DTypeLike, *, axis: AxisLike | None = None, block: Block | None = None
) -> Array:
    """Find the scale for symmetric quantisation, which has a zero point of 0.

    The scale maps the largest magnitude in `x` to the largest value of `dtype`. It is 1 where all the values are zero,
    and is finite wherever they are.

    Args:
        x: An array of real numbers, of any framework, on the host or a GPU.
        dtype: The dtype to be quantised to: a 4- to 32-bit integer, an fp8 type or "float4_e2m1fn".
        axis: An axis, as an index or a label, each index of which gets its own scale.
        block: The extents, on the last axes, of blocks that each get their own scale. It excludes `axis`.

    Returns:
        A float32 array of the same framework as `x`, to pass to `quantize` with the same `axis` or `block`. It has rank
        0, or one entry for each index of `axis`, or one for each block.

    Example:
        >>> weights = np.float32([[0.5, -127], [100, 254]])
        >>> scales = interop.quantization_scale(weights, "int8", axis=0)
        >>> scales.tolist()
        [1.0, 2.0]
        >>> interop.quantize(weights, "int8", scales, axis=0).tolist()
        [[0, -127], [50, 127]]
    """
    return scale_for_peak(x, _quantized_dtype(as_dtype(dtype), "dtype")._largest, axis, block)


def scale_for_peak(x: Array, peak: float, axis: AxisLike | None, block: Block | None) -> Array:
    """Return the scale that maps the largest magnitude in `x` to `peak`, as `quantization_scale` does."""
    result, largest = Result(x, None), number_tensor(peak, FLOAT64)
    for low, high, (scales,) in _find_ranges(x, axis, block, {result: FLOAT32}):
        result.write(scaling_for_range(low.dtype), (low, high, largest), part=scales)
    return result.finish()


def quantization_parameters(
    x: Array, dtype: DTypeLike, *, axis: AxisLike | None = None, block: Block | None = None
) -> tuple[Array, Array]:
    """Find the scale and the zero point for asymmetric quantisation.

    They map the range of `x`, widened to hold 0, onto the whole range of `dtype`, as ONNX's DynamicQuantizeLinear does.

    Args:
        x: An array of real numbers, of any framework, on the host or a GPU.
        dtype: The dtype to be quantised to, which is a 4- to 32-bit integer.
        axis: An axis, as an index or a label, each index of which gets its own scale and zero point.
        block: The extents, on the last axes, of blocks that each get their own. It excludes `axis`.

    Returns:
        `(scale, zero_point)`, in float32 and in `dtype`, as arrays of the same framework as `x`. Each has rank 0, or
        one entry for each index of `axis`, or one for each block.

    Example:
        >>> x = np.float32([-10, 0, 500])
        >>> scale, zero_point = interop.quantization_parameters(x, "uint8")
        >>> scale.item(), zero_point.item()
        (2.0, 5)
        >>> interop.quantize(x, "uint8", scale, zero_point).tolist()
        [0, 5, 255]
    """
    codes = _quantized_dtype(as_dtype(dtype), "dtype")
    if codes._kind == "float":
        raise TypeError(f"dtype is {codes}, which has no zero point; give an integer type, or use quantization_scale")
    lowest, highest = integer_limits(codes)
    lowest_code, intervals = number_tensor(lowest, FLOAT32), number_tensor(highest - lowest, FLOAT32)
    scale, zero_point = Result(x, None), Result(x, None)
    for low, high, (scales, zeros) in _find_ranges(x, axis, block, {scale: FLOAT32, zero_point: codes}):
        scale_program = _span_program(ScaleForSpan, low.dtype, high.dtype, FLOAT32)
        scale.write(scale_program, (low, high, intervals), part=scales)
        zero_point_program = _span_program(ZeroPointForSpan, low.dtype, FLOAT32, codes)
        zero_point.write(zero_point_program, (low, scales, lowest_code), part=zeros)
    return scale.finish(), zero_point.finish()


def _compute(program: Program, inputs: tuple[Tensor, ...], grid: Grid | None, like: Array, out: Array) -> Array:
    """Run a Program over an array and two coefficients, which broadcast or have an entry for each block of `grid`."""
    if grid is None:
        return compute(program, inputs, like, out)
    source, first, second = inputs
    result = Result(like, out)
    target = result.prepare(source.shape, program.result, source.layout, inputs, is_elementwise=True)
    for region in grid.regions():
        parts = region.of_array(source), region.of_scales(first), region.of_scales(second)
        result.write(program, parts, part=region.of_array(target))
    return result.finish()


def _find_ranges(
    x: Array, axis: AxisLike | None, block: Block | None, results: dict[Result, DType]
) -> Iterator[tuple[Tensor, Tensor, list[Tensor]]]:
    """Find the range of each group of values that shares a scale, a piece at a time.

    First each of `results` is prepared, in its dtype and with one entry for each group. Each piece is then yielded as
    the lowest values, the highest values, and the part of each result that belongs to them.
    """
    values = _read_real(x, "x")
    if block is None:
        kept = None if axis is None else find_axis(axis, values.layout, values.ndim, "axis")
        shape = () if kept is None else (values.shape[kept],)
        targets = [result.prepare(shape, dtype, None, (values,)) for result, dtype in results.items()]
        axes = tuple(index for index in range(values.ndim) if index != kept)
        reduced_shape = [extent if index == kept else 1 for index, extent in enumerate(values.shape)]
        pieces = [(values, axes, [target.reshape(reduced_shape) for target in targets])]
    else:
        grid = grid_over(values, block, axis)
        targets = [result.prepare(grid.shape, dtype, None, (values,)) for result, dtype in results.items()]
        pieces = [(each.of_array(values), each.inner_axes, [*map(each.of_scales, targets)]) for each in grid.regions()]
    for piece, axes, parts in pieces:
        for slab in slabs(piece, axes):
            ranges = find_range(piece[slab], axes, reader_of(x).results) if piece.size else view(numpy.zeros(2))
            yield ranges[..., 0], ranges[..., 1], [part[slab].squeeze() for part in parts]


@cache
def _quantize_program(
    source: DType,
    scale: DType,
    zero: DType,
    division_dtype: DType,
    shift_dtype: DType,
    codes: DType,
    has_moderate_scale: bool,
) -> Program:
    """Return the Program of `quantize`, for inputs of the dtypes `source`, `scale` and `zero`.

    It divides in `division_dtype`, rounds and adds the zero point in `shift_dtype`, and gives the dtype `codes`.
    """
    # float8_e8m0fnu spans all of float32, so there even the quotients near its ends must be told apart.
    is_moderate = has_moderate_scale and codes._specials != "fnu"

    def formula(x: Step, divisor: Step, zero_point: Step) -> Step:
        quotient = DivideByScale(cast(x, division_dtype), cast(divisor, division_dtype), is_moderate)
        if codes._kind == "float":
            return cast(quotient, codes, saturate=True)
        return cast(RoundAndShift(cast(quotient, shift_dtype), cast(zero_point, shift_dtype)), codes)

    return Program.of((source, scale, zero), formula)


@cache
def _dequantize_program(
    codes: DType, zero: DType, scale: DType, shift_dtype: DType, result: DType, is_finite: bool
) -> Program:
    """Return the Program of `dequantize`, which subtracts the zero point in `shift_dtype`."""

    def formula(code: Step, zero_point: Step, factor: Step) -> Step:
        operands = cast(code, shift_dtype), cast(zero_point, shift_dtype), cast(factor, FLOAT32)
        return cast(Normalize(*operands, is_finite) if shift_dtype is FLOAT32 else Dequantize(*operands), result)

    return Program.of((codes, zero, scale), formula)


@cache
def scaling_for_range(ends: DType) -> Program:
    """Return the Program from the two ends of a range, and a float64 largest value, to the range's scale."""
    return Program.of(
        (ends, ends, FLOAT64),
        lambda low, high, largest: ScaleForRange(cast(low, FLOAT64), cast(high, FLOAT64), largest),
    )


@cache
def _span_program(step: type[ScaleForSpan | ZeroPointForSpan], first: DType, second: DType, result: DType) -> Program:
    """Return the Program of one step of `quantization_parameters`. Its third input is a float32 constant."""
    return Program.of(
        (first, second, FLOAT32), lambda a, b, c: cast(step(cast(a, FLOAT32), cast(b, FLOAT32), c), result)
    )


def _read_real(x: Array, name: str) -> Tensor:
    return check_real(read_array(x, name), name)


def _quantized_dtype(dtype: DType, name: str) -> DType:
    """Return `dtype`, after checking that values can be quantised to it. Errors call it `name`."""
    kind = dtype._kind
    check_has_values(dtype)
    if not ((kind in ("int", "uint") and dtype.itemsize <= 4) or (kind == "float" and dtype.itemsize == 1)):
        raise TypeError(f"{name} must be an 8- to 32-bit integer, fp8 or a 4-bit type, got {dtype}")
    return dtype


def _grid_and_reader(like: Tensor, axis: AxisLike | None, block: Block | None) -> tuple[Grid | None, CoefficientReader]:
    """Return the Grid for `block`, or None, and the function that reads a coefficient for the array `like`."""
    if block is not None:
        grid = grid_over(like, block, axis)
        return grid, lambda value, name: grid.read(value, name, like)
    if axis is not None:
        along = find_axis(axis, like.layout, like.ndim, "axis")
    else:
        along = -1 if like.layout is None else like.layout.find("C")
    return None, lambda value, name: read_coefficient(value, name, like, along)


def _read_scale(
    scale: Coefficient, read: CoefficientReader, working: DType, *, may_be_zero: bool
) -> tuple[Tensor, bool]:
    """Check `scale`, and return it with whether it is known to be moderate.

    The values of a scale on a GPU are not checked, since that would wait for the GPU.
    """
    tensor = read(scale, "scale")
    if tensor.dtype is UINT8:
        raise TypeError(
            "scale is a uint8 array, which is how files store float8_e8m0fnu exponents; if these are such, pass "
            "interop.view(scale).reinterpret('float8_e8m0fnu'), and otherwise convert them to float32"
        )
    if not backend_of(tensor, None).is_synchronous:
        return tensor, False
    tensor = cast_tensor(tensor, working)
    if lies_within(tensor, *MODERATE_SCALES):
        return tensor, True
    values = to_numpy(tensor)
    usable = numpy.isfinite(values)
    if not may_be_zero:
        # Our own cast, since `values != 0` would take a subnormal for zero if the caller flushes those.
        usable = usable & to_numpy(cast_tensor(tensor, BOOL))
    if not usable.all():
        wanted = "finite" if may_be_zero else "finite and not zero"
        raise ValueError(f"scale must be {wanted} in {working}, got {values[~usable][0]}")
    return tensor, False


def _read_zero_point(zero_point: Coefficient, read: CoefficientReader, codes: DType, working: DType) -> Tensor:
    """Return `zero_point`, after checking that it is a value of the dtype `codes`. One on a GPU is not checked."""
    if type(zero_point) is int and zero_point == 0:
        return ZEROS[working]
    if type(zero_point) is int and codes._kind != "float":
        lowest, highest = integer_limits(codes)
        if lowest <= zero_point <= highest:
            return number_tensor(zero_point, working)
    tensor = read(zero_point, "zero_point")
    is_float = codes._kind == "float"
    if not backend_of(tensor, None).is_synchronous or (tensor.dtype is codes and not is_float):
        return tensor
    tensor = cast_tensor(tensor, FLOAT64)
    given = to_numpy(tensor)
    # These are the nearest codes.
    allowed = 0 if is_float else to_numpy(cast_tensor(cast_tensor(tensor, codes), FLOAT64))
    wrong = given != allowed
    if wrong.any():
        wanted = f"0 for {codes}" if is_float else f"a whole number in the range of {codes}"
        raise ValueError(f"zero_point must be {wanted}, got {given[wrong][0]}")
    return cast_tensor(tensor, working)
