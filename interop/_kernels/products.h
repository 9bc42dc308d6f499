/* The matrix product of 16-bit floats, summed in float32. There are three methods, and product_plans.h picks one.
 *
 *   WIDENED_PANELS   A block of b is widened into panels, once. Each *tile*, which is a few rows of a, is then run
 *                    against every panel, with its totals in registers.
 *   NARROW_PANELS    The same, where a has too few rows to pay for that pass. b is widened in registers as it is read.
 *   DOTS             a has few rows and b has dense columns, so each total is a dot product of two dense lines. */
#include "product_panels.h"

enum {
    TILE_ROWS = LANES == 8 || LANES == 1 ? 6 : 12, /* their totals fill most of the vector registers */
    TILE_DEPTH = 512,                              /* the deepest block for the two methods with tiles */
    LINE_BYTES = 4 * TILE_DEPTH + CACHE_LINE,      /* a row of a tile, and a line that avoids conflicts in the cache */
    NARROW_ROWS = 24,                              /* the most rows for NARROW_PANELS and DOTS */
    STAGED_ROWS = 48,                              /* how many rows of a are made dense at a time */
    STREAMED_ROWS = 8,                             /* how many long rows of b are read side by side */
    DOT_COLS = MIN(4, LANES),                      /* how many columns of b are read side by side */
};

/* The memory that one thread works in. product_plans.h keeps each block small enough for it. */
typedef struct {
    char lines[64 * 1024]; /* rows of a, in the form that the method reads */
    char staged_a[64 * 1024];
    char staged_b[384 * 1024];
    char panels[576 * 1024];
    char totals[960 * 1024];
} ProductScratch;
_Static_assert(sizeof(ProductScratch) == PRODUCT_SCRATCH_BYTES, "the parts fill the scratch memory");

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

INLINE vf32 add_product(vf32 sum, vf32 x, vf32 y, PanelForm form) {
#if HAS_AVX512
    if (form == OF_PAIRS) {
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y)); /* The intrinsic needs a target of its own. */
        return sum;
    }
#endif
    (void)form;
    return fused(x, y, sum);
}

INLINE void multiply_tile_as(size_t height, PanelForm form, const char *lines, Panels b, Totals totals, bool adds) {
    const bool is_narrow = form == OF_FLOAT16 || form == OF_BFLOAT16;
    for (size_t panel = 0; panel < totals.panels; panel++, totals.data += 4 * PANEL) {
        const char *from = b.data + MIN(panel * b.step, b.limit);
        PanelRow sums[TILE_ROWS];
        UNROLLED for (size_t row = 0; row < height; row++) sums[row] =
            adds ? load_row(totals.data + row * totals.pitch) : (PanelRow){{{0}}};
        _Pragma("GCC unroll 2") for (const char *a = lines; a < lines + 4 * b.rows; a += 4, from += b.pitch) {
            const PanelRow items = is_narrow ? widen_row(from, form == OF_BFLOAT16) : load_row(from);
            if (is_narrow)
                __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)b.pitch * STREAMED_ROWS), 0, 2);
            UNROLLED for (size_t row = 0; row < height; row++) {
                const vf32 x = (vf32)splat(*(const any_int32 *)(a + row * LINE_BYTES));
                for (int k = 0; k < 2; k++) sums[row].v[k] = add_product(sums[row].v[k], x, items.v[k], form);
            }
        }
        UNROLLED for (size_t row = 0; row < height; row++) store_row(totals.data + row * totals.pitch, sums[row]);
    }
}

/* Returns the height of the next tile. The last two share their rows, since under 4 would leave the processor idle. */
INLINE size_t tile_height(size_t rows_left) {
    if (LANES == 1) return 1;
    if (rows_left >= TILE_ROWS + 4 || rows_left == TILE_ROWS) return TILE_ROWS;
    return rows_left > 9 ? 6 : rows_left > 6 ? 4 : rows_left;
}

INLINE void multiply_tile_of(PanelForm form, size_t height, const char *lines, Panels b, Totals totals, bool adds) {
    switch (LANES == 1 ? 1 : height) {
    case 1: multiply_tile_as(1, form, lines, b, totals, adds); break;
    case 2: multiply_tile_as(2, form, lines, b, totals, adds); break;
    case 3: multiply_tile_as(3, form, lines, b, totals, adds); break;
    case 4: multiply_tile_as(4, form, lines, b, totals, adds); break;
    case 5: multiply_tile_as(5, form, lines, b, totals, adds); break;
    default:
        if (TILE_ROWS == 6 || height == 6) multiply_tile_as(6, form, lines, b, totals, adds);
        else multiply_tile_as(TILE_ROWS, form, lines, b, totals, adds);
    }
}

