/* The instruction set for AArch64, where NEON and the float16 conversions are always present. scalar.c and vectors.h
 * say what each operation does. */
#if defined(__aarch64__)
#include <arm_neon.h>

#define ISA neon
#define LANES 4
#define HAS_FLOAT16 1
#define HAS_SHUFFLES 1
#define HAS_STREAMING 0 /* Arm cores notice long runs of stores and stop allocating cache lines by themselves */
#define HAS_INT64_CASTS 1
#define HAS_AVX512 0
#include "vectors.h"

INLINE uint8x8_t load32(const char *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return vreinterpret_u8_u32(vdup_n_u32(word));
}

INLINE uint8x8_t load64(const char *from) { return vld1_u8((const uint8_t *)from); }

INLINE vi32 widen_uint8(const char *from) { return (vi32)vmovl_u16(vget_low_u16(vmovl_u8(load32(from)))); }
INLINE vi32 widen_int8(const char *from) { return (vi32)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)load32(from)))); }
INLINE vi32 widen_uint16(const char *from) { return (vi32)vmovl_u16((uint16x4_t)load64(from)); }
INLINE vi32 widen_int16(const char *from) { return (vi32)vmovl_s16((int16x4_t)load64(from)); }
INLINE vi16 widen_int8_to_16(const char *from) { return (vi16)vmovl_s8((int8x8_t)load64(from)); }
INLINE vf32 widen_float16(const char *from) { return (vf32)vcvt_f32_f16(vreinterpret_f16_u8(load64(from))); }
INLINE void narrow_float16(char *to, vf32 x) { vst1_u8((uint8_t *)to, vreinterpret_u8_f16(vcvt_f16_f32(x))); }

INLINE vu32 pack_float16(vf32 a, vf32 b) { return (vu32)vcvt_high_f16_f32(vcvt_f16_f32(a), b); }
INLINE vu32 pack_halves(vi32 a, vi32 b) { return (vu32)vuzp1q_u16((uint16x8_t)a, (uint16x8_t)b); }
INLINE vu32 pack_masks(vi16 a, vi16 b) { return (vu32)vuzp1q_u8((uint8x16_t)a, (uint8x16_t)b); }

INLINE vu32 pack_bytes(vi32 a, vi32 b, vi32 c, vi32 d) {
    return pack_masks((vi16)pack_halves(a, b), (vi16)pack_halves(c, d));
}

INLINE vi32 half_of_int64(const char *from, bool high) {
    const uint32x4_t a = load(from), b = load(from + VECTOR_BYTES);
    return (vi32)(high ? vuzp2q_u32(a, b) : vuzp1q_u32(a, b));
}

INLINE vf32 narrow_float64(const char *from, uint64_t sticky) {
    uint64x2_t low = vdupq_n_u64(sticky);
    float32x2_t halves[2];
    for (int k = 0; k < 2; k++) {
        uint64x2_t bits = (uint64x2_t)load(from + k * VECTOR_BYTES);
        if (sticky) bits = ~low & (bits | ((bits & low) + low));
        halves[k] = vcvt_f32_f64((float64x2_t)bits);
    }
    return vcombine_f32(halves[0], halves[1]);
}

INLINE vi32 load_float64_within(const char *from, double low, double high) {
    int64x2_t whole[2];
    for (int k = 0; k < 2; k++) {
        const float64x2_t x = (float64x2_t)load(from + k * VECTOR_BYTES);
        whole[k] = vcvtnq_s64_f64(vminq_f64(vmaxq_f64(x, vdupq_n_f64(low)), vdupq_n_f64(high)));
    }
    return half_of_int64((const char *)whole, false);
}

INLINE void widen_to_float64(char *to, vf32 x) {
    store(to, (vu32)vcvt_f64_f32(vget_low_f32(x)));
    store(to + VECTOR_BYTES, (vu32)vcvt_high_f64_f32(x));
}

INLINE bool any(vi32 mask) { return vmaxvq_u32((uint32x4_t)mask); }
INLINE vi32 either_nan(vf32 a, vf32 b) { return ~((a == a) & (b == b)); }
INLINE vi32 select_int(vi32 mask, vi32 yes, vi32 no) { return vbslq_s32((uint32x4_t)mask, yes, no); }
INLINE vi32 min_int(vi32 a, vi32 b) { return vminq_s32(a, b); }
INLINE vi32 max_int(vi32 a, vi32 b) { return vmaxq_s32(a, b); }
INLINE vf32 clamp(vf32 x, vf32 low, vf32 high) { return vminq_f32(high, vmaxq_f32(low, x)); }
INLINE vf32 at_least(vf32 x, float low) { return vmaxq_f32(splat_float(low), x); }
INLINE vf32 at_most(vf32 x, float high) { return vminq_f32(splat_float(high), x); }
INLINE bool any_nan_in(vf32 a, vf32 b, vf32 c, vf32 d) { return any(either_nan(a, b) | either_nan(c, d)); }
INLINE vf32 fused(vf32 x, vf32 y, vf32 z) { return vfmaq_f32(z, x, y); }
INLINE vf32 square_root(vf32 x) { return vsqrtq_f32(x); }
INLINE vi32 nearest_int(vf32 x) { return vcvtnq_s32_f32(x); }
INLINE vf32 round_even(vf32 x) { return vrndnq_f32(x); }
INLINE vf32 round_down(vf32 x) { return vrndmq_f32(x); }
INLINE vf32 round_up(vf32 x) { return vrndpq_f32(x); }
INLINE vf32 round_to_zero(vf32 x) { return vrndq_f32(x); }

INLINE vbytes16 shuffle_bytes(vbytes16 bytes, vbytes16 mask) { return vqtbl1q_u8(bytes, mask); }

INLINE vu32 shuffle_segments(vu32 bytes, vu32 mask) { return (vu32)shuffle_bytes((vbytes16)bytes, (vbytes16)mask); }

/* A vector is one segment here, so there is no second one to load and nothing to reverse. */
INLINE vu32 join_segments(const char *from, const int64_t *offsets, size_t n) {
    (void)n;
    return load(from + offsets[0]);
}

INLINE vu32 reverse_segments(vu32 x) { return x; }

#define ZIP(suffix, type) (vu32)(high ? vzip2q_##suffix((type)a, (type)b) : vzip1q_##suffix((type)a, (type)b))

INLINE vu32 zip(vu32 a, vu32 b, size_t itemsize, bool high) {
    switch (itemsize) {
    case 1: return ZIP(u8, uint8x16_t);
    case 2: return ZIP(u16, uint16x8_t);
    case 4: return ZIP(u32, uint32x4_t);
    default: return ZIP(u64, uint64x2_t);
    }
}

INLINE vu32 multiply_pairs(vu32 a, vi32 b) {
    const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (vu32)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

INLINE vu16 multiply_byte_pairs(vu32 a, vi32 b) {
    return ((vu16)a & 0xFF) * (vu16)((vi16)((vu16)b << 8) >> 8) + ((vu16)a >> 8) * (vu16)((vi16)b >> 8);
}

INLINE vu16 upper_halves(vu32 a, vu32 b) { return vuzp2q_u16((uint16x8_t)a, (uint16x8_t)b); }

INLINE vu16 multiply_high(vi16 a, vi16 b) {
    return upper_halves((vu32)vmull_s16(vget_low_s16(a), vget_low_s16(b)), (vu32)vmull_high_s16(a, b));
}

INLINE vu32 clamp_to_bytes(vi16 a, vi16 b) { return (vu32)vqmovun_high_s16(vqmovun_s16(a), b); }

#include "table.h"
#endif
