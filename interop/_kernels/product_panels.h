/* Reads and writes the operands of a matrix product, a panel at a time. A *panel* is a band of PANEL columns, whose row
 * is one vector of 16-bit items, or two of float32.
 *
 * A row of bfloat16 that is widened for only one use becomes its even items and its odd items, which takes no shuffle.
 * The totals then keep that order until they are stored. */
#include "product_kernels.h"

enum {
    PANEL = 2 * LANES,
    STREAMED_ROWS = 8, /* how many long rows of b are read side by side */
};

/* A panel's row in float32. */
typedef struct {
    vf32 v[2];
} PanelRow;

INLINE size_t groups_of(size_t count, size_t size) { return (count + size - 1) / size; }

INLINE Matrix matrix_from(Matrix matrix, size_t row, size_t col) {
    matrix.data += (ptrdiff_t)row * matrix.row_stride + (ptrdiff_t)col * matrix.col_stride;
    return matrix;
}

INLINE bool has_dense_rows(Matrix matrix, size_t cols) { return matrix.col_stride == 2 || cols == 1; }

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

/* Stores the first `count` of a vector's 16-bit items. */
INLINE void store_items(char *to, vu32 items, size_t count) {
#if HAS_AVX512
    const __mmask32 mask = (__mmask32)((UINT64_C(1) << count) - 1);
    if (count > LANES) _mm512_mask_storeu_epi16(to, mask, (__m512i)items);
    else _mm256_mask_storeu_epi16(to, (__mmask16)mask, _mm512_castsi512_si256((__m512i)items));
#else
    copy_part(to, (const char *)&items, 2 * count);
#endif
}

/* The format of a row's 16-bit items, and their order once they are widened. */
typedef enum { FROM_FLOAT16, FROM_BFLOAT16, FROM_BFLOAT16_BY_PARITY } RowForm;

/* Calls an inline function with the form as a constant last argument. */
#define FOR_ROW_FORM(form, function, ...)                             \
    ((form) == FROM_FLOAT16    ? function(__VA_ARGS__, FROM_FLOAT16)  \
     : (form) == FROM_BFLOAT16 ? function(__VA_ARGS__, FROM_BFLOAT16) \
                               : function(__VA_ARGS__, FROM_BFLOAT16_BY_PARITY))

INLINE PanelRow widen_row(const char *from, RowForm form) {
    if (form == FROM_FLOAT16) return (PanelRow){{widen_float16(from), widen_float16(from + PANEL)}};
    if (form == FROM_BFLOAT16) return (PanelRow){{widen_bfloat16(from), widen_bfloat16(from + PANEL)}};
    return (PanelRow){{bfloat16_of_parity(from, 0), bfloat16_of_parity(from, 1)}};
}

INLINE void store_row(char *to, PanelRow row) {
    for (int k = 0; k < 2; k++) store(to + k * VECTOR_BYTES, (vu32)row.v[k]);
}

INLINE PanelRow load_row(const char *from) { return (PanelRow){{(vf32)load(from), (vf32)load(from + VECTOR_BYTES)}}; }

INLINE void widen_lines_as(char *to, size_t pitch, Matrix from, size_t rows, size_t count, RowForm form) {
    const size_t whole = count / PANEL * PANEL;
    for (size_t row = 0; row < rows && whole; row++)
        for (size_t start = 0; start < whole; start += PANEL)
            store_row(to + row * pitch + 4 * start, widen_row(matrix_from(from, row, 0).data + 2 * start, form));
    for (size_t row = 0; row < rows && whole < count; row++) {
        const vu32 items = load_items(matrix_from(from, row, 0).data + 2 * whole, count - whole);
        store_row(to + row * pitch + 4 * whole, widen_row((const char *)&items, form));
    }
}

