/* The instruction set in portable C, with vectors of one lane. The comments here define each operation for the other
 * instruction sets too. vectors.h defines those that this one lacks. */
#define ISA scalar
#define LANES 1
#define HAS_FLOAT16 0
#define HAS_SHUFFLES 0
#define HAS_STREAMING 0
#define HAS_INT64_CASTS 1
#define HAS_AVX512 0
#include "vectors.h"

/* Load LANES narrow integers. */
INLINE vi32 widen_uint8(const char *from) { return splat((uint8_t)from[0]); }
INLINE vi32 widen_int8(const char *from) { return splat((int8_t)from[0]); }
INLINE vi32 widen_uint16(const char *from) { return widen_uint8(from) | widen_uint8(from + 1) << 8; }
INLINE vi32 widen_int16(const char *from) { return widen_uint8(from) | widen_int8(from + 1) * 256; }

/* Join vectors whose lanes fit the narrower unsigned type or, for masks, are 0 or -1. */
INLINE vu32 pack_halves(vi32 a, vi32 b) { return (vu32)a | (vu32)b << 16; }
INLINE vu32 pack_bytes(vi32 a, vi32 b, vi32 c, vi32 d) { return pack_halves(a | b << 8, c | d << 8); }

INLINE vu32 pack_masks(vi16 a, vi16 b) {
    return pack_bytes(splat(a[0] & 0xFF), splat(a[1] & 0xFF), splat(b[0] & 0xFF), splat(b[1] & 0xFF));
}

/* Load the low or the high half of LANES 64-bit integers. */
INLINE vi32 half_of_int64(const char *from, bool high) { return (vi32)load(from + (high ? 4 : 0)); }

/* Load LANES doubles and round them to float, after folding the `sticky` low bits into the bit above them. */
INLINE vf32 narrow_float64(const char *from, uint64_t sticky) {
    uint64_t bits;
    double value;
    memcpy(&bits, from, sizeof bits);
    bits = ~sticky & (bits | ((bits & sticky) + sticky));
    memcpy(&value, &bits, sizeof value);
    return (vf32){(float)value};
}

/* Load LANES doubles as the nearest integers in [low, high], modulo 2^32, and 0 for NaN. */
INLINE vi32 load_float64_within(const char *from, double low, double high) {
    double x;
    memcpy(&x, from, sizeof x);
    return splat((int32_t)llrint(x != x ? 0 : x < low ? low : x > high ? high : x));
}

/* Store the lanes as LANES doubles. */
INLINE void widen_to_float64(char *to, vf32 x) { memcpy(to, &(double){x[0]}, sizeof(double)); }

/* A mask has 0 or -1 in each lane. `any` says whether one is set, and `select_int` takes `yes` where it is. */
INLINE bool any(vi32 mask) { return mask[0]; }
INLINE vi32 either_nan(vf32 a, vf32 b) { return splat(-isunordered(a[0], b[0])); }
INLINE vi32 select_int(vi32 mask, vi32 yes, vi32 no) { return (mask & yes) | (~mask & no); }
INLINE vi32 min_int(vi32 a, vi32 b) { return splat(a[0] < b[0] ? a[0] : b[0]); }
INLINE vi32 max_int(vi32 a, vi32 b) { return splat(a[0] > b[0] ? a[0] : b[0]); }

/* Limit each lane. In these three, a NaN stays a NaN. */
INLINE vf32 clamp(vf32 x, vf32 low, vf32 high) { return x[0] < low[0] ? low : x[0] > high[0] ? high : x; }
INLINE vf32 at_least(vf32 x, float low) { return x[0] < low ? splat_float(low) : x; }
INLINE vf32 at_most(vf32 x, float high) { return x[0] > high ? splat_float(high) : x; }

INLINE bool any_nan_in(vf32 a, vf32 b, vf32 c, vf32 d) { return any(either_nan(a, b) | either_nan(c, d)); }

/* x * y + z, rounded once. */
INLINE vf32 fused(vf32 x, vf32 y, vf32 z) { return (vf32){fmaf(x[0], y[0], z[0])}; }
INLINE vf32 square_root(vf32 x) { return (vf32){sqrtf(x[0])}; }

/* The nearest integer, ties to even. x must lie in int32's range. */
INLINE vi32 nearest_int(vf32 x) { return splat((int32_t)lrintf(x[0])); }

/* Round to a whole number, which stays a float. */
INLINE vf32 round_even(vf32 x) { return (vf32){rintf(x[0])}; }
INLINE vf32 round_down(vf32 x) { return (vf32){floorf(x[0])}; }
INLINE vf32 round_up(vf32 x) { return (vf32){ceilf(x[0])}; }
INLINE vf32 round_to_zero(vf32 x) { return (vf32){truncf(x[0])}; }

#include "table.h"
