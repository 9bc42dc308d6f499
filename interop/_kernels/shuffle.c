/* Chooses a tile's copy kernel, and works out the byte shuffles that it needs. */
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

enum {
    NO_BYTE = 0xFF,                                   /* a mask entry that yields zero */
    MAX_WINDOW = MAX_SHUFFLE_VECTORS * SHUFFLE_BYTES, /* the most bytes that are loaded for one result */
    WORTH_A_SHUFFLE = 32,                             /* fewer elements than this are quicker one by one */
};

static size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

/* Whether a shuffle's result keeps the channels of a pixel together, or gives each channel a row of its own. */
typedef enum { TO_PIXELS, TO_PLANES } Form;

/* Fills `shuffle` with the masks that gather strided pixels. Returns false if shuffles cannot beat plain copies. Pixels
 * lie `stride` bytes apart. Their `channels` items are at the given offsets, or else `channel_stride` apart. */
static bool plan_gather(Shuffle *shuffle, Form form, size_t itemsize, ptrdiff_t stride, size_t channels,
                        const int64_t *given_offsets, ptrdiff_t channel_stride) {
    ptrdiff_t offsets[SHUFFLE_BYTES] = {0};
    for (size_t k = 0; k < channels; k++) offsets[k] = given_offsets ? given_offsets[k] : (ptrdiff_t)k * channel_stride;
    ptrdiff_t low = offsets[0], high = offsets[0];
    for (size_t k = 1; k < channels; k++) {
        if (offsets[k] < low) low = offsets[k];
        if (offsets[k] > high) high = offsets[k];
    }
    high += (ptrdiff_t)itemsize;
    const size_t pixel_bytes = form == TO_PIXELS ? channels * itemsize : itemsize;
    const size_t span = (size_t)(high - low), distance = (size_t)llabs(stride);
    if (distance == 0 || distance > MAX_WINDOW || span > MAX_WINDOW) return false;
    shuffle->pixels = SHUFFLE_BYTES / pixel_bytes;
    shuffle->vectors = divide_up((shuffle->pixels - 1) * distance + span, SHUFFLE_BYTES);
    if (shuffle->vectors > MAX_SHUFFLE_VECTORS || shuffle->vectors >= shuffle->pixels * channels) return false;

    /* The window starts at the first pixel's outer edge, so that any excess lies over later pixels. */
    const size_t window_bytes = shuffle->vectors * SHUFFLE_BYTES;
    const size_t to_load = 1 + divide_up(window_bytes - span, distance);
    const size_t to_store = divide_up(SHUFFLE_BYTES, pixel_bytes);
    shuffle->window = stride > 0 ? low : high - (ptrdiff_t)window_bytes;
    shuffle->reach = to_load > to_store ? to_load : to_store;
    memset(shuffle->masks, NO_BYTE, sizeof shuffle->masks);
    for (size_t pixel = 0; pixel < shuffle->pixels; pixel++)
        for (size_t channel = 0; channel < channels; channel++)
            for (size_t byte = 0; byte < itemsize; byte++) {
                const size_t from = (size_t)((ptrdiff_t)pixel * stride + offsets[channel] - shuffle->window) + byte;
                const size_t to = pixel * pixel_bytes + (form == TO_PIXELS ? channel * itemsize : 0) + byte;
                const size_t first_mask = form == TO_PIXELS ? 0 : channel * shuffle->vectors;
                shuffle->masks[first_mask + from / SHUFFLE_BYTES][to] = from % SHUFFLE_BYTES;
            }
    return true;
}

/* Fills `shuffle` for interleave(). Its one mask closes the gaps between pixels that are padded to a power of two. */
static void plan_interleave(Shuffle *shuffle, size_t pixel_bytes) {
    size_t padded = 2, to = 0;
    while (padded < pixel_bytes) padded *= 2;
    memset(shuffle->masks[0], NO_BYTE, SHUFFLE_BYTES);
    for (size_t from = 0; from < SHUFFLE_BYTES; from++)
        if ((from & (padded - 1)) < pixel_bytes) shuffle->masks[0][to++] = (uint8_t)from;
}

/* Fills `shuffle` for mirror_pixels(). Each byte of a mirrored line lies within two pixels of where reversing all the
 * bytes would have found it. So it is in one of two windows that far apart, with their segments reversed. Each window
 * has a mask for the widest vector. */
