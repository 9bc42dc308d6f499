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

/* Returns the address of a row in the destination. */
INLINE char *target_row(const Tile *tile, size_t row) {
    return tile->dst + (tile->dst_offsets ? tile->dst_offsets[row] : (ptrdiff_t)row * tile->dst_row);
}

/* Returns the offset of a column within a row of the source. */
INLINE ptrdiff_t column_offset(const Tile *tile, size_t col) {
    return tile->col_offsets ? tile->col_offsets[col] : (ptrdiff_t)col * tile->src_col;
}

/* Copies `size` bytes as two pieces of a constant size, which may overlap and need no call of memcpy. A `piece` of 0
 * stands for any size above LONGEST_PAIR. */
enum { LONGEST_PAIR = 64, LONGEST_LOOP = 1024 };
INLINE void copy_item(char *dst, const char *src, size_t size, size_t piece) {
    if (piece) {
        memcpy(dst, src, piece);
        if (!__builtin_constant_p(size) || size != piece) memcpy(dst + size - piece, src + size - piece, piece);
    } else if (size > LONGEST_LOOP) {
        memcpy(dst, src, size);
    } else {
        _Pragma("GCC unroll 2") for (size_t done = 0; done + VECTOR_BYTES < size; done += VECTOR_BYTES)
            store(dst + done, load(src + done));
        store(dst + size - VECTOR_BYTES, load(src + size - VECTOR_BYTES));
    }
}

/* Calls function(..., size, piece) with the constant `piece` that copy_item() needs for a size of 2 bytes or more. */
#define FOR_PIECES(size, function, ...)                      \
    ((size) > LONGEST_PAIR ? function(__VA_ARGS__, size, 0)  \
     : (size) >= 32        ? function(__VA_ARGS__, size, 32) \
     : (size) >= 16        ? function(__VA_ARGS__, size, 16) \
     : (size) >= 8         ? function(__VA_ARGS__, size, 8)  \
     : (size) >= 4         ? function(__VA_ARGS__, size, 4)  \
                           : function(__VA_ARGS__, size, 2))

/* Copies `count` items, with any step on either side. */
INLINE void copy_line(char *dst, ptrdiff_t dst_step, const char *src, ptrdiff_t src_step, size_t count, size_t size,
                      size_t piece) {
    _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        copy_item(dst + i * dst_step, src + i * src_step, size, piece);
}

/* Copies `count` items, which lie at a table of offsets from `src`. */
INLINE void gather_items(char *dst, ptrdiff_t dst_step, const char *src, const int64_t *offsets, size_t count,
                         size_t size, size_t piece) {
    _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        copy_item(dst + i * dst_step, src + offsets[i], size, piece);
}

/* The same for a constant item size. */
INLINE void gather_line(char *dst, ptrdiff_t dst_step, const char *src, const int64_t *offsets, size_t count,
                        size_t itemsize) {
    gather_items(dst, dst_step, src, offsets, count, itemsize, itemsize);
}

/* Fills each dense row with copies of its one item, in `stores` stores of `width` bytes, of which the last may overlap
 * the one before. */
INLINE void fill_rows_by(const Tile *given, size_t stores, size_t width, size_t itemsize) {
    const Tile tile = *given;
    const size_t last = tile.cols * itemsize - width;
    _Pragma("GCC unroll 2") for (size_t row = 0; row < tile.rows; row++) {
        char *dst = target_row(&tile, row);
        const vu32 copies = repeated(source_row(&tile, row), itemsize);
        _Pragma("GCC unroll 4") for (size_t k = 0; k + 1 < stores; k++)
            memcpy(dst + MIN(k * width, last), &copies, width);
        memcpy(dst + last, &copies, width);
    }
}

/* The same for any rows of at least SHUFFLE_BYTES. A loop over a short row would cost more than its stores. */
INLINE void fill_rows(const Tile *tile, size_t itemsize) {
    const size_t bytes = tile->cols * itemsize, shortest = MIN((size_t)SHUFFLE_BYTES, (size_t)VECTOR_BYTES);
    if (bytes < VECTOR_BYTES) fill_rows_by(tile, VECTOR_BYTES / shortest, shortest, itemsize);
    else if (bytes <= 2 * VECTOR_BYTES) fill_rows_by(tile, 2, VECTOR_BYTES, itemsize);
    else if (bytes <= 4 * VECTOR_BYTES) fill_rows_by(tile, 4, VECTOR_BYTES, itemsize);
    else fill_rows_by(tile, (bytes + VECTOR_BYTES - 1) / VECTOR_BYTES, VECTOR_BYTES, itemsize);
}

