"""The C formula for each step that is not a function, and for the functions where a GPU has code of its own.

A formula names the step's operands and constants by their fields. Any other function calls what its row in interop's
`_kernels/functions.h` defines. The leaves, the casts and Clamp are written by `lowering`.
"""

from interop._device import FUNCTIONS, steps

# The operands are floats. {f} is the suffix by which C names a function for float32, so those serve float64 too.
ON_FLOATS: dict[type[steps.Step], str] = {
    steps.Normalize: "({x} - {subtract}) * {scale}",
    steps.Dequantize: "(float)({code} - {zero_point}) * {scale}",
    steps.DivideByScale: "{x} / {scale}",
    steps.RoundAndShift: "rint{f}({x} == {x} ? {x} : 0) + {zero_point}",
    steps.ScaleForRange: "scale_for_range({low}, {high}, {largest})",
    steps.ScaleForSpan: "scale_for_span({low}, {high}, {intervals})",
    steps.ZeroPointForSpan: "zero_for_span({low}, {scale}, {lowest_code})",
    steps.InverseScale: "inverse_scale({peak}, {largest})",
    steps.PositiveNan: "{x}",  # Storing the result of any arithmetic does this.
    FUNCTIONS["fmod"]: "fmodf({x}, {y})",
    FUNCTIONS["remainder"]: "nearest_remainder({x}, {y})",
    FUNCTIONS["quotient_bits"]: "quotient_bits({x}, {y})",
    FUNCTIONS["ldexp"]: "ldexp_of({x}, {y})",
    # With bools as integers, the compiler can keep them in predicate registers.
    FUNCTIONS["logical_and"]: "{x} & {y}",
    FUNCTIONS["logical_or"]: "{x} | {y}",
    FUNCTIONS["logical_not"]: "{x} ^ 1",
}

# These give a 16-bit result from 16-bit operands, where rounding the float32 result again would be wrong.
ON_HALVES: dict[type[steps.Step], str] = {FUNCTIONS["fma"]: "multiply_add({x}, {y}, {z})"}

# These do the same where some operands are float32. {dropped} is how many of float32's bits the result lacks.
ON_MIXED_FLOATS: dict[type[steps.Step], str] = {
    FUNCTIONS["add"]: "wide_multiply_add({x}, 1.0f, {y}, {dropped})",
    FUNCTIONS["subtract"]: "wide_multiply_add({y}, -1.0f, {x}, {dropped})",
    FUNCTIONS["multiply"]: "wide_multiply_add({x}, {y}, -0.0f, {dropped})",
    FUNCTIONS["divide"]: "wide_divide({x}, {y}, {dropped})",
    FUNCTIONS["fma"]: "wide_multiply_add({x}, {y}, {z}, {dropped})",
}

# The operands are the bits of 16-bit floats, whose format has the code {infinity}.
ON_BITS: dict[type[steps.Step], str] = {
    steps.LookUp: "GLOBAL(const u16, launch.header->table + 2 * (u64){x})",
    FUNCTIONS["where"]: "{x} ? {y} : {z}",
    **{
        function: f"{name}_on_bits({{x}}, {{y}}, {{infinity}})"
        for name, function in FUNCTIONS.items()
        if "ON_BITS" in function.properties
    },
}

# These steps have no formula. Errors call them by these names.
HOST_ONLY: dict[type[steps.Step], str] = {
    **{function: f"half.{name}" for name, function in FUNCTIONS.items() if "HOST_ONLY" in function.properties},
    steps.CastStatistics: "cast_report",
}
