"""The kernel for each step, by the step's class and its operands' dtypes. `_kernels/list.h` declares the kernels."""

from typing import NamedTuple

from .._array.dtype import DType
from .._plan import steps
from .._plan.steps import Step
from .._plan.work import FUNCTIONS
from .runtime import KERNEL_IDS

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
    if dtype._specials == "fnu":
        return "exponent"
    return f"float{dtype._bits}" if dtype._kind == "float" and dtype.itemsize == 1 else dtype.name


def _both_ways(hub: str, *others: str) -> list[tuple[str, str]]:
    """Return the (source, result) pairs of the casts from `hub` to each of the others, and back."""
    return [pair for other in others for pair in ((hub, other), (other, hub))]


# The keys are the families of the source and the result. Casts between integers of up to 32 bits are clamps,
# which `lowering` chooses itself.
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
    """Return the kernels for one of the two 16-bit floats. A function that has none runs on the interpreter."""
    wide = "float32"
    kernels: dict[Key, Kernel] = {
        (steps.LookUp, (half,)): Kernel("look_up"),
    }
    # A function's kernel is found by its name, which ends in the format unless the kernel serves both.
    other_operands = {"where": ("bool", half, half), "ldexp": (half, "int32")}
    for name, function in FUNCTIONS.items():
        for kernel in {name, f"{name}_{half}"} & KERNEL_IDS.keys():
            kernels[function, other_operands.get(name, (half,) * function.arity)] = Kernel(kernel)

    # These kernels mix the format with float32, and take a 16-bit operand first.
    mixed: list[tuple[str, tuple[str, ...], str, tuple[int, ...]]] = [
        ("add", (half, wide), "add_wide", (0, 1)),
        ("subtract", (half, wide), "subtract_wide", (0, 1)),
        ("subtract", (wide, half), "subtract_from_wide", (1, 0)),
        ("multiply", (half, wide), "multiply_wide", (0, 1)),
        ("divide", (half, wide), "divide_by_wide", (0, 1)),
        ("divide", (wide, half), "divide_into_wide", (1, 0)),
        ("pow", (half, wide), "pow_wide_exponent", (0, 1)),
        ("pow", (wide, half), "pow_wide_base", (1, 0)),
        ("fma", (half, wide, half), "fma_wide_factor", (0, 1, 2)),
        ("fma", (half, half, wide), "fma_wide_addend", (0, 1, 2)),
        ("fma", (half, wide, wide), "fma_wide_both", (0, 1, 2)),
        ("fma", (wide, wide, half), "add_wide_product", (2, 0, 1)),
    ]
    for name, (x, y, *z), kernel, order in mixed:
        if "COMMUTES" in FUNCTIONS[name].properties:
            kernels[FUNCTIONS[name], (y, x, *z)] = Kernel(f"{kernel}_{half}", tuple([(1, 0, 2)[k] for k in order]))
        kernels[FUNCTIONS[name], (x, y, *z)] = Kernel(f"{kernel}_{half}", order)
    return kernels


def _wide_kernels(wide: str) -> dict[Key, Kernel]:
    """Return the kernels that both float32 and float64 have."""
    return {
        (steps.Clamp, (wide,)): Kernel(f"clamp_{wide}"),
        (steps.Normalize, (wide, wide, wide)): Kernel(f"normalize_{wide}"),
        (steps.DivideByScale, (wide, wide)): Kernel(f"divide_{wide}"),
        (steps.RoundAndShift, (wide, wide)): Kernel(f"round_and_shift_{wide}", order=(0, None, 1)),
    }


# This has the kernel of every step but the casts.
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
    **{(steps.CastStatistics, (wide,)): Kernel(f"statistics_{wide}") for wide in (*WIDE_FLOATS, "int64", "uint64")},
}

# These compute the entries of a function's table for a dtype, where that is faster than looking them up.
COMPUTING_KERNELS = {
    **{("exp", half): f"look_up_exp_{half}" for half in HALVES},
    **{("tanh", half): f"look_up_tanh_{half}" for half in HALVES},
    ("gelu", "bfloat16"): "look_up_gelu_bfloat16",
}

# These widen, normalise and narrow at once. The keys are the families of the source and the result.
NORMALIZING_KERNELS = {
    (source, result): f"normalize_{source}_to_{result}"
    for source in ("uint8", "int8", "float8")
    for result in (*HALVES, "float32")
}

# These widen, divide by a scale, saturate and narrow at once, to fp8 or to an integer of up to 8 bits.
QUANTIZING_KERNELS = {
    (source, result): f"quantize_to_{result}_{source}"
    for source in (*HALVES, "float32")
    for result in ("float8", "byte")
}

# These round stochastically and cast at once. The key is the result's dtype.
STOCHASTIC_KERNELS = {half: f"round_stochastically_to_{half}" for half in HALVES}
