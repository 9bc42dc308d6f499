/* The copy kernels, which copy a Tile between strided memory and dense rows. copy_elements() takes any tile. The others
 * are faster for particular strides, and interop_choose_copy_kernel() states what each one needs. */

/* Calls function(tile, itemsize) with the item size as a constant, so that each size gets code of its own. */
#define FOR_ITEMSIZE(function, tile)    \
    switch ((tile)->itemsize) {         \
    case 1: function(tile, 1); break;   \
    case 2: function(tile, 2); break;   \
    case 4: function(tile, 4); break;   \
    case 8: function(tile, 8); break;   \
    default: function(tile, 16); break; \
    }

/* Returns the address of a row in the source. */
INLINE const char *source_row(const Tile *tile, size_t row) {
    return tile->src + (tile->row_offsets ? tile->row_offsets[row] : (ptrdiff_t)row * tile->src_row);
}

/* Returns the offset of a column within a row of the source. */
INLINE ptrdiff_t column_offset(const Tile *tile, size_t col) {
    return tile->col_offsets ? tile->col_offsets[col] : (ptrdiff_t)col * tile->src_col;
}

/* Copies `count` items, with any step on either side. */
INLINE void copy_line(char *dst, ptrdiff_t dst_step, const char *src, ptrdiff_t src_step, size_t count,
                      size_t itemsize) {
    _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++) {
        char item[MAX_ITEMSIZE];
        memcpy(item, src + i * src_step, itemsize);
        memcpy(dst + i * dst_step, item, itemsize);
    }
}

/* Copies `count` items, which lie at a table of offsets from `src`. */
INLINE void gather_line(char *dst, ptrdiff_t dst_step, const char *src, const int64_t *offsets, size_t count,
                        size_t itemsize) {
    _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        copy_line(dst + i * dst_step, 0, src + offsets[i], 0, 1, itemsize);
}

/* Fills a dense line with `count` copies of the item at `src`. */
INLINE void fill_line(char *dst, const char *src, size_t count, size_t itemsize) {
    enum { PATTERN_BYTES = 64 };
    char pattern[PATTERN_BYTES];
    const size_t bytes = count * itemsize;
    if (itemsize == 1) {
        memset(dst, *src, count);
        return;
    }
    if (bytes < PATTERN_BYTES) {
        copy_line(dst, (ptrdiff_t)itemsize, src, 0, count, itemsize);
        return;
    }
    for (size_t k = 0; k < PATTERN_BYTES; k += itemsize) memcpy(pattern + k, src, itemsize);
    for (size_t done = 0; done + PATTERN_BYTES < bytes; done += PATTERN_BYTES)
        for (size_t k = 0; k < PATTERN_BYTES; k += VECTOR_BYTES) store(dst + done + k, load(pattern + k));
    memcpy(dst + bytes - PATTERN_BYTES, pattern, PATTERN_BYTES);
}

/* Copies dense rows of `bytes`, each as two overlapping pieces of a fixed size, which need no call of memcpy. */
INLINE void copy_short_rows(const Tile *tile, size_t bytes, size_t piece) {
    for (size_t row = 0; row < tile->rows; row++) {
        char *dst = tile->dst + (ptrdiff_t)row * tile->dst_row;
        const char *src = source_row(tile, row);
        memcpy(dst, src, piece);
        memcpy(dst + bytes - piece, src + bytes - piece, piece);
    }
}

/* Copies a tile whose rows are dense on both sides. */
static void copy_dense_rows(const Tile *given) {
    const Tile tile = *given;
    const size_t bytes = tile.cols * tile.itemsize;
    if (bytes > 64)
        for (size_t row = 0; row < tile.rows; row++)
            memcpy(tile.dst + (ptrdiff_t)row * tile.dst_row, source_row(&tile, row), bytes);
    else if (bytes >= 32) copy_short_rows(&tile, bytes, 32);
    else if (bytes >= 16) copy_short_rows(&tile, bytes, 16);
    else if (bytes >= 8) copy_short_rows(&tile, bytes, 8);
    else if (bytes >= 4) copy_short_rows(&tile, bytes, 4);
    else if (bytes >= 2) copy_short_rows(&tile, bytes, 2);
    else if (bytes == 1) copy_short_rows(&tile, bytes, 1);
}

