/* The copy kernels that pick, mirror, split and join pixels with byte shuffles. shuffle.c makes their masks. */

#if HAS_SHUFFLES
/* Calls function(vectors, ...) with that count, from 1 to MAX_SHUFFLE_VECTORS, as a constant. */
#define FOR_VECTORS(vectors, function, ...)      \
    ((vectors) == 1   ? function(1, __VA_ARGS__) \
     : (vectors) == 2 ? function(2, __VA_ARGS__) \
     : (vectors) == 3 ? function(3, __VA_ARGS__) \
                      : function(4, __VA_ARGS__))

INLINE vbytes16 load_bytes(const void *from) { return *(const any_vbytes16 *)from; }

/* Writes SHUFFLE_BYTES, which the masks choose from `vectors` times as many. */
INLINE void shuffle_window(char *to, const char *from, const vbytes16 *masks, size_t vectors) {
    vbytes16 dense = {0};
    for (size_t k = 0; k < vectors; k++) dense |= shuffle_bytes(load_bytes(from + k * SHUFFLE_BYTES), masks[k]);
    *(any_vbytes16 *)to = dense;
}

/* Copies a tile whose rows are pixels, several to a shuffle, and returns how many it copied. A store may run into the
 * next pixels, which the next store then overwrites. The last step overlaps the one before, so that as few pixels as
 * possible are left. */
INLINE size_t shuffle_to_pixels(size_t vectors, const Tile *tile) {
    const size_t pixels = tile->shuffle->pixels;
    if (tile->rows < tile->shuffle->reach) return 0;
    const size_t last = tile->rows - tile->shuffle->reach;
    const ptrdiff_t src_row = tile->src_row, dst_row = tile->dst_row;
    const char *src = tile->src + tile->shuffle->window;
    char *dst = tile->dst;
    vbytes16 masks[MAX_SHUFFLE_VECTORS];
    for (size_t k = 0; k < vectors; k++) masks[k] = load_bytes(tile->shuffle->masks[k]);
    _Pragma("GCC unroll 4") for (size_t done = 0; done < last; done += pixels) {
        const char *from = src + (ptrdiff_t)done * src_row;
        /* Processors do not foresee the next line of a mirrored image, so it is fetched upwards meanwhile. */
        if (src_row < 0) __builtin_prefetch((const void *)((uintptr_t)src - done * (size_t)src_row + SHUFFLE_BYTES));
        shuffle_window(dst + (ptrdiff_t)done * dst_row, from, masks, vectors);
    }
    shuffle_window(dst + (ptrdiff_t)last * dst_row, src + (ptrdiff_t)last * src_row, masks, vectors);
    return last + pixels;
}

/* Copies what the shuffles left: the part of a tile from row `rows_done` and column `cols_done` on. */
INLINE void copy_remainder(const Tile *tile, size_t rows_done, size_t cols_done) {
    Tile rest = *tile;
    rest.rows -= rows_done;
    rest.cols -= cols_done;
    if (rest.rows == 0 || rest.cols == 0) return;
    rest.dst += (ptrdiff_t)rows_done * rest.dst_row + (ptrdiff_t)cols_done * rest.dst_col;
    rest.src += (ptrdiff_t)rows_done * rest.src_row + (ptrdiff_t)cols_done * rest.src_col;
    copy_elements(&rest);
}

/* Loads every second item of two vectors, which hold items of 2 or 4 bytes. */
INLINE vu32 load_every_second(const char *from, size_t itemsize) {
    if (itemsize == 4) return (vu32)half_of_int64(from, false);
    return pack_halves((vi32)load(from) & 0xFFFF, (vi32)load(from + VECTOR_BYTES) & 0xFFFF);
}

/* Splits the first `pixels` pixels of `rows` lines into `planes` dense rows each, and returns how many pixels it
 * copied. Each 16-byte segment of a vector takes its own group of them. Either `rows` or `planes` is 1.
 *
 * `halved` is 0, or the item size of a line of which every second item is taken, which needs no masks. */
