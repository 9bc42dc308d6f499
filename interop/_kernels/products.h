/* The matrix product of 16-bit floats, summed in float32. There are three methods, and product_plans.h picks one.
 *
 *   WIDENED_PANELS   A block of b is widened into panels, once. Each *tile*, which is a few rows of a, is then run
 *                    against every panel, with its totals in registers. The last panel may have only one vector.
 *   NARROW_PANELS    The same, where a has too few rows to pay for that pass. b is widened in registers as it is read.
 *   DOTS             a has few rows and b has dense columns, so each total is a dot product of two dense lines. */
#include "product_panels.h"

enum {
    TILE_ROWS = LANES == 8 || LANES == 1 ? 6 : 12, /* their totals fill most of the vector registers */
    TILE_DEPTH = 512,                              /* the deepest block for the two methods with tiles */
    LINE_BYTES = 4 * TILE_DEPTH + CACHE_LINE,      /* a row of a tile, and a line that avoids conflicts in the cache */
    NARROW_ROWS = 24,                              /* the most rows for NARROW_PANELS and DOTS */
    STAGED_ROWS = 48,                              /* how many rows of a are made dense at a time */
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

/* A few rows of a. */
typedef struct {
    const char *lines; /* LINE_BYTES apart */
    size_t height;
    bool adds;   /* The products are added to the totals, and do not replace them. */
    Matrix next; /* for widened panels: the rows of a later tile, which are fetched meanwhile, or NULL data */
    Matrix out;  /* for widened panels: the dense rows that the sums are rounded into, or NULL data for the totals */
    size_t cols; /* of those rows */
} ProductTile;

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

/* Rounds a row of sums, whose NaNs are plain. Those of pairs are never subnormal, so the instruction that would
 * flush such ones serves. */
INLINE vu32 round_sums(PanelRow sums, PanelForm panels, RowForm form) {
#if HAS_AVX512
    if (panels == OF_PAIRS) {
        vu32 items;
        __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(items) : "v"(sums.v[0]), "v"(sums.v[1]));
        return items;
    }
#endif
    (void)panels;
    return narrow_row(sums, form);
}

/* Stores the first `count` items of each of `height` vectors in a row of its own. */
static __attribute__((noinline)) void store_short_rows(Matrix out, const vu32 *rows, size_t height, size_t count) {
    for (size_t row = 0; row < height; row++, out.data += out.row_stride) {
        __builtin_prefetch((const void *)((uintptr_t)out.data + (uintptr_t)out.row_stride * STAGED_ROWS));
        store_items(out.data, rows[row], count);
    }
}

/* Writes the results of a tile in the panel that starts at column `col`. */
INLINE void write_panel(const ProductTile *a, size_t height, size_t col, PanelRow *sums, PanelForm panels,
                        RowForm form) {
    const Matrix out = {a->out.data + 2 * col, a->out.row_stride, 2};
    const bool is_whole = col + PANEL <= a->cols;
    vu32 held[TILE_ROWS];
    char *to = is_whole ? out.data : (char *)held;
    const ptrdiff_t pitch = is_whole ? out.row_stride : VECTOR_BYTES;
    bool has_nan = false;
    UNROLLED for (size_t row = 0; row < height; row += 2) {
        const PanelRow *next = &sums[MIN(row + 1, height - 1)];
        has_nan |= any_nan_in(sums[row].v[0], sums[row].v[1], next->v[0], next->v[1]);
    }
    if (UNLIKELY(has_nan))
        UNROLLED for (size_t row = 0; row < height; row++) sums[row] = with_plain_nans(sums[row]);
    UNROLLED for (size_t row = 0; row < height; row++, to += pitch) store(to, round_sums(sums[row], panels, form));
    if (!is_whole) store_short_rows(out, held, height, a->cols - col);
}

