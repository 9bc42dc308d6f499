/* Loads and stores between each narrow format and float32, one step at a time.
 *
 * A load may leave any NaN. A float store needs canonical ones: see quiet_nans() and positive_nans(). */

/* One step of elements, as float32. Some kernels keep 32-bit integers in it. */
typedef struct {
    vf32 v[4];
} Floats;

/* Loops over the vectors of a Floats. */
#define EACH(k) for (int k = 0; k < 4; k++)

/* Builds a Floats from a formula in k, the number of the vector. */
#define FLOATS(formula)                         \
    __extension__({                             \
        Floats floats_;                         \
        EACH(k) floats_.v[k] = (vf32)(formula); \
        floats_;                                \
    })

enum { SIGN_BIT = INT32_MIN, MAGNITUDE_BITS = INT32_MAX, INFINITY_BITS = 0x7F800000, QUIET_NAN_BITS = 0x7FC00000 };

/* Small operations on each lane. to_float() converts values, while as_float() and float_bits() only relabel bits. */
INLINE vf32 to_float(vi32 x) { return __builtin_convertvector(x, vf32); }
INLINE vf32 magnitude(vf32 x) { return (vf32)((vi32)x & MAGNITUDE_BITS); }
INLINE vi32 sign_of(vf32 x) { return (vi32)x & SIGN_BIT; }
INLINE vf32 with_sign(vf32 positive, vf32 like) { return (vf32)((vi32)positive | sign_of(like)); }
INLINE vi32 is_nan(vf32 x) { return either_nan(x, x); }
INLINE vf32 select_float(vi32 mask, vf32 yes, vf32 no) { return (vf32)select_int(mask, (vi32)yes, (vi32)no); }
INLINE vf32 power_of_two(vi32 exponent) { return (vf32)((exponent + 127) << 23); }
INLINE vf32 as_float(vu32 bits) { return (vf32)bits; }
INLINE vu32 float_bits(vf32 x) { return (vu32)x; }

/* Returns 1.0 where the mask is set, and 0.0 elsewhere. */
INLINE vf32 as_bool(vi32 mask) { return (vf32)(mask & (vi32)splat_float(1)); }

/* Returns a NaN where the mask is set, and x elsewhere. */
INLINE vf32 nan_where(vi32 mask, vf32 x) { return (vf32)((vi32)x | mask); }

/* These are the operations on 16-bit lanes and their masks that arithmetic.h is written in. */
enum { SIGN16 = INT16_MIN };
INLINE vi16 splat16(int16_t value) { return (vi16){0} + value; }
INLINE vi16 not16(vi16 mask) { return ~mask; }
INLINE vi16 select16(vi16 mask, vi16 yes, vi16 no) { return (mask & yes) | (~mask & no); }
INLINE vi16 negate_where16(vi16 mask, vi16 x) { return (x ^ mask) - mask; }

/* Returns a < b ? yes : no in each lane. */
INLINE vf32 if_below(vf32 a, vf32 b, vf32 yes, vf32 no) {
#if HAS_AVX512
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
#else
    return select_float(a < b, yes, no);
#endif
}

/* Replaces each NaN by the plain quiet one, with those of its own bits that are in `kept_bits`. NaNs are rare, so one
 * test of the whole step is cheaper than a blend of each vector. */
INLINE Floats replace_nans(Floats x, int32_t kept_bits) {
    if (UNLIKELY(any_nan_in(x.v[0], x.v[1], x.v[2], x.v[3])))
        return FLOATS(select_int(is_nan(x.v[k]), ((vi32)x.v[k] & kept_bits) | QUIET_NAN_BITS, (vi32)x.v[k]));
    return x;
}

/* Make every NaN the plain quiet one. The first keeps its sign, and the second clears it. */
INLINE Floats quiet_nans(Floats x) { return replace_nans(x, SIGN_BIT); }
INLINE Floats positive_nans(Floats x) { return replace_nans(x, 0); }

INLINE Floats load_float32(const char *from) { return FLOATS(load(from + k * VECTOR_BYTES)); }

INLINE void store_float32(char *to, Floats x) {
    EACH(k) store(to + k * VECTOR_BYTES, (vu32)x.v[k]);
}

/* Store a step of integers as 8 or 16 bits each. The lanes must fit the unsigned type. */
INLINE void store_bytes(char *to, Floats x) {
    store(to, pack_bytes((vi32)x.v[0], (vi32)x.v[1], (vi32)x.v[2], (vi32)x.v[3]));
}