INLINE size_t shuffle_to_planes(size_t vectors, size_t planes, const Tile *given, size_t rows, size_t pixels,
                                size_t halved) {
    const Tile tile = *given;
    const size_t group = tile.shuffle->pixels, step = group * VECTOR_BYTES / SHUFFLE_BYTES;
    const size_t reach = step - group + tile.shuffle->reach;
    const ptrdiff_t stride = tile.src_col, window = tile.shuffle->window;
    if (pixels < reach) return 0;
    const size_t last = pixels - reach;
    const ptrdiff_t ahead = stride > 0 ? 2048 : -2048;
    vu32 masks[MAX_SHUFFLE_VECTORS * MAX_SHUFFLE_VECTORS];
    for (size_t k = 0; k < planes * vectors; k++) masks[k] = load_segments((const char *)tile.shuffle->masks[k], 0);
    for (size_t row = 0; row < (planes == 1 ? rows : 1); row++) {
        const char *src = (planes == 1 && rows > 1 ? source_row(&tile, row) : tile.src) + window;
        char *dst = tile.dst + (ptrdiff_t)row * tile.dst_row;
        for (size_t next = 0; next < last + step; next += step) {
            const size_t pixel = MIN(next, last);
            const char *from = src + (ptrdiff_t)pixel * stride;
            vu32 lines[MAX_SHUFFLE_VECTORS];
            if (planes == 1) __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)ahead));
            if (halved) {
                store(dst + pixel * halved, load_every_second(from, halved));
                continue;
            }
            for (size_t k = 0; k < vectors; k++)
                lines[k] = load_segments(from + k * SHUFFLE_BYTES, (ptrdiff_t)group * stride);
            for (size_t plane = 0; plane < planes; plane++) {
                vu32 dense = {0};
                for (size_t k = 0; k < vectors; k++) dense |= shuffle_segments(lines[k], masks[plane * vectors + k]);
                store(dst + (ptrdiff_t)plane * tile.dst_row + pixel * tile.itemsize, dense);
            }
        }
    }
    return last + step;
}

static size_t shuffle_lines(const Tile *tile, size_t rows, size_t pixels) {
    if (tile->src_col == 4 && tile->itemsize == 2) return shuffle_to_planes(2, 1, tile, rows, pixels, 2);
    if (tile->src_col == 8 && tile->itemsize == 4) return shuffle_to_planes(2, 1, tile, rows, pixels, 4);
    return FOR_VECTORS(tile->shuffle->vectors, shuffle_to_planes, 1, tile, rows, pixels, 0);
}

/* Copies a tile in which each row is a run with a small stride, such as a reversed line.
 *
 * Where the rows follow one another closely on both sides, all but the last few are rounded up to whole vectors. Their
 * loads and stores then run into the next rows, and leave no remainder. */
static void shuffle_runs(const Tile *given) {
    Tile tile = *given;
    if (tile.row_offsets && tile.rows == 1) {
        tile.src += tile.row_offsets[0];
        tile.row_offsets = NULL;
    }
    if (tile.rows > 1 && has_close_rows(&tile)) {
        const size_t step = VECTOR_BYTES / tile.itemsize;
        const size_t pixels = (tile.cols + step - 1) / step * step + tile.shuffle->reach - tile.shuffle->pixels;
        const size_t excess = pixels - tile.cols;
        const size_t for_loads = (excess * (size_t)tile.src_col + (size_t)tile.src_row - 1) / (size_t)tile.src_row;
        const size_t rows = tile.rows - MIN(tile.rows, MAX(for_loads, (excess + tile.cols - 1) / tile.cols));
        shuffle_lines(&tile, rows, pixels);
        if (rows == tile.rows) return;
        tile.src += (ptrdiff_t)rows * tile.src_row;
        tile.dst += (ptrdiff_t)rows * tile.dst_row;
        tile.rows -= rows;
    }
    copy_remainder(&tile, 0, shuffle_lines(&tile, tile.rows, tile.cols));
}

INLINE size_t deinterleave_planes(size_t planes, const Tile *tile) {
    return FOR_VECTORS(tile->shuffle->vectors, shuffle_to_planes, planes, tile, 1, tile->cols, 0);
}

/* Copies a tile in which each row is one channel of the same pixels, so that the rows share their loads. */
static void deinterleave(const Tile *tile) {
    copy_remainder(tile, 0, FOR_VECTORS(tile->rows, deinterleave_planes, tile));
}

/* Copies a tile in which each row is a pixel, whose channels are selected or reordered. */
static void shuffle_pixels(const Tile *tile) {
    copy_remainder(tile, FOR_VECTORS(tile->shuffle->vectors, shuffle_to_pixels, tile), 0);
}

