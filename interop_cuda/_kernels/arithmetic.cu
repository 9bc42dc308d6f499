// The functions that the formulas in _jit/formulas.py call, where the GPU has an algorithm of its own. What it shares
// with the CPU is in interop's arithmetic.h and functions.h.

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

// Returns the 16 random bits of the element at `position`. Two neighbours share one hash.
INLINE u32 random_bits(u64 seed, int stream, u64 position) {
    const u32 pair = random_pair((u32)(position >> 1), (u32)(position >> 33), random_key(seed, stream));
    return position & 1 ? pair >> 16 : pair & 0xFFFF;
}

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

// Returns x * y + z, rounded to odd so that a later rounding to 16 bits is the only one that counts.
INLINE float multiply_add(float x, float y, float z) {
    return narrow_to_odd(as_double(multiply_add_to_odd(x, y, z)), POSITIVE_NANS);
}

// Returns whether a float32 may lie halfway between two 16-bit values, which have `dropped` fewer bits. Only then can
// rounding twice go wrong. A subnormal float16 has its ties at higher bits.
INLINE int may_be_tie(float x, int dropped) {
    const u32 rest = float_bits(x) & ((1u << dropped) - 1);
    const int is_subnormal = dropped < 16 && x != 0 && fabsf(x) < as_float(0x38800000);
    return rest == 1u << (dropped - 1) || (is_subnormal && rest == 0);
}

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
