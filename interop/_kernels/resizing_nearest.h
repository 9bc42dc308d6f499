/* The copy kernel of nearest-neighbour resizing. Its tile has a table of column offsets, and dense rows of at most
 * MAX_GATHERED_BYTES to write. Neighbouring columns come from close together, so one shuffle copies a group of them. */

#if HAS_SHUFFLES
enum { MAX_COLUMN_GROUPS = MAX_GATHERED_BYTES / SHUFFLE_BYTES, ROWS_TO_REPAY_MASKS = 8 };

/* The shuffles for a row. A group is SHUFFLE_BYTES of a result's row. The last one overlaps the one before, which
 * leaves no ragged edge. */
typedef struct {
    size_t count;                                            /* of groups */
    size_t vectors;                                          /* how many loads each takes */
    ptrdiff_t windows[MAX_COLUMN_GROUPS];                    /* where each group's loads start in a source row */
    vbytes16 masks[MAX_COLUMN_GROUPS * MAX_SHUFFLE_VECTORS]; /* one for each load of each group */
} Groups;

/* Fills `groups` for a tile. Returns false if that is too small, or its columns too far apart, for shuffles to pay. */
INLINE bool plan_groups(Groups *groups, const Tile *tile, size_t itemsize) {
    const size_t items = SHUFFLE_BYTES / itemsize;
    if (tile->cols < items || tile->rows < ROWS_TO_REPAY_MASKS) return false;
    int64_t lowest = INT64_MAX, end = INT64_MIN, widest = 0;
    groups->count = (tile->cols + items - 1) / items;
    for (size_t group = 0; group < groups->count; group++) {
        const int64_t *offsets = tile->col_offsets + MIN(group * items, tile->cols - items);
        int64_t low = offsets[0], high = offsets[0];
        for (size_t k = 1; k < items; k++) {
            low = MIN(low, offsets[k]);
            high = MAX(high, offsets[k]);
        }
        high += (int64_t)itemsize;
        groups->windows[group] = low;
        lowest = MIN(lowest, low);
        end = MAX(end, high);
        widest = MAX(widest, high - low);
    }
    const size_t vectors = ((size_t)widest + SHUFFLE_BYTES - 1) / SHUFFLE_BYTES;
    groups->vectors = vectors;
    const int64_t window_bytes = (int64_t)vectors * SHUFFLE_BYTES;
    if (vectors > MAX_SHUFFLE_VECTORS || vectors >= items || end - lowest < window_bytes) return false;

    for (size_t group = 0; group < groups->count; group++) {
        const int64_t *offsets = tile->col_offsets + MIN(group * items, tile->cols - items);
        const int64_t window = MIN(groups->windows[group], end - window_bytes); /* no load passes the row's end */
        groups->windows[group] = window;
        uint8_t places[SHUFFLE_BYTES];
        for (size_t k = 0; k < SHUFFLE_BYTES; k++)
            places[k] = (uint8_t)(offsets[k / itemsize] - window + (int64_t)(k % itemsize));
        for (size_t k = 0; k < vectors; k++) {
            const vbytes16 within = load_bytes(places) - (uint8_t)(k * SHUFFLE_BYTES);
            groups->masks[group * vectors + k] = within | (vbytes16)(within >= SHUFFLE_BYTES); /* all ones gives 0 */
        }
    }
    return true;
}

/* Copies every row of a tile with the shuffles in `groups`. */
INLINE void shuffle_groups(size_t vectors, const Tile *given, const Groups *groups) {
    const Tile tile = *given;
    const size_t last = groups->count - 1;
    for (size_t row = 0; row < tile.rows; row++) {
        char *dst = tile.dst + (ptrdiff_t)row * tile.dst_row;
        const char *src = source_row(&tile, row), *next = source_row(&tile, MIN(row + 1, tile.rows - 1));
        if (row && src == source_row(&tile, row - 1)) { /* Enlarging repeats rows. */
            memcpy(dst, dst - tile.dst_row, tile.cols * tile.itemsize);
            continue;
        }
        _Pragma("GCC unroll 2") for (size_t group = 0; group < last; group++) {
            __builtin_prefetch(next + groups->windows[group]); /* no processor foresees which rows are skipped */
            shuffle_window(dst + group * SHUFFLE_BYTES, src + groups->windows[group], groups->masks + group * vectors,
                           vectors);
        }
        shuffle_window(dst + tile.cols * tile.itemsize - SHUFFLE_BYTES, src + groups->windows[last],
                       groups->masks + last * vectors, vectors);
    }
}
#endif

/* Returns how many columns make a pixel, if each pixel's are adjacent in the source too. Otherwise it returns 1. */
static size_t columns_in_pixel(const Tile *tile) {
    const int64_t *offsets = tile->col_offsets, itemsize = (int64_t)tile->itemsize;
    size_t count = 1;
    while (count < tile->cols && offsets[count] == offsets[count - 1] + itemsize) count++;
    if (tile->cols % count) return 1;
    for (size_t pixel = count; pixel < tile->cols; pixel += count)
        for (size_t k = 1; k < count; k++)
            if (offsets[pixel + k] != offsets[pixel + k - 1] + itemsize) return 1;
    return count;
}

/* Copies pixels of `columns` items, each as two pieces of a fixed size, which may overlap. */
INLINE void gather_pixels(const Tile *given, size_t columns, size_t piece) {
    const Tile tile = *given;
    const size_t bytes = columns * tile.itemsize;
    for (size_t row = 0; row < tile.rows; row++) {
        char *dst = tile.dst + (ptrdiff_t)row * tile.dst_row;
        const char *src = source_row(&tile, row), *next = source_row(&tile, MIN(row + 1, tile.rows - 1));
        _Pragma("GCC unroll 2") for (size_t col = 0; col < tile.cols; col += columns, dst += bytes) {
            const int64_t offset = tile.col_offsets[col];
            __builtin_prefetch(next + offset);
            copy_item(dst, src + offset, bytes, piece);
        }
    }
}

INLINE void gather_sized_columns(const Tile *tile, size_t itemsize) {
#if HAS_SHUFFLES
    Groups groups;
    if (itemsize < SHUFFLE_BYTES && plan_groups(&groups, tile, itemsize)) {
        FOR_VECTORS(groups.vectors, shuffle_groups, tile, &groups);
        return;
    }
#endif
    const size_t columns = itemsize <= 4 ? columns_in_pixel(tile) : 1;
    if (2 <= columns && columns <= 4) gather_pixels(tile, columns, 2 * itemsize);
    else
        for (size_t row = 0; row < tile->rows; row++)
            gather_line(tile->dst + (ptrdiff_t)row * tile->dst_row, (ptrdiff_t)itemsize, source_row(tile, row),
                        tile->col_offsets, tile->cols, itemsize);
}

/* Copies a tile whose columns lie at a table of offsets. */
static void gather_columns(const Tile *tile) { FOR_ITEMSIZE(gather_sized_columns, tile) }
