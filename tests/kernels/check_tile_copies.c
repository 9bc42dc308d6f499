/* Copies tiles of every kind with the copy kernel that an instruction set chooses, and compares with a plain loop.
 * Prints the instruction set, then how many tiles each of its copy kernels took. */
#include "harness.h"

enum { LONGEST = 70, TRIALS = 12 };

static const size_t SHORT_EXTENTS[] = {1, 2, 3, 4, 5, 8, 16, 17, 33};
static const size_t ITEM_SIZES[] = {1, 2, 4, 8, 16, 3, 6, 12, 20, 32, 41, 65};
static char *source_buffer, *buffers[2];

/* The bytes that one side of a tile touches, as offsets from its first item. `high` is one past the last. */
typedef struct {
    ptrdiff_t low, high;
} Span;

static ptrdiff_t random_sign(void) { return random_below(4) ? 1 : -1; }

/* Draws strides for two axes, of which the first is the faster in memory. With `may_repeat`, a stride may be 0. */
static void draw_strides(ptrdiff_t *fast, ptrdiff_t *slow, size_t fast_extent, size_t itemsize, bool may_repeat) {
    size_t spacing = 1; /* in items */
    if (random_below(3) == 0) spacing = may_repeat ? random_below(5) : 2;
    const size_t step = spacing * itemsize + (random_below(16) == 0);
    const size_t gap = random_below(2) ? 0 : random_below(2 * itemsize + 1);
    *fast = random_sign() * (ptrdiff_t)step;
    *slow = random_sign() * (ptrdiff_t)(step * fast_extent + gap);
}

/* Returns a tile with random strides, and now and then tables of offsets, which are kept in `offsets`. */
static Tile draw_tile(size_t rows, size_t cols, size_t itemsize, int64_t *offsets) {
    Tile tile = {.rows = rows, .cols = cols, .itemsize = itemsize};
    if (random_below(2)) draw_strides(&tile.src_col, &tile.src_row, cols, itemsize, true);
    else draw_strides(&tile.src_row, &tile.src_col, rows, itemsize, true);
    tile.dst_col = (ptrdiff_t)itemsize;
    tile.dst_row = (ptrdiff_t)(cols * itemsize);
    if (random_below(3) == 0) draw_strides(&tile.dst_col, &tile.dst_row, cols, itemsize, false);
    const size_t choice = random_below(6);
    const bool gathers_rows = choice == 0, gathers_cols = choice == 1;
    const size_t extent = gathers_rows ? rows : cols;
    const ptrdiff_t stride = gathers_rows ? tile.src_row : tile.src_col;
    for (size_t k = 0; k < extent; k++) offsets[k] = (int64_t)random_below(extent) * stride;
    tile.row_offsets = gathers_rows ? offsets : NULL;
    tile.col_offsets = gathers_cols ? offsets : NULL;
    if (random_below(6) == 0) {
        for (size_t k = 0; k < rows; k++) offsets[LONGEST + k] = (int64_t)((k + rows / 2) % rows) * tile.dst_row;
        tile.dst_offsets = offsets + LONGEST;
    }
    return tile;
}

static ptrdiff_t source_offset(const Tile *tile, ptrdiff_t row, ptrdiff_t col) {
    return (tile->row_offsets ? tile->row_offsets[row] : row * tile->src_row) +
           (tile->col_offsets ? tile->col_offsets[col] : col * tile->src_col);
}

static ptrdiff_t target_offset(const Tile *tile, ptrdiff_t row, ptrdiff_t col) {
    return (tile->dst_offsets ? tile->dst_offsets[row] : row * tile->dst_row) + col * tile->dst_col;
}

#define EACH_ELEMENT(tile)                                        \
    for (ptrdiff_t row = 0; row < (ptrdiff_t)(tile)->rows; row++) \
        for (ptrdiff_t col = 0; col < (ptrdiff_t)(tile)->cols; col++)