/* Widens dense rows of `count` items to lines that are `pitch` apart, and fills each up to a whole panel with zeros. */
static void widen_lines(char *to, size_t pitch, Matrix from, size_t rows, size_t count, RowForm form) {
    FOR_ROW_FORM(form, widen_lines_as, to, pitch, from, rows, count);
}

/* Returns a copy of a matrix in `buffer`, with dense rows. With `is_short`, zeros fill each up to a panel. */
static Matrix copy_to_dense_rows(Matrix matrix, size_t rows, size_t cols, bool is_short, char *buffer) {
    /* An odd number of vectors spreads the rows over all the cache's sets. */
    const size_t pitch = (groups_of(cols, PANEL) | 1) * VECTOR_BYTES;
    if (has_dense_rows(matrix, cols)) {
        for (size_t row = 0; row < rows; row++)
            store(buffer + row * pitch, load_items(matrix_from(matrix, row, 0).data, cols));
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

/* Returns a matrix with dense rows: this one, or else a copy in `buffer`. With `pads`, a row fills a panel. */
INLINE Matrix with_dense_rows(Matrix matrix, size_t rows, size_t cols, bool pads, char *buffer) {
    const bool is_short = pads && cols < PANEL;
    if (has_dense_rows(matrix, cols) && !is_short) return matrix;
    return copy_to_dense_rows(matrix, rows, cols, is_short, buffer);
}

/* What the rows of a panel hold. A row of PAIRS has two rows of bfloat16, interleaved, for AVX-512's dot product. */
typedef enum { OF_FLOAT16, OF_BFLOAT16, OF_FLOAT32, OF_PAIRS } PanelForm;

/* A block of b, as tiles read it. */
typedef struct {
    const char *data;
    PanelForm form;
    size_t rows;
    ptrdiff_t pitch;    /* the distance between the rows of a panel */
    size_t step, limit; /* panel k starts at the lesser of `k * step` and `limit` */
} Panels;

/* Returns where a block of `rows` rows lies once it is in `buffer`, with each panel in one piece. */
INLINE Panels packed_panels(PanelForm form, size_t rows, const char *buffer) {
    return (Panels){buffer, form, rows, 4 * PANEL, rows * 4 * PANEL + CACHE_LINE, SIZE_MAX};
}

/* Loops over the rows and the panels of a block of b, whose `cols` columns are filled up with zeros. It takes a few
 * rows at a time, and prefetches those that follow. */
#define FOR_PANEL_ROWS(rows, cols)                                        \
    for (size_t first_ = 0; first_ < (rows); first_ += STREAMED_ROWS)     \
        for (size_t col = 0; col < (cols); col += PANEL)                  \
            for (size_t row = first_; row < MIN(first_ + STREAMED_ROWS, rows); row++)

/* Loads the panel of a dense row of b that starts at column `col`, and prefetches a later row. */
INLINE vu32 load_panel(Matrix b, size_t row, size_t col, size_t cols) {
    const char *from = b.data + (ptrdiff_t)row * b.row_stride + 2 * col;
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)b.row_stride * 2 * STREAMED_ROWS), 0, 2);
    return col + PANEL <= cols ? load(from) : load_items(from, cols - col);
}

INLINE Panels widen_panels_as(Matrix b, size_t depth, size_t cols, char *buffer, RowForm form) {
    const Panels panels = packed_panels(OF_FLOAT32, depth, buffer);
    FOR_PANEL_ROWS(depth, cols) {
        const vu32 items = load_panel(b, row, col, cols);
        store_row(buffer + col / PANEL * panels.step + row * 4 * PANEL, widen_row((const char *)&items, form));
    }
    return panels;
}

/* Widens a block of b, which has dense rows, into `buffer`. */
static Panels widen_panels(Matrix b, size_t depth, size_t cols, char *buffer, RowForm form) {
    if (form == FROM_FLOAT16) return widen_panels_as(b, depth, cols, buffer, FROM_FLOAT16);
    return widen_panels_as(b, depth, cols, buffer, FROM_BFLOAT16);
}