/* The processor's own prefetching cannot follow the many short lines of a transposed tile whose columns are this far
 * apart. */
enum { FAR_BYTES = 256 };

/* Prefetches up to `count` columns of a tile whose source is dense down them, from number `first` on. */
INLINE void prefetch_columns(const Tile *tile, size_t first, size_t count) {
    for (size_t col = first; col < MIN(first + count, tile->cols); col++)
        for (size_t line = 0; line < tile->rows * tile->itemsize; line += CACHE_LINE)
            __builtin_prefetch(tile->src + column_offset(tile, col) + line, 0, 2);
}

/* Copies `count` items of one row, from column `col` on. */
INLINE void copy_part_of_row(const Tile *tile, size_t row, size_t col, size_t count, size_t size, size_t piece) {
    char *dst = target_row(tile, row) + (ptrdiff_t)col * tile->dst_col;
    const char *src = source_row(tile, row);
    if (tile->col_offsets) gather_items(dst, tile->dst_col, src, tile->col_offsets + col, count, size, piece);
    else copy_line(dst, tile->dst_col, src + (ptrdiff_t)col * tile->src_col, tile->src_col, count, size, piece);
}

/* Copies a tile item by item. Where the rows are short it goes down the columns, to make the inner loop long.
 *
 * A transposed tile goes a few columns at a time, so that the lines of the source stay in the cache. There an item of
 * an odd size takes one move of the next power of two, if it has a neighbour on both sides for that to run into. */
INLINE void copy_items(const Tile *given, size_t size, size_t piece) {
    const Tile tile = *given;
    if (tile.cols < 16 && tile.rows > tile.cols && !tile.row_offsets && !tile.dst_offsets) {
        for (size_t col = 0; col < tile.cols; col++)
            copy_line(tile.dst + (ptrdiff_t)col * tile.dst_col, tile.dst_row, tile.src + column_offset(&tile, col),
                      tile.src_row, tile.rows, size, piece);
        return;
    }
    const bool is_transposed = tile.src_row == (ptrdiff_t)size && tile.dst_col == tile.src_row && !tile.row_offsets;
    const bool runs_on = is_transposed && !__builtin_constant_p(size) && piece && piece <= 16;
    const bool is_far = tile.rows > 1 && tile.cols > 32 && llabs(column_offset(&tile, 1)) >= FAR_BYTES;
    const size_t width = is_far ? 32 : tile.cols;
    for (size_t col = 0; col < tile.cols; col += width) {
        const size_t count = MIN(width, tile.cols - col);
        if (is_far && is_transposed && size < CACHE_LINE) prefetch_columns(&tile, col + width, width);
        for (size_t row = 0; row < tile.rows; row++) {
            const size_t wide = runs_on && row + 1 < tile.rows ? count - (col + count == tile.cols) : 0;
            if (wide) copy_part_of_row(&tile, row, col, wide, 2 * piece, 2 * piece);
            copy_part_of_row(&tile, row, col + wide, count - wide, size, piece);
        }
    }
}

INLINE void copy_sized_items(const Tile *tile, size_t itemsize) {
    const bool fills = itemsize <= VECTOR_BYTES && tile->src_col == 0 && !tile->col_offsets;
    if (fills && tile->dst_col == (ptrdiff_t)itemsize && tile->cols * itemsize >= SHUFFLE_BYTES)
        fill_rows(tile, itemsize);
    else copy_items(tile, itemsize, itemsize);
}

/* Copies any tile. */
static void copy_elements(const Tile *given) {
    Tile tile = *given;
    if (tile.dst_col == (ptrdiff_t)tile.itemsize && tile.src_col == tile.dst_col && !tile.col_offsets) {
        tile.itemsize *= tile.cols; /* A dense row is one item. */
        tile.cols = 1;
    }
    if (is_element_size(tile.itemsize)) FOR_ITEMSIZE(copy_sized_items, &tile)
    else FOR_PIECES(tile.itemsize, copy_items, &tile);
}

#if HAS_SHUFFLES
/* Loads segment k of a vector from `from + k * distance`. */
INLINE vu32 load_segments(const char *from, ptrdiff_t distance) {
    return join_segments(from, (const int64_t[]){0, distance, 2 * distance, 3 * distance}, 1);
}

/* Interleaves the items of `count` lines, which is a power of two, within each 16-byte segment. That takes log2(count)
 * perfect shuffles. */
