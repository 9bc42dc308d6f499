/* The table of the kernels that work along an axis, and what happens to the totals of every fold. */
#include "narrow_bundles.h"
#include "selection.h"
#include "softmax.h"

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

static void fold_bundle(Fold fold, const Bundle *x, LineTotals *totals, char *work);

INLINE void copy_totals(LineTotals *to, size_t to_line, const LineTotals *from, size_t from_line, size_t lines) {
    memcpy(to->first + to_line, from->first + from_line, lines * sizeof(double));
    memcpy(to->second + to_line, from->second + from_line, lines * sizeof(double));
}

/* Folds a few long lines whose elements alternate, as the channels of pixels do, for a fold that takes them in any
 * order. Each WIDE_LENGTH pixels count as one row of a wide bundle, and the totals of its lines are merged pairwise. */
static void fold_interleaved(Fold fold, const Bundle *x, LineTotals *totals, char *work) {
    LineTotals *own = (LineTotals *)(work_part(work, LINES_PART) + sizeof(KeyRanges)), *next = own + 1;
    for (size_t o = 0; o < x->outer; o++) {
        Bundle wide = {(char *)start_of_outer(x, o), NULL, x->type, 1, x->length / WIDE_LENGTH, x->inner * WIDE_LENGTH,
                       0, x->pitch * WIDE_LENGTH};
        fold_bundle(fold, &wide, own, work);
        size_t length = wide.length;
        for (size_t lines = wide.inner / 2; lines >= x->inner; lines /= 2, length *= 2) {
            copy_totals(next, 0, own, lines, lines);
            merge_totals(fold, own, next, lines, (double)length, (double)length);
        }
        if (length < x->length) {
            const Bundle rest = {wide.data + (ptrdiff_t)length * x->pitch, NULL, x->type, 1, x->length - length,
                                 x->inner, 0, x->pitch};
            fold_bundle(fold, &rest, next, work);
            merge_totals(fold, own, next, x->inner, (double)length, (double)rest.length);
        }
        copy_totals(totals, o * x->inner, own, 0, x->inner);
    }
}

static void fold_bundle(Fold fold, const Bundle *x, LineTotals *totals, char *work) {
    if (fold == FOLD_PRODUCTS) {
        totals->first[0] = fold_products(x);
        return;
    }
    if (x->type == IN_FLOAT64) {
        fold_range_of_float64(x, totals, work);
        return;
    }
    const bool is_dense = x->pitch == (ptrdiff_t)(x->inner * size_of_item(x->type));
    if (!is_wide(x) && is_dense && x->length >= INTERLEAVED_LENGTH && fold <= FOLD_RANGE) {
        fold_interleaved(fold == FOLD_WHOLE_MOMENTS ? FOLD_MOMENTS : fold, x, totals, work);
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

INLINE void store_ends(char *ends, const KeyRanges *ranges, size_t lines, bool is_higher, ItemType type) {
    for (size_t line = 0; line < lines; line += LANES)
        store_floats(ends + line * size_of_item(type), end_of_ranges(ranges, line, is_higher, type), type);
}

static void write_range(const Bundle *x, char *lowest, char *highest, char *work) {
    KeyRanges *ranges = (KeyRanges *)work_part(work, LINES_PART);
    const Bundle wide = wide_form(x, work);
    if (!is_wide(x)) rearrange(x, &wide, false, work);
    find_key_ranges(is_wide(x) ? x : &wide, ranges);
    if (lowest) FOR_ITEM_TYPE(x->type, store_ends, lowest, ranges, x->outer * x->inner, false);
    if (highest) FOR_ITEM_TYPE(x->type, store_ends, highest, ranges, x->outer * x->inner, true);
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
    .write_range = write_range,
    .softmax = softmax_of_bundle,
    .select = select_from,
    .select_short = select_from_short_lines,
    .write_selected = write_selected,
};