/* Multiplies a tile by every panel. The products replace the totals, or with `adds` are added to them. */
static __attribute__((noinline)) void multiply_tile(size_t height, const char *lines, const Panels *b,
                                                    const Totals *totals, bool adds) {
    if (b->form == OF_FLOAT16) multiply_tile_of(OF_FLOAT16, height, lines, *b, *totals, adds);
    else if (b->form == OF_BFLOAT16) multiply_tile_of(OF_BFLOAT16, height, lines, *b, *totals, adds);
    else if (HAS_AVX512 && b->form == OF_PAIRS) multiply_tile_of(OF_PAIRS, height, lines, *b, *totals, adds);
    else multiply_tile_of(OF_FLOAT32, height, lines, *b, *totals, adds);
}

/* Returns the rows of b from `first` on, where they lie or else as a dense copy. */
static Panels narrow_panels(const Product *p, size_t first, size_t depth, const Totals *totals, char *buffer) {
    const Matrix b = with_dense_rows(matrix_from(p->b, first, 0), depth, p->cols, true, buffer);
    return (Panels){b.data,          p->is_bfloat16 ? OF_BFLOAT16 : OF_FLOAT16, depth, b.row_stride, 2 * PANEL,
                    2 * totals->last};
}

INLINE Panels repack_as(PanelForm form, Panels b, size_t count, char *buffer) {
    const size_t group = form == OF_PAIRS ? 2 : 1, rows = groups_of(b.rows, group),
                 step = rows * 4 * PANEL + CACHE_LINE;
    for (size_t first = 0; first < rows; first += STREAMED_ROWS)
        for (size_t panel = 0; panel < count; panel++)
            for (size_t row = first; row < MIN(first + STREAMED_ROWS, rows); row++) {
                const char *from = b.data + MIN(panel * b.step, b.limit) + (ptrdiff_t)(row * group) * b.pitch;
                PanelRow items = widen_row(from, form != OF_FLOAT16);
                __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)b.pitch * 2 * STREAMED_ROWS), 0, 2);
                if (form == OF_PAIRS) {
                    const PanelRow next = 2 * row + 1 < b.rows ? widen_row(from + b.pitch, true) : (PanelRow){{{0}}};
                    for (int k = 0; k < 2; k++) items.v[k] = (vf32)((vu32)items.v[k] >> 16 | (vu32)next.v[k]);
                }
                store_row(buffer + panel * step + row * 4 * PANEL, items);
            }
    return (Panels){buffer, form == OF_PAIRS ? OF_PAIRS : OF_FLOAT32, rows, 4 * PANEL, step, SIZE_MAX};
}

/* Copies `count` narrow panels to `buffer`, each in one piece, as float32 or as pairs. */
static Panels repack(Panels b, size_t count, bool in_pairs, char *buffer) {
    if (HAS_AVX512 && in_pairs) return repack_as(OF_PAIRS, b, count, buffer);
    return b.form == OF_BFLOAT16 ? repack_as(OF_BFLOAT16, b, count, buffer) : repack_as(OF_FLOAT16, b, count, buffer);
}

#if HAS_AVX512
/* Returns the lowest biased exponent of the bfloat16 in some dense rows, leaving out zeros. */
static int lowest_exponent(const char *first, ptrdiff_t pitch, size_t rows, size_t count) {
    __m512i lowest = _mm512_set1_epi16(-1);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < count; i += PANEL) {
            const vu16 items = (vu16)load_items(first + (ptrdiff_t)row * pitch + 2 * i, MIN(count - i, (size_t)PANEL));
            lowest = _mm512_min_epu16(lowest, (__m512i)(items + items - 1)); /* drops the sign; a zero wraps */
        }
    int least = UINT16_MAX;
    for (int k = 0; k < PANEL; k++) least = MIN(least, ((vu16)lowest)[k]);
    return (least + 1) >> 8;
}

/* Says whether the dot-product instruction gives the right sums for a block, though it takes subnormals as zeros.
 * Every sum is a multiple of the product of the two lowest last places, so it is enough that this is normal. */
