/* The folds that compare: ranges and their positions, and the statistics that `cast_report` gives.
 *
 * They work on *keys*: integers that order as the elements do, with -0 below +0 and the NaNs beyond the infinities. The
 * same operation turns an element's bits into its key, and back. */
#include "bundles.h"

INLINE int32_t key_float32(int32_t bits) { return bits ^ (bits < 0 ? INT32_MAX : 0); }
INLINE int64_t key_float64(int64_t bits) { return bits ^ (bits < 0 ? INT64_MAX : 0); }

INLINE int32_t key_of_infinity(ItemType type) {
    return type == IN_FLOAT16 ? 0x7C00 : type == IN_BFLOAT16 ? 0x7F80 : INFINITY_BITS;
}

/* Turns bits into keys or back, with one in each lane. Those of 16 bits are sign-extended. */
INLINE vi32 swap_keys_and_bits(vi32 x, ItemType type) {
    return x ^ (vi32)((vu32)(x >> 31) >> (type == IN_FLOAT32 ? 1 : 17));
}

INLINE vi32 load_keys(const char *from, ItemType type) {
    return swap_keys_and_bits(type == IN_FLOAT32 ? (vi32)load(from) : widen_int16(from), type);
}

INLINE vi32 are_keys_of_nans(vi32 low, vi32 high, ItemType type) {
    return (high > key_of_infinity(type)) | (low < ~key_of_infinity(type));
}

/* Returns the values that these keys stand for, and NaN where the mask is set. */
INLINE vf32 values_of_keys(vi32 keys, vi32 nans, ItemType type) {
    const vi32 bits = swap_keys_and_bits(keys, type);
    char halves[2 * LANES];
    store_low_halves(halves, bits & 0xFFFF);
    const vf32 values = type == IN_FLOAT16 ? widen_float16(halves) : (vf32)((vu32)bits << (type == IN_BFLOAT16) * 16);
    return select_float(nans, (vf32)splat(QUIET_NAN_BITS), values);
}

/* *Packed* keys fill a vector, so a lane has two if they have 16 bits. */
INLINE vi32 load_packed_keys(const char *from, ItemType type) {
    const vi16 bits = (vi16)load(from);
    return type == IN_FLOAT32 ? load_keys(from, type) : (vi32)(bits ^ (vi16)((vu16)(bits >> 15) >> 1));
}

/* Returns the higher or the lower of each two packed keys. */
INLINE vi32 packed_extreme(vi32 a, vi32 b, bool is_higher, ItemType type) {
    if (type == IN_FLOAT32) return is_higher ? max_int(a, b) : min_int(a, b);
#if LANES >= 8
    return (vi32)(is_higher ? WIDE(max_epi16)((Integers)a, (Integers)b) : WIDE(min_epi16)((Integers)a, (Integers)b));
#elif LANES == 4
    return (vi32)(is_higher ? vmaxq_s16((int16x8_t)a, (int16x8_t)b) : vminq_s16((int16x8_t)a, (int16x8_t)b));
#else
    return (vi32)select16(is_higher ? (vi16)a > (vi16)b : (vi16)a < (vi16)b, (vi16)a, (vi16)b);
#endif
}

/* Returns the highest or the lowest of a vector's packed keys. */
INLINE int32_t extreme_key(vi32 keys, bool is_higher, ItemType type) {
    if (type != IN_FLOAT32) keys = packed_extreme(keys, (vi32)((vu32)keys << 16), is_higher, type) >> 16;
    UNROLLED for (int distance = LANES / 2; distance; distance /= 2) {
        vi32 partners;
        UNROLLED for (int lane = 0; lane < LANES; lane++) partners[lane] = keys[lane ^ distance];
        keys = packed_extreme(keys, partners, is_higher, IN_FLOAT32);
    }
    return keys[0];
}

/* The keys of the two ends of each line's range. */
typedef struct {
    int32_t low[MAX_LINES + 64], high[MAX_LINES + 64];
} KeyRanges;

