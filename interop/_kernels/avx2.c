/* The instruction set for x86-64 with AVX2, F16C and FMA. Only this file is compiled for them; dispatch.c checks the
 * CPU first. scalar.c and vectors.h say what each operation does. */
#if defined(__x86_64__)
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "intrinsics.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,f16c,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,f16c,fma")
#endif

#define ISA avx2
#define LANES 8
#define HAS_FLOAT16 1
#define HAS_SHUFFLES 1
#define HAS_STREAMING 1
#define HAS_INT64_CASTS 0
#define HAS_AVX512 0
#include "vectors.h"

/* What x86.h needs to know of the vector width. */
#define WIDE(name) _mm256_##name
#define ROUND_LANES _mm256_round_ps
#define JOIN_HALVES _mm256_setr_m128i
typedef __m256i Integers;
typedef __m256d Doubles;
#include "x86.h"

INLINE __m128i load64(const char *from) { return _mm_loadl_epi64((const __m128i_u *)from); }

INLINE vi32 widen_uint8(const char *from) { return (vi32)_mm256_cvtepu8_epi32(load64(from)); }
INLINE vi32 widen_int8(const char *from) { return (vi32)_mm256_cvtepi8_epi32(load64(from)); }
INLINE vi32 widen_uint16(const char *from) { return (vi32)_mm256_cvtepu16_epi32(load128(from)); }
INLINE vi32 widen_int16(const char *from) { return (vi32)_mm256_cvtepi16_epi32(load128(from)); }
INLINE vi16 widen_int8_to_16(const char *from) { return (vi16)_mm256_cvtepi8_epi16(load128(from)); }
INLINE vf32 widen_float16(const char *from) { return _mm256_cvtph_ps(load128(from)); }

INLINE void narrow_float16(char *to, vf32 x) {
    _mm_storeu_si128((__m128i_u *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

/* The packs work within each 128-bit half, so a permutation restores the order. Lanes must fit the unsigned type. */
INLINE vu32 pack_halves(vi32 a, vi32 b) {
    return (vu32)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)a, (__m256i)b), 0xD8);
}

INLINE vu32 pack_bytes(vi32 a, vi32 b, vi32 c, vi32 d) {
    __m256i bytes =
        _mm256_packus_epi16(_mm256_packus_epi32((__m256i)a, (__m256i)b), _mm256_packus_epi32((__m256i)c, (__m256i)d));
    return (vu32)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE vu32 pack_masks(vi16 a, vi16 b) {
    return (vu32)_mm256_permute4x64_epi64(_mm256_packs_epi16((__m256i)a, (__m256i)b), 0xD8);
}

INLINE vi32 half_of_int64(const char *from, bool high) {
    const __m256 a = (__m256)load(from), b = (__m256)load(from + VECTOR_BYTES);
    const __m256 halves = high ? _mm256_shuffle_ps(a, b, 0xDD) : _mm256_shuffle_ps(a, b, 0x88);
    return (vi32)_mm256_permute4x64_epi64((__m256i)halves, 0xD8);
}

INLINE vf32 narrow_float64(const char *from, uint64_t sticky) {
    __m256i low = _mm256_set1_epi64x((int64_t)sticky);
    __m128 halves[2];
    for (int k = 0; k < 2; k++) {
        __m256i bits = (__m256i)load(from + k * VECTOR_BYTES);
        if (sticky) bits = ~low & (bits | _mm256_add_epi64(bits & low, low));
        halves[k] = _mm256_cvtpd_ps((__m256d)bits);
    }
    return _mm256_set_m128(halves[1], halves[0]);
}

INLINE void widen_to_float64(char *to, vf32 x) {
    store(to, (vu32)_mm256_cvtps_pd(_mm256_castps256_ps128(x)));
    store(to + VECTOR_BYTES, (vu32)_mm256_cvtps_pd(_mm256_extractf128_ps(x, 1)));
}

INLINE bool any(vi32 mask) { return _mm256_movemask_ps((__m256)mask); }
INLINE vi32 either_nan(vf32 a, vf32 b) { return (vi32)_mm256_cmp_ps(a, b, _CMP_UNORD_Q); }

INLINE vi32 select_int(vi32 mask, vi32 yes, vi32 no) {
    return (vi32)_mm256_blendv_ps((__m256)no, (__m256)yes, (__m256)mask);
}

INLINE bool any_nan_in(vf32 a, vf32 b, vf32 c, vf32 d) { return any(either_nan(a, b) | either_nan(c, d)); }

INLINE vu32 join_segments(const char *from, const int64_t *offsets, size_t n) {
    return (vu32)_mm256_set_m128i(load128(from + offsets[n]), load128(from + offsets[0]));
}

INLINE vu32 reverse_segments(vu32 x) { return (vu32)_mm256_permute2x128_si256((__m256i)x, (__m256i)x, 1); }

#include "table.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
