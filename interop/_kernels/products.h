/* Blocks of a matrix product of 16-bit floats, summed in float32.
 *
 * The columns of b are packed into panels, two vectors wide. A tile of rows of a is then run against each panel, with
 * the totals in registers. */
#include "product_kernels.h"

enum {
    PANEL = 2 * LANES,               /* the columns in a panel */
    TILE_ROWS = HAS_AVX512 ? 12 : 6, /* the rows in a tile, whose totals fill most of the registers */
    FEW_ROWS = 2,                    /* how many are taken at a time from a last, shorter tile */
    DOT_ROWS = 4,                    /* how many are taken at a time against one vector */
};

/* See `InstructionSet.thin_side`. A short side leaves the product bound by memory, where BLAS's threads only get in the
 * way. */
#define THIN_SIDE (HAS_AVX512 ? SIZE_MAX : LANES > 1 ? 32 : 0)

/* Loads LANES elements of either 16-bit format. */
INLINE vf32 widen_half(const char *from, bool is_bfloat16) {
    return is_bfloat16 ? (vf32)((vu32)widen_uint16(from) << 16) : widen_float16(from);
}

/* Returns a panel's width of 16-bit items: `from`, or if its `count` is too few, a copy in `padded` that ends in
 * zeros. */
INLINE const char *whole_panel(const char *from, size_t count, char *padded) {
    return count >= PANEL ? from : memcpy(memset(padded, 0, 2 * PANEL), from, 2 * count);
}

/* Widens a dense line of `count` items to float32. Each panel's width of them goes `to_step` bytes after the last. */
INLINE void widen_line(char *to, size_t to_step, const char *from, size_t count, bool is_bfloat16) {
    char padded[2 * PANEL];
    for (size_t i = 0; i < count; i += PANEL, to += to_step) {
        const char *items = whole_panel(from + 2 * i, count - i, padded);
        for (int k = 0; k < 2; k++) store(to + k * VECTOR_BYTES, (vu32)widen_half(items + 2 * k * LANES, is_bfloat16));
    }
}

/* Defines name(), which adds the products of a tile of `height` packed rows of a with every panel to the totals from
 * row `first` on, and name_rows(), which does that for one panel. `add` takes the totals, one 4-byte item of a in every
 * lane, and a vector of the panel. */
#define TILE_FUNCTION(name, attributes, add)                                                                       \
    INLINE attributes void name##_rows(size_t height, char *totals, size_t totals_pitch, const char *a,            \
                                       ptrdiff_t a_pitch, const char *panel, size_t depth) {                       \
        vf32 sums[TILE_ROWS][2];                                                                                   \
        UNROLLED for (size_t row = 0; row < height; row++)                                                         \
            for (int k = 0; k < 2; k++) sums[row][k] = (vf32)load(totals + row * totals_pitch + k * VECTOR_BYTES); \
        for (size_t step = 0; step < depth; step++, a += 4, panel += 2 * VECTOR_BYTES) {                           \
            const vu32 left = load(panel), right = load(panel + VECTOR_BYTES);                                     \
            UNROLLED for (size_t row = 0; row < height; row++) {                                                   \
                const vi32 item = splat(*(const any_int32 *)(a + (ptrdiff_t)row * a_pitch));                       \
                sums[row][0] = add(sums[row][0], item, left);                                                      \
                sums[row][1] = add(sums[row][1], item, right);                                                     \
            }                                                                                                      \
        }                                                                                                          \
        UNROLLED for (size_t row = 0; row < height; row++)                                                         \
            for (int k = 0; k < 2; k++) store(totals + row * totals_pitch + k * VECTOR_BYTES, (vu32)sums[row][k]); \
    }                                                                                                              \
    static attributes void name(const Product *p, size_t first, size_t height, const char *a, size_t depth) {      \
        for (size_t col = 0; col < p->cols; col += PANEL) {                                                        \
            char *totals = p->totals + first * p->totals_pitch + 4 * col;                                          \
            const char *panel = p->scratch + PRODUCT_TILE_BYTES + 4 * col * depth;                                 \
            if (height == TILE_ROWS)                                                                               \
                name##_rows(TILE_ROWS, totals, p->totals_pitch, a, PRODUCT_LINE_BYTES, panel, depth);              \
            else                                                                                                   \
                for (size_t row = 0; row < height; row += FEW_ROWS)                                                \
                    name##_rows(FEW_ROWS, totals + row * p->totals_pitch, p->totals_pitch,                         \
                                a + row * PRODUCT_LINE_BYTES, PRODUCT_LINE_BYTES, panel, depth);                   \
        }                                                                                                          \
    }