#if HAS_AVX512
/* Lowers each lane of `lowest` to the magnitude of a bfloat16, in a form in which a zero wraps to the top. */
INLINE __m512i with_magnitudes(__m512i lowest, vu32 items) {
    return _mm512_min_epu16(lowest, (__m512i)((vu16)items + (vu16)items - 1));
}

/* Copies a block of b, which has dense rows, into `buffer` as pairs. Sets `least` to the lowest biased exponent that a
 * may have beside it, or to more than any if there is none.
 *
 * The dot-product instruction takes subnormals as zeros. Every sum is a multiple of the product of the two lowest last
 * places, so it is enough that this and the operands are normal. */
static Panels pair_panels(Matrix b, size_t depth, size_t cols, char *buffer, int *least) {
    const Panels panels = packed_panels(OF_PAIRS, groups_of(depth, 2), buffer);
    const __m512i zipped = (__m512i)(lane_numbers() * 0x10001 + (PANEL << 16)), later = _mm512_set1_epi16(LANES);
    __m512i lowest = _mm512_set1_epi16(-1);
    FOR_PANEL_ROWS(panels.rows, cols) {
        const vu32 even = load_panel(b, 2 * row, col, cols);
        const vu32 odd = 2 * row + 1 < depth ? load_panel(b, 2 * row + 1, col, cols) : (vu32){0};
        char *to = buffer + col / PANEL * panels.step + row * 4 * PANEL;
        lowest = with_magnitudes(with_magnitudes(lowest, even), odd);
        store(to, (vu32)_mm512_permutex2var_epi16((__m512i)even, zipped, (__m512i)odd));
        store(to + VECTOR_BYTES, (vu32)_mm512_permutex2var_epi16((__m512i)even, zipped + later, (__m512i)odd));
    }
    const __m256i halves = _mm256_min_epu16(_mm512_castsi512_si256(lowest), _mm512_extracti64x4_epi64(lowest, 1));
    const __m128i quarters = _mm_min_epu16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    const int of_b = (_mm_extract_epi16(_mm_minpos_epu16(quarters), 0) + 1) >> 8;
    *least = of_b ? MAX(2 * (127 + 7) - 126 - of_b, 1) : 255;
    return panels;
}

/* Copies dense rows of a to lines that are `pitch` apart, and says whether no item but a zero has a biased exponent
 * below `least`. */
static bool copy_pairs(char *to, size_t pitch, Matrix a, size_t rows, size_t count, int least) {
    __m512i lowest = _mm512_set1_epi16(-1);
    const size_t last = (count - 1) / PANEL * PANEL;
    for (size_t row = 0; row < rows && last; row++)
        for (size_t start = 0; start < last; start += PANEL) {
            const vu32 pairs = load(matrix_from(a, row, 0).data + 2 * start);
            store(to + row * pitch + 2 * start, pairs);
            lowest = with_magnitudes(lowest, pairs);
        }
    _Pragma("GCC unroll 4") for (size_t row = 0; row < rows; row++) {
        const vu32 pairs = load_items(matrix_from(a, row, 0).data + 2 * last, count - last);
        store(to + row * pitch + 2 * last, pairs);
        lowest = with_magnitudes(lowest, pairs);
    }
    return least < 255 && !_mm512_cmplt_epu16_mask(lowest, _mm512_set1_epi16((short)((least << 8) - 1)));
}

INLINE bool can_pair(const Product *p) { return p->is_bfloat16 && has_avx512_bfloat16(); }
#else
#define pair_panels(b, depth, cols, buffer, least) ((void)(least), packed_panels(OF_PAIRS, depth, buffer))
#define copy_pairs(...) false
#define can_pair(p) false
#endif