INLINE void multiply_tile_as(size_t height, int vectors, PanelForm form, const ProductTile *a, Panels b, Totals totals,
                             size_t panel, size_t end) {
    const bool is_narrow = form == OF_FLOAT16 || form == OF_BFLOAT16;
    const size_t per_line = CACHE_LINE / (form == OF_PAIRS ? 4 : 2); /* the panel's rows for one cache line of a */
    for (; panel < end; panel++) {
        const char *from = b.data + MIN(panel * b.step, b.limit), *line = a->lines, *last = line + 4 * b.rows;
        char *kept = totals.data + 4 * PANEL * panel;
        PanelRow sums[TILE_ROWS];
        UNROLLED for (size_t row = 0; row < height; row++) for (int k = 0; k < 2; k++)
            sums[row].v[k] = a->adds && k < vectors ? load_row(kept + row * totals.pitch).v[k] : (vf32){0};
        for (uintptr_t ahead = is_narrow || panel ? 0 : (uintptr_t)a->next.data; line < last;) {
            const char *stop = ahead ? MIN(line + 4 * per_line, last) : last;
            if (ahead) {
                UNROLLED for (size_t row = 0; row < height; row++)
                    __builtin_prefetch((const void *)(ahead + row * (uintptr_t)a->next.row_stride), 0, 2);
                ahead += CACHE_LINE;
            }
            _Pragma("GCC unroll 2") for (; line < stop; line += 4, from += b.pitch) {
                const PanelRow items = !is_narrow ? load_row(from)
                                       : widen_row(from, form == OF_FLOAT16 ? FROM_FLOAT16 : FROM_BFLOAT16_BY_PARITY);
                if (is_narrow)
                    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)b.pitch * STREAMED_ROWS), 0, 2);
                UNROLLED for (size_t row = 0; row < height; row++) {
                    const vf32 x = (vf32)splat(*(const any_int32 *)(line + row * LINE_BYTES));
                    for (int k = 0; k < vectors; k++) sums[row].v[k] = add_product(sums[row].v[k], x, items.v[k], form);
                }
            }
        }
        if (is_narrow || !a->out.data)
            UNROLLED for (size_t row = 0; row < height; row++) store_row(kept + row * totals.pitch, sums[row]);
        else if (form == OF_PAIRS || totals.form == FROM_BFLOAT16)
            write_panel(a, height, panel * PANEL, sums, form, FROM_BFLOAT16);
        else write_panel(a, height, panel * PANEL, sums, form, FROM_FLOAT16);
    }
}

/* Returns the height of the next tile. The last two share their rows, since under 4 would leave the processor idle. */
INLINE size_t tile_height(size_t rows_left) {
    if (LANES == 1) return 1;
    if (rows_left >= TILE_ROWS + 4 || rows_left == TILE_ROWS) return TILE_ROWS;
    return rows_left > 9 ? 6 : rows_left > 6 ? 4 : rows_left;
}

/* Calls multiply_tile_as() with a constant height. */
#define FOR_HEIGHT(height, ...)                                                  \
    (LANES == 1 || (height) == 1      ? multiply_tile_as(1, __VA_ARGS__)         \
     : (height) == TILE_ROWS          ? multiply_tile_as(TILE_ROWS, __VA_ARGS__) \
     : TILE_ROWS > 6 && (height) == 6 ? multiply_tile_as(6, __VA_ARGS__)         \
     : (height) == 5                  ? multiply_tile_as(5, __VA_ARGS__)         \
     : (height) == 4                  ? multiply_tile_as(4, __VA_ARGS__)         \
     : (height) == 3                  ? multiply_tile_as(3, __VA_ARGS__)         \
                                      : multiply_tile_as(2, __VA_ARGS__))

INLINE void multiply_by_widened(PanelForm form, const ProductTile *a, const Panels *b, const Totals *totals) {
    const size_t whole = groups_of(a->cols, LANES) / 2;
    if (whole) FOR_HEIGHT(a->height, 2, form, a, *b, *totals, 0, whole);
    if (whole < totals->panels) FOR_HEIGHT(a->height, 1, form, a, *b, *totals, whole, whole + 1);
}

