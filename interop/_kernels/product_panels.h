/* Reads and writes the operands of a matrix product, a panel at a time. A *panel* is a band of PANEL columns, whose row
 * is one vector of 16-bit items, or two of float32.
 *
 * A row of bfloat16 widens to its even items and its odd items, which takes no shuffle. The totals keep that order
 * until they are stored. */
#include "product_kernels.h"

enum { PANEL = 2 * LANES };

/* A panel's row in float32. */
typedef struct {
    vf32 v[2];
} PanelRow;

INLINE size_t groups_of(size_t count, size_t size) { return (count + size - 1) / size; }

INLINE Matrix matrix_from(Matrix matrix, size_t row, size_t col) {
    matrix.data += (ptrdiff_t)row * matrix.row_stride + (ptrdiff_t)col * matrix.col_stride;
    return matrix;
}

INLINE Matrix transposed(Matrix matrix) { return (Matrix){matrix.data, matrix.col_stride, matrix.row_stride}; }

/* Copies an even number of bytes, up to two vectors, in two moves that may overlap. */
INLINE void copy_part(char *to, const char *from, size_t bytes) {
    UNROLLED for (size_t size = VECTOR_BYTES; size >= 2; size /= 2) if (bytes >= size) {
        memcpy(to, from, size);
        memcpy(to + bytes - size, from + bytes - size, size);
        return;
    }
}

/* Loads from 1 to PANEL 16-bit items, and zeros after them. */
INLINE vu32 load_items(const char *from, size_t count) {
#if HAS_AVX512
    return (vu32)_mm512_maskz_loadu_epi16((__mmask32)((UINT64_C(1) << count) - 1), from);
#elif LANES == 8
    const vi32 pairs = splat((int32_t)count / 2), last = splat(count % 2 ? ((const any_uint16 *)from)[count - 1] : 0);
    return (vu32)((vi32)_mm256_maskload_epi32((const int *)from, (__m256i)(lane_numbers() < pairs)) |
                  (last & (lane_numbers() == pairs)));
#else
    vu32 items = {0};
    copy_part((char *)&items, from, 2 * count);
    return items;
#endif
}

/* Widens a panel's row. With `by_parity` it is bfloat16, and comes out as its even items and its odd ones. */
INLINE PanelRow widen_row(const char *from, bool by_parity) {
    if (by_parity) return (PanelRow){{bfloat16_of_parity(from, 0), bfloat16_of_parity(from, 1)}};
    return (PanelRow){{widen_float16(from), widen_float16(from + PANEL)}};
}

INLINE void store_row(char *to, PanelRow row) {
    for (int k = 0; k < 2; k++) store(to + k * VECTOR_BYTES, (vu32)row.v[k]);
}

INLINE PanelRow load_row(const char *from) { return (PanelRow){{(vf32)load(from), (vf32)load(from + VECTOR_BYTES)}}; }

/* What a dense line of 16-bit items is copied to. */
typedef enum { FROM_FLOAT16, FROM_BFLOAT16, FROM_BFLOAT16_BY_PARITY, UNCHANGED } LineForm;

INLINE void copy_panel_of_line(char *to, size_t start, const char *items, LineForm form) {
    if (form == UNCHANGED) store(to + 2 * start, load(items));
    else if (form != FROM_BFLOAT16) store_row(to + 4 * start, widen_row(items, form != FROM_FLOAT16));
    else store_row(to + 4 * start, (PanelRow){{widen_bfloat16(items), widen_bfloat16(items + PANEL)}});
}

INLINE void copy_lines_as(char *to, size_t pitch, Matrix from, size_t rows, size_t count, LineForm form) {
    for (size_t row = 0; row < rows; row++, to += pitch, from.data += from.row_stride) {
        size_t start = 0;
        for (; start + PANEL <= count; start += PANEL) copy_panel_of_line(to, start, from.data + 2 * start, form);
        if (start == count) continue;
        const vu32 rest = load_items(from.data + 2 * start, count - start);
        copy_panel_of_line(to, start, (const char *)&rest, form);
    }
}

/* Copies dense rows of `count` items to lines that are `pitch` apart, and fills each up to a whole panel with zeros. */
static void copy_lines(char *to, size_t pitch, Matrix from, size_t rows, size_t count, LineForm form) {
    switch (form) {
    case FROM_FLOAT16: copy_lines_as(to, pitch, from, rows, count, FROM_FLOAT16); break;
    case FROM_BFLOAT16: copy_lines_as(to, pitch, from, rows, count, FROM_BFLOAT16); break;
    case FROM_BFLOAT16_BY_PARITY: copy_lines_as(to, pitch, from, rows, count, FROM_BFLOAT16_BY_PARITY); break;
    default: copy_lines_as(to, pitch, from, rows, count, UNCHANGED);
    }
}

