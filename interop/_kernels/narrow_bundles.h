/* Rearranges a narrow bundle into a wide one in working memory, so that no fold needs code for short lines. */

INLINE bool is_wide(const Bundle *x) {
    return x->inner >= WIDE_INNER ||
           (x->inner == 1 && x->length >= WIDE_LENGTH && x->pitch == (ptrdiff_t)size_of_item(x->type));
}

/* Copies a bundle's elements to dense memory, or `back` from there. */
static void copy_bundle(const Bundle *x, char *dense, bool back) {
    size_t bytes = x->inner * size_of_item(x->type), length = x->length, outer = x->outer;
    if (length == 1 || x->pitch == (ptrdiff_t)bytes) bytes *= length, length = 1;
    if (length == 1 && x->outer_pitch == (ptrdiff_t)bytes) bytes *= outer, outer = 1;
    for (size_t o = 0; o < outer; o++)
        for (size_t i = 0; i < length; i++, dense += bytes) {
            char *row = x->data + (ptrdiff_t)o * x->outer_pitch + (ptrdiff_t)i * x->pitch;
            memcpy(back ? row : dense, back ? dense : row, bytes);
        }
}

enum { EXCESS_ROWS = 32, EXCESS_COLS = 8 };

/* Transposes a dense matrix into rows that are `pitch` apart, or `back` from them. It may round the rows up to a
 * multiple of EXCESS_ROWS and the columns to one of EXCESS_COLS, so both sides must have that room. */
INLINE void transpose_items(char *dense, char *wide, size_t pitch, size_t rows, size_t cols, bool back, size_t size) {
#if HAS_SHUFFLES
    const size_t side = SHUFFLE_BYTES / size, row_bytes = cols * size;
    int64_t offsets[VECTOR_BYTES / 2];
    for (size_t k = 0; k < VECTOR_BYTES / size; k++)
        offsets[k] = (int64_t)(back ? k % side * pitch + k / side * SHUFFLE_BYTES : k * row_bytes);
    /* On the way back, what a store spills into the next row is overwritten later. */
    const size_t last_col = (cols - 1) / side * side, height = VECTOR_BYTES / size;
    for (size_t row = 0; row < rows; row += height)
        for (size_t col = last_col; col < cols; col -= side) {
            char *in_dense = dense + row * row_bytes + col * size, *in_wide = wide + col * pitch + row * size;
            vu32 v[SHUFFLE_BYTES];
            load_transposed(v, back ? in_wide : in_dense, offsets, size);
            if (!back) {
                UNROLLED for (size_t k = 0; k < side; k++)
                    if (col + k < cols) store(in_wide + k * pitch, v[k]);
                continue;
            }
            UNROLLED for (size_t segment = 0; segment < VECTOR_BYTES / SHUFFLE_BYTES; segment++)
                UNROLLED for (size_t k = 0; k < side; k++)
                    memcpy(in_dense + (segment * side + k) * row_bytes, (char *)&v[k] + segment * SHUFFLE_BYTES,
                           SHUFFLE_BYTES);
        }
#else
    for (size_t row = 0; row < rows; row++)
        for (size_t col = 0; col < cols; col++) {
            char *in_dense = dense + (row * cols + col) * size, *in_wide = wide + col * pitch + row * size;
            memcpy(back ? in_dense : in_wide, back ? in_wide : in_dense, size);
        }
#endif
}

static void transpose_dense(char *dense, char *wide, size_t pitch, size_t rows, size_t cols, bool back, size_t size) {
    if (size == 2 && back) transpose_items(dense, wide, pitch, rows, cols, true, 2);
    else if (size == 2) transpose_items(dense, wide, pitch, rows, cols, false, 2);
    else if (back) transpose_items(dense, wide, pitch, rows, cols, true, 4);
    else transpose_items(dense, wide, pitch, rows, cols, false, 4);
}

/* Lays a dense bundle's outer parts side by side, or `back`. Each row moves as `moved` bytes, which may be too many. */
INLINE void regroup_rows(const Bundle *x, char *dense, const Bundle *wide, bool back, size_t moved) {
    const size_t bytes = x->inner * size_of_item(x->type), outer = x->outer, length = x->length;
    const size_t pitch = (size_t)wide->pitch;
    char *column = wide->data;
    for (size_t o = 0; o < outer; o++, column += bytes)
        for (size_t i = 0; i < length; i++, dense += bytes)
            memcpy(back ? dense : column + i * pitch, back ? column + i * pitch : dense, moved);
}

/* Describes the wide bundle, in working memory, that stands for a narrow one. It has the same lines in the same order,
 * and may have a few more that mean nothing. */
INLINE Bundle wide_form(const Bundle *x, char *work) {
    const size_t size = size_of_item(x->type), lines = x->outer * x->inner;
    Bundle wide = {.data = work_part(work, WIDE_PART), .type = x->type, .length = x->length};
    const bool is_along = x->length >= (x->inner == 1 ? 1 : 2) * WIDE_LENGTH;
    const size_t row_bytes = (is_along ? x->length : lines) * size;
    const ptrdiff_t pitch = (ptrdiff_t)((row_bytes + 2 * CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE);
    if (is_along) wide.outer = lines, wide.inner = 1, wide.outer_pitch = pitch, wide.pitch = (ptrdiff_t)size;
    else wide.outer = 1, wide.inner = MAX(lines, (size_t)WIDE_INNER), wide.pitch = pitch;
    return wide;
}

/* Transposes short lines that follow one another into their wide form. The loads run on, so the last lines go through
 * a copy in `dense`, and the others are read where they lie. */
static void transpose_dense_lines(const Bundle *x, const Bundle *wide, char *dense) {
    const size_t size = size_of_item(x->type), pitch = (size_t)wide->pitch;
    const size_t overrun_lines = MIN(x->outer, (EXCESS_COLS + x->length - 1) / x->length);
    const size_t in_place = (x->outer - overrun_lines) / EXCESS_ROWS * EXCESS_ROWS, copied = x->outer - in_place;
    memcpy(dense, start_of_outer(x, in_place), copied * x->length * size);
    transpose_dense(x->data, wide->data, pitch, in_place, x->length, false, size);
    transpose_dense(dense, wide->data + in_place * size, pitch, copied, x->length, false, size);
}

/* Copies a narrow bundle to its wide form, or `back` from it. */
static void rearrange(const Bundle *x, const Bundle *wide, bool back, char *work) {
    const size_t size = size_of_item(x->type), row_bytes = x->inner * size;
    char *dense = work_part(work, DENSE_PART);
    const bool is_dense =
        x->inner == 1 && x->pitch == (ptrdiff_t)size && x->outer_pitch == (ptrdiff_t)(x->length * size);
    if (!back && is_dense && wide->inner > 1) {
        transpose_dense_lines(x, wide, dense);
        return;
    }
    if (!back) copy_bundle(x, dense, false);
    if (wide->inner == 1)
        for (size_t o = 0; o < x->outer; o++)
            transpose_dense(dense + o * x->length * row_bytes, (char *)start_of_outer(wide, o * x->inner),
                            (size_t)wide->outer_pitch, x->length, x->inner, back, size);
    else if (x->inner == 1) transpose_dense(dense, wide->data, (size_t)wide->pitch, x->outer, x->length, back, size);
    else if (row_bytes <= 16) regroup_rows(x, dense, wide, back, 16);
    else if (row_bytes <= 32) regroup_rows(x, dense, wide, back, 32);
    else regroup_rows(x, dense, wide, back, 64);
    if (back) copy_bundle(x, dense, true);
}