/* Multiplies a tile by every panel. */
static __attribute__((noinline)) void multiply_tile(const ProductTile *a, const Panels *b, const Totals *totals) {
    if (b->form == OF_FLOAT16) FOR_HEIGHT(a->height, 2, OF_FLOAT16, a, *b, *totals, 0, totals->panels);
    else if (b->form == OF_BFLOAT16) FOR_HEIGHT(a->height, 2, OF_BFLOAT16, a, *b, *totals, 0, totals->panels);
    else if (HAS_AVX512 && b->form == OF_PAIRS) multiply_by_widened(OF_PAIRS, a, b, totals);
    else multiply_by_widened(OF_FLOAT32, a, b, totals);
}

static void multiply_widened(const Product *p, Totals totals, ProductScratch *scratch) {
    const bool writes_directly = p->rounds && p->out.col_stride == 2;
    bool in_pairs = can_pair(p); /* Once a tile is unsuited, the totals may be subnormal, so the later ones are too. */
    for (size_t done = 0; done < p->depth; done += p->block_depth) {
        const size_t depth = MIN(p->block_depth, p->depth - done);
        const bool is_last = done + depth == p->depth;
        const Matrix b = with_dense_rows(matrix_from(p->b, done, 0), depth, p->cols, false, scratch->staged_b);
        int least = 0;
        Panels panels = in_pairs ? pair_panels(b, depth, p->cols, scratch->panels, &least)
                                 : widen_panels(b, depth, p->cols, scratch->panels, totals.form);
        ProductTile tile = {.lines = scratch->lines, .adds = done > 0, .cols = p->cols};
        for (size_t first = 0; first < p->rows; first += STAGED_ROWS) {
            const size_t rows = MIN(p->rows - first, (size_t)STAGED_ROWS);
            const Matrix a = with_dense_rows(matrix_from(p->a, first, done), rows, depth, false, scratch->staged_a);
            for (size_t row = 0; row < rows; row += tile.height) {
                Totals part = totals; /* Totals that no later block adds to can all use the same few rows. */
                if (depth < p->depth) part.data += (first + row) * totals.pitch;
                tile.height = tile_height(rows - row);
                const Matrix lines = matrix_from(a, row, 0);
                if (in_pairs && !copy_pairs(scratch->lines, LINE_BYTES, lines, tile.height, depth, least)) {
                    in_pairs = false;
                    panels = widen_panels(b, depth, p->cols, scratch->panels, totals.form);
                }
                if (!in_pairs) widen_lines(scratch->lines, LINE_BYTES, lines, tile.height, depth, totals.form);
                const size_t later = first + row + (depth < 2 * PANEL ? 2 * STAGED_ROWS : tile.height);
                tile.next = p->a.col_stride == 2 && later < p->rows ? matrix_from(p->a, later, done) : (Matrix){0};
                if (is_last && writes_directly) tile.out = matrix_from(p->out, first + row, 0);
                multiply_tile(&tile, &panels, &part);
                if (is_last && !writes_directly) write_rows(p, first + row, tile.height, part);
            }
        }
    }
}

