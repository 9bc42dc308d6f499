/* The operations that the two x86-64 instruction sets share. scalar.c and vectors.h say what each one does. */

INLINE __m128i load128(const char *from) { return _mm_loadu_si128((const __m128i_u *)from); }

INLINE vbytes16 shuffle_bytes(vbytes16 bytes, vbytes16 mask) {
    return (vbytes16)_mm_shuffle_epi8((__m128i)bytes, (__m128i)mask);
}

INLINE void fence_streaming_stores(void) { _mm_sfence(); }

/* The rest differ only in the prefix of their intrinsics, which WIDE supplies. */
#define ROUNDING(name, direction) \
    INLINE vf32 name(vf32 x) { return ROUND_LANES(x, _MM_FROUND_TO_##direction | _MM_FROUND_NO_EXC); }
ROUNDING(round_even, NEAREST_INT)
ROUNDING(round_down, NEG_INF)
ROUNDING(round_up, POS_INF)
ROUNDING(round_to_zero, ZERO)

/* Stores a vector at an aligned address, past the cache. */
INLINE void stream(char *to, vu32 value) { WIDE(stream_ps)((float *)to, (vf32)value); }

INLINE vi32 min_int(vi32 a, vi32 b) { return (vi32)WIDE(min_epi32)((Integers)a, (Integers)b); }
INLINE vi32 max_int(vi32 a, vi32 b) { return (vi32)WIDE(max_epi32)((Integers)a, (Integers)b); }
INLINE vf32 clamp(vf32 x, vf32 low, vf32 high) { return WIDE(min_ps)(high, WIDE(max_ps)(low, x)); }
INLINE vf32 at_least(vf32 x, float low) { return WIDE(max_ps)(splat_float(low), x); }
INLINE vf32 at_most(vf32 x, float high) { return WIDE(min_ps)(splat_float(high), x); }
INLINE vf32 fused(vf32 x, vf32 y, vf32 z) { return WIDE(fmadd_ps)(x, y, z); }
INLINE vf32 square_root(vf32 x) { return WIDE(sqrt_ps)(x); }
INLINE vi32 nearest_int(vf32 x) { return (vi32)WIDE(cvtps_epi32)(x); }
INLINE vu32 shuffle_segments(vu32 bytes, vu32 mask) {
    return (vu32)WIDE(shuffle_epi8)((Integers)bytes, (Integers)mask);
}

INLINE vu32 pack_float16(vf32 a, vf32 b) {
    return (vu32)JOIN_HALVES(WIDE(cvtps_ph)(a, _MM_FROUND_TO_NEAREST_INT),
                             WIDE(cvtps_ph)(b, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vu32 zip(vu32 left, vu32 right, size_t itemsize, bool high) {
    const Integers a = (Integers)left, b = (Integers)right;
    switch (itemsize) {
    case 1: return (vu32)(high ? WIDE(unpackhi_epi8)(a, b) : WIDE(unpacklo_epi8)(a, b));
    case 2: return (vu32)(high ? WIDE(unpackhi_epi16)(a, b) : WIDE(unpacklo_epi16)(a, b));
    case 4: return (vu32)(high ? WIDE(unpackhi_epi32)(a, b) : WIDE(unpacklo_epi32)(a, b));
    default: return (vu32)(high ? WIDE(unpackhi_epi64)(a, b) : WIDE(unpacklo_epi64)(a, b));
    }
}

INLINE vu32 multiply_pairs(vu32 a, vi32 b) { return (vu32)WIDE(madd_epi16)((Integers)a, (Integers)b); }

INLINE vu16 multiply_byte_pairs(vu32 a, vi32 b) { return (vu16)WIDE(maddubs_epi16)((Integers)a, (Integers)b); }
INLINE vu16 multiply_high(vi16 a, vi16 b) { return (vu16)WIDE(mulhi_epi16)((Integers)a, (Integers)b); }

INLINE vu16 upper_halves(vu32 a, vu32 b) {
    return (vu16)WIDE(packs_epi32)((Integers)((vi32)a >> 16), (Integers)((vi32)b >> 16));
}

INLINE vu32 clamp_to_bytes(vi16 a, vi16 b) { return (vu32)WIDE(packus_epi16)((Integers)a, (Integers)b); }

INLINE vi32 half_of_int64(const char *from, bool high);

/* Most of the clamping is free: the maximum with a NaN is its second operand, and the conversion gives the lowest
 * integer for whatever is too low. Past int32, adding 1.5 * 2^52 rounds, and leaves the integer in the low bits. */
INLINE vi32 load_float64_within(const char *from, double low, double high) {
    Doubles capped[2];
    for (int k = 0; k < 2; k++) {
        const Doubles x = (Doubles)load(from + k * VECTOR_BYTES);
        const Doubles number = low == 0 ? WIDE(max_pd)(x, (Doubles){0}) : (Doubles)((Integers)x & (Integers)(x == x));
        capped[k] = WIDE(min_pd)(number, WIDE(set1_pd)(high));
    }
    if (high > INT32_MAX) return half_of_int64((char *)(Doubles[]){capped[0] + 0x1.8p52, capped[1] + 0x1.8p52}, false);
    const vi32 whole = (vi32)JOIN_HALVES(WIDE(cvtpd_epi32)(capped[0]), WIDE(cvtpd_epi32)(capped[1]));
    return low == 0 || low == INT32_MIN ? whole : max_int(whole, splat((int32_t)low));
}