#define ADD_PRODUCT(sum, item, vector) fused((vf32)item, (vf32)vector, sum)
TILE_FUNCTION(multiply_tile, , ADD_PRODUCT)

/* Multiplies a block in float32. It widens all of b into panels, and a one tile at a time. */
INLINE void multiply_widened(const Product *p, bool is_bfloat16) {
    for (size_t step = 0; step < p->depth; step++)
        widen_line(p->scratch + PRODUCT_TILE_BYTES + step * 4 * PANEL, p->depth * 4 * PANEL,
                   p->b + (ptrdiff_t)step * p->b_pitch, p->cols, is_bfloat16);
    for (size_t first = 0; first < p->rows; first += TILE_ROWS) {
        const size_t height = MIN(p->rows - first, (size_t)TILE_ROWS);
        for (size_t row = 0; row < height; row++)
            widen_line(p->scratch + row * PRODUCT_LINE_BYTES, 4 * PANEL, p->a + (ptrdiff_t)(first + row) * p->a_pitch,
                       p->depth, is_bfloat16);
        if (height % FEW_ROWS) memset(p->scratch + height * PRODUCT_LINE_BYTES, 0, 4 * p->depth);
        multiply_tile(p, first, height, p->scratch, p->depth);
    }
}

#if HAS_AVX512
#define WITH_BFLOAT16 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,f16c,fma,avx512bf16")))
#define ADD_PAIRS(sum, item, vector) _mm512_dpbf16_ps(sum, (__m512bh)item, (__m512bh)vector)
TILE_FUNCTION(multiply_tile_in_pairs, WITH_BFLOAT16, ADD_PAIRS)

/* Says whether no bfloat16 of a matrix but zero is below 2^-56 in magnitude. Then no product or sum can be subnormal,
 * which matters because the instruction above flushes those to zero. */
static bool is_clear_of_subnormals(const char *first, ptrdiff_t pitch, size_t rows, size_t count) {
    __m512i lowest = _mm512_set1_epi16(-1);
    char padded[2 * PANEL];
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < count; i += PANEL) {
            const vu16 items = (vu16)load(whole_panel(first + (ptrdiff_t)row * pitch + 2 * i, count - i, padded));
            lowest = _mm512_min_epu16(lowest, (__m512i)(items + items - 1)); /* drops the sign; a zero wraps */
        }
    return !_mm512_cmplt_epu16_mask(lowest, _mm512_set1_epi16(((127 - 56) << 8) - 1));
}

/* Multiplies a block of bfloat16 without widening it. The instruction takes two steps of the depth at once, so the
 * panels interleave pairs of b's rows. */
static void multiply_in_pairs(const Product *p) {
    const size_t pairs = (p->depth + 1) / 2;
    char padded[2][2 * PANEL];
    for (size_t pair = 0; pair < pairs; pair++)
        for (size_t col = 0; col < p->cols; col += PANEL) {
            const char *even = p->b + (ptrdiff_t)(2 * pair) * p->b_pitch + 2 * col;
            const bool has_odd = 2 * pair + 1 < p->depth;
            const char *odd = whole_panel(has_odd ? even + p->b_pitch : even, has_odd ? p->cols - col : 0, padded[1]);
            char *to = p->scratch + PRODUCT_TILE_BYTES + 4 * (col * pairs + pair * PANEL);
            even = whole_panel(even, p->cols - col, padded[0]);
            for (int k = 0; k < 2; k++)
                store(to + k * VECTOR_BYTES,
                      (vu32)widen_uint16(even + 2 * k * LANES) | (vu32)widen_uint16(odd + 2 * k * LANES) << 16);
        }
    for (size_t first = 0; first < p->rows; first += TILE_ROWS) {
        const size_t height = MIN(p->rows - first, (size_t)TILE_ROWS);
        for (size_t row = 0; row < height; row++) {
            char *line = memcpy(p->scratch + row * PRODUCT_LINE_BYTES, p->a + (ptrdiff_t)(first + row) * p->a_pitch,
                                2 * p->depth);
            *(any_uint16 *)(line + 2 * p->depth) = 0;
        }
        if (height % FEW_ROWS) memset(p->scratch + height * PRODUCT_LINE_BYTES, 0, 4 * pairs);
        multiply_tile_in_pairs(p, first, height, p->scratch, pairs);
    }
}
#endif