/* Returns the Span of a tile's source or destination, whichever `offset_of` describes. */
static Span span_of(const Tile *tile, ptrdiff_t (*offset_of)(const Tile *, ptrdiff_t, ptrdiff_t)) {
    Span span = {PTRDIFF_MAX, PTRDIFF_MIN};
    EACH_ELEMENT(tile) {
        const ptrdiff_t low = offset_of(tile, row, col), high = low + (ptrdiff_t)tile->itemsize;
        if (low < span.low) span.low = low;
        if (high > span.high) span.high = high;
    }
    return span;
}

/* Returns a tile as nearest-neighbour resizing gives them: rising or falling columns, which repeat or skip. */
static Tile draw_nearest_tile(size_t rows, size_t cols, size_t itemsize, int64_t *offsets) {
    const size_t eighths = 1 + random_below(48);
    const ptrdiff_t step = random_sign() * (ptrdiff_t)itemsize;
    for (size_t k = 0; k < cols; k++) offsets[k] = (int64_t)(k * eighths / 8) * step;
    Tile tile = {.rows = rows, .cols = cols, .itemsize = itemsize, .col_offsets = offsets};
    tile.src_row = random_sign() * (ptrdiff_t)random_below(9 * itemsize);
    tile.dst_col = (ptrdiff_t)itemsize;
    tile.dst_row = (ptrdiff_t)(cols * itemsize + random_below(2));
    return tile;
}

/* Returns a tile of dense pixels that run backwards, as in a mirrored image. Random strides are seldom like this. */
static Tile mirrored_tile(size_t pixels, size_t channels, size_t itemsize) {
    Tile tile = {.rows = pixels, .cols = channels, .itemsize = itemsize};
    tile.src_col = tile.dst_col = (ptrdiff_t)itemsize;
    tile.dst_row = (ptrdiff_t)(channels * itemsize);
    tile.src_row = -tile.dst_row;
    return tile;
}

/* Checks one copy, and that it writes nothing else. Returns the kernel that it used: `kernel`, or if that is NULL the
 * one that the instruction set chooses. */
static CopyKernel check_tile(const InstructionSet *isa, CopyKernel kernel, Tile tile, Placement placement) {
    Shuffle shuffle;
    tile.shuffle = &shuffle;
    const bool may_read_on = random_below(2);
    tile.src_end = may_read_on ? source_buffer : NULL; /* For the choice, any address will do. */
    if (!kernel) kernel = interop_choose_copy_kernel(isa, &tile, &shuffle);
    /* The engine keeps one kernel for all tiles, of which the last may be cut short, though not across channels. */
    if (random_below(3) == 0 && kernel != isa->deinterleave) tile.rows = 1 + random_below(tile.rows);
    if (random_below(3) == 0 && tile.cols > SHUFFLE_BYTES) tile.cols = 1 + random_below(tile.cols);

    const Span from = span_of(&tile, source_offset), to = span_of(&tile, target_offset);
    const size_t bytes = (size_t)(to.high - to.low);
    char *lowest = place(buffers[0], bytes, placement), *expected = place(buffers[1], bytes, placement) - to.low;
    const Surroundings around = surroundings(buffers[0], lowest, bytes);
    for (int k = 0; k < 2; k++) memset(buffers[k] + around.offset, CANARY, around.bytes);
    tile.src = place(source_buffer, (size_t)(from.high - from.low), placement) - from.low;
    tile.dst = lowest - to.low;
    if (may_read_on) tile.src_end = tile.src + from.high;
    EACH_ELEMENT(&tile)
    memcpy(expected + target_offset(&tile, row, col), tile.src + source_offset(&tile, row, col), tile.itemsize);
    kernel(&tile);
    if (memcmp(buffers[0] + around.offset, buffers[1] + around.offset, around.bytes))
        FAIL("%s copied %zu x %zu items of %zu bytes wrongly, from strides %td, %td to %td, %td", isa->name, tile.rows,
             tile.cols, tile.itemsize, tile.src_row, tile.src_col, tile.dst_row, tile.dst_col);
    return kernel;
}