static void multiply_narrow(const Product *p, Totals totals, ProductScratch *scratch) {
    for (size_t done = 0; done < p->depth; done += p->block_depth) {
        const size_t depth = MIN(p->block_depth, p->depth - done);
        const Matrix a = with_dense_rows(matrix_from(p->a, 0, done), p->rows, depth, false, scratch->staged_a);
        const Matrix b = with_dense_rows(matrix_from(p->b, done, 0), depth, p->cols, true, scratch->staged_b);
        widen_lines(scratch->lines, LINE_BYTES, a, p->rows, depth, p->is_bfloat16 ? FROM_BFLOAT16 : FROM_FLOAT16);
        /* Going down a whole panel would read a little of many pages, so long rows are taken a few at a time. */
        const size_t band = totals.panels > 4 ? STREAMED_ROWS : 8 * STREAMED_ROWS;
        for (size_t start = 0; start < depth; start += band) {
            const Panels panels = {matrix_from(b, start, 0).data, p->is_bfloat16 ? OF_BFLOAT16 : OF_FLOAT16,
                                   MIN(band, depth - start), b.row_stride, 2 * PANEL, 2 * totals.last};
            Totals part = totals;
            ProductTile tile = {.adds = done + start > 0};
            for (size_t row = 0; row < p->rows; row += tile.height, part.data += tile.height * totals.pitch) {
                tile.lines = scratch->lines + row * LINE_BYTES + 4 * start, tile.height = tile_height(p->rows - row);
                multiply_tile(&tile, &panels, &part);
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
INLINE void add_dots(size_t height, RowForm form, const char *lines, size_t line_bytes, const char *const *columns,
                     uintptr_t ahead, size_t depth, char *totals, size_t totals_pitch) {
    vf32 sums[2][DOT_COLS] = {{{0}}}; /* A single line uses both sets, so that enough additions are under way. */
    size_t i = 0;
#define ADD_DOT_STEP(load_column)                                                                \
    UNROLLED for (int col = 0; col < DOT_COLS; col++) {                                          \
        const vu32 halves = load_column;                                                         \
        const PanelRow items = widen_row((const char *)&halves, form);                           \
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

INLINE void multiply_dots(const Product *p, Totals totals, ProductScratch *scratch, RowForm form) {
    const bool is_bfloat16 = form != FROM_FLOAT16;
    const size_t line_bytes = 4 * p->block_depth + CACHE_LINE, gap = is_bfloat16 ? 2 : 1;
    const uintptr_t ahead = (uintptr_t)p->b.col_stride * PANEL;
    for (size_t done = 0; done < p->depth; done += p->block_depth) {
        const size_t depth = MIN(p->block_depth, p->depth - done);
        const Matrix a = with_dense_rows(matrix_from(p->a, 0, done), p->rows, depth, false, scratch->staged_a);
        widen_lines(scratch->lines, line_bytes, a, p->rows, depth, form);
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
                if (row + 1 < p->rows) add_dots(2, form, lines, line_bytes, columns, ahead, depth, sums, totals.pitch);
                else add_dots(1, form, lines, line_bytes, columns, ahead, depth, sums, totals.pitch);
            }
        }
    }
    write_rows(p, 0, p->rows, totals);
}

static void multiply_matrices(const Product *p, char *memory) {
    ProductScratch *scratch = (ProductScratch *)memory;
    const size_t panels = groups_of(p->cols, PANEL);
    const RowForm form = p->is_bfloat16 ? FROM_BFLOAT16_BY_PARITY : FROM_FLOAT16;
    Totals totals = {scratch->totals, (panels | 1) * 4 * PANEL, panels, (panels - 1) * PANEL, form};
    if (p->method == WIDENED_PANELS) {
        if (p->is_bfloat16) totals.form = FROM_BFLOAT16;
        multiply_widened(p, totals, scratch);
    } else if (p->method == NARROW_PANELS) {
        totals.last = MAX(p->cols, (size_t)PANEL) - PANEL;
        multiply_narrow(p, totals, scratch);
    } else {
        memset(totals.data, 0, p->rows * totals.pitch);
        if (p->is_bfloat16) multiply_dots(p, totals, scratch, FROM_BFLOAT16_BY_PARITY);
        else multiply_dots(p, totals, scratch, FROM_FLOAT16);
    }
}

#include "product_plans.h"

/* Only x86-64's kernels are as fast as BLAS on large products. A short side leaves a product bound by memory. */
static const ProductKernels product_kernels = {plan_product, multiply_matrices,
                                               LANES >= 8  ? SIZE_MAX
                                               : LANES > 1 ? 32
                                                           : 0};
