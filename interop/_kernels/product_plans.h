/* Chooses how to compute a matrix product, by estimating each method's cycles on the product and on its transpose. */

enum {
    PACKED_ITEMS = (HAS_AVX512 ? 128 : 64) * 1024, /* of b, which then stay in the second-level cache */
    HOT_FLOATS = 6 * 1024,                         /* the totals or the lines that stay in the first-level cache */
    MAX_BLOCK_COLS = 2048,
    MAX_BLOCK_ROWS = 1536,
};

/* Returns the cycles that `with_dense_rows` takes. */
static float staging_cycles(Matrix matrix, float rows, float cols) {
    if (has_dense_rows(matrix, (size_t)cols)) return 0;
    return rows * cols * (matrix.row_stride == 2 && rows >= 8 && cols >= PANEL ? 4.2f / PANEL : 1);
}

/* Returns the cycles that a method takes, where two multiply-adds of vectors count as one. The weights are fitted to
 * the times of every method on random products, with AVX2 and with AVX-512. */
static float estimate_cycles(const Product *p, ProductMethod method) {
    const float rows = p->rows, cols = p->cols, depth = p->depth;
    const float across = groups_of(p->cols, PANEL), down = groups_of(p->depth, PANEL);
    const bool has_dense_out = p->out.col_stride == (p->rounds ? 2 : 4);
    const float per_panel = has_dense_out && method == WIDENED_PANELS ? 3.4f : 5.2f;
    const float shared = staging_cycles(p->a, rows, depth) + rows * (10 + 2.6f * down + per_panel * across) +
                         (has_dense_out ? 0 : 2.4f * rows * cols);
    if (method != WIDENED_PANELS && p->rows > NARROW_ROWS) return INFINITY;
    if (method == DOTS) {
        if (p->b.row_stride != 2) return INFINITY;
        const float pairs = groups_of(p->rows, 2), columns = groups_of(p->cols, DOT_COLS) * DOT_COLS;
        return shared + columns * (down * (0.7f * rows + 0.35f * pairs) + 1.4f * rows + 2.3f * pairs);
    }
    const float steps = across * depth, staging = staging_cycles(p->b, depth, cols);
    if (method == NARROW_PANELS) return shared + staging + steps * (0.9f * rows + (across > 1 ? 0.8f : 2.5f));
    /* With fewer than eight sums under way, the processor waits for each. */
    const float sums = MAX(groups_of(p->cols, LANES) * MAX(rows, 4), 8);
    return shared + staging + 5.2f * steps + depth * sums * (can_pair(p) ? 0.15f : 0.5f);
}

/* Returns the size that cuts `extent` evenly into the fewest blocks of about `most`. It is a multiple of `unit`. */
static size_t even_blocks(size_t extent, size_t most, size_t unit) {
    const size_t units = groups_of(MAX(extent, 1), unit), allowed = MAX(most / unit, 1);
    return unit * (units <= allowed ? units : groups_of(units, groups_of(units, allowed)));
}

static void choose_blocks(Product *p) {
    p->block_rows = MIN(p->rows, (size_t)NARROW_ROWS);
    if (p->method == DOTS) {
        p->block_depth = even_blocks(p->depth, MAX(HOT_FLOATS / p->block_rows, TILE_DEPTH), PANEL);
        p->block_cols = even_blocks(p->cols, MIN(HOT_FLOATS / p->block_rows, 512), PANEL);
        return;
    }
    p->block_depth = even_blocks(p->depth, TILE_DEPTH, PANEL);
    size_t widest = MIN(PACKED_ITEMS / p->block_depth, MAX_BLOCK_COLS / (LANES == 1 ? 4 : 1));
    if (p->method == NARROW_PANELS)
        widest = MIN(MAX(HOT_FLOATS / p->rows, 512), p->b.col_stride == 2 ? MAX_BLOCK_COLS : widest);
    p->block_cols = even_blocks(p->cols, widest, PANEL);
    if (p->method == NARROW_PANELS) return;
    const size_t room = sizeof(((ProductScratch *)0)->totals) / (4 * (p->block_cols + PANEL));
    p->block_rows =
        even_blocks(p->rows, p->depth > p->block_depth ? MIN(room, MAX_BLOCK_ROWS) : MAX_BLOCK_ROWS, TILE_ROWS);
}

static bool plan_product(Product *p) {
    Product ways[2] = {*p, *p};
    ways[1].a = transposed(p->b), ways[1].b = transposed(p->a), ways[1].out = transposed(p->out);
    ways[1].rows = p->cols, ways[1].cols = p->rows;
    float fewest = INFINITY;
    int way = 0;
    ProductMethod method = DOTS; /* It alone writes a result where there is nothing to sum. */
    for (int k = 0; k < 2 && p->depth; k++)
        for (ProductMethod each = WIDENED_PANELS; each <= DOTS; each++) {
            const float cycles = estimate_cycles(&ways[k], each);
            if (cycles < fewest) fewest = cycles, way = k, method = each;
        }
    *p = ways[way];
    p->method = method;
    choose_blocks(p);
    return way;
}