/* Copies a tile item by item. Where the rows are short it goes down the columns, to make the inner loop long. */
INLINE void copy_sized_elements(const Tile *given, size_t itemsize) {
    const Tile tile = *given;
    const bool short_rows = tile.cols < 16 && tile.rows > tile.cols;
    if (tile.col_offsets && !short_rows && tile.cols >= 16)
        for (size_t row = 0; row < tile.rows; row++)
            gather_line(tile.dst + (ptrdiff_t)row * tile.dst_row, tile.dst_col, source_row(&tile, row),
                        tile.col_offsets, tile.cols, itemsize);
    else if (tile.src_col == 0 && !tile.col_offsets && !short_rows && tile.dst_col == (ptrdiff_t)itemsize)
        for (size_t row = 0; row < tile.rows; row++)
            fill_line(tile.dst + (ptrdiff_t)row * tile.dst_row, source_row(&tile, row), tile.cols, itemsize);
    else if (!tile.row_offsets && (short_rows || tile.col_offsets))
        for (size_t col = 0; col < tile.cols; col++)
            copy_line(tile.dst + (ptrdiff_t)col * tile.dst_col, tile.dst_row, tile.src + column_offset(&tile, col),
                      tile.src_row, tile.rows, itemsize);
    else
        for (size_t row = 0; row < tile.rows; row++)
            copy_line(tile.dst + (ptrdiff_t)row * tile.dst_row, tile.dst_col, source_row(&tile, row), tile.src_col,
                      tile.cols, itemsize);
}

/* Copies any tile. */
static void copy_elements(const Tile *tile) {
    const ptrdiff_t itemsize = (ptrdiff_t)tile->itemsize;
    if (tile->dst_col == itemsize && tile->src_col == itemsize && !tile->col_offsets) copy_dense_rows(tile);
    else FOR_ITEMSIZE(copy_sized_elements, tile)
}

#if HAS_SHUFFLES
/* Transposes a block that is one vector wide in the destination, and SHUFFLE_BYTES deep in the source. Each 16-byte
 * segment of a vector transposes its own square: log2(side) perfect shuffles do that. */
INLINE void transpose_block(char *dst, ptrdiff_t dst_row, const char *src, ptrdiff_t src_col, size_t itemsize) {
    const ptrdiff_t side = (ptrdiff_t)(SHUFFLE_BYTES / itemsize);
    vu32 lines[SHUFFLE_BYTES], zipped[SHUFFLE_BYTES];
    for (ptrdiff_t k = 0; k < side; k++) lines[k] = load_segments(src + k * src_col, side * src_col);
    for (ptrdiff_t round = 1; round < side; round *= 2) {
        for (ptrdiff_t k = 0; k < side; k++) zipped[k] = zip(lines[k / 2], lines[(k + side) / 2], itemsize, k % 2);
        for (ptrdiff_t k = 0; k < side; k++) lines[k] = zipped[k];
    }
    for (ptrdiff_t k = 0; k < side; k++) store(dst + k * dst_row, lines[k]);
}

/* Copies a tile whose source is dense down the columns, in either direction, and whose destination along the rows. */
INLINE void transpose_sized(const Tile *given, size_t itemsize) {
    Tile tile = *given;
    const size_t height = SHUFFLE_BYTES / itemsize, width = VECTOR_BYTES / itemsize;
    if (tile.rows < height || tile.cols < width) {
        copy_elements(given);
        return;
    }
    if (tile.src_row < 0) {
        tile.src += (ptrdiff_t)(tile.rows - 1) * tile.src_row;
        tile.dst += (ptrdiff_t)(tile.rows - 1) * tile.dst_row;
        tile.dst_row = -tile.dst_row;
    }
    /* The last block in each direction overlaps the one before, which leaves no ragged edge. */
    for (size_t next_col = 0; next_col < tile.cols; next_col += width) {
        const size_t col = MIN(next_col, tile.cols - width);
        for (size_t next_row = 0; next_row < tile.rows; next_row += height) {
            const size_t row = MIN(next_row, tile.rows - height);
            /* The processor's own prefetching cannot follow so many short lines. */
            if (itemsize >= 4 && next_row * itemsize % 64 == 0)
                for (size_t k = col + 2 * width; k < col + 3 * width; k++)
                    __builtin_prefetch((const void *)((uintptr_t)tile.src + k * (size_t)tile.src_col + row * itemsize),
                                       0, 2);
            transpose_block(tile.dst + (ptrdiff_t)row * tile.dst_row + col * itemsize, tile.dst_row,
                            tile.src + (ptrdiff_t)col * tile.src_col + row * itemsize, tile.src_col, itemsize);
        }
    }
}

static void transpose(const Tile *tile) { FOR_ITEMSIZE(transpose_sized, tile) }