/* Returns a row in which every NaN is the positive quiet one. */
INLINE PanelRow with_plain_nans(PanelRow row) {
    if (UNLIKELY(any(either_nan(row.v[0], row.v[1]))))
        for (int k = 0; k < 2; k++) row.v[k] = select_float(is_nan(row.v[k]), (vf32)splat(QUIET_NAN_BITS), row.v[k]);
    return row;
}

/* Rounds a row to 16-bit items, in their true order. */
INLINE vu32 narrow_row(PanelRow row, RowForm form) {
#if HAS_FLOAT16
    if (form == FROM_FLOAT16) return pack_float16(row.v[0], row.v[1]);
#else
    if (form == FROM_FLOAT16)
        return pack_halves(encode_minifloat(row.v[0], FLOAT16, 16), encode_minifloat(row.v[1], FLOAT16, 16));
#endif
    const vu32 first = round_to_bfloat16(row.v[0]), second = round_to_bfloat16(row.v[1]);
    if (form == FROM_BFLOAT16) return pack_halves((vi32)(first >> 16), (vi32)(second >> 16));
    return first >> 16 | (second & 0xFFFF0000);
}

/* Stores a panel's row of totals in its true order, as float32, or with `rounds` in the operands' format. */
INLINE void store_totals(char *to, PanelRow row, bool rounds, RowForm form) {
    row = with_plain_nans(row);
    if (rounds) {
        store(to, narrow_row(row, form));
    } else if (form == FROM_BFLOAT16_BY_PARITY) {
        float lanes[2][LANES];
        store_row((char *)lanes, row);
        _Pragma("GCC unroll 1") for (int i = 0; i < LANES; i++)
            for (int k = 0; k < 2; k++) ((any_float32 *)to)[2 * i + k] = lanes[k][i];
    } else {
        store_row(to, row);
    }
}

/* The float32 sums of some rows of a block. Each row has a place for every panel. */
typedef struct {
    char *data;
    size_t pitch;
    size_t panels;
    size_t last;  /* the first column of the last panel, which may overlap the one before */
    RowForm form; /* that of b's rows */
} Totals;

INLINE void write_rows_as(Matrix out, Totals totals, size_t rows, size_t cols, bool rounds, RowForm form) {
    const size_t size = rounds ? 2 : 4, last_count = MIN(cols - totals.last, (size_t)PANEL);
    const bool is_dense = out.col_stride == (ptrdiff_t)size;
    for (size_t row = 0; row < rows; row++, out.data += out.row_stride, totals.data += totals.pitch) {
        size_t panel = 0;
        for (; is_dense && panel < totals.panels - 1; panel++)
            store_totals(out.data + size * PANEL * panel, load_row(totals.data + 4 * PANEL * panel), rounds, form);
        for (; panel < totals.panels; panel++) {
            const size_t count = panel < totals.panels - 1 ? PANEL : last_count;
            char *to = out.data + (ptrdiff_t)MIN(panel * PANEL, totals.last) * out.col_stride, items[4 * PANEL];
            const bool is_whole = is_dense && count == PANEL;
            store_totals(is_whole ? to : items, load_row(totals.data + 4 * PANEL * panel), rounds, form);
            if (!is_dense)
                _Pragma("GCC unroll 4") for (size_t i = 0; i < count; i++, to += out.col_stride)
                    memcpy(to, items + size * i, size);
            else if (!is_whole && rounds) store_items(to, load(items), count);
            else if (!is_whole) copy_part(to, items, size * count);
        }
    }
}

/* Writes `rows` rows of the result, from row `first` on. */
static void write_rows(const Product *p, size_t first, size_t rows, Totals totals) {
    const Matrix out = matrix_from(p->out, first, 0);
    if (p->rounds) FOR_ROW_FORM(totals.form, write_rows_as, out, totals, rows, p->cols, true);
    else if (totals.form == FROM_BFLOAT16_BY_PARITY) write_rows_as(out, totals, rows, p->cols, false, totals.form);
    else write_rows_as(out, totals, rows, p->cols, false, FROM_FLOAT16);
}
