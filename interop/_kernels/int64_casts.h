/* Casts between 64-bit integers and floats. */

#if HAS_INT64_CASTS
INLINE double from_int64(int64_t x) { return (double)x; }
INLINE double from_uint64(uint64_t x) { return (double)x; }

/* Defines a function that rounds to the nearest whole number in [low, high], and gives 0 for NaN. */
#define NEAREST_WITHIN(name, Float, round)              \
    INLINE Float name(Float x, Float low, Float high) { \
        x = x == x ? x : 0;                             \
        x = x < low ? low : x;                          \
        return round(x > high ? high : x);              \
    }
NEAREST_WITHIN(nearest_within, double, rint)
NEAREST_WITHIN(nearest_float_within, float, rintf)

UNARY_LOOP(float64_to_int64, int64, float64, x >= 0x1p63 ? INT64_MAX : (int64_t)nearest_within(x, -0x1p63, 0x1p63))
UNARY_LOOP(float64_to_uint64, uint64, float64, x >= 0x1p64 ? UINT64_MAX : (uint64_t)nearest_within(x, 0, 0x1p64))
UNARY_LOOP(float32_to_int64, int64, float32,
           (int64_t)nearest_float_within(x, -0x1p63f, 0x1.fffffep62f) | (x >= 0x1p63f ? INT64_MAX : 0))
#else
/* Returns the double nearest to x - bias. The last places of 2^84 and 2^52 are 2^32 and 1, so each holds one half of x
 * in its low bits:
 *
 *   high   [ exponent of 2^84 | 0...0 | x >> 32        ]
 *   low    [ exponent of 2^52 | 0...0 | x & UINT32_MAX ] */
INLINE double join_halves(uint64_t x, double bias) {
    const double high = as_double(x >> 32 | double_bits(0x1p84));
    const double low = as_double((x & UINT32_MAX) | double_bits(0x1p52));
    return high - (0x1p84 + 0x1p52 + bias) + low;
}

INLINE double from_int64(int64_t x) { return join_halves((uint64_t)(x ^ INT64_MIN), 0x1p63); }
INLINE double from_uint64(uint64_t x) { return join_halves(x, 0); }

/* Returns the integer nearest to x, modulo 2^64, by the reverse of join_halves(). */
INLINE uint64_t nearest_by_halves(double x) {
    const double high = x + 0x1.8p84, low = x - (high - 0x1.8p84) + 0x1.8p52;
    return (double_bits(high) << 32) + double_bits(low) - double_bits(0x1.8p52);
}

/* Returns the nearest int64, and 0 for NaN. It uses masks, since compilers make three times as much code of a chain of
 * conditions. */
INLINE int64_t nearest_int64(double x) {
    const int64_t size = (int64_t)double_bits(x) & INT64_MAX;
    const int64_t is_nan = -(int64_t)(size > (int64_t)double_bits(INFINITY));
    const uint64_t end = (double_bits(x) >> 63) + INT64_MAX; /* INT64_MAX, or for a negative x INT64_MIN */
    return (int64_t)(size < (int64_t)double_bits(0x1p63) ? nearest_by_halves(x) : end) & ~is_nan;
}

UNARY_LOOP(float64_to_int64, int64, float64, nearest_int64(x))
UNARY_LOOP(float64_to_uint64, uint64, float64, (nearest_by_halves(x) & -(uint64_t)(x > 0)) | -(uint64_t)(x >= 0x1p64))
UNARY_LOOP(float32_to_int64, int64, float32, nearest_int64(x))
#endif

UNARY_LOOP(int64_to_float64, float64, int64, from_int64(x))
UNARY_LOOP(uint64_to_float64, float64, uint64, from_uint64(x))

/* Most 64-bit integers fit in 32 bits, which every vector unit can convert. */
STEP_KERNEL(int64_to_float32) {
    const Floats low = FLOATS(half_of_int64(a + 2 * k * VECTOR_BYTES, false));
    vi32 too_wide = splat(0);
    EACH(k) too_wide |= half_of_int64(a + 2 * k * VECTOR_BYTES, true) != (vi32)low.v[k] >> 31;
    if (!any(too_wide)) store_float32(out, FLOATS(to_float((vi32)low.v[k])));
    else
        for (int i = 0; i < STEP; i++) ((any_float32 *)out)[i] = (float)((const any_int64 *)a)[i];
}

/* Returns an integer that float64 holds, and that can be rounded again. It is x below 2^53. Above, the low 11 bits fold
 * into one sticky bit, so that the later rounding is the only one. */
INLINE uint64_t fold_low_bits(uint64_t x, bool is_signed) {
    const bool is_large = is_signed ? (x + (UINT64_C(1) << 53)) >> 54 : x >> 53;
    return is_large ? (x | ((x & 0x7FF) + 0x7FF)) & ~UINT64_C(0x7FF) : x;
}

UNARY_LOOP(uint64_to_odd_float64, float64, uint64, from_uint64(fold_low_bits(x, false)))
UNARY_LOOP(int64_to_odd_float64, float64, int64, from_int64((int64_t)fold_low_bits((uint64_t)x, true)))
