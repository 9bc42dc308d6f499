"""Tests every operation but `convert` on device arrays, against the CPU's bits. Other tests check the CPU's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop import half
from interop_cuda import CudaBuffer, Stream, memory_info, to_cuda_buffer
from support import FP8, HALVES, bits, exhaustively, numpy_dtype

RNG = np.random.default_rng(0)
UNARY = [
    "exp",
    "gelu",
    "logb",
    "sqrt",
    "reciprocal",
    "abs",
    "negative",
    "ceil",
    "floor",
    "trunc",
    "round",
    "rint",
    "frexp",
    "modf",
]
TESTS = ["isnan", "isinf", "isfinite", "isnormal", "signbit", "is_zero"]
BINARY = [
    "add",
    "subtract",
    "multiply",
    "divide",
    "fdim",
    "fmod",
    "remainder",
    "remquo",
    "fmin",
    "fmax",
    "copysign",
    "nextafter",
]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]


def up(x):
    if isinstance(x, list):
        return [up(member) for member in x]
    return to_cuda_buffer(x) if isinstance(x, np.ndarray) else x


def assert_as_on_the_cpu(function, *arguments, **options):
    expected, results = function(*arguments, **options), function(*map(up, arguments), **options)
    for result, wanted in zip(*(x if isinstance(x, tuple) else (x,) for x in (results, expected)), strict=True):
        assert type(result) is CudaBuffer
        assert_array_equal(bits(result.to_host()), bits(wanted), strict=True)


def every_code(name):
    return (
        np.arange(1 << 8 * numpy_dtype(name).itemsize).astype(f"u{numpy_dtype(name).itemsize}").view(numpy_dtype(name))
    )


def hard_operands(name, count):
    """Every combination of the special values, then random codes, then values that are close enough to cancel."""
    special = np.array([0, 1, 2, 3, 0.5, 87, 2.0**-24, 2.0**-100, 65504, np.inf, np.nan]).astype(numpy_dtype(name))
    special = np.r_[bits(special), bits(special) | 0x8000, 1, 0x7FFF, 0xFD01].astype(np.uint16)
    grid = [axis.ravel() for axis in np.meshgrid(*[special] * count)]
    near = RNG.integers(0, 1 << 16, 20_000)
    columns = (
        np.r_[each, RNG.integers(0, 1 << 16, 20_000), near + RNG.integers(-1500, 1500, near.size)] for each in grid
    )
    return [column.astype(np.uint16).view(numpy_dtype(name)) for column in columns]


def test_the_readmes_main_job():
    photos = RNG.integers(0, 256, (2, 224, 224, 3), np.uint8)
    options = {"layout": "NHWC->NCHW", "subtract": np.float32([124, 116, 104]), "scale": 1 / np.float32([58, 57, 57])}
    result = half.gelu(to_cuda_buffer(photos, "bfloat16", **options))
    assert (type(result), result.layout) == (CudaBuffer, "NCHW")
    assert_array_equal(bits(result.to_host()), bits(half.gelu(interop.convert(photos, "bfloat16", **options))))


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", UNARY + TESTS)
def test_functions_of_one_argument(name, dtype):
    assert_as_on_the_cpu(getattr(half, name), every_code(dtype))


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", BINARY + COMPARISONS)
def test_functions_of_two_arguments(name, dtype):
    assert_as_on_the_cpu(getattr(half, name), *hard_operands(dtype, 2))


@pytest.mark.parametrize("name", BINARY[:4])
def test_a_float32_operand(name):
    a, b = hard_operands("bfloat16", 2)
    wide = (bits(b).astype(np.uint32) << 16 | RNG.choice(np.uint32([0, 0x8000, 0x1234]), b.size)).view(np.float32)
    assert_as_on_the_cpu(getattr(half, name), a, wide)
    assert_as_on_the_cpu(getattr(half, name), wide, a.view(np.float16))


@pytest.mark.parametrize("dtype", HALVES)
def test_fma_and_ldexp(dtype):
    assert_as_on_the_cpu(half.fma, *hard_operands(dtype, 3))
    exponents = np.r_[RNG.integers(-300, 300, 2**16 - 2), 2**40, -(2**40)]
    assert_as_on_the_cpu(half.ldexp, every_code(dtype), exponents)


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("dtype", ["bfloat16", *exhaustively("float16")])
def test_numbers_count_as_float32(dtype):
    x = every_code(dtype)
    tie = 1 + (2.0**-11 if dtype == "float16" else 2.0**-8)
    for number in (0.9, tie, 1e-39):
        for name in BINARY[:4]:
            assert_as_on_the_cpu(getattr(half, name), x, number)
            assert_as_on_the_cpu(getattr(half, name), number, x)
        for operands in [(x, number, x[::-1]), (x, x[::-1], number), (x, number, 0.1), (number, tie, x)]:
            assert_as_on_the_cpu(half.fma, *operands)


def test_numbers_broadcasts_and_outs():
    x = RNG.standard_normal((5, 40)).astype(np.float16)
    assert_as_on_the_cpu(half.subtract, 1.5, x)
    assert_as_on_the_cpu(half.multiply, np.float16(3), x)
    assert_as_on_the_cpu(half.add, x, x[:, :1])
    device = up(x)
    assert half.add(device[:, :-1], device[:, 1:], out=device[:, 1:]).data_ptr == device.data_ptr + 2
    assert_array_equal(device.to_host()[:, 1:], x[:, :-1] + x[:, 1:])
    fraction, whole = outs = up(x), up(x)
    assert half.modf(fraction, out=outs) is outs
    assert_array_equal([fraction.to_host(), whole.to_host()], np.modf(x))


def test_a_table_of_ones_own_leaves_the_device_with_its_function():
    before, cube = memory_info().in_use, half.tabulate(lambda x: x**3, "float16")
    assert_as_on_the_cpu(cube, every_code("float16"))
    assert memory_info().in_use == before + 2**17
    del cube
    assert memory_info().in_use == before


@pytest.mark.unsanitized
@pytest.mark.slow
@pytest.mark.parametrize("codes", ["int8", "uint16", "int32", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu"])
@pytest.mark.parametrize("source", ["bfloat16", *exhaustively("float32", "float64")])
def test_quantize_and_back(source, codes):
    zero = 0 if codes in FP8 else 3
    for scale in (0.01, 3.0, 0.7, -0.3, 1e-30):
        # Halfway between whole numbers and between fp8 values, as nearly as the source can say.
        ties = np.r_[np.arange(-300, 300) + 0.5, np.outer(2.0 ** np.arange(-18, 16), np.arange(16, 32) / 16).ravel()]
        with np.errstate(invalid="ignore"):
            x = np.r_[ties * np.float32(scale), every_code("bfloat16")[::7].astype(float)].astype(numpy_dtype(source))
        x = np.r_[bits(x), bits(x) + 1, bits(x) - 1, bits(np.array([np.inf, -np.inf, -0.0], x.dtype))].view(x.dtype)
        assert_as_on_the_cpu(interop.quantize, x, codes, scale, zero)
    assert_as_on_the_cpu(interop.dequantize, interop.quantize(x, codes, 3.0, zero), 0.3, zero, dtype=source)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("channels", [5, 300])
def test_scales_along_an_axis_may_lie_on_either_side(channels, on_device):
    x = RNG.standard_normal((channels, 24)).astype(np.float32)
    scale, zero = RNG.uniform(0.01, 0.1, channels), RNG.integers(-9, 9, channels)
    place = up if on_device else np.asarray
    q = interop.quantize(up(x), "int8", place(scale), place(zero), axis=0)
    assert_array_equal(q.to_host(), interop.quantize(x, "int8", scale, zero, axis=0))
    back = interop.dequantize(q, place(scale), place(zero), axis=0)
    assert_array_equal(back.to_host(), interop.dequantize(q.to_host(), scale, zero, axis=0))
    uploaded = to_cuda_buffer(x, "float16", scale=place(scale), axis=0)
    assert_array_equal(uploaded.to_host(), interop.convert(x, "float16", scale=scale, axis=0))


@pytest.mark.unsanitized
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float64", *exhaustively("float32", "int8")])
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (70_001,), (40, 33, 6), (3, 2048)])
def test_quantization_scale(shape, dtype):
    x = np.asarray(RNG.standard_normal(shape) * 20).astype(dtype)
    for axis in (None, *range(len(shape))):
        assert_as_on_the_cpu(interop.quantization_scale, x, "int8", axis=axis)
        flipped = interop.quantization_scale(up(x).transpose()[(np.s_[::-1],) * x.ndim], "int8", axis=axis)
        assert_array_equal(flipped.to_host(), interop.quantization_scale(np.flip(x.T), "int8", axis=axis))


def test_quantization_scale_finds_one_odd_value_anywhere():
    x = np.zeros((1100, 1100), np.float32)
    x[np.diag_indices(1100)] = RNG.choice([np.nan, -np.nan, -np.inf, 1e-44, -5, 0], 1100)
    for axis in (0, 1):
        assert_as_on_the_cpu(interop.quantization_scale, x, "float8_e4m3fn", axis=axis)


def test_stack():
    photos = [RNG.integers(0, 256, (6, 8, 3), np.uint8) for _ in range(130)]
    options = {"layout": "HWC->CHW", "subtract": (1, 2, 3), "scale": 0.5}
    assert_as_on_the_cpu(interop.stack, photos)
    assert_as_on_the_cpu(interop.stack, photos, "float16", **options)
    assert_as_on_the_cpu(interop.stack, photos[:3], "float16", channels=(2, 0, 1), **options)
    assert_as_on_the_cpu(interop.stack, [photos[0], photos[1][:2, :5]], "float16", pad=-1, **options)


def test_stack_waits_for_each_member_and_is_one_launch(sim):
    members = [to_cuda_buffer(np.full(64, index, np.float32), stream=Stream()) for index in range(5)]
    with sim.call_log() as calls:
        batch = interop.stack(members)
    assert [call.name for call in calls].count("cuLaunchKernel") == 1
    assert batch.to_host()[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_contiguous():
    x = RNG.standard_normal((4, 6))
    device = up(x)
    assert interop.contiguous(device) is device
    assert_array_equal(interop.contiguous(device[:, ::2]).to_host(), x[:, ::2])


@pytest.mark.parametrize(
    "refused",
    [
        lambda x: half.pow(x, 2),
        lambda x: half.hypot(x, x),
        lambda x: half.atan2(1, x),
        half.sum,
        half.softmax,
        half.max,
        half.argmax,
        lambda x: half.dot(x, x),
        lambda x: half.matmul(x, x),
        lambda x: interop.cast_report(x, "int8"),
        lambda x: half.add(x, np.ones(4, np.float16)),
        lambda x: interop.stack([np.ones(4, np.float16), x]),
        lambda x: interop.convert(np.ones(4), scale=x),
    ],
)
def test_what_needs_the_host_says_so(refused):
    with pytest.raises(TypeError, match=r"to_host\(\)"):
        refused(up(np.ones(4, np.float16)))
