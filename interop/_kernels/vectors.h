/* The vector types that every kernel is written in. An instruction set defines the macros below, includes this file,
 * supplies the few operations that C's vector operators lack, and then includes table.h.
 *
 *   ISA               its name
 *   LANES             how many float32 fit in a vector
 *   HAS_FLOAT16       it has widen_float16(), narrow_float16(), pack_float16() and widen_int8_to_16()
 *   HAS_STREAMING     it has stream() and fence_streaming_stores(), for stores that bypass the cache
 *   HAS_INT64_CASTS   plain C casts between 64-bit integers and floats are fast
 *   HAS_AVX512        the kernels may use AVX-512 intrinsics directly
 *   HAS_SHUFFLES      it has the following operations, where a segment is 16 bytes of a vector
 *
 *   shuffle_bytes(bytes, mask)       byte i is bytes[mask[i]], or 0 where the mask's byte is 0xFF
 *   shuffle_segments(bytes, mask)    the same within each segment
 *   join_segments(from, offsets, n)  loads segment k from `from + offsets[k * n]`
 *   reverse_segments(x)              reverses the order of the segments
 *   zip(a, b, itemsize, high)        interleaves the items of the low or the high half of each segment of a and b
 *   multiply_pairs(a, b)             takes each lane as two int16, and adds their two products
 *   multiply_byte_pairs(a, b)        adds the two products of a's uint8 and b's int8 in each int16, where that fits
 *   multiply_high(a, b)              gives the upper half of the product of each two int16
 *   upper_halves(a, b)               gives the upper half of each lane, in the order that they had before a `zip`
 *   clamp_to_bytes(a, b)             clamps int16 to bytes, in the order that they had before a `zip` */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "interop needs a little-endian processor"
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum {
    VECTOR_BYTES = 4 * LANES,
    STEP = 4 * LANES, /* the elements that a kernel handles at once: four vectors of float32, or one of bytes */
};

typedef float vf32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vi16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vbytes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vbytes16 __attribute__((vector_size(SHUFFLE_BYTES)));

/* Arrays are borrowed at any alignment, so all memory is reached through this type. */
#define ANY_ALIGNMENT(type, name) typedef type name __attribute__((aligned(1), may_alias))
ANY_ALIGNMENT(vu32, any_vu32);
ANY_ALIGNMENT(vbytes16, any_vbytes16);

INLINE vu32 load(const char *from) { return *(const any_vu32 *)from; }
INLINE void store(char *to, vu32 value) { *(any_vu32 *)to = value; }

/* Returns a vector with `value` in every lane. */
INLINE vi32 splat(int32_t value) { return (vi32){0} + value; }

/* Returns {0, 1, 2, ...}. */
INLINE vi32 lane_numbers(void) {
    return (vi32)load((const char *)(const int32_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
}

/* Returns a vector with `value` in every lane. Adding zero, in place of subtracting it, would lose the sign of -0. */
INLINE vf32 splat_float(float value) { return value - (vf32){0}; }
