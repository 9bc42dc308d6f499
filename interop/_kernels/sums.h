/* The folds that add. Every instruction set adds the same terms in the same order.
 *
 * Along a line, element i goes to column i % COLUMNS, and the columns are added pairwise at the end. A few terms are
 * added in float32 before they are widened, and a line on which that overflows or underflows is redone in float64. A
 * short line has so few terms in a column that the columns too can be added in float32. */
#include "bundles.h"

enum {
    COLUMNS = WIDE_LENGTH, /* a "row" is this many consecutive elements of a line */
    COLUMN_VECTORS = COLUMNS / LANES,
    ROWS_IN_FLOAT32 = 12, /* With a last row and one pairing, that is 14 roundings of 2^-24: under the promised 1e-6. */
    SHORT_LINE_ROWS = 8,  /* With a last row and five pairings, so is this. */
    LINE_PREFETCH_BYTES = 4096,
    DOUBLE_LANES = (LANES + 1) / 2,
    WIDENED = LANES / DOUBLE_LANES, /* the vectors of float64 that one of float32 becomes */
    WIDE_COLUMN_VECTORS = COLUMNS / 2 / DOUBLE_LANES,
};

typedef double vf64 __attribute__((vector_size(8 * DOUBLE_LANES)));

/* Zeroes whole vectors of memory. An initialiser, or a loop left rolled, would compile to `rep stos`, which takes as
 * long as summing a short run. */
INLINE void clear(void *memory, size_t bytes) {
    UNROLLED for (size_t k = 0; k < bytes; k += VECTOR_BYTES) store((char *)memory + k, (vu32){0});
}

/* Returns one of the WIDENED parts of a vector as float64. */
INLINE vf64 widened_part(vf32 x, int part) {
    vf64 parts[WIDENED];
    widen_to_float64((char *)parts, x);
    return parts[part];
}

INLINE vf64 fused_doubles(vf64 x, vf64 y, vf64 z) {
#if LANES >= 8
    return WIDE(fmadd_pd)(x, y, z);
#elif LANES == 4
    return vfmaq_f64(z, x, y);
#else
    return (vf64){fma(x[0], y[0], z[0])};
#endif
}

/* Returns the pairwise sum of COLUMNS / 2 numbers, which it overwrites. */
INLINE double add_columns(vf64 *columns) {
    UNROLLED for (int width = WIDE_COLUMN_VECTORS / 2; width; width /= 2)
        UNROLLED for (int k = 0; k < width; k++) columns[k] += columns[k + width];
    vf64 sums = columns[0];
    UNROLLED for (int distance = DOUBLE_LANES / 2; distance; distance /= 2) {
        vf64 partners;
        UNROLLED for (int lane = 0; lane < DOUBLE_LANES; lane++) partners[lane] = sums[lane ^ distance];
        sums += partners;
    }
    return sums[0];
}

/* Loads vector number k of a row. For bfloat16, the even elements come before the odd ones, which needs no shuffle. */
INLINE vf32 load_columns(const char *row, int k, ItemType type) {
    if (type == IN_BFLOAT16)
        return bfloat16_of_parity(row + k % (COLUMN_VECTORS / 2) * VECTOR_BYTES, k / (COLUMN_VECTORS / 2));
    return load_floats(row + k * LANES * size_of_item(type), type);
}

/* The same for the row that ends a line, with `filler` in place of the elements that whole rows have covered. */
INLINE vf32 load_last_columns(const char *line, size_t length, int k, vf32 filler, ItemType type) {
    const int half = COLUMN_VECTORS / 2;
    const vi32 places =
        type == IN_BFLOAT16 ? 2 * (lane_numbers() + k % half * LANES) + k / half : lane_numbers() + k * LANES;
    const vf32 x = load_columns(line + (length - COLUMNS) * size_of_item(type), k, type);
    return select_float(places > (int32_t)(COLUMNS - 1 - length % COLUMNS), x, filler);
}

/* Adds the term of x. For products, y is the other factor, and for moments it is the mean. */
INLINE vf32 add_term(vf32 sum, vf32 x, vf32 y, Fold fold) {
    if (fold == FOLD_WHOLE_MOMENTS) x -= y;
    return fold == FOLD_SUM ? sum + x : fused(x, fold == FOLD_PRODUCTS ? y : x, sum);
}