/* Returns a matrix with dense rows: this one, or else a copy in `buffer`. With `pads`, a row fills a panel. */
static Matrix with_dense_rows(Matrix matrix, size_t rows, size_t cols, bool pads, char *buffer) {
    const bool is_dense = matrix.col_stride == 2 || cols == 1, is_short = pads && cols < PANEL;
    if (is_dense && !is_short) return matrix;
    /* An odd number of vectors spreads the rows over all the cache's sets. */
    const size_t pitch = (groups_of(cols, PANEL) | 1) * VECTOR_BYTES;
    if (is_dense) {
        copy_lines(buffer, pitch, matrix, rows, cols, UNCHANGED);
    } else {
        const Tile tile = {.dst = buffer,
                           .dst_row = (ptrdiff_t)pitch,
                           .dst_col = 2,
                           .src = matrix.data,
                           .src_row = matrix.row_stride,
                           .src_col = matrix.col_stride,
                           .rows = rows,
                           .cols = cols,
                           .itemsize = 2};
        if (is_short) memset(buffer, 0, rows * pitch);
#if HAS_SHUFFLES
        if (matrix.row_stride == 2) transpose(&tile);
        else
#endif
            copy_elements(&tile);
    }
    return (Matrix){buffer, (ptrdiff_t)pitch, 2};
}

/* Stores a panel's row of totals in its true order, as float32, or with `rounds` in the operands' format. */
INLINE void store_totals(char *to, PanelRow row, bool is_bfloat16, bool rounds) {
    if (UNLIKELY(any(either_nan(row.v[0], row.v[1]))))
        for (int k = 0; k < 2; k++) row.v[k] = (vf32)select_int(is_nan(row.v[k]), splat(0x7FC00000), (vi32)row.v[k]);
    if (rounds && is_bfloat16) {
        store(to, round_to_bfloat16(row.v[0]) >> 16 | (round_to_bfloat16(row.v[1]) & 0xFFFF0000));
    } else if (rounds) {
#if HAS_FLOAT16
        for (int k = 0; k < 2; k++) narrow_float16(to + k * PANEL, row.v[k]);
#else
        store(to, pack_halves(encode_minifloat(row.v[0], FLOAT16, 16), encode_minifloat(row.v[1], FLOAT16, 16)));
#endif
    } else if (is_bfloat16) {
        float lanes[2][LANES];
        store_row((char *)lanes, row);
        _Pragma("GCC unroll 1") for (int i = 0; i < LANES; i++) for (int k = 0; k < 2;
                                                                     k++)((any_float32 *)to)[2 * i + k] = lanes[k][i];
    } else {
        store_row(to, row);
    }
}

/* The float32 sums of some rows of a block. Each row has a place for every panel. */
typedef struct {
    char *data;
    size_t pitch;
    size_t panels;
    size_t last; /* the first column of the last panel, which may overlap the one before */
} Totals;

INLINE void write_rows_as(Matrix out, Totals totals, size_t rows, size_t cols, bool is_bfloat16, bool rounds) {
    const size_t size = rounds ? 2 : 4, last_count = MIN(cols - totals.last, (size_t)PANEL);
    const bool is_dense = out.col_stride == (ptrdiff_t)size;
    for (size_t row = 0; row < rows; row++, out.data += out.row_stride, totals.data += totals.pitch) {
        size_t panel = 0;
        for (; is_dense && panel < totals.panels - 1; panel++)
            store_totals(out.data + size * PANEL * panel, load_row(totals.data + 4 * PANEL * panel), is_bfloat16,
                         rounds);
        for (; panel < totals.panels; panel++) {
            const size_t count = panel < totals.panels - 1 ? PANEL : last_count;
            char *to = out.data + (ptrdiff_t)MIN(panel * PANEL, totals.last) * out.col_stride, items[4 * PANEL];
            const bool is_whole = is_dense && count == PANEL;
            store_totals(is_whole ? to : items, load_row(totals.data + 4 * PANEL * panel), is_bfloat16, rounds);
            if (!is_dense)
                _Pragma("GCC unroll 4") for (size_t i = 0; i < count; i++, to += out.col_stride)
                    memcpy(to, items + size * i, size);
            else if (!is_whole) copy_part(to, items, size * count);
        }
    }
}

/* Writes `rows` rows of the result, from row `first` on. */
static void write_rows(const Product *p, size_t first, size_t rows, Totals totals) {
    const Matrix out = matrix_from(p->out, first, 0);
    if (p->rounds && p->is_bfloat16) write_rows_as(out, totals, rows, p->cols, true, true);
    else if (p->rounds) write_rows_as(out, totals, rows, p->cols, false, true);
    else write_rows_as(out, totals, rows, p->cols, p->is_bfloat16, false);
}