INLINE void range_along(const Bundle *x, KeyRanges *ranges, ItemType type) {
    const size_t last = x->length * size_of_item(type) - VECTOR_BYTES;
    for (size_t o = 0; o < x->outer; o++) {
        const char *line = start_of_outer(x, o);
        vi32 low = load_packed_keys(line + last, type), high = low;
        _Pragma("GCC unroll 2") for (size_t offset = 0; offset < last; offset += VECTOR_BYTES) {
            const vi32 keys = load_packed_keys(line + offset, type);
            low = packed_extreme(low, keys, false, type), high = packed_extreme(high, keys, true, type);
        }
        ranges->low[o] = extreme_key(low, false, type), ranges->high[o] = extreme_key(high, true, type);
    }
}

INLINE void range_of_strip(const char *row, size_t line, int vectors, const Bundle *x, KeyRanges *ranges,
                           ItemType type) {
    const bool is_packed = vectors > 1 && type != IN_FLOAT32;
    const ItemType lanes = is_packed ? type : IN_FLOAT32;
    const int count = is_packed ? vectors / 2 : vectors;
    vi32 low[4], high[4];
    for (int k = 0; k < count; k++) high[k] = ~(low[k] = splat(is_packed ? 0x7FFF7FFF : INT32_MAX));
    for (size_t i = 0; i < x->length; i++, row += x->pitch) {
        prefetch_across(row, vectors);
        for (int k = 0; k < count; k++) {
            const vi32 keys = vectors > 1 ? load_packed_keys(row + k * VECTOR_BYTES, type) : load_keys(row, type);
            low[k] = packed_extreme(low[k], keys, false, lanes), high[k] = packed_extreme(high[k], keys, true, lanes);
        }
    }
    for (int k = 0; k < vectors; k++) {
        const size_t at = line + (size_t)k * LANES;
        store((char *)(ranges->low + at), (vu32)(is_packed ? widen_int16((char *)low + 2 * k * LANES) : low[k]));
        store((char *)(ranges->high + at), (vu32)(is_packed ? widen_int16((char *)high + 2 * k * LANES) : high[k]));
    }
}

INLINE void key_ranges_as(const Bundle *given, KeyRanges *ranges, ItemType type) {
    const Bundle x = *given;
    if (x.inner == 1) range_along(&x, ranges, type);
    else FOR_STRIPS(&x, type, 4, range_of_strip, &x, ranges, type)
}

/* Finds the ranges of a wide bundle. The keys of both 16-bit formats are made alike. */
static void find_key_ranges(const Bundle *x, KeyRanges *ranges) {
    if (x->type == IN_FLOAT32) key_ranges_as(x, ranges, IN_FLOAT32);
    else key_ranges_as(x, ranges, IN_FLOAT16);
}

/* Returns one end of the ranges of a vector of lines. */
INLINE vf32 end_of_ranges(const KeyRanges *ranges, size_t line, bool is_higher, ItemType type) {
    const vi32 low = (vi32)load((const char *)(ranges->low + line));
    const vi32 high = (vi32)load((const char *)(ranges->high + line));
    return values_of_keys(is_higher ? high : low, are_keys_of_nans(low, high, type), type);
}

INLINE void write_ends(double *ends, const KeyRanges *ranges, size_t lines, bool is_higher, ItemType type) {
    for (size_t line = 0; line < lines; line += LANES)
        widen_to_float64((char *)(ends + line), end_of_ranges(ranges, line, is_higher, type));
}

static void fold_range(const Bundle *x, LineTotals *totals, KeyRanges *ranges) {
    find_key_ranges(x, ranges);
    FOR_ITEM_TYPE(x->type, write_ends, totals->first, ranges, x->outer * x->inner, false);
    FOR_ITEM_TYPE(x->type, write_ends, totals->second, ranges, x->outer * x->inner, true);
}