static void plan_mirror(Shuffle *shuffle, size_t pixel_bytes) {
    memset(shuffle->masks, NO_BYTE, sizeof shuffle->masks);
    for (size_t to = 0; to < MAX_WINDOW; to++) {
        const size_t from = SHUFFLE_BYTES - 1 - to % SHUFFLE_BYTES + 2 * (to % pixel_bytes);
        const bool is_upper = from >= SHUFFLE_BYTES;
        const size_t first_mask = is_upper ? MAX_SHUFFLE_VECTORS : 0;
        shuffle->masks[first_mask + to / SHUFFLE_BYTES][to % SHUFFLE_BYTES] =
            (uint8_t)(is_upper ? from - 2 * (pixel_bytes - 1) : from);
    }
}

/* Returns the kernel that shuffles a tile whose destination has no table, and fills `shuffle`; or returns NULL. */
static CopyKernel choose_shuffle(const InstructionSet *isa, const Tile *tile, Shuffle *shuffle) {
    const ptrdiff_t itemsize = (ptrdiff_t)tile->itemsize;
    const size_t row_bytes = tile->cols * tile->itemsize;
    /* Many short rows that are written side by side are treated as pixels, with the columns as their channels. */
    const bool to_pixels = tile->dst_row == (ptrdiff_t)row_bytes && !tile->row_offsets && tile->rows > tile->cols;
    const bool is_mirror = tile->src_row == -tile->dst_row && tile->src_col == itemsize && !tile->col_offsets;
    if (to_pixels && is_mirror && (row_bytes == 3 || row_bytes == 6) && tile->rows > MAX_WINDOW / row_bytes + 1) {
        plan_mirror(shuffle, row_bytes);
        return isa->mirror_pixels;
    }
    if (to_pixels && row_bytes <= SHUFFLE_BYTES &&
        plan_gather(shuffle, TO_PIXELS, tile->itemsize, tile->src_row, tile->cols, tile->col_offsets, tile->src_col))
        return isa->shuffle_pixels;
    if (to_pixels && tile->src_row == itemsize && tile->cols > 1 && row_bytes <= SHUFFLE_BYTES) {
        plan_interleave(shuffle, row_bytes);
        return isa->interleave;
    }
    if (tile->col_offsets || tile->src_col == itemsize || tile->src_col == 0) return NULL;
    /* The plan never cuts so short and fast an axis, so every tile has these same rows. */
    const bool rows_are_channels =
        tile->rows <= MAX_SHUFFLE_VECTORS && tile->src_row != 0 && llabs(tile->src_row) < llabs(tile->src_col);
    if (tile->cols >= SHUFFLE_BYTES && rows_are_channels &&
        plan_gather(shuffle, TO_PLANES, tile->itemsize, tile->src_col, tile->rows, tile->row_offsets, tile->src_row))
        return isa->deinterleave;
    const bool has_long_runs = tile->cols >= SHUFFLE_BYTES || (tile->cols > 3 && has_close_rows(tile));
    if (has_long_runs && plan_gather(shuffle, TO_PLANES, tile->itemsize, tile->src_col, 1, NULL, 0))
        return isa->shuffle_runs;
    return NULL;
}

CopyKernel interop_choose_copy_kernel(const InstructionSet *isa, const Tile *tile, Shuffle *shuffle) {
    const ptrdiff_t itemsize = (ptrdiff_t)tile->itemsize;
    if (!isa->transpose || tile->dst_col != itemsize || !is_element_size(itemsize) ||
        tile->rows * tile->cols < WORTH_A_SHUFFLE)
        return isa->copy_elements;
    const CopyKernel shuffles = shuffle && !tile->dst_offsets ? choose_shuffle(isa, tile, shuffle) : NULL;
    if (shuffles) return shuffles;
    const bool is_dense_downwards = tile->src_row == itemsize || (tile->src_row == -itemsize && !tile->dst_offsets);
    const bool is_dense_across = !tile->col_offsets && (tile->src_col == itemsize || tile->src_col == 0);
    const bool fills_loads = tile->rows * tile->itemsize >= SHUFFLE_BYTES || (tile->src_end && tile->rows > 2);
    if (is_dense_downwards && !tile->row_offsets && !is_dense_across && fills_loads && tile->cols > 2)
        return isa->transpose;
    return isa->copy_elements;
}