/* Starts the sums of a dense line's columns, with the row that ends the line if that is a partial one. Only products
 * read `other`, and `mean` is 0 but for moments. */
INLINE void start_columns(vf32 *sums, const char *line, const char *other, vf32 mean, size_t length, Fold fold,
                          ItemType type) {
    const vf32 zero = {0};
    UNROLLED for (int k = 0; k < COLUMN_VECTORS; k++) sums[k] = zero;
    if (length % COLUMNS)
        UNROLLED_IF_WIDE for (int k = 0; k < COLUMN_VECTORS; k++)
            sums[k] = add_term(zero, load_last_columns(line, length, k, mean, type),
                               fold == FOLD_PRODUCTS ? load_last_columns(other, length, k, zero, type) : mean, fold);
}

/* Adds the rows from byte `offset` of the line up to `stop`, of which there is at least one. */
INLINE void add_rows(vf32 *sums, const char *line, const char *other, vf32 mean, size_t offset, size_t stop, Fold fold,
                     ItemType type) {
    const size_t row_bytes = COLUMNS * size_of_item(type);
    do {
        UNROLLED for (size_t part = 0; part < row_bytes; part += CACHE_LINE)
            __builtin_prefetch((const void *)((uintptr_t)line + offset + part + LINE_PREFETCH_BYTES));
        UNROLLED_IF_WIDE for (int k = 0; k < COLUMN_VECTORS; k++)
            sums[k] = add_term(sums[k], load_columns(line + offset, k, type),
                               fold == FOLD_PRODUCTS ? load_columns(other + offset, k, type) : mean, fold);
    } while ((offset += row_bytes) < stop);
}

/* Returns the sum of a dense line's terms. */
INLINE double sum_of_line(const char *line, const char *other, vf32 mean, size_t length, Fold fold, ItemType type) {
    const size_t row_bytes = COLUMNS * size_of_item(type), end = length / COLUMNS * row_bytes;
    vf32 sums[COLUMN_VECTORS];
    vf64 columns[WIDE_COLUMN_VECTORS];
    UNROLLED for (int k = 0; k < WIDE_COLUMN_VECTORS; k++) columns[k] = (vf64){0};
    start_columns(sums, line, other, mean, length, fold, type);
    size_t offset = 0;
    do {
        const size_t stop = MIN(end, offset + ROWS_IN_FLOAT32 * row_bytes);
        add_rows(sums, line, other, mean, offset, stop, fold, type);
        offset = stop;
        UNROLLED for (int k = 0; k < WIDE_COLUMN_VECTORS; k++)
            columns[k] += widened_part(sums[k / WIDENED] + sums[k / WIDENED + COLUMN_VECTORS / 2], k % WIDENED);
        UNROLLED for (int k = 0; k < COLUMN_VECTORS; k++) sums[k] = (vf32){0};
    } while (offset < end);
    return add_columns(columns);
}

/* Returns the pairwise sum of the lanes of each of LANES vectors, which it overwrites. Each round joins two vectors,
 * so that no addition leaves a lane idle. */
INLINE vf32 add_lanes(vf32 *vectors) {
    UNROLLED for (int distance = LANES / 2; distance; distance /= 2)
        UNROLLED for (int k = 0; k < distance; k++) {
            const vi32 is_second = (lane_numbers() & distance) != 0;
            const vf32 others = select_float(is_second, vectors[k], vectors[k + distance]);
            vf32 partners;
            UNROLLED for (int lane = 0; lane < LANES; lane++) partners[lane] = others[lane ^ distance];
            vectors[k] = select_float(is_second, vectors[k + distance], vectors[k]) + partners;
        }
    return vectors[0];
}

/* Sums the terms of each short, dense line of a bundle, and finishes LANES lines at a time. */
INLINE void sums_of_short_lines(const Bundle *x, double *totals, const double *means, Fold fold, ItemType type) {
    const size_t end = x->length / COLUMNS * COLUMNS * size_of_item(type);
    vf32 by_line[LANES];
    clear(by_line, sizeof by_line);
    for (size_t first = 0; first < x->outer; first += LANES) {
        for (size_t o = first; o < MIN(first + LANES, x->outer); o++) {
            const vf32 mean = splat_float(fold == FOLD_WHOLE_MOMENTS ? (float)means[o] : 0);
            vf32 sums[COLUMN_VECTORS];
            start_columns(sums, start_of_outer(x, o), NULL, mean, x->length, fold, type);
            add_rows(sums, start_of_outer(x, o), NULL, mean, 0, end, fold, type);
            UNROLLED for (int width = COLUMN_VECTORS / 2; width; width /= 2)
                UNROLLED_IF_WIDE for (int k = 0; k < width; k++) sums[k] += sums[k + width];
            by_line[o - first] = sums[0];
        }
        vf32 vectors[LANES];
        UNROLLED for (int k = 0; k < LANES; k++) vectors[k] = by_line[k];
        widen_to_float64((char *)(totals + first), add_lanes(vectors));
    }
}

