/* The table of the kernels that work along an axis, and what happens to the totals of every fold. */
#include "narrow_bundles.h"
#include "selection.h"
#include "softmax.h"

static void fold_bundle(Fold fold, const Bundle *x, LineTotals *totals, char *work) {
    if (fold == FOLD_PRODUCTS) {
        totals->first[0] = fold_products(x);
        return;
    }
    if (x->type == IN_FLOAT64) {
        fold_range_of_float64(x, totals, work);
        return;
    }
    const size_t lines = x->outer * x->inner;
    const Bundle wide = wide_form(x, work);
    if (!is_wide(x)) rearrange(x, &wide, false, work), x = &wide;
    KeyRanges *ranges = (KeyRanges *)work_part(work, LINES_PART);
    switch (fold) {
    case FOLD_MOMENTS: fold_moments(x, totals->first, totals->second, true); break;
    case FOLD_RANGE: fold_range(x, totals, ranges); break;
    case FOLD_LOWEST_AT:
    case FOLD_HIGHEST_AT: fold_best(x, totals, ranges, fold == FOLD_HIGHEST_AT); break;
    case FOLD_EXPONENTIALS: fold_exponentials(x, totals, work); break;
    default: fold_sums(x, lines, totals, fold);
    }
}

static void merge_totals(Fold fold, LineTotals *totals, const LineTotals *next, size_t lines, double before,
                         double added) {
#define MERGE(new_first, new_second)                                                                 \
    INDEPENDENT for (size_t line = 0; line < lines; line++) {                                        \
        const double first = totals->first[line], second = totals->second[line];                     \
        const double next_first = next->first[line], next_second = next->second[line];               \
        totals->first[line] = new_first, totals->second[line] = new_second;                          \
    }                                                                                                \
    break;
    const double share = added / (before + added);
    const bool is_higher = fold == FOLD_HIGHEST_AT;
    switch (fold) {
    case FOLD_MOMENTS: /* This is the update of Chan, Golub and LeVeque. */
        MERGE(fabs(next_first - first) < INFINITY ? first + (next_first - first) * share : first + next_first,
              second + next_second + (next_first - first) * (next_first - first) * (before * share))
    case FOLD_RANGE:
        MERGE(displaces(next_first, first, false) ? next_first : first,
              displaces(next_second, second, true) ? next_second : second)
    case FOLD_LOWEST_AT:
    case FOLD_HIGHEST_AT:
        MERGE(displaces(next_first, first, is_higher) ? next_first : first,
              displaces(next_first, first, is_higher) ? before + next_second : second)
    case FOLD_EXPONENTIALS: /* The sum beside the lower peak shrinks. */
        MERGE(displaces(next_first, first, true) ? next_first : first,
              (next_first > first ? next_second : second) +
                  (next_first > first ? second : next_second) * decay_of(-fabs(next_first - first)) +
                  (next_first != next_first ? NAN : 0))
    default:
        INDEPENDENT for (size_t line = 0; line < lines; line++) totals->first[line] += next->first[line];
    }
#undef MERGE
}

static void finish_statistic(int statistic, LineTotals *totals, size_t lines, double count, double option) {
    int row = 0;
#define STATISTIC(name, fold, properties, expression)                                              \
    if (statistic == row++)                                                                        \
        for (size_t line = 0; line < lines; line++) {                                              \
            const double first UNUSED = totals->first[line], second UNUSED = totals->second[line]; \
            totals->first[line] = positive_nan(expression);                                        \
        }
#include "statistics.h"
}

/* A result of 16 bits is one of the elements, so rounding it twice changes nothing. */
INLINE void round_to_floats(char *results, const double *totals, size_t lines, ItemType type) {
    for (size_t line = 0; line < lines; line += LANES)
        store_floats(results + line * size_of_item(type), narrow_float64((const char *)(totals + line), 0), type);
}

static void round_results(char *results, ItemType type, const double *totals, size_t lines) {
    if (type == IN_FLOAT64) memcpy(results, totals, lines * sizeof(double));
    else if (type == IN_INT32)
        for (size_t line = 0; line < lines; line++) ((any_int32 *)results)[line] = (int32_t)totals[line];
    else if (type == IN_INT64) /* Adding 2^52 leaves a whole number in the low bits. */
        for (size_t line = 0; line < lines; line++)
            ((any_uint64 *)results)[line] = double_bits(totals[line] + 0x1p52) - double_bits(0x1p52);
    else FOR_ITEM_TYPE(type, round_to_floats, results, totals, lines);
}

static const AxisKernels axis_kernels = {
    .fold = fold_bundle,
    .merge = merge_totals,
    .finish = finish_statistic,
    .round_results = round_results,
    .softmax = softmax_of_bundle,
    .select = select_from,
    .select_short = select_from_short_lines,
    .write_selected = write_selected,
};
