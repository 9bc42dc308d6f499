// The functions that the formulas in _jit/formulas.py call: the steps around a cast, and the 16-bit functions that are
// more than one operator.

// These two limit a magnitude to `largest`, and keep a NaN.
INLINE float clamp_float32(float x, float largest) { return fabsf(x) > largest ? copysignf(largest, x) : x; }
INLINE double clamp_float64(double x, double largest) { return fabs(x) > largest ? copysign(largest, x) : x; }

// Returns x / divisor, for a positive divisor far from the ends of float32. With its correctly rounded reciprocal,
// which neighbouring elements share, one correction gives the correctly rounded quotient. A tiny quotient is only
// close, and an infinite one becomes NaN.
INLINE float quotient_by_reciprocal(float x, float divisor) {
    const float reciprocal = 1.0f / divisor, rough = x * reciprocal;
    return fmaf(-fmaf(rough, divisor, -x), reciprocal, rough);
}

// Does the same, but keeps an infinite quotient.
INLINE float divide_by_reciprocal(float x, float divisor) {
    const float quotient = quotient_by_reciprocal(x, divisor);
    return quotient == quotient ? quotient : x * as_float(0x7F800000);
}

// Returns the symmetric scale that takes the larger magnitude of `low` and `high` to `largest`. It is never zero.
INLINE float scale_for_range(double low, double high, double largest) {
    const double peak = fmax(fabs(low), fabs(high));
    if (low != low || high != high) return as_float(0x7FC00000);
    return peak == 0 ? 1.0f : (float)fmax(peak / largest, (double)as_float(1));
}

// Returns the affine scale that divides a range, widened to include zero, into `steps` intervals. It is never zero.
INLINE float scale_for_span(float low, float high, float steps) {
    const float scale = ((high < 0 ? 0 : high) - (low > 0 ? 0 : low)) / steps;
    return scale == 0 ? 1.0f : scale;
}

// Limits x to the range from `low` to `high`. A NaN in any argument gives NaN.
INLINE float clipped(float x, float low, float high) {
    const float raised = x < low ? low : x;
    return low != low || high != high ? low + high : high < raised ? high : raised;
}

// Returns the 16 random bits of the element at `position`. Two neighbours share one hash.
INLINE u32 random_bits(u64 seed, int stream, u64 position) {
    const u32 pair = random_pair((u32)(position >> 1), (u32)(position >> 33), random_key(seed, stream));
    return position & 1 ? pair >> 16 : pair & 0xFFFF;
}

// Rounds to a whole number, with ties away from zero. The constant is the float just below 0.5.
INLINE float round_away(float x) { return truncf(x + copysignf(as_float(0x3EFFFFFF), x)); }

// Returns |x| less whole multiples of 8 |y|. That leaves a quotient that float32 divides exactly enough.
INLINE float reduced(float x, float y) { return fmodf(fabsf(x), 8 * fabsf(y)); }

// Returns the whole number nearest to |x / y|, less a multiple of 8.
INLINE float low_quotient(float x, float y) { return rintf(reduced(x, y) / fabsf(y)); }

// Returns the IEEE remainder, as C's `remainder` does.
INLINE float nearest_remainder(float x, float y) {
    const float quotient = low_quotient(x, y);
    const float rest = quotient == 0 ? reduced(x, y) : fmaf(-quotient, fabsf(y), reduced(x, y));
    return as_float(float_bits(rest) ^ (float_bits(x) & SIGN));
}

// Returns the sign and the low three bits of that remainder's quotient, as C's `remquo` does.
INLINE i32 quotient_bits(float x, float y) {
    const float quotient = low_quotient(x, y);
    const i32 bits = quotient == quotient ? (i32)quotient & 7 : 0;
    return (float_bits(x) ^ float_bits(y)) & SIGN ? -bits : bits;
}

// Returns x * 2^exponent, as C's `ldexp` does. Beyond 400, every nonzero result overflows or underflows anyway.
INLINE float ldexp_of(float x, i32 exponent) {
    return (float)(x * as_double((u64)(1023 + (exponent < -400 ? -400 : exponent > 400 ? 400 : exponent)) << 52));
}