INLINE void sums_of_strip(const char *row, size_t line, int vectors, const Bundle *x, double *totals,
                          const double *means, Fold fold, ItemType type) {
    vf64 wide[4 * WIDENED];
    vf32 own_means[4];
    for (int k = 0; k < vectors; k++)
        own_means[k] =
            fold == FOLD_WHOLE_MOMENTS ? narrow_float64((const char *)(means + line + k * LANES), 0) : (vf32){0};
    for (int k = 0; k < vectors * WIDENED; k++) wide[k] = (vf64){0};
    for (size_t i = 0; i < x->length;) {
        vf32 sums[4];
        for (int k = 0; k < vectors; k++) sums[k] = (vf32){0};
        for (const size_t stop = MIN(x->length, i + ROWS_IN_FLOAT32); i < stop; i++, row += x->pitch) {
            prefetch_across(row, vectors);
            for (int k = 0; k < vectors; k++) {
                const vf32 items = load_floats(row + k * LANES * size_of_item(type), type);
                sums[k] = add_term(sums[k], items, own_means[k], fold);
            }
        }
        UNROLLED for (int k = 0; k < vectors * WIDENED; k++) wide[k] += widened_part(sums[k / WIDENED], k % WIDENED);
    }
    UNROLLED for (int k = 0; k < vectors * WIDENED; k++)
        memcpy(totals + line + k * DOUBLE_LANES, &wide[k], sizeof(vf64));
}

INLINE void sums_as(const Bundle *given, double *totals, const double *means, Fold fold, ItemType type) {
    const Bundle x = *given;
    if (x.inner == 1 && x.length / COLUMNS <= SHORT_LINE_ROWS) sums_of_short_lines(&x, totals, means, fold, type);
    else if (x.inner == 1)
        for (size_t o = 0; o < x.outer; o++) {
            const vf32 mean = splat_float(fold == FOLD_WHOLE_MOMENTS ? (float)means[o] : 0);
            totals[o] = sum_of_line(start_of_outer(&x, o), NULL, mean, x.length, fold, type);
        }
    else FOR_STRIPS(&x, type, 4, sums_of_strip, &x, totals, means, fold, type)
}

/* Sums the terms of each line of a wide bundle, and does not check the range of float32. Only moments read `means`. */
static void sum_quickly(const Bundle *x, double *totals, const double *means, Fold fold) {
    if (fold == FOLD_SUM) FOR_ITEM_TYPE(x->type, sums_as, x, totals, means, FOLD_SUM);
    else if (fold != FOLD_WHOLE_MOMENTS) FOR_ITEM_TYPE(x->type, sums_as, x, totals, means, FOLD_SQUARES);
    else FOR_ITEM_TYPE(x->type, sums_as, x, totals, means, FOLD_WHOLE_MOMENTS);
}

/* In float64, the moments are found in one pass, from each element's distance to its line's first. That element is no
 * farther from the mean than the square root of the result, so at most log2(length) bits cancel. */
typedef struct {
    double *first, *second;
    bool is_centered; /* Without this, the totals are the plain sums of the elements and of their squares. */
    double share;     /* 1 / length */
} Moments;

/* Returns the centers for lines that start with these elements. An infinite one would make an infinite mean NaN. */
INLINE vf32 centers_for(vf32 firsts, const Moments *to) {
    return (vf32)((vi32)firsts & is_finite(firsts) & -(int32_t)to->is_centered);
}

INLINE void add_distances(vf64 *sums, vf64 *squares, vf32 items, const vf64 *centers) {
    UNROLLED for (int part = 0; part < WIDENED; part++) {
        const vf64 distances = widened_part(items, part) - centers[part];
        /* A multiplication by 1 moves the addition to other units than those that the conversions keep busy. */
        sums[part] = fused_doubles(distances, (vf64){0} + 1, sums[part]);
        squares[part] = fused_doubles(distances, distances, squares[part]);
    }
}