/* Streams an array in pieces of random sizes, some with a gap before them, and compares with memcpy. */
static void check_streaming(const InstructionSet *isa, size_t bytes, Placement placement) {
    char *to = place(buffers[0], bytes, placement), *expected = place(buffers[1], bytes, placement);
    const char *from = place(source_buffer, bytes, placement);
    const Surroundings around = surroundings(buffers[0], to, bytes);
    for (int k = 0; k < 2; k++) memset(buffers[k] + around.offset, CANARY, around.bytes);
    LineWriter writer = {0};
    for (size_t done = 0, piece; done < bytes; done += piece) {
        piece = random_below(random_below(2) ? CACHE_LINE / 2 : 4 * CACHE_LINE);
        if (piece > bytes - done) piece = bytes - done;
        if (random_below(8) == 0) continue;
        isa->stream_bytes(&writer, to + done, from + done, piece);
        memcpy(expected + done, from + done, piece);
    }
    isa->finish_streaming(&writer);
    if (memcmp(buffers[0] + around.offset, buffers[1] + around.offset, around.bytes))
        FAIL("%s streamed %zu bytes wrongly", isa->name, bytes);
}

int main(int argc, char **argv) {
    const InstructionSet *best = chosen_set(argc, argv), *scalar = scalar_set();
    if (best == scalar) return 0;
    struct {
        const char *name;
        CopyKernel kernel;
        size_t tiles;
    } tally[] = {
        {"copy_elements", best->copy_elements, 0},   {"transpose", best->transpose, 0},
        {"shuffle_runs", best->shuffle_runs, 0},     {"shuffle_pixels", best->shuffle_pixels, 0},
        {"interleave", best->interleave, 0},         {"deinterleave", best->deinterleave, 0},
        {"mirror_pixels", best->mirror_pixels, 0},
    };
    source_buffer = guarded_buffer();
    for (int k = 0; k < 2; k++) buffers[k] = guarded_buffer();
    for (size_t k = 0; k < BUFFER_BYTES; k++) source_buffer[k] = (char)random_bits();

    for (const size_t *size = ITEM_SIZES; size < ITEM_SIZES + COUNT_OF(ITEM_SIZES); size++)
        for (size_t k = 0; k < COUNT_OF(SHORT_EXTENTS); k++)
            for (size_t length = 1; length <= LONGEST; length++)
                for (int trial = 0; trial < 2 * TRIALS; trial++) {
                    int64_t offsets[2 * LONGEST];
                    const size_t itemsize = *size;
                    Tile tile;
                    if (!is_element_size(itemsize) && (length > 35 || trial % 5)) continue;
                    if (trial < PLACEMENTS) tile = mirrored_tile(length, SHORT_EXTENTS[k], itemsize);
                    else if (trial < TRIALS) tile = draw_tile(length, SHORT_EXTENTS[k], itemsize, offsets);
                    else tile = draw_tile(SHORT_EXTENTS[k], length, itemsize, offsets);
                    const CopyKernel used = check_tile(best, NULL, tile, trial % PLACEMENTS);
                    if (trial % 4 == 0) check_tile(scalar, NULL, tile, trial % PLACEMENTS);
                    for (size_t m = 0; m < COUNT_OF(tally); m++) tally[m].tiles += tally[m].kernel == used;
                    if (trial < PLACEMENTS && is_element_size(itemsize))
                        check_tile(best, best->gather_columns,
                                   draw_nearest_tile(SHORT_EXTENTS[k], length, itemsize, offsets), trial);
                }
    if (best->stream_bytes)
        for (size_t trial = 0; trial < 6000; trial++) check_streaming(best, trial / PLACEMENTS, trial % PLACEMENTS);
    for (size_t m = 0; m < COUNT_OF(tally); m++) printf("%s %zu\n", tally[m].name, tally[m].tiles);
    return 0;
}
