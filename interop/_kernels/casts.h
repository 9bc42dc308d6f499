/* Copies, byte swaps, and casts between the narrow types and the wide ones: float32, float64 and int64. A cast to an
 * integer rounds to nearest and saturates, and gives 0 for a NaN. */

/* Defines the copy of items of `size` bytes. */
#define COPY(size)                                                                                \
    STEP_KERNEL(copy##size) {                                                                     \
        for (int k = 0; k < size; k++) store(out + k * VECTOR_BYTES, load(a + k * VECTOR_BYTES)); \
    }
COPY(1)
COPY(2)
COPY(4)
COPY(8)
COPY(16)

UNARY_LOOP(swap2, uint16, uint16, __builtin_bswap16(x))
UNARY_LOOP(swap4, uint32, uint32, __builtin_bswap32(x))
UNARY_LOOP(swap8, uint64, uint64, __builtin_bswap64(x))

/* Defines a cast between two of float32, float16 and bfloat16. */
#define FLOAT_CAST(from, to) \
    STEP_KERNEL(from##_to_##to) { store_##to(out, quiet_nans(load_##from(a))); }
FLOAT_CAST(float16, float32)
FLOAT_CAST(float32, float16)
FLOAT_CAST(bfloat16, float32)
FLOAT_CAST(float32, bfloat16)
FLOAT_CAST(float16, bfloat16)
FLOAT_CAST(bfloat16, float16)

STEP_KERNEL(float8_to_float32) { store_float32(out, load_float8(a, params->format)); }
STEP_KERNEL(float32_to_float8) { store_float8(out, load_float32(a), params->format); }
STEP_KERNEL(float64_to_float32) { store_float32(out, quiet_nans(FLOATS(narrow_float64(a + 2 * k * VECTOR_BYTES, 0)))); }
STEP_KERNEL(float64_to_odd_float32) { store_float32(out, quiet_nans(load_float64_as_odd(a))); }

STEP_KERNEL(float64_to_float16) { store_float16(out, quiet_nans(load_float64_as_odd(a))); }
STEP_KERNEL(float64_to_bfloat16) { store_bfloat16(out, quiet_nans(load_float64_as_odd(a))); }

STEP_KERNEL(float32_to_float64) {
    const Floats x = quiet_nans(load_float32(a));
    EACH(k) widen_to_float64(out + 2 * k * VECTOR_BYTES, x.v[k]);
}

/* Returns the float32 bits of float8_e8m0fnu codes. That type is a bare float32 exponent field, except that code 0
 * means 2^-127 and code 255 means NaN. */
INLINE vi32 decode_exponent(vi32 code) { return code << 23 | (((code == 0) | (code == 255)) & 1 << 22); }

STEP_KERNEL(exponent_to_float32) { store_float32(out, FLOATS(decode_exponent(widen_uint8(a + k * LANES)))); }

/* Returns the float8_e8m0fnu code nearest to x, ties up. Whatever is too large or not positive gives NaN. */
INLINE uint8_t encode_exponent(double x) {
    const int64_t code = (int64_t)((double_bits(x) + (UINT64_C(1) << 51)) >> 52) - (1023 - 127);
    return x > 0 ? (uint8_t)MIN(MAX(code, 0), 255) : 255;
}

UNARY_LOOP(float64_to_exponent, uint8, float64, encode_exponent(x))

/* Defines both casts between float32 and an integer of 8 or 16 bits, whose range is from `low` to `high`. */
#define SMALL_INTEGER(type, size, store_lanes, low, high)                                                        \
    STEP_KERNEL(type##_to_float32) { store_float32(out, FLOATS(to_float(widen_##type(a + size * k * LANES)))); } \
    STEP_KERNEL(float32_to_##type) {                                                                             \
        const Floats x = load_float32(a);                                                                        \
        store_lanes(out, FLOATS(to_integer(x.v[k], low, high) & (high - low)));                                  \
    }
SMALL_INTEGER(uint8, 1, store_bytes, 0, UINT8_MAX)
SMALL_INTEGER(int8, 1, store_bytes, INT8_MIN, INT8_MAX)
SMALL_INTEGER(uint16, 2, store_halves, 0, UINT16_MAX)
SMALL_INTEGER(int16, 2, store_halves, INT16_MIN, INT16_MAX)

/* Defines both casts between float32 and a 4-bit type, from two formulas in x. The 4-bit types lie in the low nibble.
 * As in ml_dtypes, an integer ignores the high one, and a float takes any bit of it for a minus sign. */
#define NIBBLES(type, value, code)                                                                           \
    INLINE vf32 type##_value(vi32 x) { return value; }                                                       \
    INLINE vi32 type##_code(vf32 x) { return code; }                                                         \
    STEP_KERNEL(type##_to_float32) { store_float32(out, FLOATS(type##_value(widen_uint8(a + k * LANES)))); } \
    STEP_KERNEL(float32_to_##type) { store_bytes(out, FLOATS(type##_code((vf32)load(a + k * VECTOR_BYTES)))); }
NIBBLES(uint4, to_float(x & 15), to_integer(x, 0, 15))
NIBBLES(int4, to_float(((x & 15) ^ 8) - 8), to_integer(x, -8, 7) & 15)
NIBBLES(float4, decode_float4((x & 7) | ((x > 7) & 8)), encode_saturating(x, E2M1, 4) & ~is_nan(x))

STEP_KERNEL(int32_to_float32) { store_float32(out, FLOATS(to_float((vi32)load(a + k * VECTOR_BYTES)))); }

STEP_KERNEL(float32_to_int32) {
    const Floats x = load_float32(a);
    const float below_overflow = 0x1.fffffep30f;
    store_float32(out, FLOATS(to_integer(x.v[k], -0x1p31f, below_overflow) | ((x.v[k] > below_overflow) & INT32_MAX)));
}

/* Casts to uint32 with the signed conversion: 2^31 is taken off a high value, and put back as the top bit. */
INLINE vi32 to_unsigned(vf32 x) {
    const vi32 is_high = x >= 0x1p31f;
    const vi32 low_bits = to_integer(x - (vf32)((vi32)splat_float(0x1p31f) & is_high), 0, 0x1.fffffep30f);
    return low_bits | (is_high & INT32_MIN) | (x >= 0x1p32f);
}

STEP_KERNEL(float32_to_uint32) {
    const Floats x = load_float32(a);
    store_float32(out, FLOATS(to_unsigned(x.v[k])));
}

STEP_KERNEL(bool_to_float32) { store_float32(out, FLOATS(to_float(min_int(widen_uint8(a + k * LANES), splat(1))))); }

STEP_KERNEL(float32_to_bool) {
    const Floats x = load_float32(a);
    store_bytes(out, FLOATS(min_int((vi32)magnitude(x.v[k]), splat(1))));
}

/* Defines type_within1 to type_within8, the casts from an integer of up to 32 bits, or a bool, to one of `size` bytes.
 * Each is a clamp to `params.within` in the source's own type, and then a change of size. */
#define WITHIN(type, size, Out) \
    UNARY_LOOP(type##_within##size, Out, type, (any_##Out)clamp_##type(x, &params.within))
#define WITHIN_WIDE_SIZES(type)                                                              \
    INLINE type##_t clamp_##type(type##_t x, const Interval *within) {                       \
        const type##_t low = (type##_t)within->int64[0], high = (type##_t)within->int64[1];  \
        const type##_t above = MAX(x, low); /* in one expression, they would widen to int */ \
        return MIN(above, high);                                                             \
    }                                                                                        \
    WITHIN(type, 4, int32) WITHIN(type, 8, int64)
#define WITHIN_ANY_SIZE(type) WITHIN_WIDE_SIZES(type) WITHIN(type, 1, int8) WITHIN(type, 2, int16)
WITHIN_ANY_SIZE(int8)
WITHIN_ANY_SIZE(uint8)
WITHIN_ANY_SIZE(int16)
WITHIN_ANY_SIZE(uint16)
WITHIN_WIDE_SIZES(int32)
WITHIN_WIDE_SIZES(uint32)

/* Clamps to `params->within`. The casts from 32 bits to fewer are in vector code, since compilers narrow poorly. */
INLINE vi32 int32_within(vi32 x, const Params *params) {
    return min_int(max_int(x, splat((int32_t)params->within.int64[0])), splat((int32_t)params->within.int64[1]));
}

/* The same for unsigned lanes. One whose top bit is set first becomes INT32_MAX. */
INLINE vi32 uint32_within(vi32 x, const Params *params) { return int32_within((x | x >> 31) & INT32_MAX, params); }

#define PACKED_WITHIN(type, size, store_lanes)                                                                     \
    STEP_KERNEL(type##_within##size) {                                                                             \
        store_lanes(out, FLOATS(type##_within((vi32)load(a + k * VECTOR_BYTES), params) & ((1 << 8 * size) - 1))); \
    }
PACKED_WITHIN(int32, 1, store_bytes)
PACKED_WITHIN(int32, 2, store_halves)
PACKED_WITHIN(uint32, 1, store_bytes)
PACKED_WITHIN(uint32, 2, store_halves)

UNARY_LOOP(int64_to_bool, bool, int64, x != 0)
UNARY_LOOP(float64_to_bool, bool, float64, x != 0)

/* Loads LANES int64, clamped to a range of at most 32 bits. It works on their two halves, since vector units have few
 * 64-bit comparisons. */
INLINE vi32 load_int64_within(const char *from, int64_t least, int64_t most) {
    const vi32 low = half_of_int64(from, false), high = half_of_int64(from, true);
    if (most == UINT32_MAX) return (low | (high > 0)) & ~(high >> 31);
    const vi32 clamped = select_int(high == low >> 31, low, (high >> 31) ^ INT32_MAX);
    return most == INT32_MAX ? clamped : min_int(max_int(clamped, splat((int32_t)least)), splat((int32_t)most));
}

/* Defines a cast from int64 or float64 to an integer of up to 32 bits. The packs need `kept`, its bits alone. */
#define NARROWING(wide, type, store_lanes, low, high)                                               \
    STEP_KERNEL(wide##_to_##type) {                                                                 \
        const int32_t kept = low ? (int32_t)((int64_t)high - low) : -1;                             \
        store_lanes(out, FLOATS(load_##wide##_within(a + 2 * k * VECTOR_BYTES, low, high) & kept)); \
    }
#define FROM_64_BITS(...) NARROWING(int64, __VA_ARGS__) NARROWING(float64, __VA_ARGS__)
FROM_64_BITS(int8, store_bytes, INT8_MIN, INT8_MAX)
FROM_64_BITS(uint8, store_bytes, 0, UINT8_MAX)
FROM_64_BITS(int16, store_halves, INT16_MIN, INT16_MAX)
FROM_64_BITS(uint16, store_halves, 0, UINT16_MAX)
FROM_64_BITS(int32, store_float32, INT32_MIN, INT32_MAX)
FROM_64_BITS(uint32, store_float32, 0, UINT32_MAX)
UNARY_LOOP(uint64_to_int64, int64, uint64, (int64_t)MIN(x, (uint64_t)INT64_MAX))
UNARY_LOOP(int64_to_uint64, uint64, int64, (uint64_t)MAX(x, 0))

UNARY_LOOP(uint32_to_float32, float32, uint32, (float)x)
UNARY_LOOP(int32_to_float64, float64, int32, x)
UNARY_LOOP(uint32_to_float64, float64, uint32, x)

/* Loads a step of 32-bit integers as floats that can be rounded again to 16 bits. They are exact below 2^24. Above, the
 * low byte folds into one sticky bit, so that the later rounding is the only one. */
INLINE Floats load_32_bits_as_odd(const char *from, bool is_signed) {
    const Floats x = load_float32(from);
    const Floats excess = FLOATS(is_signed ? ((vu32)x.v[k] + (1 << 24)) >> 25 : (vu32)x.v[k] >> 24);
    if (!any(((vi32)excess.v[0] | (vi32)excess.v[1] | (vi32)excess.v[2] | (vi32)excess.v[3]) > 0))
        return FLOATS(to_float((vi32)x.v[k]));
    const Floats folded = FLOATS((vu32)x.v[k] | (((vu32)x.v[k] & 0xFF) + 0xFF));
    const Floats large = FLOATS(256 * to_float(is_signed ? (vi32)folded.v[k] >> 8 : (vi32)((vu32)folded.v[k] >> 8)));
    return FLOATS(select_float((vi32)excess.v[k] > 0, large.v[k], to_float((vi32)x.v[k])));
}

#define FROM_32_BITS(half)                                                            \
    STEP_KERNEL(int32_to_##half) { store_##half(out, load_32_bits_as_odd(a, true)); } \
    STEP_KERNEL(uint32_to_##half) { store_##half(out, load_32_bits_as_odd(a, false)); }
FROM_32_BITS(float16)
FROM_32_BITS(bfloat16)

/* For the 4-bit integers: float32 holds every whole number in their range. */
UNARY_LOOP(float64_to_whole_float32, float32, float64, (float)rint(x))

/* These two only add the imaginary zero. */
UNARY_LOOP(float32_to_complex64, uint64, uint32, x)

static void float64_to_complex128_loop(const Run *run) {
    any_uint64 *out = (any_uint64 *)run->out;
    const any_uint64 *in = (const any_uint64 *)run->in[0];
    const size_t count = run->count;
    INDEPENDENT for (size_t i = 0; i < count; i++) {
        out[2 * i] = in[i];
        out[2 * i + 1] = 0;
    }
}