INLINE void write_moments(const Moments *to, size_t line, double center, double sum, double squares) {
    const double shift = sum * to->share;
    to->first[line] = to->is_centered ? center + shift : sum;
    to->second[line] = to->is_centered ? squares - sum * shift : squares;
}

INLINE void moments_of_line(const char *line, size_t length, const Moments *to, size_t index, ItemType type) {
    const vf32 center = centers_for(splat_float(load_floats(line, type)[0]), to);
    const size_t row_bytes = COLUMNS * size_of_item(type);
    vf64 sums[WIDE_COLUMN_VECTORS], squares[WIDE_COLUMN_VECTORS], centers[WIDENED];
    UNROLLED for (int part = 0; part < WIDENED; part++) centers[part] = widened_part(center, 0);
    UNROLLED for (int k = 0; k < WIDE_COLUMN_VECTORS; k++) sums[k] = squares[k] = (vf64){0};
#define ADD_ROW(items)                                          \
    UNROLLED_IF_WIDE for (int k = 0; k < COLUMN_VECTORS; k++) { \
        const int at = k * WIDENED % WIDE_COLUMN_VECTORS;       \
        add_distances(sums + at, squares + at, items, centers); \
    }
    for (size_t row = 0; row < length / COLUMNS; row++) ADD_ROW(load_columns(line + row * row_bytes, k, type))
    if (length % COLUMNS) ADD_ROW(load_last_columns(line, length, k, center, type))
#undef ADD_ROW
    write_moments(to, index, center[0], add_columns(sums), add_columns(squares));
}

INLINE void moments_of_strip(const char *row, size_t line, int vectors, const Bundle *x, const Moments *to,
                             ItemType type) {
    const size_t step = LANES * size_of_item(type);
    vf64 sums[2 * WIDENED], squares[2 * WIDENED], centers[2 * WIDENED];
    UNROLLED for (int k = 0; k < vectors * WIDENED; k++) {
        sums[k] = squares[k] = (vf64){0};
        centers[k] = widened_part(centers_for(load_floats(row + k / WIDENED * step, type), to), k % WIDENED);
    }
    for (size_t i = 0; i < x->length; i++, row += x->pitch) {
        prefetch_across(row, vectors);
        UNROLLED for (int k = 0; k < vectors * WIDENED; k += WIDENED)
            add_distances(sums + k, squares + k, load_floats(row + k / WIDENED * step, type), centers + k);
    }
    UNROLLED for (int k = 0; k < vectors * WIDENED; k++) {
        const vf64 shifts = sums[k] * to->share;
        if (to->is_centered) squares[k] -= sums[k] * shifts, sums[k] = centers[k] + shifts;
        memcpy(to->first + line + k * DOUBLE_LANES, &sums[k], sizeof(vf64));
        memcpy(to->second + line + k * DOUBLE_LANES, &squares[k], sizeof(vf64));
    }
}

INLINE void moments_as(const Bundle *x, const Moments *to, ItemType type) {
    if (x->inner == 1)
        for (size_t o = 0; o < x->outer; o++) moments_of_line(start_of_outer(x, o), x->length, to, o, type);
    else FOR_STRIPS(x, type, 2, moments_of_strip, x, to, type)
}

static void fold_moments(const Bundle *given, double *first, double *second, bool is_centered) {
    const Bundle x = *given;
    const Moments to = {first, second, is_centered, 1.0 / (double)x.length};
    FOR_ITEM_TYPE(x.type, moments_as, &x, &to);
}

/* Says whether a sum in float32 may have overflowed, or have lost products that matter to underflow. */
INLINE bool is_doubtful(double sum, Fold fold) {
    return !(fabs(sum) < INFINITY) | (fabs(sum) < (fold == FOLD_SUM ? 0 : 0x1p-90));
}

/* The same for one line of a bundle. A mean of at most 100 standard deviations is so exact that its error adds under
 * 2e-8 to the squared deviations. Each of those has two more roundings than a sum's term, which makes 9.8e-7 in all. */