/* Finds the ranges of any bundle of float64. */
static void fold_range_of_float64(const Bundle *given, LineTotals *totals, char *work) {
    const Bundle x = *given;
    const size_t lines = x.outer * x.inner;
    int64_t *restrict low = (int64_t *)work, *restrict high = low + MAX_LINES;
    for (size_t line = 0; line < lines; line++) low[line] = INT64_MAX, high[line] = INT64_MIN;
    for (size_t o = 0; o < x.outer; o++) {
        const char *row = start_of_outer(&x, o);
        if (x.inner == 1 && x.pitch == sizeof(double)) {
            int64_t lowest = INT64_MAX, highest = INT64_MIN;
            for (size_t i = 0; i < x.length; i++) {
                const int64_t key = key_float64(((const any_int64 *)row)[i]);
                lowest = MIN(lowest, key), highest = MAX(highest, key);
            }
            low[o] = lowest, high[o] = highest;
            continue;
        }
        for (size_t i = 0; i < x.length; i++, row += x.pitch)
            INDEPENDENT for (size_t j = 0; j < x.inner; j++) {
                const int64_t key = key_float64(((const any_int64 *)row)[j]);
                const size_t line = o * x.inner + j;
                low[line] = MIN(low[line], key), high[line] = MAX(high[line], key);
            }
    }
    for (size_t line = 0; line < lines; line++) {
        const double lowest = as_double((uint64_t)key_float64(low[line]));
        const double highest = as_double((uint64_t)key_float64(high[line]));
        totals->first[line] = isunordered(lowest, highest) ? NAN : lowest;
        totals->second[line] = isunordered(lowest, highest) ? NAN : highest;
    }
}

/* Returns keys that put every NaN above all else, and that are reversed otherwise where `flip` is -1. */
INLINE vi32 load_ranked_keys(const char *from, vi32 flip, ItemType type) {
    const vi32 keys = load_keys(from, type), bits = type == IN_FLOAT32 ? (vi32)load(from) : widen_int16(from);
    const vi32 is_a_nan = (bits & (type == IN_FLOAT32 ? INT32_MAX : INT16_MAX)) > key_of_infinity(type);
    return select_int(is_a_nan, splat(INT32_MAX), keys ^ flip);
}

INLINE void best_of_strip(const char *row, size_t line, int vectors, const Bundle *x, LineTotals *totals, vi32 flip,
                          ItemType type) {
    vi32 best[2], at[2], position = {0};
    for (int k = 0; k < vectors; k++) best[k] = splat(INT32_MIN), at[k] = position;
    for (size_t i = 0; i < x->length; i++, row += x->pitch, position += 1) {
        prefetch_across(row, vectors);
        for (int k = 0; k < vectors; k++) {
            const vi32 keys = load_ranked_keys(row + k * LANES * size_of_item(type), flip, type);
            at[k] = max_int(at[k], position & (keys > best[k]));
            best[k] = max_int(best[k], keys);
        }
    }
    for (int k = 0; k < vectors; k++) {
        const vf32 values = values_of_keys(best[k] ^ flip, best[k] == INT32_MAX, type);
        widen_to_float64((char *)(totals->first + line + k * LANES), values);
        widen_to_float64((char *)(totals->second + line + k * LANES), to_float(at[k]));
    }
}

/* Returns the first position in a dense line of the element with this key. It visits the whole line from its end, since
 * an early exit would be mispredicted. Positions of 16 bits are offset by INT16_MIN, to compare as signed numbers. */
INLINE size_t position_of_key(const char *line, size_t length, int32_t key, ItemType type) {
    const bool is_packed = type != IN_FLOAT32;
    const size_t size = size_of_item(type), count = VECTOR_BYTES / size;
    const vi32 bits = swap_keys_and_bits(splat(key), type);
    const vi32 steps = is_packed ? lane_numbers() * 0x20002 + 0x10000 : lane_numbers();
    vi32 found = splat(is_packed ? 0x7FFF7FFF : INT32_MAX);
    for (size_t i = length - count;; i = i > count ? i - count : 0) {
        const vi32 items = (vi32)load(line + i * size);
        if (is_packed)
            found = (vi32)select16((vi16)items == (int16_t)bits[0], (vi16)((vu16)steps + (uint16_t)(i ^ 0x8000)),
                                   (vi16)found);
        else found = select_int(items == bits, steps + (int32_t)i, found);
        if (i == 0) return (size_t)(extreme_key(found, false, type) - (is_packed ? INT16_MIN : 0));
    }
}

INLINE size_t position_of_nan(const char *line, ItemType type) {
    size_t i = 0;
    while ((type == IN_FLOAT32 ? ((const any_int32 *)line)[i] & INT32_MAX : ((const any_int16 *)line)[i] & INT16_MAX) <=
           key_of_infinity(type))
        i++;
    return i;
}

