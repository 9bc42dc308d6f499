/* Sums. Every instruction set adds the same terms in the same order: element i of a run goes to column i % COLUMNS,
 * and the columns are added pairwise at the end. */

enum {
    COLUMNS = 32,
    COLUMN_VECTORS = COLUMNS / LANES,
    ROW_BYTES = 2 * COLUMNS, /* a "row" is COLUMNS consecutive 16-bit elements */
    ROWS_IN_FLOAT32 = 16,    /* summed before widening: 15 roundings of 2^-24 stay under the promised 1e-6 */
};

/* Zeroes whole vectors of memory. An initialiser, or a loop left rolled, would compile to `rep stos`, which takes as
 * long as summing a short run. */
INLINE void clear(void *memory, size_t bytes) {
    UNROLLED for (size_t k = 0; k < bytes; k += VECTOR_BYTES) store((char *)memory + k, (vu32){0});
}

/* Returns the pairwise sum of the COLUMNS numbers, which it overwrites. */
INLINE double add_columns(double *columns) {
#pragma GCC unroll 5
    for (int width = COLUMNS / 2; width > 0; width /= 2)
        for (int k = 0; k < width; k++) columns[k] += columns[k + width];
    return columns[0];
}

/* Widens one of the COLUMN_VECTORS vectors of a row. */
typedef vf32 (*RowReader)(const char *row, int vector);

INLINE vf32 float16_in_row(const char *row, int vector) { return widen_float16(row + 2 * vector * LANES); }

/* The even elements come before the odd ones, in the same order for every vector width. */
INLINE vf32 bfloat16_in_row(const char *row, int vector) {
    return bfloat16_of_parity(row + vector % (COLUMN_VECTORS / 2) * VECTOR_BYTES, vector / (COLUMN_VECTORS / 2));
}

/* Sums `rows` rows of a, or with `dot` of a * b, in float32, and adds that to `columns`. `b_mask` is as in Run.
 * Products of 16-bit floats are exact in float32, unless bfloat16 leaves its range. */
INLINE void add_rows(double *columns, const char *a, const char *b, size_t b_mask, size_t rows, RowReader read,
                     bool dot) {
    vf32 sums[COLUMN_VECTORS];
    clear(sums, sizeof sums);
    for (size_t offset = 0; offset < rows * ROW_BYTES; offset += ROW_BYTES)
        for (int k = 0; k < COLUMN_VECTORS; k++)
            sums[k] += dot ? read(a + offset, k) * read(b + (offset & b_mask), k) : read(a + offset, k);
    for (int k = 0; k < COLUMN_VECTORS; k++) {
        double wide[LANES];
        widen_to_float64((char *)wide, sums[k]);
        for (int lane = 0; lane < LANES; lane++) columns[k * LANES + lane] += wide[lane];
    }
}

/* Fills `row` with zeros, and then the last elements of a run, which fill no whole row. Masking a whole row is much
 * quicker than copying a part of one. */
INLINE void copy_last_row(char *row, const char *run, size_t count) {
    static const uint16_t window[2 * COLUMNS] = {[COLUMNS... 2 * COLUMNS - 1] = 0xFFFF};
    if (count < COLUMNS) {
        clear(row, ROW_BYTES);
        memcpy(row + 2 * (COLUMNS - count), run, 2 * count);
        return;
    }
    for (size_t k = 0; k < ROW_BYTES; k += VECTOR_BYTES)
        store(row + k, load(run + 2 * (count - COLUMNS) + k) & load((const char *)(window + count % COLUMNS) + k));
}

/* Returns the sum of a run of 16-bit floats, or with `dot` of two runs' products. */
INLINE double sum_in_blocks(const Run *run, RowReader read, bool dot) {
    const char *a = run->in[0], *b = dot ? run->in[1] : a;
    const size_t rows = run->count / COLUMNS, rest = run->count % COLUMNS, b_mask = dot ? run->in_mask[1] : 0;
    double columns[COLUMNS];
    clear(columns, sizeof columns);
    for (size_t row = 0; row < rows; row += ROWS_IN_FLOAT32)
        add_rows(columns, a + row * ROW_BYTES, b + (row * ROW_BYTES & b_mask), b_mask,
                 MIN(rows - row, (size_t)ROWS_IN_FLOAT32), read, dot);
    if (rest) {
        char last_a[ROW_BYTES], last_b[ROW_BYTES];
        copy_last_row(last_a, a, run->count);
        if (dot) copy_last_row(last_b, b, b_mask ? run->count : COLUMNS + rest);
        add_rows(columns, last_a, last_b, 0, 1, read, dot);
    }
    return add_columns(columns);
}

