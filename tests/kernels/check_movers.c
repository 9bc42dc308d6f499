/* Moves tiles of every kind with the mover that each instruction set chooses, and compares with a plain loop.
 * Prints the best instruction set, then how many tiles each of its movers took. */
#include "harness.h"

enum { LONGEST = 70, TRIALS = 12 };

static const size_t SHORT_EXTENTS[] = {1, 2, 3, 4, 5, 8, 16, 17, 33};
static char *source_room, *rooms[2];

typedef struct {
    ptrdiff_t low, high;
} Span;

static ptrdiff_t random_sign(void) { return random_below(4) ? 1 : -1; }

/* Strides for two axes, of which the first is the faster in memory. */
static void draw_strides(ptrdiff_t *fast, ptrdiff_t *slow, size_t fast_extent, size_t itemsize, bool may_repeat) {
    const size_t spacing = random_below(3) ? 1 : may_repeat ? random_below(5) : 2;
    const size_t step = spacing * itemsize + (random_below(16) == 0);
    const size_t gap = random_below(2) ? 0 : random_below(2 * itemsize + 1);
    *fast = random_sign() * (ptrdiff_t)step;
    *slow = random_sign() * (ptrdiff_t)(step * fast_extent + gap);
}

static Tile draw_tile(size_t rows, size_t cols, size_t itemsize, int64_t *picks) {
    Tile tile = {.rows = rows, .cols = cols, .itemsize = itemsize};
    if (random_below(2)) draw_strides(&tile.src_col, &tile.src_row, cols, itemsize, true);
    else draw_strides(&tile.src_row, &tile.src_col, rows, itemsize, true);
    tile.dst_col = (ptrdiff_t)itemsize;
    tile.dst_row = (ptrdiff_t)(cols * itemsize);
    if (random_below(3) == 0) draw_strides(&tile.dst_col, &tile.dst_row, cols, itemsize, false);
    const size_t picked = random_below(6), extent = picked ? cols : rows;
    for (size_t k = 0; k < extent; k++) picks[k] = (int64_t)random_below(extent) * (picked ? tile.src_col : tile.src_row);
    tile.row_offsets = picked == 0 ? picks : NULL;
    tile.col_offsets = picked == 1 ? picks : NULL;
    return tile;
}

static ptrdiff_t source_offset(const Tile *tile, ptrdiff_t row, ptrdiff_t col) {
    return (tile->row_offsets ? tile->row_offsets[row] : row * tile->src_row) +
           (tile->col_offsets ? tile->col_offsets[col] : col * tile->src_col);
}

static ptrdiff_t target_offset(const Tile *tile, ptrdiff_t row, ptrdiff_t col) {
    return row * tile->dst_row + col * tile->dst_col;
}

#define EACH_ELEMENT(tile)                                   \
    for (ptrdiff_t row = 0; row < (ptrdiff_t)(tile)->rows; row++) \
        for (ptrdiff_t col = 0; col < (ptrdiff_t)(tile)->cols; col++)

static Span span_of(const Tile *tile, ptrdiff_t (*offset_of)(const Tile *, ptrdiff_t, ptrdiff_t)) {
    Span span = {PTRDIFF_MAX, PTRDIFF_MIN};
    EACH_ELEMENT(tile) {
        const ptrdiff_t low = offset_of(tile, row, col), high = low + (ptrdiff_t)tile->itemsize;
        if (low < span.low) span.low = low;
        if (high > span.high) span.high = high;
    }
    return span;
}

/* As nearest-neighbour resizing gives them: rising or falling columns, which repeat or skip. */
static Tile draw_picked_tile(size_t rows, size_t cols, size_t itemsize, int64_t *picks) {
    const size_t eighths = 1 + random_below(48);
    const ptrdiff_t step = random_sign() * (ptrdiff_t)itemsize;
    for (size_t k = 0; k < cols; k++) picks[k] = (int64_t)(k * eighths / 8) * step;
    Tile tile = {.rows = rows, .cols = cols, .itemsize = itemsize, .col_offsets = picks};
    tile.src_row = random_sign() * (ptrdiff_t)random_below(9 * itemsize);
    tile.dst_col = (ptrdiff_t)itemsize;
    tile.dst_row = (ptrdiff_t)(cols * itemsize + random_below(2));
    return tile;
}