INLINE bool needs_float64(const LineTotals *totals, size_t line, double length, Fold fold) {
    const double first = totals->first[line], second = totals->second[line];
    if (fold != FOLD_WHOLE_MOMENTS) return is_doubtful(first, fold);
    return is_doubtful(second, fold) | !(first * first * length <= 1e4 * second);
}

/* Returns the sum of one line's squares, each rounded to float32. Its elements must be bfloat16 or float32. */
static double sum_narrow_squares(const Bundle *x, size_t line) {
    const size_t size = size_of_item(x->type);
    const char *item = start_of_outer(x, line / x->inner) + line % x->inner * size;
    double sum = 0;
    for (size_t i = 0; i < x->length; i++, item += x->pitch) {
        float value = 0;
        memcpy((char *)&value + sizeof value - size, item, size);
        sum += value * value;
    }
    return sum;
}

/* Finds the sums, the squares or the whole moments of the first `lines` of a wide bundle. */
static void fold_sums(const Bundle *x, size_t lines, LineTotals *totals, Fold fold) {
    const bool has_moments = fold == FOLD_WHOLE_MOMENTS;
    const double length = (double)x->length;
    sum_quickly(x, totals->first, NULL, has_moments ? FOLD_SUM : fold);
    if (has_moments) {
        for (size_t line = 0; line < x->outer * x->inner; line++) totals->first[line] /= length;
        sum_quickly(x, totals->second, totals->first, fold);
    } else if (x->type == IN_FLOAT16) {
        return;
    }
    int64_t doubts = 0;
    for (size_t line = 0; line < lines; line++) doubts |= needs_float64(totals, line, length, fold);
    double again[2][WIDE_INNER];
    for (size_t line = 0, start = 0, end = 0; doubts && line < lines; line++) {
        if (!needs_float64(totals, line, length, fold)) continue;
        if (fold == FOLD_NARROW_SQUARES) {
            if (totals->first[line] != 0) totals->first[line] = sum_narrow_squares(x, line);
            continue;
        }
        if (line >= end) { /* Take the narrowest wide bundle that has this line. */
            Bundle few = *x;
            few.outer = 1, few.inner = MIN(x->inner, (size_t)WIDE_INNER);
            const size_t o = line / x->inner, j = MIN(line % x->inner, x->inner - few.inner);
            few.data += (ptrdiff_t)o * x->outer_pitch + (ptrdiff_t)(j * size_of_item(x->type));
            start = o * x->inner + j, end = start + few.inner;
            fold_moments(&few, again[0], again[1], has_moments);
        }
        totals->first[line] = again[fold == FOLD_SQUARES][line - start];
        totals->second[line] = again[1][line - start];
    }
}

INLINE double products_as(const char *a, const char *b, size_t length, ItemType type) {
    const double sum = sum_of_line(a, b, (vf32){0}, length, FOLD_PRODUCTS, type);
    if (type == IN_FLOAT16 || !is_doubtful(sum, FOLD_PRODUCTS)) return sum;
    vf64 columns[WIDE_COLUMN_VECTORS];
    for (int k = 0; k < WIDE_COLUMN_VECTORS; k++) columns[k] = (vf64){0};
    for (size_t i = 0; i < length; i += COLUMNS)
        for (int k = 0; k < COLUMN_VECTORS; k++) {
            const size_t offset = i * size_of_item(type);
            const bool is_last = i + COLUMNS > length;
            const vf32 zero = {0};
            const vf32 x = is_last ? load_last_columns(a, length, k, zero, type) : load_columns(a + offset, k, type);
            const vf32 y = is_last ? load_last_columns(b, length, k, zero, type) : load_columns(b + offset, k, type);
            for (int part = 0; part < WIDENED; part++)
                columns[(k * WIDENED + part) % WIDE_COLUMN_VECTORS] += widened_part(x, part) * widened_part(y, part);
        }
    return add_columns(columns);
}

/* Returns the dot product of a bundle's one dense line with the other. Short ones are padded with zeros. */
static double fold_products(const Bundle *x) {
    char padded[2][COLUMNS * sizeof(float)];
    const char *a = x->data, *b = x->other;
    if (x->length < COLUMNS) {
        clear(padded, sizeof padded);
        a = memcpy(padded[0], a, x->length * size_of_item(x->type));
        b = memcpy(padded[1], b, x->length * size_of_item(x->type));
    }
    return FOR_ITEM_TYPE(x->type, products_as, a, b, MAX(x->length, (size_t)COLUMNS));
}
