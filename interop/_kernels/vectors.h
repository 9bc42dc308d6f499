/* The vector types that every kernel is written in. An instruction set defines LANES, includes this file, supplies the
 * few operations that C's vector operators lack, and then includes table.h. */
#include <math.h>
#include <string.h>

#include "kernels.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "interop needs a little-endian processor"
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum { VECTOR_BYTES = 4 * LANES, STEP = 4 * LANES };

typedef float vf32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vi16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vbytes16 __attribute__((vector_size(SHUFFLE_BYTES)));

/* Arrays are borrowed at any alignment, so all memory is reached through this type. */
#define ANY_ALIGNMENT(type, name) typedef type name __attribute__((aligned(1), may_alias))
ANY_ALIGNMENT(vu32, any_vu32);
ANY_ALIGNMENT(vbytes16, any_vbytes16);

INLINE vu32 load(const char *from) { return *(const any_vu32 *)from; }
INLINE void store(char *to, vu32 value) { *(any_vu32 *)to = value; }
INLINE vi32 splat(int32_t value) { return (vi32){0} + value; }
INLINE vi32 lane_numbers(void) {
    return (vi32)load((const char *)(const int32_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
}
INLINE vf32 splat_float(float value) { return value - (vf32){0}; }