/* Dense pixels that run backwards, as in a mirrored image. Strides drawn at random are seldom like this. */
static Tile mirrored_tile(size_t pixels, size_t channels, size_t itemsize) {
    Tile tile = {.rows = pixels, .cols = channels, .itemsize = itemsize};
    tile.src_col = tile.dst_col = (ptrdiff_t)itemsize;
    tile.dst_row = (ptrdiff_t)(channels * itemsize);
    tile.src_row = -tile.dst_row;
    return tile;
}

/* `mover` is NULL for the one that the instruction set chooses. */
static Mover check_tile(const InstructionSet *isa, Mover mover, Tile tile, Placement placement) {
    Shuffle shuffle;
    tile.shuffle = &shuffle;
    if (!mover) mover = interop_choose_mover(isa, &tile, &shuffle);
    /* The engine keeps one mover for all tiles, of which the last may be cut short, though not across channels. */
    if (random_below(3) == 0 && mover != isa->deinterleave) tile.rows = 1 + random_below(tile.rows);
    if (random_below(3) == 0 && tile.cols > SHUFFLE_BYTES) tile.cols = 1 + random_below(tile.cols);

    const Span from = span_of(&tile, source_offset), to = span_of(&tile, target_offset);
    const size_t bytes = (size_t)(to.high - to.low);
    char *lowest = place(rooms[0], bytes, placement), *expected = place(rooms[1], bytes, placement) - to.low;
    const Surroundings around = surroundings(rooms[0], lowest, bytes);
    for (int k = 0; k < 2; k++) memset(rooms[k] + around.offset, CANARY, around.bytes);
    tile.src = place(source_room, (size_t)(from.high - from.low), placement) - from.low;
    tile.dst = lowest - to.low;
    EACH_ELEMENT(&tile)
    memcpy(expected + target_offset(&tile, row, col), tile.src + source_offset(&tile, row, col), tile.itemsize);
    mover(&tile);
    if (memcmp(rooms[0] + around.offset, rooms[1] + around.offset, around.bytes))
        FAIL("%s moved %zu x %zu items of %zu bytes wrongly, from strides %td, %td to %td, %td", isa->name, tile.rows,
             tile.cols, tile.itemsize, tile.src_row, tile.src_col, tile.dst_row, tile.dst_col);
    return mover;
}

int main(int argc, char **argv) {
    const InstructionSet *best = chosen_set(argc, argv), *scalar = scalar_set();
    if (best == scalar) return 0;
    struct {
        const char *name;
        Mover mover;
        size_t tiles;
    } tally[] = {
        {"move_elements", best->move_elements, 0},   {"transpose", best->transpose, 0},
        {"shuffle_runs", best->shuffle_runs, 0},     {"shuffle_pixels", best->shuffle_pixels, 0},
        {"interleave", best->interleave, 0},         {"deinterleave", best->deinterleave, 0},
        {"mirror_pixels", best->mirror_pixels, 0},
    };
    source_room = guarded_room();
    for (int k = 0; k < 2; k++) rooms[k] = guarded_room();
    for (size_t k = 0; k < ROOM_BYTES; k++) source_room[k] = (char)random_bits();

    for (size_t itemsize = 1; itemsize <= 16; itemsize *= 2)
        for (size_t k = 0; k < COUNT_OF(SHORT_EXTENTS); k++)
            for (size_t length = 1; length <= LONGEST; length++)
                for (int trial = 0; trial < 2 * TRIALS; trial++) {
                    int64_t picks[LONGEST];
                    Tile tile;
                    if (trial < PLACEMENTS) tile = mirrored_tile(length, SHORT_EXTENTS[k], itemsize);
                    else if (trial < TRIALS) tile = draw_tile(length, SHORT_EXTENTS[k], itemsize, picks);
                    else tile = draw_tile(SHORT_EXTENTS[k], length, itemsize, picks);
                    const Mover used = check_tile(best, NULL, tile, trial % PLACEMENTS);
                    if (trial % 4 == 0) check_tile(scalar, NULL, tile, trial % PLACEMENTS);
                    for (size_t m = 0; m < COUNT_OF(tally); m++) tally[m].tiles += tally[m].mover == used;
                    if (trial < PLACEMENTS)
                        check_tile(best, best->pick_columns,
                                   draw_picked_tile(SHORT_EXTENTS[k], length, itemsize, picks), trial);
                }
    for (size_t m = 0; m < COUNT_OF(tally); m++) printf("%s %zu\n", tally[m].name, tally[m].tiles);
    return 0;
}
