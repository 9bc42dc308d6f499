"""The C formula for each step. A formula names the step's operands and constants by their fields.

The leaves, the casts and Clamp are written by `lowering`. The functions that the formulas call are in
`_kernels/arithmetic.cu`, and in the headers that the CPU compiles too.
"""

from interop._device import steps

# The operands are floats. {f} is the suffix by which C names a function for float32, so those serve float64 too.
ON_FLOATS: dict[type[steps.Step], str] = {
    steps.Normalize: "({x} - {subtract}) * {scale}",
    steps.Dequantize: "(float)({code} - {zero_point}) * {scale}",
    steps.DivideByScale: "{x} / {scale}",
    steps.RoundAndShift: "rint{f}({x} == {x} ? {x} : 0) + {zero_point}",
    steps.ScaleForRange: "scale_for_range({low}, {high}, {largest})",
    steps.ScaleForSpan: "scale_for_span({low}, {high}, {intervals})",
    steps.ZeroPointForSpan: "{lowest_code} - ({low} > 0 ? 0 : {low}) / {scale}",
    steps.InverseScale: "{peak} == 0 ? 1.0f : fminf(1 / {peak} * {largest}, as_float(0x7F7FFFFF))",
    steps.Sqrt: "sqrtf({x})",
    steps.Reciprocal: "1.0f / {x}",
    steps.Ceil: "ceilf({x})",
    steps.Floor: "floorf({x})",
    steps.Trunc: "truncf({x})",
    steps.Round: "round_away({x})",
    steps.Rint: "rintf({x})",
    steps.Add: "{a} + {b}",
    steps.Subtract: "{a} - {b}",
    steps.Multiply: "{a} * {b}",
    steps.Divide: "{a} / {b}",
    steps.Fma: "multiply_add({a}, {b}, {c})",
    steps.Fdim: "{a} <= {b} ? 0.0f : {a} - {b}",
    steps.Fmod: "fmodf({a}, {b})",
    steps.Remainder: "nearest_remainder({a}, {b})",
    steps.QuotientBits: "quotient_bits({a}, {b})",
    steps.Ldexp: "ldexp_of({x}, {exponent})",
}

# The steps of fused formulas, whose operands are all float32 or bool.
ON_FLOAT32: dict[type[steps.Step], str] = {
    **{step: ON_FLOATS[step] for step in (steps.Add, steps.Subtract, steps.Multiply, steps.Divide)},
    **{step: ON_FLOATS[step] for step in (steps.Sqrt, steps.Reciprocal, steps.Ceil, steps.Floor, steps.Rint)},
    steps.PositiveNan: "{x}",  # storing any of these results does that
    steps.Fma: "fmaf({a}, {b}, {c})",
    steps.Abs: "fabsf({x})",
    steps.Negative: "-{x}",
    steps.Fmin: "{b} < {a} || {a} != {a} ? {b} : {a}",
    steps.Fmax: "{b} > {a} || {a} != {a} ? {b} : {a}",
    steps.Where: "{condition} ? {a} : {b}",
    steps.Clip: "clipped({x}, {low}, {high})",
    steps.RoundToPrecision: "round_to_precision({x}, {smallest_normal}, {rounder})",
    steps.Exp: "exp_of({x})",
    steps.Log: "log_of({x})",
    steps.Tanh: "tanh_of({x})",
    steps.Sigmoid: "sigmoid_of({x})",
    steps.Erf: "erf_of({x})",
    steps.Gelu: "gelu_of({x})",
    steps.Silu: "silu_of({x})",
    steps.Equal: "{a} == {b}",
    steps.NotEqual: "{a} != {b}",
    steps.Less: "{a} < {b}",
    steps.LessEqual: "{a} <= {b}",
    steps.Greater: "{a} > {b}",
    steps.GreaterEqual: "{a} >= {b}",
    steps.And: "{a} & {b}",
    steps.Or: "{a} | {b}",
    steps.Not: "{x} ^ 1",
}

# For a 16-bit result from operands of which some are float32. {dropped} is how many of float32's bits it lacks.
ON_MIXED_FLOATS: dict[type[steps.Step], str] = {
    steps.Add: "wide_multiply_add({a}, 1.0f, {b}, {dropped})",
    steps.Subtract: "wide_multiply_add({b}, -1.0f, {a}, {dropped})",
    steps.Multiply: "wide_multiply_add({a}, {b}, -0.0f, {dropped})",
    steps.Divide: "wide_divide({a}, {b}, {dropped})",
    steps.Fma: "wide_multiply_add({a}, {b}, {c}, {dropped})",
}

_ORDERED = "ordered16({a}, {b}, {infinity}) && sort_key16({a}) %s sort_key16({b})"
# The operands are the bits of 16-bit floats, whose format has the codes {infinity} and {quiet} for its NaN.
ON_BITS: dict[type[steps.Step], str] = {
    steps.LookUp: "GLOBAL(const u16, launch.header->table + 2 * (u64){x})",
    steps.Abs: "magnitude16({x})",
    steps.Negative: "{x} ^ 0x8000",
    steps.CopySign: "magnitude16({a}) | ({b} & 0x8000)",
    steps.Fmin: "prefer16({a}, {b}, sort_key16({b}) < sort_key16({a}), {infinity}, {quiet})",
    steps.Fmax: "prefer16({a}, {b}, sort_key16({b}) > sort_key16({a}), {infinity}, {quiet})",
    steps.NextAfter: "next_after16({a}, {b}, {infinity}, {quiet})",
    steps.Where: "{condition} ? {a} : {b}",
    steps.SignBit: "{x} >> 15",
    steps.MagnitudeWithin: "(i32)magnitude16({x}) >= {lowest_code} && magnitude16({x}) <= {highest_code}",
    steps.MagnitudeAtMost: "magnitude16({a}) <= magnitude16({b})",
    steps.NotEqual: f"!({_ORDERED % '=='})",
    steps.Equal: _ORDERED % "==",
    steps.Less: _ORDERED % "<",
    steps.LessEqual: _ORDERED % "<=",
    steps.Greater: _ORDERED % ">",
    steps.GreaterEqual: _ORDERED % ">=",
}

# The steps that have no formula, with their names in errors. The first three use the C library, so a GPU could not
# give the CPU's bits.
HOST_ONLY: dict[type[steps.Step], str] = {
    steps.Pow: "half.pow",
    steps.Hypot: "half.hypot",
    steps.Atan2: "half.atan2",
    steps.ScaledExp: "softmax",
    steps.CastStatistics: "cast_report",
    **dict.fromkeys((steps.SquaredDeviation, steps.Sum, steps.Dot, steps.Find), "this reduction"),
}