INLINE void store_halves(char *to, Floats x) {
    store(to, pack_halves((vi32)x.v[0], (vi32)x.v[1]));
    store(to + VECTOR_BYTES, pack_halves((vi32)x.v[2], (vi32)x.v[3]));
}

/* Stores the high 16 bits of each lane. */
INLINE void store_high_halves(char *to, Floats x) {
#if HAS_AVX512
    const __m512i odd_halves = (__m512i)(lane_numbers() * 0x40004 + 0x30001);
    for (int k = 0; k < 2; k++)
        store(to + k * VECTOR_BYTES,
              (vu32)_mm512_permutex2var_epi16((__m512i)x.v[2 * k], odd_halves, (__m512i)x.v[2 * k + 1]));
#else
    store_halves(to, FLOATS((vu32)x.v[k] >> 16));
#endif
}

#define FLOAT16 ((FloatFormat){.mantissa_bits = 10, .bias = 15, .specials = SPECIALS_IEEE, .largest_code = 0x7BFF})
#define E5M2 ((FloatFormat){.mantissa_bits = 2, .bias = 15, .specials = SPECIALS_IEEE, .largest_code = 0x7B})
#define E4M3 ((FloatFormat){.mantissa_bits = 3, .bias = 7, .specials = SPECIALS_FN, .largest_code = 0x7E})
#define E2M1 ((FloatFormat){.mantissa_bits = 1, .bias = 1, .specials = SPECIALS_NONE, .largest_code = 7})

/* Decodes any float format, `width` bits wide, that has a sign and a range inside float32's. A normal code only needs
 * its fields moved and its exponent rebiased. A special value that the format lacks gets the code -1, which no lane
 * holds.
 *
 *   code      s     eeee mmm
 *   float32   s EEEEEEEE mmm00000000000000000000     E = e + 127 - bias */
INLINE vf32 decode_minifloat(vi32 code, FloatFormat format, int width) {
    const int32_t sign = 1 << (width - 1), largest = (int32_t)format.largest_code;
    const int32_t infinity = format.specials == SPECIALS_IEEE ? largest + 1 : -1;
    const int32_t unsigned_nan = format.specials == SPECIALS_FNUZ ? sign : -1;
    const vi32 size = code & (sign - 1);
    const vi32 normal = (size << (23 - format.mantissa_bits)) + ((127 - format.bias) << 23);
    const vf32 subnormal = to_float(size) * power_of_two(splat(1 - format.bias - format.mantissa_bits));
    const vi32 signs = (vi32)((vu32)(code ^ size) << (32 - width));
    const vi32 value = select_int(splat(1 << format.mantissa_bits) > size, (vi32)subnormal, normal) | signs;
    const vi32 special = (size > largest) | (code == unsigned_nan);
    if (UNLIKELY(any(special))) {
        const vi32 nan_or_infinity = select_int(size == infinity, splat(INFINITY_BITS), splat(QUIET_NAN_BITS));
        return (vf32)select_int(special, nan_or_infinity | (signs & (code != unsigned_nan)), value);
    }
    return (vf32)value;
}

/* Returns the nearest code, ties to even, in such a format. An overflow gives the code after the largest.
 *
 * Adding `magic`, a power of two whose last float32 place is the format's last place at this exponent, makes the
 * processor do the rounding, subnormals included. The sum's low bits then count those places:
 *
 *   |x|            1.mmm|rrrr...
 *   magic   1.0...00000|
 *   sum     1.0...01mmm|          the leading 1 carries into the exponent field, and is absent from a subnormal
 */
INLINE vi32 encode_minifloat(vf32 x, FloatFormat format, int width) {
    const int shift = 23 - format.mantissa_bits;
    const int32_t sign = 1 << (width - 1), overflow = (int32_t)format.largest_code + 1;
    const int32_t smallest_normal = (128 - format.bias) << 23, beyond_any_format = (127 + 24) << 23;
    const int32_t nan_bit = format.specials == SPECIALS_IEEE ? 1 << (format.mantissa_bits - 1) : 0;
    const int32_t signless_code = format.specials == SPECIALS_FNUZ ? 0 : -1;
    const vi32 size = min_int((vi32)magnitude(x), splat(beyond_any_format));
    const vi32 exponent = max_int(size & INFINITY_BITS, splat(smallest_normal));
    const vi32 magic = exponent + (shift << 23);
    const vi32 places = (vi32)((vf32)size + (vf32)magic) - magic;
    const vi32 code = min_int(places + ((exponent - smallest_normal) >> shift), splat(overflow));
    const vi32 signs = (vi32)((vu32)x >> (32 - width)) & sign & ~(code == signless_code);
    return code | (is_nan(x) & nan_bit) | signs;
}