/* Returns element i of an array of bfloat16. */
INLINE double bfloat16_at(const char *from, size_t i) {
    const uint32_t bits = (uint32_t)((const any_uint16 *)from)[i] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Sums `term`, a formula in the element `start + k`, in float64. */
#define SUM_IN_FLOAT64(count, term)                                    \
    __extension__({                                                    \
        double columns[COLUMNS] = {0};                                 \
        size_t start = 0;                                              \
        for (; start + COLUMNS <= count; start += COLUMNS)             \
            for (size_t k = 0; k < COLUMNS; k++) columns[k] += term;   \
        for (size_t k = 0; k < count - start; k++) columns[k] += term; \
        add_columns(columns);                                          \
    })

INLINE void add_to_total(const Run *run, double sum) { *(any_float64 *)run->out += sum; }

static void sum_float16_loop(const Run *run) { add_to_total(run, sum_in_blocks(run, float16_in_row, false)); }
static void dot_float16_loop(const Run *run) { add_to_total(run, sum_in_blocks(run, float16_in_row, true)); }

/* A sum that may have overflowed in float32 is made again in float64. */
static void sum_bfloat16_loop(const Run *run) {
    const double sum = sum_in_blocks(run, bfloat16_in_row, false);
    add_to_total(run, isfinite(sum) ? sum : SUM_IN_FLOAT64(run->count, bfloat16_at(run->in[0], start + k)));
}

static void dot_bfloat16_loop(const Run *run) {
    /* Whatever underflowed is negligible beside a sum this large. */
    const double safely_large = 0x1p-90;
    double sum = sum_in_blocks(run, bfloat16_in_row, true);
    if (!isfinite(sum) || fabs(sum) < safely_large)
        sum = SUM_IN_FLOAT64(
            run->count, bfloat16_at(run->in[0], start + k) * bfloat16_at(run->in[1], (start & run->in_mask[1]) + k));
    add_to_total(run, sum);
}

static void sum_float32_loop(const Run *run) {
    add_to_total(run, SUM_IN_FLOAT64(run->count, ((const any_float32 *)run->in[0])[start + k]));
}

static void sum_float64_loop(const Run *run) {
    add_to_total(run, SUM_IN_FLOAT64(run->count, ((const any_float64 *)run->in[0])[start + k]));
}

/* Adds up to ROWS_IN_FLOAT32 rows of one step to its accumulators, but for the first `skipped`. */
INLINE void add_step_of_rows(char *totals, const char *first, ptrdiff_t pitch, size_t rows, size_t skipped,
                             bool is_bfloat16) {
    Floats sums = FLOATS(splat_float(0));
    float ordered[STEP];
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++) {
        const Floats x = is_bfloat16 ? load_unordered_bfloat16(first + row * pitch) : load_float16(first + row * pitch);
        EACH(k) sums.v[k] += x.v[k];
    }
    vi32 overflowed = splat(0);
    EACH(k) overflowed |= ~is_finite(sums.v[k]);
    if (is_bfloat16) store_unordered_float32(ordered, sums);
    else store_float32((char *)ordered, sums);
    if (is_bfloat16 && UNLIKELY(any(overflowed)))
        for (size_t i = skipped; i < STEP; i++) {
            if (isfinite(ordered[i])) continue;
            ordered[i] = 0;
            for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
                ((any_float64 *)totals)[i] += bfloat16_at(first + row * pitch, i);
        }
    /* Adding -0 changes no total, not even a zero. */
    for (int i = 0; i < STEP; i++) ((any_float64 *)totals)[i] += i < (int)skipped ? -0.0f : ordered[i];
}

/* Adds each row of a run of 16-bit floats to a run of float64 accumulators. A last, partial step overlaps the one
 * before, and a run shorter than a step goes through padded copies. */
INLINE void accumulate_rows(const Run *given, bool is_bfloat16) {
    const Run run = *given;
    const size_t rest = run.count % STEP, whole = run.count - rest;
    for (size_t done = 0; done < run.rows; done += ROWS_IN_FLOAT32) {
        const char *first = run.in[0] + (ptrdiff_t)done * run.row_pitch;
        const size_t rows = MIN(run.rows - done, (size_t)ROWS_IN_FLOAT32), last = run.count - STEP;
        for (size_t i = 0; i < whole; i += STEP)
            add_step_of_rows(run.out + 8 * i, first + 2 * i, run.row_pitch, rows, 0, is_bfloat16);
        if (whole && rest)
            add_step_of_rows(run.out + 8 * last, first + 2 * last, run.row_pitch, rows, STEP - rest, is_bfloat16);
        if (whole) continue;
        char padded[ROWS_IN_FLOAT32][2 * STEP], totals[8 * STEP];
        memset(padded, 0, sizeof padded);
        memcpy(memset(totals, 0, sizeof totals), run.out, 8 * rest);
        for (size_t row = 0; row < rows; row++) memcpy(padded[row], first + (ptrdiff_t)row * run.row_pitch, 2 * rest);
        add_step_of_rows(totals, (const char *)padded, 2 * STEP, rows, 0, is_bfloat16);
        memcpy(run.out, totals, 8 * rest);
    }
}

static void accumulate_sum_float16_loop(const Run *run) { accumulate_rows(run, false); }
static void accumulate_sum_bfloat16_loop(const Run *run) { accumulate_rows(run, true); }

/* Defines the same for float32 or float64, in plain C. */
#define ACCUMULATE_SUM(type)                                                                     \
    INLINE void add_to_sums_##type(const Run *run, size_t start, size_t count) {                 \
        any_float64 *out = (any_float64 *)run->out + start;                                      \
        double sums[BLOCK_COLUMNS];                                                              \
        for (size_t i = 0; i < count; i++) sums[i] = out[i];                                     \
        for (ptrdiff_t row = 0; row < (ptrdiff_t)run->rows; row++)                               \
            for (size_t i = 0; i < count; i++)                                                   \
                sums[i] += ((const any_##type *)(run->in[0] + row * run->row_pitch))[start + i]; \
        for (size_t i = 0; i < count; i++) out[i] = sums[i];                                     \
    }                                                                                            \
    static void accumulate_sum_##type##_loop(const Run *run) { FOR_BLOCKS_OF_COLUMNS(run, add_to_sums_##type) }
ACCUMULATE_SUM(float32)
ACCUMULATE_SUM(float64)

MULTI_LOOP(accumulate_dot, float64, float32, float32, uint8, out[i] + (double)x[i] * y[i])
MULTI_LOOP(squared_deviation_float32, float64, float32, float64, uint8, (x[i] - y[i]) * (x[i] - y[i]))
MULTI_LOOP(squared_deviation_float64, float64, float64, float64, uint8, (x[i] - y[i]) * (x[i] - y[i]))