static bool suits_pairs(const Product *p, size_t first, Panels b) {
    if (!p->is_bfloat16 || p->a.col_stride != 2 || !has_avx512_bfloat16()) return false;
    const int of_a = lowest_exponent(p->a.data + 2 * first, p->a.row_stride, p->rows, b.rows);
    const int of_b = lowest_exponent(b.data, b.pitch, b.rows, p->cols);
    return of_a && of_b && (of_a - 127 - 7) + (of_b - 127 - 7) >= -126;
}
#else
#define suits_pairs(...) false
#endif

static void multiply_widened(const Product *p, Totals totals, ProductScratch *scratch) {
    bool in_pairs = true; /* Once a block is unsuited, the totals may be subnormal, so the later ones are too. */
    for (size_t done = 0; done < p->depth; done += p->block_depth) {
        const size_t depth = MIN(p->block_depth, p->depth - done);
        Panels b = narrow_panels(p, done, depth, &totals, scratch->staged_b);
        in_pairs = in_pairs && suits_pairs(p, done, b);
        b = repack(b, totals.panels, in_pairs, scratch->panels);
        const LineForm form = in_pairs ? UNCHANGED : p->is_bfloat16 ? FROM_BFLOAT16 : FROM_FLOAT16;
        for (size_t first = 0; first < p->rows; first += STAGED_ROWS) {
            const size_t rows = MIN(p->rows - first, (size_t)STAGED_ROWS);
            const Matrix a = with_dense_rows(matrix_from(p->a, first, done), rows, depth, false, scratch->staged_a);
            for (size_t row = 0, height; row < rows; row += height) {
                Totals tile = totals; /* Totals that no later block adds to can all use the same few rows. */
                if (depth < p->depth) tile.data += (first + row) * totals.pitch;
                height = tile_height(rows - row);
                copy_lines(scratch->lines, LINE_BYTES, matrix_from(a, row, 0), height, depth, form);
                multiply_tile(height, scratch->lines, &b, &tile, done > 0);
                if (done + depth == p->depth) write_rows(p, first + row, height, tile);
            }
        }
    }
}

static void multiply_narrow(const Product *p, Totals totals, ProductScratch *scratch) {
    for (size_t done = 0; done < p->depth; done += p->block_depth) {
        const size_t depth = MIN(p->block_depth, p->depth - done);
        const Matrix a = with_dense_rows(matrix_from(p->a, 0, done), p->rows, depth, false, scratch->staged_a);
        const Panels b = narrow_panels(p, done, depth, &totals, scratch->staged_b);
        copy_lines(scratch->lines, LINE_BYTES, a, p->rows, depth, p->is_bfloat16 ? FROM_BFLOAT16 : FROM_FLOAT16);
        /* Going down a whole panel would read a little of many pages, so long rows are taken a few at a time. */
        const size_t band = totals.panels > 4 ? STREAMED_ROWS : 8 * STREAMED_ROWS;
        for (size_t start = 0; start < depth; start += band) {
            Panels part = b;
            Totals tile = totals;
            part.data += (ptrdiff_t)start * b.pitch, part.rows = MIN(band, depth - start);
            for (size_t row = 0, height; row < p->rows; row += height, tile.data += height * totals.pitch) {
                height = tile_height(p->rows - row);
                multiply_tile(height, scratch->lines + row * LINE_BYTES + 4 * start, &part, &tile, done + start > 0);
            }
        }
    }
    write_rows(p, 0, p->rows, totals);
}

/* Adds the sum of each vector's lanes to its own float at `to`. */
INLINE void add_lanes_to(char *to, const vf32 sums[DOT_COLS]) {
    typedef float Segment __attribute__((vector_size(4 * DOT_COLS), aligned(1), may_alias));
#if HAS_SHUFFLES
#define ADD_ZIPPED(a, b, size) \
    ((vf32)zip((vu32)(a), (vu32)(b), size, false) + (vf32)zip((vu32)(a), (vu32)(b), size, true))
    const vf32 joined = ADD_ZIPPED(ADD_ZIPPED(sums[0], sums[1], 4), ADD_ZIPPED(sums[2], sums[3], 4), 8);
#else
    const vf32 joined = sums[0];
#endif
    Segment total = *(Segment *)to;
    for (int k = 0; k < LANES / DOT_COLS; k++) total += ((const Segment *)&joined)[k];
    *(Segment *)to = total;
}

/* Adds the dot products of one or two widened lines with DOT_COLS columns of b to their totals. The memory `ahead` of
 * each column is prefetched, since the processor cannot follow several streams within a page. */
