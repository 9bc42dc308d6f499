/* The copy kernel that takes any Tile, and copies it between strided memory and dense rows. Those in tile_transposes.h
 * and tile_shuffles.h are faster for particular strides. interop_choose_copy_kernel() states what each one needs. */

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
