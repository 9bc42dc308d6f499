/* Softmax. While a bundle is in the cache, it finds the peaks, keeps the exponentials as float32, sums and scales them.
 *
 * The exponentials are 2^64 times too large, and are 0 where the result would vanish anyway. So masked entries never
 * become subnormal, which is slow. A line whose peak is not finite has only zeros, whose sum of 0 stands for NaN. */

enum { EXPONENT_OFFSET = 64 };
#define VANISHING_DISTANCE -105.0f /* exp of this is below half of float32's smallest subnormal */

/* Returns exp(x - peak) * 2^EXPONENT_OFFSET, to 1e-5 for a 16-bit result, and to 2e-7 for a float32 one. */
INLINE vf32 offset_exponential(vf32 x, vf32 peak, ItemType type) {
    const float rounder = ROUNDER + EXPONENT_OFFSET; /* It leaves the result's exponent in the low bits. */
    const vf32 distance = x - peak;
    vf32 significand, rounded;
    if (type == IN_FLOAT32) {
        /* What the subtraction has lost would be an error of up to 4e-6, so Knuth's two-sum recovers it. */
        const vf32 minus_peak = distance - x, lost = (x - (distance - minus_peak)) - (peak + minus_peak);
        vf32 whole, power;
        const vf32 growth = reduced_expm1(distance, &whole, 0, &power);
        significand = fused(growth, lost, growth + lost) + 1.0f;
        rounded = whole + rounder;
    } else {
        rounded = fused(distance, splat_float(1.442695f), splat_float(rounder));
        significand = exp2_near_zero(fused(distance, splat_float(1.442695f), rounder - rounded));
    }
    return (vf32)(((vu32)significand + ((vu32)rounded << 23)) & (vu32)(distance > VANISHING_DISTANCE));
}

/* Makes the exponentials of a dense run of at least WIDE_INNER elements, or with `scales` the results from those.
 * `by_line` has the peaks or the factors: one for each element if the run lies across the lines, and otherwise one. */
INLINE void softmax_run(char *items, float *exponentials, size_t count, const float *by_line, bool is_across,
                        bool scales, ItemType type) {
    const vf32 same = splat_float(*by_line);
#define SOFTMAX_VECTOR(i)                                                                             \
    do {                                                                                              \
        char *item = items + (i) * size_of_item(type), *exponential = (char *)(exponentials + (i));   \
        const vf32 own = is_across ? (vf32)load((const char *)(by_line + (i))) : same;                \
        if (scales) store_floats(item, (vf32)load(exponential) * own, type);                           \
        else store(exponential, (vu32)offset_exponential(load_floats(item, type), own, type));         \
    } while (0)
    _Pragma("GCC unroll 2") for (size_t i = 0; i < count - LANES; i += LANES) SOFTMAX_VECTOR(i);
    SOFTMAX_VECTOR(count - LANES);
#undef SOFTMAX_VECTOR
}

INLINE void softmax_pass(const Bundle *given, float *exponentials, const float *by_line, bool scales, ItemType type) {
    const Bundle x = *given;
    for (size_t o = 0; o < x.outer; o++) {
        char *row = (char *)start_of_outer(&x, o);
        if (x.inner == 1) softmax_run(row, exponentials + o * x.length, x.length, by_line + o, false, scales, type);
        else
            for (size_t i = 0; i < x.length; i++, row += x.pitch, exponentials += x.inner) {
                if (scales) __builtin_prefetch((const void *)((uintptr_t)row + 8 * (uintptr_t)x.pitch), 1);
                softmax_run(row, exponentials, x.inner, by_line + o * x.inner, true, scales, type);
            }
    }
}

/* What softmax knows of each line of a bundle. */
typedef struct {
    KeyRanges ranges;
    float peaks[MAX_LINES + 64], factors[MAX_LINES + 64];
    LineTotals totals;
} SoftmaxLines;

INLINE void write_peaks(SoftmaxLines *lines, size_t count, ItemType type) {
    for (size_t line = 0; line < count; line += LANES)
        store((char *)(lines->peaks + line), (vu32)end_of_ranges(&lines->ranges, line, true, type));
}

/* Leaves a wide bundle's exponentials in working memory. Unless the peaks are known, it finds those and the sums. */
static void exponentiate(const Bundle *x, SoftmaxLines *lines, double *sums, char *work) {
    float *exponentials = (float *)work_part(work, FLOATS_PART);
    if (sums) {
        find_key_ranges(x, &lines->ranges);
        FOR_ITEM_TYPE(x->type, write_peaks, lines, x->outer * x->inner);
    }
    FOR_ITEM_TYPE(x->type, softmax_pass, x, exponentials, lines->peaks, false);
    const ptrdiff_t pitch = (ptrdiff_t)(x->inner * sizeof(float));
    const Bundle dense = {(char *)exponentials, NULL, IN_FLOAT32, x->outer, x->length, x->inner,
                          (ptrdiff_t)x->length * pitch, pitch};
    if (sums) sum_quickly(&dense, sums, NULL, FOLD_SUM);
}

static void fold_exponentials(const Bundle *x, LineTotals *totals, char *work) {
    SoftmaxLines *lines = (SoftmaxLines *)work_part(work, LINES_PART);
    exponentiate(x, lines, totals->second, work);
    for (size_t line = 0; line < x->outer * x->inner; line++) totals->first[line] = lines->peaks[line];
}

/* Returns exp(x) for x <= 0, to 1e-13, and 0 for a NaN. The C library's would differ between platforms. */
INLINE double decay_of(double x) {
    const double rounded = x * M_LOG2E + 0x1.8p52, rest = x - (rounded - 0x1.8p52) * M_LN2;
    double series = 1;
    UNROLLED for (int k = 11; k; k--) series = 1 + series * (rest * (1.0 / k));
    return x > -200 ? as_double(double_bits(series) + (double_bits(rounded) << 52)) : 0;
}

static void softmax_of_bundle(const Bundle *x, const Bundle *out, const LineTotals *whole, char *work) {
    SoftmaxLines *lines = (SoftmaxLines *)work_part(work, LINES_PART);
    const bool is_narrow = !is_wide(x) || !is_wide(out);
    const Bundle wide = wide_form(x, work);
    if (is_narrow) rearrange(x, &wide, false, work);
    const size_t count = MAX(x->outer * x->inner, (size_t)WIDE_INNER);
    if (whole)
        for (size_t line = 0; line < count; line++) lines->peaks[line] = (float)whole->first[line];
    exponentiate(is_narrow ? &wide : x, lines, whole ? NULL : lines->totals.second, work);
    const double *sums = (whole ? whole : &lines->totals)->second;
    for (size_t line = 0; line < count; line += LANES) {
        const vf32 sum = narrow_float64((const char *)(sums + line), 0);
        store((char *)(lines->factors + line), (vu32)select_float(sum > 0, 1 / sum, (vf32)splat(QUIET_NAN_BITS)));
    }
    float *exponentials = (float *)work_part(work, FLOATS_PART);
    FOR_ITEM_TYPE(x->type, softmax_pass, is_narrow ? &wide : out, exponentials, lines->factors, true);
    if (is_narrow) rearrange(out, &wide, true, work);
}