/* Returns the float32 bits of a format's largest finite value. */
INLINE int32_t largest_bits(FloatFormat format) {
    return ((int32_t)format.largest_code << (23 - format.mantissa_bits)) + ((127 - format.bias) << 23);
}

/* Encodes as encode_minifloat() does, but whatever is too large, or a NaN, takes the largest code. The format must have
 * -0. */
INLINE vi32 encode_saturating(vf32 x, FloatFormat format, int width) {
    const int shift = 23 - format.mantissa_bits;
    const int32_t smallest_normal = (128 - format.bias) << 23;
    const vi32 size = min_int((vi32)magnitude(x), splat(largest_bits(format)));
    const vi32 exponent = max_int(size & INFINITY_BITS, splat(smallest_normal));
    /* The last term adds the bias, modulo 256. */
    const vi32 magic = exponent + (shift << 23) + (-(smallest_normal >> shift) & 0xFF);
    const vi32 code = (vi32)((vf32)size + (vf32)magic) + (exponent >> shift);
    const int32_t sign = 1 << (width - 1);
    return (code & (sign - 1)) | ((vi32)((vu32)x >> (32 - width)) & sign);
}

/* Returns table[index] in each lane, from a table of 16 floats. */
INLINE vf32 look_up_16(const float *table, vi32 index) {
#if HAS_AVX512
    return _mm512_permutexvar_ps((__m512i)index, (vf32)load((const char *)table));
#elif LANES == 8
    const vf32 low = _mm256_permutevar8x32_ps((vf32)load((const char *)table), (__m256i)index);
    const vf32 high = _mm256_permutevar8x32_ps((vf32)load((const char *)(table + 8)), (__m256i)index);
    return _mm256_blendv_ps(low, high, (vf32)((vu32)index << 28));
#elif LANES == 4
    return (vf32)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)table), (uint8x16_t)(index * 0x04040404 + 0x03020100));
#else
    return splat_float(table[index[0]]);
#endif
}

/* Decodes float4_e2m1fn codes, which must be below 16. */
INLINE vf32 decode_float4(vi32 code) {
#if HAS_AVX512
    return _mm512_permutexvar_ps((__m512i)code,
                                 (vf32){0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6});
#elif LANES == 8
    /* The sign moves to the top together with the size's three bits, which the table cancels. */
    const vi32 sizes = (vi32)(vf32){0, 0.5f, 1, 1.5f, 2, 3, 4, 6} ^ lane_numbers() << 28;
    return (vf32)((vu32)_mm256_permutevar8x32_epi32((__m256i)sizes, (__m256i)code) ^ (vu32)code << 28);
#else
    const vi32 size = code & 7, half = splat(0x3F000000);
    return (vf32)(select_int(size > 1, (size << 22) + half, half & (size > 0)) | (vi32)((vu32)(code ^ size) << 28));
#endif
}

/* Says whether any byte of `codes` has a magnitude above `largest`, or is the NaN in the place of -0. Adding 0x7F -
 * largest to a magnitude carries into the byte's top bit exactly if it is above. */
INLINE bool any_special_float8(vu32 codes, FloatFormat format, uint32_t largest) {
    const uint32_t each_byte = 0x01010101;
    const vu32 sizes = codes & 0x7F * each_byte;
    vu32 special = sizes + (0x7F - largest) * each_byte;
    if (format.specials == SPECIALS_FNUZ) special |= codes & ~(sizes + 0x7F * each_byte);
    return any((vi32)((special & 0x80 * each_byte) != 0));
}

/* Loads a step of any fp8 format that has a sign. */
INLINE Floats load_float8(const char *from, FloatFormat format) {
#if HAS_FLOAT16
    /* Shifted into a float16, a finite code is its value times a power of two, subnormals included. */
    const int shift = 10 - format.mantissa_bits;
    if (!UNLIKELY(any_special_float8(load(from), format, MIN(format.largest_code, 0x7BFFu >> shift)))) {
        const int16_t kept_bits = (int16_t)(0x7F << shift | INT16_MIN);
        vi16 halves[2];
        for (int k = 0; k < 2; k++)
            halves[k] = (vi16)((vu16)widen_int8_to_16(from + 2 * k * LANES) << shift) & kept_bits;
        const vf32 scale = power_of_two(splat(15 - format.bias));
        return FLOATS(widen_float16((const char *)halves + 2 * k * LANES) * scale);
    }
#endif
    return FLOATS(decode_minifloat(widen_uint8(from + k * LANES), format, 8));
}

