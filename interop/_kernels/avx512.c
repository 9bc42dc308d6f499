/* The instruction set for x86-64 with AVX-512 F, BW, DQ and VL. Only this file is compiled for them; dispatch.c checks
 * the CPU first. scalar.c and vectors.h say what each operation does. */
#if defined(__x86_64__)
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "intrinsics.h"
#include "processor.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,f16c,fma"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,f16c,fma,prefer-vector-width=512")
/* GCC's own headers leave a vector undefined on purpose. */
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define ISA avx512
#define LANES 16
#define HAS_FLOAT16 1
#define HAS_SHUFFLES 1
#define HAS_STREAMING 1
#define HAS_INT64_CASTS 1
#define HAS_AVX512 1
#include "vectors.h"

/* What x86.h needs to know of the vector width. */
#define WIDE(name) _mm512_##name
#define ROUND_LANES _mm512_roundscale_ps
#define JOIN_HALVES(low, high) _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1)
typedef __m512i Integers;
typedef __m512d Doubles;
#include "x86.h"

INLINE __m256i load256(const char *from) { return _mm256_loadu_si256((const __m256i_u *)from); }

INLINE vi32 widen_uint8(const char *from) { return (vi32)_mm512_cvtepu8_epi32(load128(from)); }
INLINE vi32 widen_int8(const char *from) { return (vi32)_mm512_cvtepi8_epi32(load128(from)); }
INLINE vi32 widen_uint16(const char *from) { return (vi32)_mm512_cvtepu16_epi32(load256(from)); }
INLINE vi32 widen_int16(const char *from) { return (vi32)_mm512_cvtepi16_epi32(load256(from)); }
INLINE vi16 widen_int8_to_16(const char *from) { return (vi16)_mm512_cvtepi8_epi16(load256(from)); }
INLINE vf32 widen_float16(const char *from) { return _mm512_cvtph_ps(load256(from)); }

INLINE void narrow_float16(char *to, vf32 x) {
    _mm256_storeu_si256((__m256i_u *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

/* Restores the order of a pack's result, since the packs work within each 128-bit quarter. */
INLINE vu32 in_order(__m512i packed) {
    return (vu32)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed);
}

INLINE vu32 pack_halves(vi32 a, vi32 b) { return in_order(_mm512_packus_epi32((__m512i)a, (__m512i)b)); }
INLINE vu32 pack_masks(vi16 a, vi16 b) { return in_order(_mm512_packs_epi16((__m512i)a, (__m512i)b)); }

INLINE vu32 pack_bytes(vi32 a, vi32 b, vi32 c, vi32 d) {
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m512i first = _mm512_packus_epi32((__m512i)a, (__m512i)b),
                  second = _mm512_packus_epi32((__m512i)c, (__m512i)d);
    return (vu32)_mm512_permutexvar_epi32(order, _mm512_packus_epi16(first, second));
}

INLINE vi32 half_of_int64(const char *from, bool high) {
    const vi32 order = (vi32){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30} + (int32_t)high;
    return (vi32)_mm512_permutex2var_epi32((__m512i)load(from), (__m512i)order, (__m512i)load(from + VECTOR_BYTES));
}

INLINE vf32 narrow_float64(const char *from, uint64_t sticky) {
    const __m512i low = _mm512_set1_epi64((int64_t)sticky);
    __m256 halves[2];
    for (int k = 0; k < 2; k++) {
        __m512i bits = (__m512i)load(from + k * VECTOR_BYTES);
        if (sticky) bits = ~low & (bits | _mm512_add_epi64(bits & low, low));
        halves[k] = _mm512_cvtpd_ps((__m512d)bits);
    }
    return _mm512_insertf32x8(_mm512_castps256_ps512(halves[0]), halves[1], 1);
}

INLINE void widen_to_float64(char *to, vf32 x) {
    store(to, (vu32)_mm512_cvtps_pd(_mm512_castps512_ps256(x)));
    store(to + VECTOR_BYTES, (vu32)_mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1)));
}

INLINE bool any(vi32 mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }
INLINE vi32 either_nan(vf32 a, vf32 b) { return (vi32)_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q)); }
INLINE vi32 select_int(vi32 mask, vi32 yes, vi32 no) { return (mask & yes) | (~mask & no); }

INLINE bool any_nan_in(vf32 a, vf32 b, vf32 c, vf32 d) {
    return !_kortestz_mask16_u8(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q), _mm512_cmp_ps_mask(c, d, _CMP_UNORD_Q));
}

INLINE vu32 join_segments(const char *from, const int64_t *offsets, size_t n) {
    const __m256i low = _mm256_set_m128i(load128(from + offsets[n]), load128(from + offsets[0]));
    const __m256i high = _mm256_set_m128i(load128(from + offsets[3 * n]), load128(from + offsets[2 * n]));
    return (vu32)JOIN_HALVES(low, high);
}

INLINE vu32 reverse_segments(vu32 x) { return (vu32)_mm512_shuffle_i64x2((__m512i)x, (__m512i)x, 0x1B); }

#include "table.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
