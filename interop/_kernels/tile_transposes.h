/* The copy kernel that transposes a Tile, in blocks that fit the vector registers. */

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
#endif