/* Copies dense pixels of `size` bytes in reverse order. plan_mirror() in shuffle.c explains the two loads. */
INLINE void mirror_sized_pixels(const Tile *tile, size_t size) {
    const size_t step = VECTOR_BYTES / size, reach = 1 + (VECTOR_BYTES + size - 2) / size, rows = tile->rows;
    if (rows <= reach) {
        copy_elements(tile);
        return;
    }
    const vu32 lower = load((const char *)tile->shuffle->masks);
    const vu32 upper = load((const char *)tile->shuffle->masks + MAX_SHUFFLE_VECTORS * SHUFFLE_BYTES);
    const char *src = tile->src;
    char *dst = tile->dst;
    /* The loads reach into the pixels on either side, so those at the ends are copied singly. */
    const size_t last = rows - reach;
    memcpy(dst, src, size);
    for (size_t next = 1; next < last + step; next += step) {
        const size_t at = MIN(next, last) * size;
        const char *window = src - at - (VECTOR_BYTES - 1);
        /* Processors do not foresee the next line of a mirrored image, so it is fetched upwards meanwhile. */
        __builtin_prefetch((const void *)((uintptr_t)src + at));
        store(dst + at, shuffle_segments(reverse_segments(load(window)), lower) |
                            shuffle_segments(reverse_segments(load(window + 2 * (size - 1))), upper));
    }
    for (size_t row = last + step; row < rows; row++) memcpy(dst + row * size, src - row * size, size);
}

/* Copies a tile in which each row is a dense pixel of 3 or 6 bytes, and the pixels run backwards. Those sizes need a
 * kernel of their own because they do not divide a segment. */
static void mirror_pixels(const Tile *tile) {
    if (tile->dst_row == 3) mirror_sized_pixels(tile, 3);
    else mirror_sized_pixels(tile, 6);
}

/* Joins dense planes into pixels. The planes are made up to `padded`, a power of two, by repeating the last, and a
 * shuffle then closes the gaps. Each segment of a vector takes its own group of pixels, and the last ones overlap. */
INLINE void interleave_padded(const Tile *tile, size_t padded, size_t itemsize) {
    enum { SEGMENTS = VECTOR_BYTES / SHUFFLE_BYTES };
    const size_t planes = tile->cols, bytes = SHUFFLE_BYTES / padded * planes, end = tile->rows * itemsize;
    const vu32 mask = load_segments((const char *)tile->shuffle->masks, 0);
    const char *sources[SHUFFLE_BYTES];
    char *dst = tile->dst;
    for (size_t k = 0; k < padded; k++) sources[k] = tile->src + column_offset(tile, MIN(k, planes - 1));
    for (size_t done = 0; done < end; done += VECTOR_BYTES) {
        int64_t offsets[SEGMENTS];
        vu32 lines[SHUFFLE_BYTES];
        for (size_t s = 0; s < SEGMENTS; s++) offsets[s] = (int64_t)MIN(done + s * SHUFFLE_BYTES, end - SHUFFLE_BYTES);
        const bool is_whole = done + VECTOR_BYTES <= end;
        UNROLLED for (size_t k = 0; k < padded; k++)
            lines[k] = is_whole ? load(sources[k] + done) : join_segments(sources[k], offsets, 1);
        zip_lines(lines, padded, itemsize);
        if (padded * itemsize < SHUFFLE_BYTES)
            UNROLLED for (size_t k = 0; k < padded; k++) lines[k] = shuffle_segments(lines[k], mask);
        /* A store may run into the next one, but the last of a group is exact. */
        UNROLLED for (size_t s = 0; s < SEGMENTS; s++) {
            char *to = dst + (size_t)offsets[s] * planes;
            UNROLLED for (size_t k = 0; k < padded; k++, to += bytes) {
                const char *from = (const char *)&lines[k] + s * SHUFFLE_BYTES;
                if (k + 1 < padded || (is_whole && done + 2 * VECTOR_BYTES <= end)) memcpy(to, from, SHUFFLE_BYTES);
                else {
                    char last[SHUFFLE_BYTES];
                    copy_item(to, memcpy(last, from, SHUFFLE_BYTES), bytes, SHUFFLE_BYTES / 2);
                }
            }
        }
    }
}

INLINE void interleave_items(const Tile *tile, size_t itemsize) {
    if (itemsize <= 8 && tile->cols == 2) interleave_padded(tile, 2, itemsize);
    else if (itemsize <= 4 && tile->cols <= 4) interleave_padded(tile, 4, itemsize);
    else if (itemsize <= 2 && tile->cols <= 8) interleave_padded(tile, 8, itemsize);
    else if (itemsize == 1) interleave_padded(tile, 16, itemsize);
}

/* Copies a tile in which each column is a dense plane, and each row becomes a pixel of at most SHUFFLE_BYTES. */
static void interleave(const Tile *tile) {
    if (tile->rows * tile->itemsize < SHUFFLE_BYTES) copy_elements(tile);
    else FOR_ITEMSIZE(interleave_items, tile)
}
#endif