/* Calls function(vectors, ...) with that count, from 1 to MAX_SHUFFLE_VECTORS, as a constant. */
#define FOR_VECTORS(vectors, function, ...)      \
    ((vectors) == 1   ? function(1, __VA_ARGS__) \
     : (vectors) == 2 ? function(2, __VA_ARGS__) \
     : (vectors) == 3 ? function(3, __VA_ARGS__) \
                      : function(4, __VA_ARGS__))

INLINE vbytes16 load_bytes(const void *from) {
    return *(const any_vbytes16 *)from;
}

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

/* Splits the pixels at `src` into `planes` dense rows at `dst`, and returns how many pixels it copied. Each 16-byte
 * segment of a vector takes its own group of them. */
INLINE size_t shuffle_to_planes(size_t vectors, size_t planes, const Tile *tile, char *dst, const char *src) {
    const size_t itemsize = tile->itemsize, group = tile->shuffle->pixels, step = group * VECTOR_BYTES / SHUFFLE_BYTES;
    const size_t reach = step - group + tile->shuffle->reach;
    const ptrdiff_t stride = tile->src_col, plane_stride = tile->dst_row, window = tile->shuffle->window;
    if (tile->cols < reach) return 0;
    const size_t last = tile->cols - reach;
    vu32 masks[MAX_SHUFFLE_VECTORS * MAX_SHUFFLE_VECTORS];
    for (size_t k = 0; k < planes * vectors; k++) masks[k] = load_segments((const char *)tile->shuffle->masks[k], 0);
    for (size_t next = 0; next < last + step; next += step) {
        const size_t pixel = MIN(next, last);
        const char *from = src + ((ptrdiff_t)pixel * stride + window);
        vu32 lines[MAX_SHUFFLE_VECTORS];
        for (size_t k = 0; k < vectors; k++)
            lines[k] = load_segments(from + k * SHUFFLE_BYTES, (ptrdiff_t)group * stride);
        for (size_t plane = 0; plane < planes; plane++) {
            vu32 dense = {0};
            for (size_t k = 0; k < vectors; k++) dense |= shuffle_segments(lines[k], masks[plane * vectors + k]);
            store(dst + (ptrdiff_t)plane * plane_stride + pixel * itemsize, dense);
        }
    }
    return last + step;
}

/* Copies a tile in which each row is a run with a small stride, such as a reversed line. */
static void shuffle_runs(const Tile *tile) {
    size_t done = 0;
    for (size_t row = 0; row < tile->rows; row++)
        done = FOR_VECTORS(tile->shuffle->vectors, shuffle_to_planes, 1, tile,
                           tile->dst + (ptrdiff_t)row * tile->dst_row, source_row(tile, row));
    copy_remainder(tile, 0, done);
}

INLINE size_t deinterleave_planes(size_t planes, const Tile *tile) {
    return FOR_VECTORS(tile->shuffle->vectors, shuffle_to_planes, planes, tile, tile->dst, tile->src);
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

/* Joins the items of `planes` dense planes into pixels, and returns how many pixels it wrote. */
INLINE size_t interleave_planes(size_t planes, const Tile *tile) {
    const size_t bytes = tile->rows * tile->itemsize / SHUFFLE_BYTES * SHUFFLE_BYTES;
    const char *sources[MAX_SHUFFLE_VECTORS];
    vbytes16 masks[MAX_SHUFFLE_VECTORS * MAX_SHUFFLE_VECTORS];
    char *dst = tile->dst;
    for (size_t plane = 0; plane < planes; plane++) sources[plane] = tile->src + column_offset(tile, plane);
    for (size_t k = 0; k < planes * planes; k++) masks[k] = load_bytes(tile->shuffle->masks[k]);
    for (size_t offset = 0; offset < bytes; offset += SHUFFLE_BYTES) {
        vbytes16 lines[MAX_SHUFFLE_VECTORS];
        for (size_t plane = 0; plane < planes; plane++) lines[plane] = load_bytes(sources[plane] + offset);
        for (size_t k = 0; k < planes; k++) {
            vbytes16 mixed = {0};
            for (size_t plane = 0; plane < planes; plane++)
                mixed |= shuffle_bytes(lines[plane], masks[k * planes + plane]);
            *(any_vbytes16 *)(dst + offset * planes + k * SHUFFLE_BYTES) = mixed;
        }
    }
    return bytes / tile->itemsize;
}

/* Copies a tile in which each column is a dense plane, and each row becomes a pixel. */
static void interleave(const Tile *tile) { copy_remainder(tile, FOR_VECTORS(tile->cols, interleave_planes, tile), 0); }
#endif
