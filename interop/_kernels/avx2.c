/* x86-64 with AVX2, F16C and FMA. Only this file is compiled for them; dispatch.c checks the CPU first. */
#if defined(__x86_64__)
#include <immintrin.h>
#include <math.h>
#include <string.h>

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
#define HAS_AVX512 0
#include "vectors.h"

INLINE __m128i load64(const char *from) { return _mm_loadl_epi64((const __m128i_u *)from); }
INLINE __m128i load128(const char *from) { return _mm_loadu_si128((const __m128i_u *)from); }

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
INLINE vi32 pick(vi32 mask, vi32 yes, vi32 no) { return (vi32)_mm256_blendv_ps((__m256)no, (__m256)yes, (__m256)mask); }
INLINE vi32 min_int(vi32 a, vi32 b) { return (vi32)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE vi32 max_int(vi32 a, vi32 b) { return (vi32)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE vf32 clamp(vf32 x, vf32 low, vf32 high) { return _mm256_min_ps(high, _mm256_max_ps(low, x)); }
INLINE bool any_nan_in(vf32 a, vf32 b, vf32 c, vf32 d) { return any(either_nan(a, b) | either_nan(c, d)); }
INLINE vf32 fused(vf32 x, vf32 y, vf32 z) { return _mm256_fmadd_ps(x, y, z); }
INLINE vf32 square_root(vf32 x) { return _mm256_sqrt_ps(x); }
INLINE vi32 nearest_int(vf32 x) { return (vi32)_mm256_cvtps_epi32(x); }
INLINE vf32 round_even(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vf32 round_down(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
INLINE vf32 round_up(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC); }
INLINE vf32 round_to_zero(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC); }

INLINE vbytes16 shuffle_bytes(vbytes16 bytes, vbytes16 mask) {
    return (vbytes16)_mm_shuffle_epi8((__m128i)bytes, (__m128i)mask);
}

INLINE vu32 shuffle_segments(vu32 bytes, vu32 mask) { return (vu32)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)mask); }

INLINE vu32 load_segments(const char *from, ptrdiff_t distance) {
    return (vu32)_mm256_set_m128i(load128(from + distance), load128(from));
}

INLINE vu32 zip(vu32 left, vu32 right, size_t itemsize, bool high) {
    __m256i a = (__m256i)left, b = (__m256i)right;
    switch (itemsize) {
    case 1: return (vu32)(high ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b));
    case 2: return (vu32)(high ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b));
    case 4: return (vu32)(high ? _mm256_unpackhi_epi32(a, b) : _mm256_unpacklo_epi32(a, b));
    default: return (vu32)(high ? _mm256_unpackhi_epi64(a, b) : _mm256_unpacklo_epi64(a, b));
    }
}

/* In 16-byte pieces, which is all the alignment that NumPy's arrays have. */
INLINE void stream(char *to, const char *from) { _mm_stream_si128((__m128i *)to, load128(from)); }

static void finish_streaming(void) { _mm_sfence(); }

#include "table.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
