// Casts to and from float32 and float64, with the bits that the CPU's kernels give.

// The `nans` arguments say what to do with a NaN. It is made the target's quiet NaN only when it is encoded.
enum {
    NO_NANS,        // There is none, or it needs no care.
    SIGNED_NANS,    // It keeps its sign, as in a plain cast.
    POSITIVE_NANS,  // It loses its sign, as after arithmetic.
};

// A small float format's special values.
enum {
    SPECIALS_IEEE,  // infinities and NaNs
    SPECIALS_FN,    // no infinity; the code after the largest number is NaN
    SPECIALS_FNUZ,  // no infinity and no -0, whose code is the one NaN
};

#define SIGN 0x80000000u
#define SIGN64 0x8000000000000000ull

// Gives x the sign in the top bit of `sign`, if NaNs are to keep theirs. A hardware cast does not keep a NaN's sign.
INLINE float signed_as(float x, u32 sign, int nans) {
    return nans == SIGNED_NANS ? as_float((float_bits(x) & ~SIGN) | (sign & SIGN)) : x;
}

// Returns `code`, or if x is a NaN the `quiet` code of a format that is `width` bits wide.
INLINE u32 unless_nan(float x, u32 code, u32 quiet, int width, int nans) {
    if (nans == NO_NANS || x == x) return code;
    return nans == SIGNED_NANS ? (float_bits(x) & SIGN) >> (32 - width) | quiet : quiet;
}

// Each encode_ function returns the bits that are stored for x, and each decode_ function does the reverse.
INLINE u32 encode_float32(float x, int nans) { return unless_nan(x, float_bits(x), 0x7FC00000, 32, nans); }

INLINE u64 encode_float64(double x, int nans) {
    if (nans == NO_NANS || x == x) return double_bits(x);
    return (nans == SIGNED_NANS ? double_bits(x) & SIGN64 : 0) | 0x7FF8000000000000ull;
}

// Rounds a float64 to the nearest float32.
INLINE float narrow(double x, int nans) { return signed_as((float)x, (u32)(double_bits(x) >> 32), nans); }

// Casts a float32 to float64. A NaN is built from the bits: for sm_100 and later, NVRTC folds masks on a cast's result
// into the cast itself.
INLINE double widen(float x, int nans) {
    if (nans != SIGNED_NANS || x == x) return x;
    return as_double((u64)((float_bits(x) & SIGN) | 0x7FF80000) << 32);
}

// Rounds a float64 to odd at 16 significant bits. Rounding that to 11 or fewer equals rounding once.
INLINE float narrow_to_odd(double x, int nans) {
    const u64 bits = double_bits(x), dropped = (1ull << 37) - 1;
    return narrow(as_double((bits | ((bits & dropped) + dropped)) & ~dropped), nans);
}

// These two cast a 64-bit integer to float64, exactly below 2^53. Above, the low bits fold into one sticky bit.
INLINE double unsigned_to_odd(u64 x) { return (double)(x >> 53 ? (x | ((x & 0x7FF) + 0x7FF)) & ~0x7FFull : x); }
INLINE double signed_to_odd(i64 x) { return x < 0 ? -unsigned_to_odd(-(u64)x) : unsigned_to_odd((u64)x); }

// Decodes a format that has a sign, and a range inside float32's. Multiplying moves the exponent, subnormals included.
INLINE float decode_minifloat(u32 code, int width, int mantissa_bits, int bias, int specials, u32 largest_code) {
    const u32 sign = 1u << (width - 1), size = code & (sign - 1);
    u32 bits = float_bits(as_float(size << (23 - mantissa_bits)) * as_float((u32)(254 - bias) << 23));
    if (specials == SPECIALS_FNUZ && code == sign) return as_float(0x7FC00000);
    if (size > largest_code) bits = specials == SPECIALS_IEEE && size == largest_code + 1 ? 0x7F800000 : 0x7FC00000;
    return as_float(bits | (code << (32 - width) & SIGN));
}

// Encodes such a format, to nearest with ties to even.
//
// Adding a power of two whose last float32 place is the format's last place makes the processor round, subnormals
// included, and the sum's low bits count those places. A few more places in that power supply the bias.
//
//   |x|             1.mmm|rrrr...
//   power    1.0...0bbbbb|
//   sum      1.0...0bbbbb| + 1mmm     the leading 1 carries into the exponent field, and is absent from a subnormal
//
// `x` gives the sign, and says whether it is a NaN. `magnitude` is x, or else has x's magnitude, with NaN for infinity.
INLINE u32 encode_minifloat(float x, float magnitude, int width, int mantissa_bits, int bias, int specials,
                            u32 largest_code, int saturates, int nans) {
    const int shift = 23 - mantissa_bits;
    const u32 sign = 1u << (width - 1), mask = 2 * sign - 1, smallest_normal = (u32)(128 - bias) << 23;
    const u32 last_code = saturates ? largest_code : largest_code + 1;
    const float size = fminf(fabsf(magnitude), as_float((last_code << shift) + ((u32)(127 - bias) << 23)));
    const float exponent = fmaxf(as_float(float_bits(size) & 0x7F800000), as_float(smallest_normal));
    const float power = as_float((u32)(127 + shift) << 23 | (-(smallest_normal >> shift) & mask));
    const u32 places = float_bits(fmaf(exponent, power, size)) + (float_bits(exponent) >> shift);
    const int is_signless = specials == SPECIALS_FNUZ && (places & (sign - 1)) == 0;
    const u32 code = is_signless ? places : (places & (sign - 1)) | (float_bits(x) >> (32 - width) & ~(sign - 1));
    const u32 quiet = (largest_code + 1) | (specials == SPECIALS_IEEE ? 1u << (mantissa_bits - 1) : 0);
    if (nans == SIGNED_NANS && last_code == quiet) return code;  // a NaN has gone the way of an overflow
    return unless_nan(x, code, quiet, width, nans);
}