/* Along a line, the search for the extreme comes after its range, while the line is still in the cache. */
INLINE void best_as(const Bundle *given, LineTotals *totals, KeyRanges *ranges, bool is_higher, ItemType type) {
    const Bundle x = *given;
    if (x.inner > 1) {
        FOR_STRIPS(&x, type, 2, best_of_strip, &x, totals, splat(is_higher ? 0 : -1), type)
        return;
    }
    find_key_ranges(&x, ranges);
    write_ends(totals->first, ranges, x.outer, is_higher, type);
    for (size_t o = 0; o < x.outer; o++) {
        const char *line = start_of_outer(&x, o);
        const int32_t key = is_higher ? ranges->high[o] : ranges->low[o];
        const bool has_nan = isnan(totals->first[o]);
        totals->second[o] =
            (int32_t)(has_nan ? position_of_nan(line, type) : position_of_key(line, x.length, key, type));
    }
}

static void fold_best(const Bundle *x, LineTotals *totals, KeyRanges *ranges, bool is_higher) {
    FOR_ITEM_TYPE(x->type, best_as, x, totals, ranges, is_higher);
}

/* Says whether a total from later in a line takes the place of an earlier one, as its highest or its lowest. */
INLINE bool displaces(double later, double earlier, bool is_higher) {
    const int64_t key = key_float64((int64_t)double_bits(later)), other = key_float64((int64_t)double_bits(earlier));
    return (earlier == earlier) & ((later != later) | (is_higher ? key > other : key < other));
}

/* Defines the kernel that adds a run to a CastStatistics. `key` maps an element's bits to an integer that orders as it
 * does, since compilers do not vectorise a floating-point minimum. The last three arguments are formulas in the bits x.
 * The loop has masks in place of branches, so that it vectorises. */
#define STATISTICS(type, Int, key, is_nan, is_finite, is_zero)                                            \
    static void statistics_##type##_loop(const Run *run) {                                                \
        const any_##Int *in = (const any_##Int *)run->in[0];                                              \
        const any_##Int *within = (const any_##Int *)&run->params->within;                                \
        const any_##Int *vanishing = (const any_##Int *)&run->params->vanishing;                          \
        const Int##_t lowest = key(within[0]), highest = key(within[1]);                                  \
        const Int##_t zero_from = key(vanishing[0]), zero_to = key(vanishing[1]);                         \
        CastStatistics *counts = (CastStatistics *)run->out;                                              \
        any_##Int *range = (any_##Int *)&counts->finite;                                                  \
        const Int##_t known_low = key(range[0]), known_high = key(range[1]);                              \
        Int##_t low = known_low, high = known_high, nans = 0, finites = 0, overflows = 0, underflows = 0; \
        for (size_t i = 0; i < run->count; i++) {                                                         \
            const Int##_t x = in[i], ranked = key(x), finite = is_finite, keep = -finite;                 \
            const Int##_t for_low = (ranked & keep) | (known_low & ~keep);                                \
            const Int##_t for_high = (ranked & keep) | (known_high & ~keep);                              \
            low = MIN(low, for_low);                                                                      \
            high = MAX(high, for_high);                                                                   \
            nans += is_nan;                                                                               \
            finites += finite;                                                                            \
            overflows += finite & ((ranked < lowest) | (ranked > highest));                               \
            underflows += (ranked >= zero_from) & (ranked <= zero_to) & !(is_zero);                       \
        }                                                                                                 \
        range[0] = key(low);                                                                              \
        range[1] = key(high);                                                                             \
        counts->nan += (int64_t)nans;                                                                     \
        counts->inf += (int64_t)run->count - (int64_t)finites - (int64_t)nans;                            \
        counts->overflow += (int64_t)overflows;                                                           \
        counts->underflow += (int64_t)underflows;                                                         \
    }

#define FLOAT_STATISTICS(type, Int, largest, infinity) \
    STATISTICS(type, Int, key_##type, (x & largest) > infinity, (x & largest) < infinity, (x & largest) == 0)

FLOAT_STATISTICS(float32, int32, INT32_MAX, INFINITY_BITS)
FLOAT_STATISTICS(float64, int64, INT64_MAX, 0x7FF0000000000000)

/* An integer is its own key, so a unary plus stands for that function. */
STATISTICS(int64, int64, +, 0, 1, x == 0)
STATISTICS(uint64, uint64, +, 0, 1, x == 0)