/* Adds a block's product to its totals. */
static void multiply_block(Product *p) {
#if HAS_AVX512
    p->needs_widening = p->needs_widening || !p->is_bfloat16 || !has_avx512_bfloat16() ||
                        !is_clear_of_subnormals(p->b, p->b_pitch, p->depth, p->cols) ||
                        !is_clear_of_subnormals(p->a, p->a_pitch, p->rows, p->depth);
    if (!p->needs_widening) {
        multiply_in_pairs(p);
        return;
    }
#endif
    if (p->is_bfloat16) multiply_widened(p, true);
    else multiply_widened(p, false);
}

/* Returns the sum of a vector's lanes. */
INLINE float add_lanes(vf32 sums) {
    float lanes[LANES];
    store((char *)lanes, (vu32)sums);
    UNROLLED for (int width = LANES / 2; width > 0; width /= 2)
        for (int k = 0; k < width; k++) lanes[k] += lanes[k + width];
    return lanes[0];
}

/* Returns where scratch holds one of the vectors in float32. */
INLINE char *widened_vector(const Product *p, size_t col) {
    return p->scratch + PRODUCT_TILE_BYTES + 4 * col * ((p->depth + PANEL - 1) / PANEL * PANEL);
}

/* Adds the dot products of DOT_ROWS rows, `spacing` apart from `first` on, with vector `col` to their totals. Several
 * rows keep several streams of memory in flight. They lie far apart, since streams that share a page confuse the
 * processor's prefetcher. In place of a row past the end, the last is read again. */
INLINE void add_dots(const Product *p, size_t first, size_t spacing, size_t col, bool is_bfloat16) {
    const char *vector = widened_vector(p, col), *lines[DOT_ROWS];
    vf32 sums[DOT_ROWS][2] = {{{0}}};
    char padded[2 * PANEL];
    UNROLLED for (size_t row = 0; row < DOT_ROWS; row++)
        lines[row] = p->a + (ptrdiff_t)MIN(first + row * spacing, p->rows - 1) * p->a_pitch;
    size_t i = 0;
#define ADD_DOT_STEP(items)                                                        \
    UNROLLED for (size_t row = 0; row < DOT_ROWS; row++)                           \
        for (int k = 0; k < 2; k++)                                                \
            sums[row][k] = fused(widen_half((items) + 2 * k * LANES, is_bfloat16), \
                                 (vf32)load(vector + 4 * i + k * VECTOR_BYTES), sums[row][k])
    for (; i + PANEL <= p->depth; i += PANEL) {
        UNROLLED for (size_t row = 0; row < DOT_ROWS; row++)
            __builtin_prefetch((const void *)((uintptr_t)(lines[row] + 2 * i) + (uintptr_t)p->a_pitch), 0, 2);
        ADD_DOT_STEP(lines[row] + 2 * i);
    }
    if (i < p->depth) ADD_DOT_STEP(whole_panel(lines[row] + 2 * i, p->depth - i, padded));
    UNROLLED for (size_t row = 0; row < DOT_ROWS; row++) {
        const size_t number = first + row * spacing;
        if (number < p->rows)
            *(any_float32 *)(p->totals + number * p->totals_pitch + 4 * col) += add_lanes(sums[row][0] + sums[row][1]);
    }
}

/* Adds a block's product to its totals, where b is a few vectors. It reads a where it lies, with no packing. */
static void multiply_by_vectors(Product *p) {
    const size_t spacing = (p->rows + DOT_ROWS - 1) / DOT_ROWS;
    for (size_t col = 0; col < p->cols; col++)
        widen_line(widened_vector(p, col), 4 * PANEL, p->b + (ptrdiff_t)col * p->b_pitch, p->depth, p->is_bfloat16);
    for (size_t first = 0; first < spacing; first++)
        for (size_t col = 0; col < p->cols; col++)
            if (p->is_bfloat16) add_dots(p, first, spacing, col, true);
            else add_dots(p, first, spacing, col, false);
}

static const ProductKernels product_kernels = {multiply_block, multiply_by_vectors, THIN_SIDE};
