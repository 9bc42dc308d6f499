/* What the kernels along an axis share: their working memory, and access to a bundle's elements.
 *
 * A wide bundle is worked on in one of two ways. If `inner` is 1, vectors lie *along* a line, and their lanes are
 * combined at its end. Otherwise they lie *across* the lines, with a line in each lane. A last, partial vector overlaps
 * the one before it. */
#ifndef INTEROP_BUNDLES_H
#define INTEROP_BUNDLES_H

#include "axis_kernels.h"

/* The parts of a kernel's working memory. Their odd size keeps them from competing for the same cache sets. */
enum { WORK_PART_BYTES = AXIS_WORK_BYTES / 4 - 1216, DENSE_PART = 0, WIDE_PART = 1, FLOATS_PART = 2, LINES_PART = 3 };
INLINE char *work_part(char *work, int part) { return work + part * WORK_PART_BYTES; }

INLINE size_t size_of_item(ItemType type) {
    return type <= IN_BFLOAT16 ? 2 : type == IN_FLOAT32 || type == IN_INT32 ? 4 : 8;
}

/* Calls an inline function with the type as a constant last argument. */
#define FOR_ITEM_TYPE(type, function, ...)                        \
    ((type) == IN_FLOAT16    ? function(__VA_ARGS__, IN_FLOAT16)  \
     : (type) == IN_BFLOAT16 ? function(__VA_ARGS__, IN_BFLOAT16) \
                             : function(__VA_ARGS__, IN_FLOAT32))

INLINE vf32 load_floats(const char *from, ItemType type) {
    return type == IN_FLOAT16 ? widen_float16(from) : type == IN_BFLOAT16 ? widen_bfloat16(from) : (vf32)load(from);
}

/* Stores the low halves of the lanes, whose high halves must be 0. */
INLINE void store_low_halves(char *to, vi32 x) {
    const vu32 packed = pack_halves(x, x);
    memcpy(to, &packed, 2 * LANES);
}

/* Stores a vector whose NaNs are the plain quiet one. A tie between two bfloat16 values goes away from zero. */
INLINE void store_floats(char *to, vf32 x, ItemType type) {
    if (type == IN_FLOAT32) store(to, (vu32)x);
    else if (type == IN_BFLOAT16) store_low_halves(to, (vi32)(((vu32)x + 0x8000) >> 16));
#if HAS_FLOAT16
    else narrow_float16(to, x);
#else
    else store_low_halves(to, encode_minifloat(x, FLOAT16, 16));
#endif
}

INLINE const char *start_of_outer(const Bundle *x, size_t o) { return x->data + (ptrdiff_t)o * x->outer_pitch; }

/* Calls strip(from, line, vectors, ...) for strips of `widest` vectors across a bundle's lines, and then of one. */
#define FOR_STRIPS(x, type, widest, strip, ...)                                                                 \
    for (size_t o_ = 0; o_ < (x)->outer; o_++) {                                                                \
        const char *start_ = start_of_outer(x, o_);                                                             \
        size_t j_ = 0;                                                                                          \
        for (; j_ + widest * LANES <= (x)->inner; j_ += widest * LANES)                                         \
            strip(start_ + j_ * size_of_item(type), o_ * (x)->inner + j_, widest, __VA_ARGS__);                 \
        for (; j_ < (x)->inner; j_ += LANES) {                                                                  \
            const size_t last_ = MIN(j_, (x)->inner - LANES);                                                   \
            strip(start_ + last_ * size_of_item(type), o_ * (x)->inner + last_, 1, __VA_ARGS__);                \
        }                                                                                                       \
    }

/* Prefetches for a later strip. The processor does not follow as many rows at once as a bundle has. */
INLINE void prefetch_across(const char *row, int vectors) {
    if (vectors > 1) __builtin_prefetch((const void *)((uintptr_t)row + 2 * CACHE_LINE));
}

#endif
