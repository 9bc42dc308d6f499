"""The kernel for each step, by the step's class and its operands' dtypes. `_kernels/list.h` declares the kernels."""

from typing import NamedTuple

from .._array.dtype import DType, describe_dtype
from .._plan import steps
from .._plan.steps import Step

HALVES = ("float16", "bfloat16")
WIDE_FLOATS = ("float32", "float64")
SMALL_INTEGERS = ("int8", "uint8", "int16", "uint16")


class Kernel(NamedTuple):
    """A kernel of `_kernels/list.h`, and how it takes a step's operands."""

    name: str
    # For each input of the kernel, the index of the step's operand, or None if it is not read. By default, in order.
    order: tuple[int | None, ...] | None = None


def family_of(dtype: DType) -> str:
    """Name the group of dtypes that share their kernels. Those of the small floats take the format as a parameter."""
    facts = describe_dtype(dtype)
    if facts.specials == "fnu":
        return "exponent"
    return f"float{facts.bits}" if facts.kind == "float" and dtype.itemsize == 1 else dtype.name


def _both_ways(hub: str, *others: str) -> list[tuple[str, str]]:
    """Return the (source, result) pairs of the casts from `hub` to each of the others, and back."""
    return [pair for other in others for pair in ((hub, other), (other, hub))]


# By the families of the source and the result. Casts between integers of up to 32 bits are clamps; see `lowering`.
CASTS = {
    (source, result): f"{source}_to_{result}"
    for source, result in [
        *_both_ways("float32", *HALVES, "float64", "float8", "float4", "bool", "int4", "uint4", "int32", "uint32"),
        *_both_ways("float32", *SMALL_INTEGERS, "int64"),
        *_both_ways("float64", "int32", "uint32", "int64", "uint64"),
        *_both_ways("float16", "bfloat16"),
        *_both_ways("int64", "uint64"),
        *[(wide, result) for wide in ("float64", "int64") for result in ("bool", *SMALL_INTEGERS)],
        *[(source, half) for source in ("float64", "int32", "uint32") for half in HALVES],
        *[("int64", "int32"), ("int64", "uint32"), ("exponent", "float32"), ("float64", "exponent")],
        *[("float32", "complex64"), ("float64", "complex128")],
    ]
}

Key = tuple[type[Step], tuple[str, ...]]  # a step's class, and its operands' dtypes


def _half_kernels(half: str) -> dict[Key, Kernel]:
    """Return the kernels for one of the two 16-bit floats."""
    one, two, wide = (half,), (half, half), "float32"
    kernels = {
        (steps.Abs, one): Kernel("abs"),
        (steps.Negative, one): Kernel("negative"),
        (steps.SignBit, one): Kernel("signbit"),
        (steps.MagnitudeWithin, one): Kernel("magnitude_within"),
        (steps.LookUp, one): Kernel("look_up"),
        (steps.CopySign, two): Kernel("copysign"),
        (steps.Fmin, two): Kernel("fmin"),
        (steps.Fmax, two): Kernel("fmax"),
        (steps.NextAfter, two): Kernel("nextafter"),
        (steps.Where, ("bool", half, half)): Kernel("where"),
        (steps.MagnitudeAtMost, two): Kernel("magnitude_at_most"),
        (steps.Equal, two): Kernel("equal"),
        (steps.NotEqual, two): Kernel("not_equal"),
        (steps.Less, two): Kernel("less"),
        (steps.LessEqual, two): Kernel("less_equal"),
        (steps.Greater, two): Kernel("greater"),
        (steps.GreaterEqual, two): Kernel("greater_equal"),
    }
    # The kernels above work on the bits, and serve both formats. Each of those below is built once for each format.
    return kernels | {
        (steps.Reciprocal, one): Kernel(f"reciprocal_{half}"),
        (steps.Ceil, one): Kernel(f"ceil_{half}"),
        (steps.Floor, one): Kernel(f"floor_{half}"),
        (steps.Trunc, one): Kernel(f"trunc_{half}"),
        (steps.Round, one): Kernel(f"round_{half}"),
        (steps.Rint, one): Kernel(f"rint_{half}"),
        (steps.Add, two): Kernel(f"add_{half}"),
        (steps.Add, (half, wide)): Kernel(f"add_wide_{half}"),
        (steps.Add, (wide, half)): Kernel(f"add_wide_{half}", order=(1, 0)),
        (steps.Subtract, two): Kernel(f"subtract_{half}"),
        (steps.Subtract, (half, wide)): Kernel(f"subtract_wide_{half}"),
        (steps.Subtract, (wide, half)): Kernel(f"subtract_from_wide_{half}", order=(1, 0)),
        (steps.Multiply, two): Kernel(f"multiply_{half}"),
        (steps.Multiply, (half, wide)): Kernel(f"multiply_wide_{half}"),
        (steps.Multiply, (wide, half)): Kernel(f"multiply_wide_{half}", order=(1, 0)),
        (steps.Divide, two): Kernel(f"divide_{half}"),
        (steps.Divide, (half, wide)): Kernel(f"divide_by_wide_{half}"),
        (steps.Divide, (wide, half)): Kernel(f"divide_into_wide_{half}", order=(1, 0)),
        (steps.Pow, two): Kernel(f"pow_{half}"),
        (steps.Pow, (half, wide)): Kernel(f"pow_wide_exponent_{half}"),
        (steps.Pow, (wide, half)): Kernel(f"pow_wide_base_{half}", order=(1, 0)),
        (steps.Fma, (half, half, half)): Kernel(f"fma_{half}"),
        (steps.Fma, (half, wide, half)): Kernel(f"fma_wide_factor_{half}"),
        (steps.Fma, (wide, half, half)): Kernel(f"fma_wide_factor_{half}", order=(1, 0, 2)),
        (steps.Fma, (half, half, wide)): Kernel(f"fma_wide_addend_{half}"),
        (steps.Fma, (half, wide, wide)): Kernel(f"fma_wide_both_{half}"),
        (steps.Fma, (wide, half, wide)): Kernel(f"fma_wide_both_{half}", order=(1, 0, 2)),
        (steps.Fma, (wide, wide, half)): Kernel(f"add_wide_product_{half}", order=(2, 0, 1)),
        (steps.Fdim, two): Kernel(f"fdim_{half}"),
        (steps.Fmod, two): Kernel(f"fmod_{half}"),
        (steps.Remainder, two): Kernel(f"remainder_{half}"),
        (steps.QuotientBits, two): Kernel(f"quotient_bits_{half}"),
        (steps.Hypot, two): Kernel(f"hypot_{half}"),
        (steps.Atan2, two): Kernel(f"atan2_{half}"),
        (steps.Ldexp, (half, "int32")): Kernel(f"ldexp_{half}"),
        (steps.ScaledExp, (half, wide, wide)): Kernel(f"scaled_exp_{half}"),
        (steps.Dot, two): Kernel(f"dot_{half}"),
    }