INLINE void zip_lines(vu32 *lines, size_t count, size_t itemsize) {
    vu32 zipped[SHUFFLE_BYTES];
    for (size_t round = 1; round < count; round *= 2) {
        for (size_t k = 0; k < count; k++) zipped[k] = zip(lines[k / 2], lines[(k + count) / 2], itemsize, k % 2);
        for (size_t k = 0; k < count; k++) lines[k] = zipped[k];
    }
}

/* Loads SHUFFLE_BYTES at each of the offsets of one vector's worth of columns, and leaves those as rows in `lines`.
 * Each segment of a vector transposes its own square. */
INLINE void load_transposed(vu32 *lines, const char *src, const int64_t *offsets, size_t itemsize) {
    const size_t side = SHUFFLE_BYTES / itemsize;
    for (size_t k = 0; k < side; k++) lines[k] = join_segments(src, offsets + k, side);
    zip_lines(lines, side, itemsize);
}

/* Transposes a block that is one vector wide in the destination, and SHUFFLE_BYTES deep in the source. */
INLINE void transpose_block(char *dst, ptrdiff_t dst_row, const char *src, ptrdiff_t src_col, size_t itemsize) {
    int64_t offsets[VECTOR_BYTES];
    vu32 lines[SHUFFLE_BYTES];
    _Pragma("GCC unroll 64") for (size_t k = 0; k < VECTOR_BYTES / itemsize; k++) offsets[k] = (int64_t)k * src_col;
    load_transposed(lines, src, offsets, itemsize);
    UNROLLED for (size_t k = 0; k < SHUFFLE_BYTES / itemsize; k++) store(dst + (ptrdiff_t)k * dst_row, lines[k]);
}

/* Copies the columns from `col` on item by item, and at most `cols` of them. */
static __attribute__((noinline)) void copy_columns(const Tile *tile, size_t col, size_t cols) {
    Tile part = *tile;
    part.cols = MIN(cols, tile->cols - col);
    part.dst += (ptrdiff_t)col * part.dst_col;
    if (part.col_offsets) part.col_offsets += col;
    else part.src += (ptrdiff_t)col * part.src_col;
    copy_elements(&part);
}

/* Says whether a load at any of `count` offsets from `src` would pass `end`. */
static bool reads_past(const char *src, const int64_t *offsets, size_t count, const char *end) {
    const int64_t last = (int64_t)((uintptr_t)end - (uintptr_t)src) - SHUFFLE_BYTES;
    int64_t margins = 0;
    for (size_t k = 0; k < count; k++) margins |= last - offsets[k];
    return margins < 0;
}

/* Writes the rows from `row` to `end` of a tile that is narrower than a vector, from the start of each of `lines`. */
static __attribute__((noinline)) void store_narrow_rows(const Tile *tile, size_t row, size_t end, const vu32 *lines) {
    const size_t bytes = tile->cols * tile->itemsize;
    for (; row < end; row++, lines++) {
        if (bytes == 1) *target_row(tile, row) = *(const char *)lines;
        else if (bytes < VECTOR_BYTES) FOR_PIECES(bytes, copy_item, target_row(tile, row), (const char *)lines);
    }
}

/* Copies one vector's worth of columns, which lie at `offsets` from `src`, to `dst`. The tile has at least a block's
 * rows. The last block overlaps the one before, which leaves no ragged edge. */
INLINE void transpose_strip(const Tile *tile, char *dst, const char *src, const int64_t *offsets, size_t itemsize) {
    const size_t side = SHUFFLE_BYTES / itemsize;
    for (size_t next_row = 0; next_row < tile->rows; next_row += side) {
        const size_t row = MIN(next_row, tile->rows - side);
        vu32 lines[SHUFFLE_BYTES];
        load_transposed(lines, src + row * itemsize, offsets, itemsize);
        if (tile->dst_offsets) {
            UNROLLED for (size_t k = 0; k < side; k++) store(dst + tile->dst_offsets[row + k], lines[k]);
        } else {
            char *to = dst + (ptrdiff_t)row * tile->dst_row;
            UNROLLED for (size_t k = 0; k < side; k++, to += tile->dst_row) store(to, lines[k]);
        }
    }
}

