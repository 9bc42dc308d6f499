/* Reductions that compare: ranges, searches, and the statistics that `cast_report` gives. */

/* Defines range_format and accumulate_range_format. `Int` is the signed integer of the format's size, `largest` is its
 * greatest value, and the last two arguments are bit patterns.
 *
 * A range is a (lowest, highest) pair of elements, both NaN if any was. It is found on integer keys, which put -0 below
 * +0 and the NaNs beyond the infinities. key_format() turns bits into a key, and back. */
#define RANGE_KERNELS(format, Int, largest, infinity, quiet_nan)                                              \
    INLINE Int##_t key_##format(Int##_t bits) { return (Int##_t)(bits ^ (bits < 0 ? largest : 0)); }          \
    INLINE void widen_range_##format(any_##Int *range, Int##_t low, Int##_t high) {                           \
        low = MIN(low, key_##format(range[0]));                                                               \
        high = MAX(high, key_##format(range[1]));                                                             \
        const bool has_nan = (high > infinity) | (low < -infinity - 1);                                       \
        range[0] = has_nan ? quiet_nan : key_##format(low);                                                   \
        range[1] = has_nan ? quiet_nan : key_##format(high);                                                  \
    }                                                                                                         \
    static void range_##format##_loop(const Run *run) {                                                       \
        const any_##Int *in = (const any_##Int *)run->in[0];                                                  \
        Int##_t low = largest, high = -largest - 1;                                                           \
        _Pragma("GCC unroll 4") for (size_t i = 0; i < run->count; i++) {                                     \
            const Int##_t key = key_##format(in[i]);                                                          \
            low = MIN(low, key);                                                                              \
            high = MAX(high, key);                                                                            \
        }                                                                                                     \
        widen_range_##format((any_##Int *)run->out, low, high);                                               \
    }                                                                                                         \
    INLINE void add_to_ranges_##format(const Run *run, size_t start, size_t count) {                          \
        Int##_t low[BLOCK_COLUMNS], high[BLOCK_COLUMNS];                                                      \
        for (size_t i = 0; i < count; i++) low[i] = largest, high[i] = -largest - 1;                          \
        for (ptrdiff_t row = 0; row < (ptrdiff_t)run->rows; row++) {                                          \
            const any_##Int *in = (const any_##Int *)(run->in[0] + row * run->row_pitch) + start;             \
            for (size_t i = 0; i < count; i++) {                                                              \
                const Int##_t key = key_##format(in[i]);                                                      \
                low[i] = MIN(low[i], key), high[i] = MAX(high[i], key);                                       \
            }                                                                                                 \
        }                                                                                                     \
        any_##Int *ranges = (any_##Int *)run->out + 2 * start;                                                \
        INDEPENDENT for (size_t i = 0; i < count; i++) widen_range_##format(ranges + 2 * i, low[i], high[i]); \
    }                                                                                                         \
    static void accumulate_range_##format##_loop(const Run *run) { FOR_BLOCKS_OF_COLUMNS(run, add_to_ranges_##format) }

RANGE_KERNELS(float16, int16, INT16_MAX, 0x7C00, 0x7E00)
RANGE_KERNELS(bfloat16, int16, INT16_MAX, 0x7F80, 0x7FC0)
RANGE_KERNELS(float32, int32, INT32_MAX, INFINITY_BITS, QUIET_NAN_BITS)
RANGE_KERNELS(float64, int64, INT64_MAX, 0x7FF0000000000000, 0x7FF8000000000000)

/* Defines find_format and accumulate_find_format. Each keeps the first position whose element has the target's bits, or
 * is a NaN. A run is scanned in blocks, since a loop with an early exit does not vectorise. */
#define SEARCH_KERNELS(format, Int, largest, infinity)                                                \
    INLINE Int##_t matches_##format(Int##_t x, Int##_t target) {                                      \
        return (Int##_t)((x == target) | ((Int##_t)(x & largest) > infinity));                        \
    }                                                                                                 \
    static void find_##format##_loop(const Run *run) {                                                \
        const size_t block = 128;                                                                     \
        const any_##Int *in = (const any_##Int *)run->in[0], target = *(const any_##Int *)run->in[1]; \
        any_int64 *first = (any_int64 *)run->out;                                                     \
        if (*first < run->position) return;                                                           \
        size_t i = 0;                                                                                 \
        for (; i + block <= run->count; i += block) {                                                 \
            Int##_t found = 0;                                                                        \
            for (size_t k = 0; k < block; k++) found |= matches_##format(in[i + k], target);          \
            if (found) break;                                                                         \
        }                                                                                             \
        while (i < run->count && !matches_##format(in[i], target)) i++;                               \
        if (i < run->count) *first = MIN(*first, run->position + (int64_t)i * run->position_step);    \
    }                                                                                                 \
    MULTI_LOOP(accumulate_find_##format, int64, Int, Int, uint8,                                      \
               MIN(out[i], matches_##format(x[i], y[i]) ? local.position : INT64_MAX))

SEARCH_KERNELS(float16, int16, INT16_MAX, 0x7C00)
SEARCH_KERNELS(bfloat16, int16, INT16_MAX, 0x7F80)
SEARCH_KERNELS(float32, int32, INT32_MAX, INFINITY_BITS)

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