// Decodes float4_e2m1fn from a byte. As in ml_dtypes, any bit of the high nibble is a minus sign.
INLINE float decode_float4(u32 code) {
    return as_float(float_bits(as_float((code & 7) << 22) * as_float(253u << 23)) | (code > 7 ? SIGN : 0));
}

// Returns the code of |x|, and 7 for a NaN. It is the least of 2|x|, |x| + 2, |x|/2 + 4 and 7, each of which is rounded
// by adding 2^23.
INLINE u32 float4_size(float x) {
    const float size = fabsf(x), whole = 0x1p23f;
    const float low = fminf(fmaf(size, 2, whole), size + (whole + 2));
    const float high = fminf(fmaf(size, 0.5f, whole + 4), whole + 7);
    return float_bits(fminf(low, high)) & 7;
}

INLINE u32 encode_float4(float x) { return x == x ? float4_size(x) | (float_bits(x) >> 28 & 8) : 0; }

#ifdef __CUDACC__
// These two are the hardware's casts, which lose a NaN's sign.
INLINE float convert_from_float16(u32 code) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((u16)code));
    return x;
}

INLINE u32 convert_to_float16(float x) {
    u16 code;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(x));
    return code;
}
#else  // the same in plain C, down to the NaNs
INLINE float convert_from_float16(u32 code) {
    return (code & 0x7FFF) > 0x7C00 ? as_float(0x7FFFFFFF) : decode_minifloat(code, 16, 10, 15, SPECIALS_IEEE, 0x7BFF);
}

INLINE u32 convert_to_float16(float x) {
    return x == x ? encode_minifloat(x, x, 16, 10, 15, SPECIALS_IEEE, 0x7BFF, 0, NO_NANS) : 0x7FFF;
}
#endif

INLINE float decode_float16(u32 code, int nans) { return signed_as(convert_from_float16(code), code << 16, nans); }
INLINE u32 encode_float16(float x, int nans) { return unless_nan(x, convert_to_float16(x), 0x7E00, 16, nans); }
INLINE float decode_bfloat16(u32 code) { return as_float(code << 16); }

// Rounds to the nearest bfloat16. The result for a NaN is unspecified.
INLINE u32 convert_to_bfloat16(float x) {
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800
    u32 code;
    asm("cvt.rn.bf16x2.f32 %0, 0f00000000, %1;" : "=r"(code) : "f"(x));
    return code;
#else
    return (float_bits(x) + 0x7FFF + (float_bits(x) >> 16 & 1)) >> 16;
#endif
}

INLINE u32 encode_bfloat16(float x, int nans) { return unless_nan(x, convert_to_bfloat16(x), 0x7FC0, 16, nans); }

// float8_e8m0fnu is a bare float32 exponent field, except that code 0 means 2^-127 and code 255 means NaN.
INLINE float decode_exponent(u32 code) { return as_float(code << 23 | (code == 0 || code == 255 ? 1u << 22 : 0)); }

// Rounds to a power of two in that format, upwards from 1.5 times one. Whatever is not positive gives NaN.
INLINE u32 encode_exponent(double x) {
    const i32 code = (i32)((double_bits(x) + (1ull << 51)) >> 52) - (1023 - 127);
    return !(x > 0) || code > 255 ? 255 : code < 0 ? 0 : code;
}

// Rounds and clamps to an integer type of at most 16 bits; a NaN gives 0. Adding 1.5 * 2^23 leaves the nearest integer
// in the low 16 bits, without the slow conversion unit.
INLINE u32 encode_small_integer(float x, float low, float high) {
    return float_bits(fminf(fmaxf(low == 0 || x == x ? x : 0.0f, low), high) + 12582912.0f);
}

// The nearest_ functions round to a whole number and clamp it. A NaN gives 0.
INLINE i32 nearest_int32(float x) {
    return x >= 2147483648.0f ? 2147483647 : (i32)rintf(fmaxf(x == x ? x : 0.0f, -2147483648.0f));
}

INLINE double nearest_within(double x, double low, double high) {
    return rint(x != x ? 0 : x < low ? low : x > high ? high : x);
}

INLINE i64 nearest_int64(double x) {
    const double beyond = 9223372036854775808.0;
    return x >= beyond ? (i64)~SIGN64 : (i64)nearest_within(x, -beyond, beyond);
}

INLINE u64 nearest_uint64(double x) {
    const double beyond = 18446744073709551616.0;
    return x >= beyond ? ~0ull : (u64)nearest_within(x, 0, beyond);
}