/* Copies a tile that has at least a block's rows and columns. */
INLINE void transpose_blocks(const Tile *given, size_t itemsize) {
    const Tile tile = *given;
    const size_t width = VECTOR_BYTES / itemsize;
    const bool prefetches = itemsize >= 4 && llabs(column_offset(&tile, 1)) >= FAR_BYTES;
    int64_t evenly_spaced[VECTOR_BYTES];
    for (size_t k = 0; k < width; k++) evenly_spaced[k] = (int64_t)k * tile.src_col;
    for (size_t next_col = 0; next_col < tile.cols; next_col += width) {
        const size_t col = MIN(next_col, tile.cols - width);
        const char *src = tile.col_offsets ? tile.src : tile.src + (ptrdiff_t)col * tile.src_col;
        if (prefetches) prefetch_columns(&tile, col + 16, width);
        transpose_strip(&tile, tile.dst + col * itemsize, src,
                        tile.col_offsets ? tile.col_offsets + col : evenly_spaced, itemsize);
    }
}

/* Copies a tile that is thinner than a block. With too few rows the loads run on, as far as `src_end` allows. With too
 * few columns the stores do, if the next rows follow and so overwrite the excess. */
INLINE void transpose_thin(const Tile *given, size_t itemsize) {
    const Tile tile = *given;
    const size_t side = SHUFFLE_BYTES / itemsize, full_width = VECTOR_BYTES / itemsize;
    const size_t height = MIN(side, tile.rows), width = MIN(full_width, tile.cols);
    size_t whole_rows = tile.rows; /* those that may be stored as a whole vector */
    if (width < full_width) {
        const bool rows_follow = !tile.dst_offsets && tile.dst_row == (ptrdiff_t)(width * itemsize);
        whole_rows = rows_follow ? tile.rows - MIN(tile.rows, (full_width - 1) / width) : 0;
    }
    int64_t first_offsets[VECTOR_BYTES], row_offsets[SHUFFLE_BYTES], farthest = INT64_MIN;
    for (size_t k = 0; k < full_width; k++) first_offsets[k] = column_offset(&tile, MIN(k, width - 1));
    for (size_t k = 0; k < side; k++) row_offsets[k] = (int64_t)k * tile.dst_row;
    if (height < side && tile.col_offsets)
        for (size_t k = 0; k < tile.cols; k++) farthest = MAX(farthest, tile.col_offsets[k]);
    else farthest = MAX(0, column_offset(&tile, tile.cols - 1));
    const bool nears_end = height < side && (uintptr_t)(tile.src + farthest) + SHUFFLE_BYTES > (uintptr_t)tile.src_end;

    for (size_t next_col = 0; next_col < tile.cols; next_col += width) {
        const size_t col = MIN(next_col, tile.cols - width);
        const char *src = tile.col_offsets ? tile.src : tile.src + (ptrdiff_t)col * tile.src_col;
        const int64_t *offsets = tile.col_offsets && col ? tile.col_offsets + col : first_offsets;
        if (nears_end && reads_past(src, offsets, width, tile.src_end)) {
            copy_columns(given, next_col, width);
            continue;
        }
        for (size_t next_row = 0; next_row < tile.rows; next_row += height) {
            const size_t row = MIN(next_row, tile.rows - height);
            vu32 lines[SHUFFLE_BYTES], held[SHUFFLE_BYTES];
            load_transposed(lines, src + row * itemsize, offsets, itemsize);
            if (row + height <= whole_rows) {
                char *dst = tile.dst + col * itemsize + (tile.dst_offsets ? 0 : (ptrdiff_t)row * tile.dst_row);
                const int64_t *places = tile.dst_offsets ? tile.dst_offsets + row : row_offsets;
                UNROLLED for (size_t k = 0; k < side; k++) {
                    if (k == height) break;
                    store(dst + places[k], lines[k]);
                }
            } else {
                for (size_t k = 0; k < side; k++) held[k] = lines[k]; /* Only this copy needs an address. */
                store_narrow_rows(given, row, row + height, held);
            }
        }
    }
}

/* Copies a tile whose source is dense down the columns, in either direction, and whose destination along the rows. */
static void transpose(const Tile *given) {
    Tile tile = *given;
    if (tile.rows == 0 || tile.cols == 0) return;
    if (tile.src_row < 0) {
        tile.src += (ptrdiff_t)(tile.rows - 1) * tile.src_row;
        tile.dst += (ptrdiff_t)(tile.rows - 1) * tile.dst_row;
        tile.dst_row = -tile.dst_row;
        tile.src_row = -tile.src_row;
    }
    if (tile.cols == 1) copy_elements(&tile);
    else if (tile.rows * tile.itemsize < SHUFFLE_BYTES || tile.cols * tile.itemsize < VECTOR_BYTES)
        FOR_ITEMSIZE(transpose_thin, &tile)
    else FOR_ITEMSIZE(transpose_blocks, &tile)
}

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