INLINE void add_dots(size_t height, bool is_bfloat16, const char *lines, size_t line_bytes, const char *const *columns,
                     uintptr_t ahead, size_t depth, char *totals, size_t totals_pitch) {
    vf32 sums[2][DOT_COLS] = {{{0}}}; /* A single line uses both sets, so that enough additions are under way. */
    size_t i = 0;
#define ADD_DOT_STEP(load_column)                                                                \
    UNROLLED for (int col = 0; col < DOT_COLS; col++) {                                          \
        const vu32 halves = load_column;                                                         \
        const PanelRow items = widen_row((const char *)&halves, is_bfloat16);                    \
        for (size_t row = 0; row < height; row++)                                                \
            for (int k = 0; k < 2; k++) {                                                        \
                vf32 *sum = &sums[height == 1 ? (size_t)k : row][col];                           \
                *sum = fused(items.v[k], load_row(lines + row * line_bytes + 4 * i).v[k], *sum); \
            }                                                                                    \
    }
    for (; i + PANEL <= depth; i += PANEL) {
        UNROLLED for (int col = 0; col < DOT_COLS; col++)
            __builtin_prefetch((const void *)((uintptr_t)columns[col] + 2 * i + ahead), 0, 2);
        ADD_DOT_STEP(load(columns[col] + 2 * i))
    }
    if (i < depth) ADD_DOT_STEP(load_items(columns[col] + 2 * i, depth - i))
    if (height == 1)
        for (int col = 0; col < DOT_COLS; col++) sums[0][col] += sums[1][col];
    for (size_t row = 0; row < height; row++) add_lanes_to(totals + row * totals_pitch, sums[row]);
}

INLINE void multiply_dots(const Product *p, Totals totals, ProductScratch *scratch, bool is_bfloat16) {
    const size_t line_bytes = 4 * p->block_depth + CACHE_LINE, gap = is_bfloat16 ? 2 : 1;
    const uintptr_t ahead = (uintptr_t)p->b.col_stride * PANEL;
    for (size_t done = 0; done < p->depth; done += p->block_depth) {
        const size_t depth = MIN(p->block_depth, p->depth - done);
        const Matrix a = with_dense_rows(matrix_from(p->a, 0, done), p->rows, depth, false, scratch->staged_a);
        copy_lines(scratch->lines, line_bytes, a, p->rows, depth, is_bfloat16 ? FROM_BFLOAT16_BY_PARITY : FROM_FLOAT16);
        for (size_t place = 0; place < totals.panels * PANEL; place += DOT_COLS) {
            /* These are the columns whose totals are at this place. Past the end, the last is read again. */
            const size_t first = is_bfloat16 ? place / PANEL * PANEL + place % LANES * 2 + place / LANES % 2 : place;
            const char *columns[DOT_COLS];
            if (first >= p->cols) continue;
            for (size_t k = 0; k < DOT_COLS; k++)
                columns[k] = matrix_from(p->b, done, MIN(first + k * gap, p->cols - 1)).data;
            for (size_t row = 0; row < p->rows; row += 2) {
                const char *lines = scratch->lines + row * line_bytes;
                char *sums = totals.data + row * totals.pitch + 4 * place;
                if (row + 1 < p->rows)
                    add_dots(2, is_bfloat16, lines, line_bytes, columns, ahead, depth, sums, totals.pitch);
                else add_dots(1, is_bfloat16, lines, line_bytes, columns, ahead, depth, sums, totals.pitch);
            }
        }
    }
    write_rows(p, 0, p->rows, totals);
}

static void multiply_matrices(const Product *p, char *memory) {
    ProductScratch *scratch = (ProductScratch *)memory;
    const size_t panels = groups_of(p->cols, PANEL);
    Totals totals = {scratch->totals, (panels | 1) * 4 * PANEL, panels, MAX(p->cols, (size_t)PANEL) - PANEL};
    if (p->method == WIDENED_PANELS) {
        multiply_widened(p, totals, scratch);
    } else if (p->method == NARROW_PANELS) {
        multiply_narrow(p, totals, scratch);
    } else {
        totals.last = (panels - 1) * PANEL;
        memset(totals.data, 0, p->rows * totals.pitch);
        if (p->is_bfloat16) multiply_dots(p, totals, scratch, true);
        else multiply_dots(p, totals, scratch, false);
    }
}

#include "product_plans.h"

/* Only x86-64's kernels are as fast as BLAS on large products. A short side leaves a product bound by memory. */
static const ProductKernels product_kernels = {plan_product, multiply_matrices,
                                               LANES >= 8  ? SIZE_MAX
                                               : LANES > 1 ? 32
                                                           : 0};