def _wide_kernels(wide: str) -> dict[Key, Kernel]:
    """Return the kernels that both float32 and float64 have."""
    return {
        (steps.Clamp, (wide,)): Kernel(f"clamp_{wide}"),
        (steps.Normalize, (wide, wide, wide)): Kernel(f"normalize_{wide}"),
        (steps.DivideByScale, (wide, wide)): Kernel(f"divide_{wide}"),
        (steps.RoundAndShift, (wide, wide)): Kernel(f"round_and_shift_{wide}", order=(0, None, 1)),
    }


# The kernel of every step but the casts. A fold here reduces a whole run to one accumulator.
KERNELS: dict[Key, Kernel] = {
    **_half_kernels("float16"),
    **_half_kernels("bfloat16"),
    **_wide_kernels("float32"),
    **_wide_kernels("float64"),
    (steps.RoundToOdd, ("float64",)): Kernel("float64_to_odd_float32"),
    (steps.RoundToOdd, ("int64",)): Kernel("int64_to_odd_float64"),
    (steps.RoundToOdd, ("uint64",)): Kernel("uint64_to_odd_float64"),
    (steps.RoundToWhole, ("float64",)): Kernel("float64_to_whole_float32"),
    (steps.Dequantize, ("float64", "float64", "float32")): Kernel("dequantize_float64"),
    (steps.ScaleForRange, ("float64",) * 3): Kernel("scale_for_range_float64"),
    (steps.ScaleForSpan, ("float32",) * 3): Kernel("scale_for_span_float32"),
    (steps.ZeroPointForSpan, ("float32",) * 3): Kernel("zero_for_span_float32"),
    (steps.InverseScale, ("float32",) * 2): Kernel("inverse_scale_float32"),
    (steps.Multiply, ("float64",) * 2): Kernel("multiply_float64"),
    (steps.SquaredDeviation, ("float32", "float64")): Kernel("squared_deviation"),
    **{(steps.Sum, (real,)): Kernel(f"sum_{real}") for real in HALVES + WIDE_FLOATS},
    **{(steps.Range, (real,)): Kernel(f"range_{real}") for real in HALVES + WIDE_FLOATS},
    **{(steps.Find, (real, real)): Kernel(f"find_{real}") for real in (*HALVES, "float32")},
    **{(steps.CastStatistics, (wide,)): Kernel(f"statistics_{wide}") for wide in (*WIDE_FLOATS, "int64", "uint64")},
}

# 16-bit steps that run as formulas. A cheaper step keeps its kernel, which spares it the interpreter's dispatch.
INTERPRETED = {steps.Sqrt}

# Folds that add each element of a run to an accumulator of its own, where those above fold a run into one.
ACCUMULATING_KERNELS: dict[Key, Kernel] = {
    **{(steps.Sum, (real,)): Kernel(f"accumulate_sum_{real}") for real in HALVES + WIDE_FLOATS},
    **{(steps.Range, (real,)): Kernel(f"accumulate_range_{real}") for real in HALVES + WIDE_FLOATS},
    **{(steps.Find, (real, real)): Kernel(f"accumulate_find_{real}") for real in (*HALVES, "float32")},
    (steps.Dot, ("float32", "float32")): Kernel("accumulate_dot"),
}

# By function and dtype: kernels that compute a table's entries where that is faster than looking them up.
COMPUTING_KERNELS = {
    **{("exp", half): f"look_up_exp_{half}" for half in HALVES},
    **{("tanh", half): f"look_up_tanh_{half}" for half in HALVES},
    ("gelu", "bfloat16"): "look_up_gelu_bfloat16",
}

# By the families of the source and the result: widening, Normalize and narrowing in one.
NORMALIZING_KERNELS = {
    (source, result): f"normalize_{source}_to_{result}"
    for source in ("uint8", "float8")
    for result in (*HALVES, "float32")
}

# By the source's dtype: widening, DivideByScale, Clamp and narrowing to fp8 in one.
QUANTIZING_KERNELS = {source: f"quantize_to_float8_{source}" for source in (*HALVES, "float32")}

# By the result's dtype: RoundStochastically and the cast in one.
STOCHASTIC_KERNELS = {half: f"round_stochastically_to_{half}" for half in HALVES}