// Returns x * y + z, rounded to odd so that a later rounding to 16 bits is the only one that counts. The product is
// exact in float64, and the sum's exact error says which way it was rounded.
INLINE float multiply_add(float x, float y, float z) {
    const double product = (double)x * y, sum = product + z, addend = sum - product;
    const double error = (product - (sum - addend)) + (z - addend);
    const u64 inexact = fabs(error) > 0, overshot = (double_bits(error) ^ double_bits(sum)) >> 63;
    return narrow_to_odd(as_double((double_bits(sum) - (inexact & overshot)) | inexact), POSITIVE_NANS);
}

// Returns whether a float32 may lie halfway between two 16-bit values, which have `dropped` fewer bits. Only then can
// rounding twice go wrong. A subnormal float16 has its ties at higher bits.
INLINE int may_be_tie(float x, int dropped) {
    const u32 rest = float_bits(x) & ((1u << dropped) - 1);
    const int is_subnormal = dropped < 16 && x != 0 && fabsf(x) < as_float(0x38800000);
    return rest == 1u << (dropped - 1) || (is_subnormal && rest == 0);
}

// Turns a result that was rounded to nearest into one rounded to odd: if it is inexact, the neighbour whose last bit is
// set. Only the sign of `error`, the exact result less the nearest one, matters.
INLINE float to_odd(float nearest, float error) {
    const u32 inexact = fabsf(error) > 0, overshot = (float_bits(error) ^ float_bits(nearest)) >> 31;
    return as_float((float_bits(nearest) - (inexact & overshot)) | inexact);
}

// Returns the exact rounding error of x + y, by the TwoSum algorithm.
INLINE float error_of_sum(float x, float y) {
    const float sum = x + y, addend = sum - x;
    return (x - (sum - addend)) + (y - addend);
}

// Returns x + y, rounded to odd.
INLINE float add_to_odd(float x, float y) { return to_odd(x + y, error_of_sum(x, y)); }

// Returns whether |x| is between 2^-100 and 2^126, where fmaf gives the exact error of a product or a quotient. That
// saves using float64, at which most GPUs are slow.
INLINE int is_moderate(float x) { return fabsf(x) > as_float(0x0D800000) && fabsf(x) < as_float(0x7E800000); }

// Returns x * y + z for float32 operands, such that rounding it to 16 bits gives the correctly rounded result.
INLINE float wide_multiply_add(float x, float y, float z, int dropped) {
    const float nearest = fmaf(x, y, z), product = x * y;
    if (!may_be_tie(nearest, dropped)) return nearest;
    if (!is_moderate(product) || !(fabsf(z) < as_float(0x7E800000))) return multiply_add(x, y, z);
    return add_to_odd(product + z, add_to_odd(error_of_sum(product, z), fmaf(x, y, -product)));
}

// Does the same for x / y.
INLINE float wide_divide(float x, float y, int dropped) {
    const float nearest = x / y, remainder = fmaf(-nearest, y, x);
    if (!may_be_tie(nearest, dropped)) return nearest;
    if (!is_moderate(x)) return narrow_to_odd((double)x / y, POSITIVE_NANS);
    return to_odd(nearest, y < 0 ? -remainder : remainder);
}

// The rest work on the bits of either 16-bit format: a sign and an ordered magnitude. `infinity` and `quiet` are the
// format's codes for infinity and for its quiet NaN.

INLINE u32 magnitude16(u32 x) { return x & 0x7FFF; }

// Returns an integer that orders as the float does. Both zeros give 0.
INLINE i32 sort_key16(u32 x) { return x & 0x8000 ? -(i32)magnitude16(x) : (i32)x; }

// Returns whether neither is a NaN.
INLINE int ordered16(u32 x, u32 y, u32 infinity) { return magnitude16(x) <= infinity && magnitude16(y) <= infinity; }

// Returns y if it is better, and otherwise x, for fmin and fmax. A NaN loses to any number.
INLINE u32 prefer16(u32 x, u32 y, int y_is_better, u32 infinity, u32 quiet) {
    const u32 best = magnitude16(x) > infinity || (y_is_better && magnitude16(y) <= infinity) ? y : x;
    return magnitude16(best) > infinity ? quiet : best;
}

// Returns the neighbour of x in the direction of y, as C's `nextafter` does.
INLINE u32 next_after16(u32 x, u32 y, u32 infinity, u32 quiet) {
    if (!ordered16(x, y, infinity)) return quiet;
    if (sort_key16(x) == sort_key16(y)) return y;
    if (magnitude16(x) == 0) return (y & 0x8000) | 1;
    return (sort_key16(y) < sort_key16(x)) != (x >= 0x8000) ? x - 1 : x + 1;
}
