/* The arithmetic around a cast: saturation, normalisation and quantisation. Every operation is rounded on its own. */

STEP_KERNEL(clamp_float32) {
    const Floats x = load_float32(a);
    const vf32 low = splat_float(params->within.float32[0]), high = splat_float(params->within.float32[1]);
    store_float32(out, quiet_nans(FLOATS(clamp(x.v[k], low, high))));
}

/* Limits x to the two bounds. A NaN becomes the plain quiet one, and keeps its sign. */
INLINE double clamp_double(double x, const double *bounds) {
    return x == x ? MIN(MAX(x, bounds[0]), bounds[1]) : copysign(positive_nan(x), x);
}

UNARY_LOOP(clamp_float64, float64, float64, clamp_double(x, params.within.float64))

/* Returns (x - subtract) * scale, where the last two are steps of float32. */
INLINE Floats normalized(Floats x, const char *subtract, const char *scale) {
    return FLOATS((x.v[k] - (vf32)load(subtract + k * VECTOR_BYTES)) * (vf32)load(scale + k * VECTOR_BYTES));
}

STEP_KERNEL(normalize_float32) { store_float32(out, positive_nans(normalized(load_float32(a), b, c))); }

/* These need finite coefficients, with which no byte gives a NaN. */
STEP_KERNEL(normalize_uint8_to_float32) { store_float32(out, normalized(load_uint8(a), b, c)); }
STEP_KERNEL(normalize_uint8_to_float16) { store_float16(out, normalized(load_uint8(a), b, c)); }
STEP_KERNEL(normalize_uint8_to_bfloat16) { store_bfloat16(out, normalized(load_uint8(a), b, c)); }

#define NORMALIZE_SIGNED_BYTES(type)                                                                     \
    STEP_KERNEL(normalize_float8_to_##type) {                                                            \
        store_##type(out, positive_nans(normalized(load_float8(a, params->format), b, c)));              \
    }                                                                                                    \
    STEP_KERNEL(normalize_int8_to_##type) {                                                              \
        store_##type(out, positive_nans(normalized(FLOATS(to_float(widen_int8(a + k * LANES))), b, c))); \
    }
NORMALIZE_SIGNED_BYTES(float32)
NORMALIZE_SIGNED_BYTES(float16)
NORMALIZE_SIGNED_BYTES(bfloat16)

MULTI_LOOP(normalize_float64, float64, float64, float64, float64, positive_nan((x[i] - y[i]) * z[i]))

/* For 32-bit codes, whose difference from the zero point is exact only in float64. */
MULTI_LOOP(dequantize_float64, float32, float64, float64, float32, (float)(x[i] - y[i]) * z[i])

STEP_KERNEL(divide_float32) {
    const Floats x = load_float32(a), scale = load_float32(b);
    store_float32(out, positive_nans(FLOATS(x.v[k] / scale.v[k])));
}

/* Divides a step by its scales, and saturates it to fp8. The shorter encoder serves until a NaN turns up. */
INLINE void quantize_to_float8(char *out, Floats x, const char *scales, const Params *params) {
    const Floats quotients = FLOATS(x.v[k] / (vf32)load(scales + k * VECTOR_BYTES));
    const vf32 high = (vf32)splat(largest_bits(params->format)), low = -high;
    if (params->format.specials == SPECIALS_FNUZ ||
        UNLIKELY(any_nan_in(quotients.v[0], quotients.v[1], quotients.v[2], quotients.v[3])))
        store_float8(out, positive_nans(FLOATS(clamp(quotients.v[k], low, high))), params->format);
    else store_bytes(out, FLOATS(encode_saturating(quotients.v[k], params->format, 8)));
}

STEP_KERNEL(quantize_to_float8_float16) { quantize_to_float8(out, load_float16(a), b, params); }
STEP_KERNEL(quantize_to_float8_bfloat16) { quantize_to_float8(out, load_bfloat16(a), b, params); }
STEP_KERNEL(quantize_to_float8_float32) { quantize_to_float8(out, load_float32(a), b, params); }

MULTI_LOOP(divide_float64, float64, float64, float64, uint8, positive_nan(x[i] / y[i]))

/* Rounds to a whole number, and adds the zero point. A NaN counts as zero, and so lands on the zero point. */
STEP_KERNEL(round_and_shift_float32) {
    const Floats x = load_float32(a), zero_point = load_float32(c);
    store_float32(out, FLOATS(round_even((vf32)((vi32)x.v[k] & ~is_nan(x.v[k]))) + zero_point.v[k]));
}

/* Returns ROUNDER plus each zero point, or plus 0 for one that is itself a NaN. */
INLINE vf32 code_for_nan(const char *zero_points) {
    const vf32 zero_point = (vf32)load(zero_points);
    return (vf32)((vi32)zero_point & ~is_nan(zero_point)) + ROUNDER;
}

/* Divides a step by its scales, rounds and shifts it, and saturates it to the 4- or 8-bit range `params->within`.
 * Adding ROUNDER rounds, and leaves the code in the low bits. That serves until a NaN turns up. */
INLINE void quantize_to_byte(char *out, Floats x, const char *scales, const char *zero_points, const Params *params) {
    const int8_t low = (int8_t)params->within.int64[0];
    const uint8_t high = (uint8_t)params->within.int64[1];
    const Floats quotients = FLOATS(x.v[k] / (vf32)load(scales + k * VECTOR_BYTES));
    Floats codes = FLOATS(quotients.v[k] + ROUNDER + (vf32)load(zero_points + k * VECTOR_BYTES));
    if (UNLIKELY(any_nan_in(codes.v[0], codes.v[1], codes.v[2], codes.v[3])))
        codes = FLOATS(select_float(is_nan(codes.v[k]), code_for_nan(zero_points + k * VECTOR_BYTES), codes.v[k]));
    codes = FLOATS(clamp(codes.v[k], splat_float(ROUNDER + low), splat_float(ROUNDER + high)));
    store_bytes(out, FLOATS((vi32)codes.v[k] & (uint8_t)(high - low)));
}

STEP_KERNEL(quantize_to_byte_float16) { quantize_to_byte(out, load_float16(a), b, c, params); }
STEP_KERNEL(quantize_to_byte_bfloat16) { quantize_to_byte(out, load_bfloat16(a), b, c, params); }
STEP_KERNEL(quantize_to_byte_float32) { quantize_to_byte(out, load_float32(a), b, c, params); }

MULTI_LOOP(round_and_shift_float64, float64, float64, uint8, float64, rint(x[i] == x[i] ? x[i] : 0) + z[i])

INLINE float positive_float_nan(float x) { return x == x ? x : NAN; }

MULTI_LOOP(scale_for_range_float64, float32, float64, float64, float64, scale_for_range(x[i], y[i], z[i]))
MULTI_LOOP(scale_for_span_float32, float32, float32, float32, float32,
           positive_float_nan(scale_for_span(x[i], y[i], z[i])))
MULTI_LOOP(zero_for_span_float32, float32, float32, float32, float32,
           positive_float_nan(zero_for_span(x[i], y[i], z[i])))
MULTI_LOOP(inverse_scale_float32, float32, float32, float32, uint8, inverse_scale(x[i], y[i]))