INLINE void store_float8(char *to, Floats x, FloatFormat format) {
    store_bytes(to, FLOATS(encode_minifloat(x.v[k], format, 8)));
}

#if HAS_FLOAT16
/* Stores whole vectors. A streaming kernel reads them back at once, which would stall after two narrower stores. */
INLINE void store_float16(char *to, Floats x) {
    for (int k = 0; k < 2; k++) store(to + k * VECTOR_BYTES, pack_float16(x.v[2 * k], x.v[2 * k + 1]));
}
#else
INLINE vf32 widen_float16(const char *from) { return decode_minifloat(widen_uint16(from), FLOAT16, 16); }
INLINE void store_float16(char *to, Floats x) { store_halves(to, FLOATS(encode_minifloat(x.v[k], FLOAT16, 16))); }
#endif

INLINE Floats load_float16(const char *from) { return FLOATS(widen_float16(from + 2 * k * LANES)); }

/* Leaves the nearest bfloat16, ties to even, in the high half. The addend carries into that half if the low one is
 * above 0x8000, or is exactly that below an odd high half. */
INLINE vu32 round_to_bfloat16(vf32 x) { return (vu32)x + 0x7FFF + ((vu32)x >> 16 & 1); }

INLINE vf32 widen_bfloat16(const char *from) { return (vf32)((vu32)widen_uint16(from) << 16); }
INLINE Floats load_bfloat16(const char *from) { return FLOATS(widen_bfloat16(from + 2 * k * LANES)); }
INLINE void store_bfloat16(char *to, Floats x) { store_high_halves(to, FLOATS(round_to_bfloat16(x.v[k]))); }

/* Widens the even or the odd elements of a vector of bfloat16, with one shift or mask and no shuffle:
 *
 *   a lane in memory   [ odd  | even ]
 *   even               [ even | 0    ]
 *   odd                [ odd  | 0    ] */
INLINE vf32 bfloat16_of_parity(const char *from, int odd) {
    return (vf32)(odd ? load(from) & 0xFFFF0000 : load(from) << 16);
}

/* Loads a step in the "unordered" form, where each half of it has its even elements before its odd ones. That is
 * quicker, and serves any kernel whose other operands are in the same order. */
INLINE Floats load_unordered_bfloat16(const char *from) {
    return FLOATS(bfloat16_of_parity(from + k / 2 * VECTOR_BYTES, k % 2));
}

/* Stores the high 16 bits of each lane of an unordered step, in the elements' true order. */
INLINE void store_unordered_high_halves(char *to, Floats x) {
    for (int k = 0; k < 2; k++) {
        const vu32 even = (vu32)x.v[2 * k] >> 16, odd = (vu32)x.v[2 * k + 1];
#if LANES == 8
        store(to + k * VECTOR_BYTES, (vu32)_mm256_blend_epi16((__m256i)even, (__m256i)odd, 0xAA));
#else
        store(to + k * VECTOR_BYTES, even | (odd & 0xFFFF0000));
#endif
    }
}

INLINE void store_unordered_bfloat16(char *to, Floats x) {
    store_unordered_high_halves(to, FLOATS(round_to_bfloat16(x.v[k])));
}

INLINE Floats load_uint8(const char *from) { return FLOATS(to_float(widen_uint8(from + k * LANES))); }

/* Returns the nearest integer in [low, high], and 0 for NaN. */
INLINE vi32 to_integer(vf32 x, float low, float high) {
    return nearest_int(clamp((vf32)((vi32)x & ~is_nan(x)), splat_float(low), splat_float(high)));
}

INLINE uint64_t double_bits(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE double as_double(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

INLINE double positive_nan(double x) { return x == x ? x : as_double(0x7FF8000000000000); }

/* Rounding to odd at 16 significant bits, and then to 11 or fewer, equals rounding once. 16 bits is what a float32
 * subnormal still holds at bfloat16's smallest tie, so the step to float32 cannot disturb the result. */
#define BELOW_16_BITS ((UINT64_C(1) << 37) - 1)

/* Loads a step of float64 as floats that can be rounded again to a narrow format. To round to odd is to truncate, and
 * then to set the last bit if anything was lost. */
INLINE Floats load_float64_as_odd(const char *from) {
    return FLOATS(narrow_float64(from + 2 * k * VECTOR_BYTES, BELOW_16_BITS));
}
